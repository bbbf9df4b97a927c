//! Crashes the host at every step of seeded histories, and checks the state machine's guarantees.

use std::collections::HashSet;

use serde_json::json;

use super::simulation::{Call, Simulation, outcome, seconds};
use crate::model::contract::EventType::{Added, Deleting, Modified};
use crate::model::contract::Outcome;
use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::testing;

const SEEDS: u64 = 12;
const PODS: [&str; 2] = ["a", "b"];
const TRIGGERS: usize = 2;
/// The Pods' events, in order. Every trigger returns `one`, a `setState` and `two` for each.
const VERSIONS: [u32; 3] = [1, 2, 3];

/// Plays the history of `seed`, in which actions fail now and then. The host crashes once, before step `crash_at`.
async fn play(seed: u64, crash_at: usize) -> Simulation {
    let spec = json!({"finalizer": true, "triggers": testing::triggers(TRIGGERS)});
    let mut host = Simulation::new(spec, seed * 1000 + crash_at as u64).await;
    host.steps_until_crash = Some(crash_at);
    host.trigger = Box::new(|event, trigger| {
        let id = format!("{} {trigger}", event.id);
        let requeue_after = (event.type_ == Added).then(|| "30d".to_owned());
        Ok(Outcome { requeue_after, ..outcome(&[format!("{id} one"), format!("state {id}"), format!("{id} two")]) })
    });
    let mut random = fastrand::Rng::with_seed(seed);
    let mut conflicted = HashSet::new();
    host.target = Box::new(move |name| match random.u8(..10) {
        0 => Err(Failure::unavailable("")),
        1 => Err(Failure { in_doubt: true, ..Failure::unavailable("") }),
        2 if conflicted.insert(name.to_owned()) => Err(Failure::new(FailureKind::Conflict, "")),
        _ => Ok(()),
    });
    for pod in PODS {
        host.change(Added, pod, 1);
        host.change(Modified, pod, 2);
    }
    host.run_for(seconds(3600)).await;
    for pod in PODS {
        host.change(Deleting, pod, 3);
    }
    host.run_for(seconds(3600)).await;
    host
}

fn check(host: &Simulation) -> Result<(), String> {
    let ensure = |holds: bool, broken: &str| if holds { Ok(()) } else { Err(broken.to_owned()) };
    ensure(host.pending() == 0 && host.disk.dead_letters.is_empty(), "an event was not delivered")?;
    ensure(host.disk.timers.is_empty(), "a timer outlived the outcome that cancelled it")?;

    let mut repeats = 0;
    for pod in PODS {
        let ids =
            VERSIONS.iter().flat_map(|version| (0..TRIGGERS).map(move |trigger| format!("{pod}@{version} {trigger}")));
        let expected: Vec<_> = ids.clone().flat_map(|id| [format!("{id} one"), format!("{id} two")]).collect();
        let calls: Vec<&Call> = host.calls.iter().filter(|call| call.name.starts_with(pod)).collect();
        let mut done: Vec<_> = calls.iter().filter(|call| call.succeeded).map(|call| call.name.clone()).collect();
        repeats += done.len().saturating_sub(expected.len());
        done.dedup();
        ensure(done == expected, "actions were lost or reordered, or an earlier one was repeated")?;

        for (earlier, later) in calls.iter().zip(&calls[1..]).filter(|(earlier, later)| earlier.name == later.name) {
            ensure(earlier.key == later.key, "a repeat has another idempotency key")?;
            ensure(later.in_doubt || !earlier.succeeded, "a repeat does not know that it may be one")?;
        }
        for id in ids {
            let writes = host.disk.state_writes.iter().filter(|key| **key == format!("state {id}")).count();
            ensure(writes == 1, "rule state was not written exactly once")?;
        }
        let at = |line: &str| host.log.iter().rposition(|logged| logged == line).ok_or(format!("`{line}` is missing"));
        ensure(
            at(&format!("{pod} has the finalizer"))? < at(&expected[0])?,
            "a trigger ran before the finalizer was added",
        )?;
        ensure(at(expected.last().unwrap())? < at(&format!("{pod} released"))?, "the finalizer was removed too early")?;
    }
    // Each key's last action before the crash may be repeated.
    ensure(repeats <= PODS.len(), "one crash repeated several actions of a key")
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_step_loses_nothing_and_repeats_at_most_the_last_action() {
    for seed in 0..SEEDS {
        for crash_at in 0.. {
            let host = play(seed, crash_at).await;
            if let Err(broken) = check(&host) {
                panic!("seed {seed}, crash at step {crash_at}: {broken}\n{:#?}", host.log);
            }
            if host.steps_until_crash.is_some() {
                assert!(crash_at > 60, "the history has only {crash_at} steps");
                break;
            }
        }
    }
}
