use std::time::Duration;

use serde_json::json;

use super::simulation::{Simulation, outcome, seconds};
use crate::model::contract::EventType::{Added, Deleted, Modified, Resync};
use crate::model::contract::Outcome;
use crate::pipeline::testing;

fn requeueing(name: &str, after: &str) -> Outcome {
    Outcome { requeue_after: Some(after.to_owned()), ..outcome(&[name]) }
}

#[tokio::test(start_paused = true)]
async fn a_requeue_runs_its_own_trigger_on_the_object_as_it_is_by_then() {
    let mut host = Simulation::with_spec(json!({"triggers": testing::triggers(3)})).await;
    host.trigger = Box::new(|event, trigger| {
        let name = format!("{} {trigger}", event.type_);
        Ok(if (event.type_, trigger) == (Added, 1) { requeueing(&name, "1h") } else { outcome(&[name]) })
    });
    host.change(Added, "a", 1);
    host.run_for(seconds(60)).await;
    host.cluster.insert("a".into(), testing::pod("a", 7));
    host.run_for(seconds(86400)).await;

    assert_eq!(host.call_names(), ["Added 0", "Added 1", "Added 2", "Resync 1"]);
    let requeue = &host.calls[3];
    assert_eq!((requeue.at, &requeue.event.data), (seconds(3600), &json!({"reason": "requeue"}).into()));
    assert_eq!(requeue.event.object.as_ref().unwrap().resource_version, "7");
}

#[tokio::test(start_paused = true)]
async fn each_outcome_replaces_or_cancels_the_timer() {
    for (second, requeued_at) in [(requeueing("second", "2h"), vec![seconds(7260)]), (outcome(&["second"]), vec![])] {
        let mut host = Simulation::with_spec(json!({})).await;
        let mut outcomes = vec![second, requeueing("first", "1h")];
        host.trigger = Box::new(move |_, _| Ok(outcomes.pop().unwrap_or_else(|| outcome(&["requeue"]))));
        host.change(Added, "a", 1);
        host.run_for(seconds(60)).await;
        host.change(Modified, "a", 2);
        host.run_for(seconds(86400)).await;
        assert_eq!(host.calls[2..].iter().map(|call| call.at).collect::<Vec<_>>(), requeued_at);
    }
}

#[tokio::test(start_paused = true)]
async fn a_requeue_of_zero_does_not_spin() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.trigger = Box::new(|_, _| Ok(requeueing("act", "0s")));
    host.change(Added, "a", 1);
    host.run_for(Duration::from_millis(950)).await;
    assert_eq!(host.calls.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_is_dropped_if_its_object_has_gone_since() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.trigger = Box::new(|_, _| Ok(requeueing("act", "1m")));
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    host.cluster.clear();
    host.run_for(seconds(3600)).await;
    assert_eq!(host.log, ["act", "delivered", "dependencies dropped", "ignored"]);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_of_a_deletion_has_the_last_known_object() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.trigger =
        Box::new(|event, _| Ok(if event.type_ == Deleted { requeueing("act", "1m") } else { outcome(&["again"]) }));
    host.change(Deleted, "a", 5);
    host.run_for(seconds(3600)).await;
    let requeue = &host.calls[1].event;
    assert_eq!((requeue.type_, requeue.object.as_ref().unwrap().resource_version.as_str()), (Resync, "5"));
}
