use std::iter::repeat_n;

use serde_json::json;

use super::simulation::{Simulation, failing, outcome, seconds};
use crate::model::contract::EventType::{Added, Deleting};
use crate::model::contract::Outcome;
use crate::model::failure::Failure;
use crate::pipeline::testing;

/// Returns a host whose two triggers have handled the Pod `a`, with an empty log.
async fn host_with_finalizer() -> Simulation {
    let mut host = Simulation::with_spec(json!({"finalizer": true, "triggers": testing::triggers(2)})).await;
    host.trigger = Box::new(|event, trigger| Ok(outcome(&[format!("{} {trigger}", event.type_)])));
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    assert_eq!(std::mem::take(&mut host.log), ["a has the finalizer", "Added 0", "Added 1", "delivered"]);
    host
}

#[tokio::test(start_paused = true)]
async fn the_finalizer_is_removed_after_the_last_trigger_and_a_repeat_is_ignored() {
    let mut host = host_with_finalizer().await;
    host.change(Deleting, "a", 2);
    host.change(Deleting, "a", 3);
    host.run_for(seconds(1)).await;
    assert_eq!(host.log, ["Deleting 0", "Deleting 1", "a released", "delivered", "ignored"]);
}

#[tokio::test(start_paused = true)]
async fn no_trigger_runs_for_an_object_that_cannot_get_the_finalizer() {
    let mut host = host_with_finalizer().await;
    host.change(Added, "b", 2);
    host.cluster.remove("b");
    host.run_for(seconds(1)).await;
    assert_eq!(host.log, ["ignored"]);
}

#[tokio::test(start_paused = true)]
async fn a_deleting_never_becomes_a_dead_letter() {
    let mut host = host_with_finalizer().await;
    host.target = failing("Deleting 1", repeat_n(Failure::invalid(""), 2));
    host.change(Deleting, "a", 2);
    host.run_for(seconds(3600)).await;
    assert_eq!(
        host.log,
        ["Deleting 0", "Deleting 1", "retry", "Deleting 1", "retry", "Deleting 1", "a released", "delivered"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_removal_is_retried_without_the_triggers() {
    let mut host = host_with_finalizer().await;
    host.target = failing("remove finalizer", [Failure::unavailable("")]);
    host.change(Deleting, "a", 2);
    host.run_for(seconds(3600)).await;
    assert_eq!(host.log, ["Deleting 0", "Deleting 1", "retry", "a released", "delivered"]);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_keeps_the_finalizer_and_comes_back_as_deleting() {
    let mut host = host_with_finalizer().await;
    let mut requeue_after = Some("1m".to_owned());
    host.trigger = Box::new(move |event, trigger| {
        Ok(Outcome { requeue_after: requeue_after.take(), ..outcome(&[format!("{} {trigger}", event.type_)]) })
    });
    host.change(Deleting, "a", 2);
    host.run_for(seconds(59)).await;
    assert_eq!(std::mem::take(&mut host.log), ["Deleting 0", "Deleting 1", "delivered"]);
    host.run_for(seconds(1)).await;
    assert_eq!(host.log, ["Deleting 0", "Deleting 1", "a released", "delivered"]);
}

#[tokio::test(start_paused = true)]
async fn a_version_without_finalizer_only_removes_it() {
    let mut host = host_with_finalizer().await;
    host.reload(testing::rule(json!({})).await);
    host.change(Deleting, "a", 2);
    host.run_for(seconds(1)).await;
    assert_eq!(host.log, ["a released", "ignored"]);
}
