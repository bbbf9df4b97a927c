use std::iter::repeat;

use serde_json::json;

use super::simulation::{Simulation, failing, outcome, seconds};
use crate::model::contract::EventType::{Added, Modified};
use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::testing;

fn conflict() -> Failure {
    Failure::new(FailureKind::Conflict, "409")
}

#[tokio::test(start_paused = true)]
async fn a_retry_backs_off_and_goes_on_from_the_action_that_failed() {
    let mut host = Simulation::with_spec(json!({"delivery": {"backoff": "10s"}})).await;
    let mut outcomes = vec![outcome(&["first", "second", "state", "third"])];
    host.trigger = Box::new(move |_, _| Ok(outcomes.pop().expect("the trigger is asked once")));
    host.target = failing("second", [Failure::unavailable(""), Failure::unavailable("")]);
    host.change(Added, "a", 1);

    host.run_for(seconds(20)).await;
    assert!(host.disk.state_writes.is_empty());
    host.run_for(seconds(60)).await;
    assert_eq!(host.log, ["first", "second", "retry", "second", "retry", "second", "third", "delivered"]);
    assert_eq!(host.disk.state_writes, ["state"]);
    let [_, first, second, third, _] = &host.calls[..] else { panic!() };
    assert!((seconds(8)..=seconds(10)).contains(&(second.at - first.at)));
    assert!((seconds(16)..=seconds(20)).contains(&(third.at - second.at)));
    assert_eq!([&second.key, &third.key], [&first.key; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_kind_of_failure_decides_the_number_of_attempts() {
    let spec = json!({"delivery": {"backoff": "1m", "maxBackoff": "1m", "retryFor": "3m"}});
    for (failure, attempts) in
        [(Failure::invalid(""), 1), (Failure::denied(""), 1), (Failure::fault(""), 3), (Failure::unavailable(""), 5)]
    {
        let mut host = Simulation::with_spec(spec.clone()).await;
        host.target = failing("act", repeat(failure.clone()));
        host.change(Added, "a", 1);
        host.run_for(seconds(3600)).await;
        assert_eq!((host.calls.len(), host.disk.dead_letters.len(), host.pending()), (attempts, 1, 0), "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_delays_its_own_events_and_no_others() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.trigger = Box::new(|event, _| Ok(outcome(&[&event.id])));
    host.target = failing("a@1", [Failure::unavailable("")]);
    host.change(Added, "a", 1);
    host.change(Modified, "a", 2);
    host.change(Added, "b", 3);
    host.run_for(seconds(60)).await;
    assert_eq!(host.call_names(), ["a@1", "b@3", "a@1", "a@2"]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_ends_a_backoff_but_not_a_retry_after() {
    for (retry_after, retried_at) in [(None, 1), (Some(seconds(900)), 900)] {
        let mut host = Simulation::with_spec(json!({"delivery": {"backoff": "1m"}})).await;
        host.target = failing("act", [Failure { retry_after, ..Failure::unavailable("") }]);
        host.change(Added, "a", 1);
        host.run_for(seconds(1)).await;
        host.reload(testing::rule(json!({})).await);
        host.run_for(seconds(3600)).await;
        assert_eq!(host.calls[1].at, seconds(retried_at));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_end_a_backoff() {
    let mut host = Simulation::with_spec(json!({"delivery": {"backoff": "1m"}})).await;
    host.target = failing("act", [Failure::unavailable("")]);
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    // This makes the failure durable.
    host.change(Added, "b", 2);
    host.crash();
    host.run_for(seconds(3600)).await;
    let retry = host.calls.last().unwrap();
    assert_eq!((retry.event.id.as_str(), retry.in_doubt), ("a@1", false));
    assert!(retry.at >= seconds(48));
}

#[tokio::test(start_paused = true)]
async fn after_a_conflict_the_trigger_sees_the_current_object_and_done_actions_are_skipped() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.trigger = Box::new(|event, _| {
        Ok(outcome(&["notify", &format!("patch {}", event.object.as_ref().unwrap().resource_version)]))
    });
    host.target = failing("patch 1", [conflict()]);
    host.change(Added, "a", 1);
    host.cluster.insert("a".into(), testing::pod("a", 2));
    host.run_for(seconds(0)).await;
    assert_eq!(host.log, ["notify", "patch 1", "retry", "patch 2", "delivered"]);
}

#[tokio::test(start_paused = true)]
async fn the_same_write_that_conflicts_again_gets_three_more_attempts() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.target = failing("act", repeat(conflict()));
    host.change(Added, "a", 1);
    host.run_for(seconds(3600)).await;
    assert_eq!((host.calls.len(), host.disk.dead_letters.len()), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn only_an_action_that_got_no_response_is_in_doubt() {
    for in_doubt in [false, true] {
        let mut host = Simulation::with_spec(json!({})).await;
        host.trigger = Box::new(|_, _| Ok(outcome(&["create", "next"])));
        host.target = failing("create", [Failure { in_doubt, ..Failure::unavailable("") }]);
        host.change(Added, "a", 1);
        host.run_for(seconds(60)).await;
        assert_eq!(host.calls.iter().map(|call| call.in_doubt).collect::<Vec<_>>(), [false, in_doubt, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_dead_letter_asks_the_failed_trigger_again_and_repeats_nothing() {
    let mut host = Simulation::with_spec(json!({"triggers": testing::triggers(2)})).await;
    host.trigger =
        Box::new(|_, trigger| Ok(if trigger == 0 { outcome(&["early"]) } else { outcome(&["done", "wrong"]) }));
    host.target = failing("wrong", [Failure::invalid("")]);
    host.change(Added, "a", 1);
    host.run_for(seconds(60)).await;

    host.trigger = Box::new(|_, _| Ok(outcome(&["done", "right"])));
    host.retry_dead_letter();
    host.run_for(seconds(60)).await;
    assert_eq!(host.log, ["early", "done", "wrong", "dead letter", "right", "delivered"]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_failed_runs_again_when_its_dead_letter_is_retried() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.filter = Box::new(|_| Err(Failure::invalid("")));
    host.change(Added, "a", 1);
    host.run_for(seconds(60)).await;

    host.filter = Box::new(|_| Ok(false));
    host.retry_dead_letter();
    host.run_for(seconds(60)).await;
    assert_eq!(host.log, ["dead letter", "filtered"]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_permission_uses_neither_attempts_nor_retry_for() {
    let mut host = Simulation::with_spec(json!({"delivery": {"attempts": 3, "retryFor": "1m"}})).await;
    host.target = failing("act", ["500", "403", "500"].map(Failure::unavailable));
    host.change(Added, "a", 1);
    host.run_for(seconds(7200)).await;
    assert_eq!(host.log, ["act", "retry", "act", "postponed", "act", "retry", "act", "delivered"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_in_a_loop_is_delayed_once() {
    let mut host = Simulation::with_spec(json!({})).await;
    host.loop_delay = Some(seconds(10));
    host.change(Added, "a", 1);
    host.run_for(seconds(60)).await;
    assert_eq!(host.log, ["postponed", "act", "delivered"]);
    assert_eq!(host.calls[0].at, seconds(10));
}
