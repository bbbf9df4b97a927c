use serde_json::json;

use super::simulation::{Simulation, failing, outcome, seconds};
use crate::model::contract::EventType::{Added, Deleted, Modified};
use crate::model::failure::Failure;

async fn debouncing_host() -> Simulation {
    let mut host = Simulation::with_spec(json!({"delivery": {"debounce": "10s", "backoff": "1m"}})).await;
    host.trigger = Box::new(|event, _| Ok(outcome(&[format!("{} {}", event.type_, event.id)])));
    host
}

#[tokio::test(start_paused = true)]
async fn a_burst_becomes_one_event_once_its_key_is_quiet() {
    let mut host = debouncing_host().await;
    for (type_, version) in [(Added, 1), (Modified, 2), (Modified, 3)] {
        host.change(type_, "a", version);
        host.run_for(seconds(4)).await;
    }
    host.run_for(seconds(60)).await;
    assert_eq!(host.call_names(), ["Added a@3"]);
    assert_eq!((host.calls[0].at, host.pending()), (seconds(18), 0));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_never_quiet_is_delivered_after_ten_periods() {
    let mut host = debouncing_host().await;
    for version in 0..12 {
        host.change(Modified, "a", version);
        host.run_for(seconds(9)).await;
    }
    assert_eq!((host.call_names(), host.calls[0].at), (vec!["Modified a@11"], seconds(100)));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_is_not_merged_into_the_next_object_of_that_name() {
    let mut host = debouncing_host().await;
    for (type_, version) in [(Modified, 1), (Deleted, 2), (Added, 3), (Modified, 4)] {
        host.change(type_, "a", version);
    }
    host.run_for(seconds(60)).await;
    assert_eq!(host.call_names(), ["Deleted a@2", "Added a@4"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_the_filters_stop_is_not_merged() {
    let mut host = debouncing_host().await;
    host.filter = Box::new(|event| Ok(event.id != "a@2"));
    host.change(Modified, "a", 1);
    host.change(Modified, "a", 2);
    host.run_for(seconds(60)).await;
    assert_eq!((host.call_names(), host.pending()), (vec!["Modified a@1"], 0));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_been_attempted_is_not_merged() {
    let mut host = debouncing_host().await;
    host.target = failing("Modified a@1", [Failure::unavailable("")]);
    host.change(Modified, "a", 1);
    host.run_for(seconds(20)).await;
    host.change(Modified, "a", 2);
    host.change(Modified, "a", 3);
    host.run_for(seconds(600)).await;
    assert_eq!(host.call_names(), ["Modified a@1", "Modified a@1", "Modified a@3"]);
}
