use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};

use super::simulation::{Simulation, outcome, seconds};
use crate::model::contract::EventType::{Added, Deleting, Modified};
use crate::model::contract::Outcome;
use crate::model::failure::Failure;
use crate::pipeline::testing;

/// The triggers `0`, `1` and `2`, of which those listed are independent.
fn spec(independent: &[usize]) -> Value {
    let trigger = |n: usize| json!({"name": format!("t{n}"), "independent": independent.contains(&n), "actions": [{"log": {"message": "hello"}}]});
    json!({"finalizer": true, "triggers": [trigger(0), trigger(1), trigger(2)], "delivery": {"maxBackoff": "10s"}})
}

/// Each trigger's action is named `TRIGGER EVENT`. Those of the trigger in the returned cell fail.
async fn host_with(spec: Value, seed: u64) -> (Simulation, Rc<Cell<Option<usize>>>) {
    let mut host = Simulation::new(spec, seed).await;
    host.trigger = Box::new(|event, trigger| Ok(outcome(&[format!("{trigger} {}", event.id)])));
    let down = Rc::new(Cell::new(None::<usize>));
    let shared = down.clone();
    host.target = Box::new(move |name| match shared.get() {
        Some(trigger) if name.starts_with(&format!("{trigger} ")) => Err(Failure::unavailable("")),
        _ => Ok(()),
    });
    (host, down)
}

fn done_by(host: &Simulation, trigger: usize) -> Vec<&str> {
    let done = host.calls.iter().filter(|call| call.succeeded);
    done.filter_map(|call| call.name.strip_prefix(&format!("{trigger} "))).collect()
}

fn is_released(host: &Simulation) -> bool {
    host.log.iter().any(|line| line == "a released")
}

#[tokio::test(start_paused = true)]
async fn neither_sort_of_trigger_holds_up_the_other_and_the_finalizer_waits_for_both() {
    for (failing, unaffected) in [(0, &[1, 2][..]), (1, &[0])] {
        let (mut host, down) = host_with(spec(&[0]), 1).await;
        down.set(Some(failing));
        for (type_, version) in [(Added, 1), (Modified, 2), (Deleting, 3)] {
            host.change(type_, "a", version);
            host.run_for(seconds(60)).await;
        }
        for trigger in 0..3 {
            assert_eq!(done_by(&host, trigger).len(), if unaffected.contains(&trigger) { 3 } else { 0 });
        }
        assert!(!is_released(&host));

        down.set(None);
        host.run_for(seconds(60)).await;
        assert!((0..3).all(|trigger| done_by(&host, trigger) == ["a@1", "a@2", "a@3"]), "{:?}", host.log);
        assert!(is_released(&host) && host.pending() == 0 && host.disk.records.under("").next().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn any_edits_and_a_crash_leave_each_trigger_every_event_in_order() {
    let mut random = fastrand::Rng::with_seed(3);
    for seed in 0..60 {
        let mut subset = || (0..3).filter(|_| random.bool()).collect::<Vec<_>>();
        let versions = [subset(), subset(), subset(), subset()];
        let (mut host, down) = host_with(spec(&versions[0]), seed).await;
        host.steps_until_crash = Some(random.usize(..150));
        for (independent, version) in versions.iter().zip([1, 3, 5, 7]) {
            host.reload(testing::rule(spec(independent)).await);
            down.set(Some(random.usize(..4)));
            host.change(Modified, "a", version);
            host.change(Modified, "a", version + 1);
            host.run_for(seconds(30)).await;
        }
        host.change(Deleting, "a", 9);
        host.run_for(seconds(30)).await;
        down.set(None);
        host.run_for(seconds(60)).await;

        let repeats = (0..3).map(|trigger| {
            let mut done = done_by(&host, trigger);
            let count = done.len();
            done.dedup();
            assert_eq!(
                done,
                (1..=9).map(|n| format!("a@{n}")).collect::<Vec<_>>(),
                "{seed} {versions:?}: {:?}",
                host.log
            );
            count - done.len()
        });
        assert!(repeats.sum::<usize>() <= 1 && is_released(&host) && host.pending() == 0, "{seed}: {:?}", host.log);
    }
}

#[tokio::test(start_paused = true)]
async fn making_a_failing_trigger_independent_frees_the_others() {
    let (mut host, down) = host_with(spec(&[]), 1).await;
    down.set(Some(0));
    host.change(Added, "a", 1);
    host.change(Modified, "a", 2);
    host.run_for(seconds(60)).await;
    host.reload(testing::rule(spec(&[0])).await);
    host.run_for(seconds(1)).await;
    assert_eq!((done_by(&host, 1), host.pending()), (vec!["a@1", "a@2"], 2));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_is_retried_for_its_trigger_alone() {
    let mut spec = spec(&[1]);
    spec["delivery"]["attempts"] = json!(1);
    let (mut host, down) = host_with(spec, 1).await;
    down.set(Some(1));
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    down.set(None);
    host.retry_dead_letter();
    host.run_for(seconds(1)).await;
    assert_eq!([0, 1, 2].map(|trigger| done_by(&host, trigger)), [["a@1"]; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_of_a_deletion_in_one_lane_keeps_the_finalizer() {
    let (mut host, _) = host_with(spec(&[0]), 1).await;
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    let mut polls = 0;
    host.trigger = Box::new(move |_, trigger| {
        polls += usize::from(trigger == 0);
        Ok(Outcome { requeue_after: (trigger == 0 && polls < 3).then(|| "1m".to_owned()), ..Outcome::default() })
    });
    host.change(Deleting, "a", 2);
    host.run_for(seconds(119)).await;
    assert!(!is_released(&host));
    host.run_for(seconds(2)).await;
    assert!(is_released(&host) && host.pending() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_cleanup_waits_for_no_lane_and_is_repeated_in_one_that_is_behind() {
    let (mut host, down) = host_with(spec(&[0, 1]), 1).await;
    down.set(Some(1));
    host.change(Added, "a", 1);
    host.run_for(seconds(1)).await;
    host.clean_up("a");
    host.change(Added, "a", 2);
    host.log.clear();
    host.run_for(seconds(60)).await;
    let position = |host: &Simulation, line: &str| host.log.iter().rposition(|logged| logged == line).unwrap();
    assert!(position(&host, "cleaned up") < position(&host, "2 a@2"));

    down.set(None);
    host.run_for(seconds(60)).await;
    assert!(["1 a@1", "cleaned up", "1 a@2"].map(|line| position(&host, line)).is_sorted(), "{:?}", host.log);
}

#[tokio::test(start_paused = true)]
async fn a_false_when_skips_the_trigger_and_leaves_its_timer() {
    let mut spec = spec(&[]);
    spec["triggers"][0]["when"] = json!("event.type != 'Modified'");
    let (mut host, _) = host_with(spec, 1).await;
    host.trigger = Box::new(|event, trigger| {
        let requeue_after = (trigger == 0 && event.type_ == Added).then(|| "1m".to_owned());
        Ok(Outcome { requeue_after, ..outcome(&[format!("{trigger} {}", event.type_)]) })
    });
    host.change(Added, "a", 1);
    host.change(Modified, "a", 2);
    host.run_for(seconds(90)).await;
    assert_eq!([0, 1].map(|trigger| done_by(&host, trigger)), [["Added", "Resync"], ["Added", "Modified"]]);
}
