use std::iter::repeat;

use serde_json::json;

use super::simulation::{Simulation, failing, outcome, seconds};
use crate::model::contract::EventType::{Added, Deleted, Left, Modified};
use crate::model::failure::Failure;
use crate::pipeline::testing;

/// Returns a host on which the action `a@1 0` has failed with `failure`, and keeps failing.
async fn failing_host(reconcile: bool, failure: Failure) -> Simulation {
    let spec = json!({"reconcile": reconcile, "triggers": testing::triggers(2), "delivery": {"backoff": "1h", "maxBackoff": "1h"}});
    let mut host = Simulation::with_spec(spec).await;
    host.trigger = Box::new(|event, trigger| {
        let object = event.object.as_ref().unwrap();
        Ok(outcome(&[format!("{}@{} {trigger}", object.name, object.resource_version)]))
    });
    host.target = failing("a@1 0", repeat(failure));
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    assert_eq!(std::mem::take(&mut host.log), ["a@1 0", "retry"]);
    host
}

#[tokio::test(start_paused = true)]
async fn only_under_reconcile_does_a_newer_event_replace_a_failing_one() {
    for type_ in [Modified, Deleted] {
        for (reconcile, expected) in [(true, &["replaced", "a@2 0", "a@2 1", "delivered"][..]), (false, &[])] {
            let mut host = failing_host(reconcile, Failure::unavailable("")).await;
            host.change(type_, "a", 2);
            host.run_for(seconds(1)).await;
            assert_eq!(host.log, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_holds_for_the_newer_event_too() {
    let mut host = failing_host(true, Failure { retry_after: Some(seconds(7200)), ..Failure::unavailable("") }).await;
    host.change(Modified, "a", 2);
    host.run_for(seconds(7300)).await;
    assert_eq!(host.call_names(), ["a@1 0", "a@2 0", "a@2 1"]);
    assert_eq!(host.calls[1].at, seconds(7200));
}

#[tokio::test(start_paused = true)]
async fn a_left_replaces_a_failing_event_only_if_the_object_is_no_longer_watched() {
    let mut host = failing_host(true, Failure::unavailable("")).await;
    host.change(Left, "a", 2);
    host.run_for(seconds(1)).await;
    assert_eq!(std::mem::take(&mut host.log), ["postponed"]);

    host.cluster.clear();
    host.run_for(seconds(3600)).await;
    assert_eq!(host.log[0], "replaced");
}

#[tokio::test(start_paused = true)]
async fn a_requeue_has_the_failing_trigger_asked_again_and_the_others_still_get_the_event() {
    let mut host = failing_host(true, Failure::unavailable("")).await;
    host.cluster.insert("a".into(), testing::pod("a", 2));
    host.requeue("a", 0);
    host.run_for(seconds(1)).await;
    assert_eq!(host.log, ["a@2 0", "a@2 1", "delivered"]);
    assert!(host.calls.iter().all(|call| call.event.type_ == Added));
    assert_eq!(host.pending(), 0);
}
