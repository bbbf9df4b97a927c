//! A model test: seeded histories of events, edits of the rule's triggers, crashes and failing targets.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::simulation::{Simulation, outcome, seconds};
use crate::model::contract::EventType::Modified;
use crate::model::failure::Failure;
use crate::pipeline::testing;

const SEEDS: u64 = 150;
const STEPS: u32 = 40;
const PODS: [&str; 2] = ["a", "b"];

/// A trigger as its author knows it. Each of its actions is called `EVENT NUMBER PART`.
#[derive(Clone, Copy)]
struct Authored {
    number: u32,
    is_named: bool,
    /// Counts the edits of its text.
    edition: u32,
}

fn spec(triggers: &[Authored]) -> Value {
    let write = |trigger: &Authored| {
        let actions =
            json!([{"log": {"message": trigger.number}}, {"log": {"message": format!("edition {}", trigger.edition)}}]);
        json!({"name": trigger.is_named.then(|| format!("t{}", trigger.number)), "actions": actions})
    };
    json!({"triggers": triggers.iter().map(write).collect::<Vec<_>>(), "delivery": {"maxBackoff": "10s"}})
}

/// Inserts, removes, moves, names or rewrites one trigger.
fn edit(triggers: &mut Vec<Authored>, new_number: u32, random: &mut Rng) {
    let at = random.usize(..triggers.len());
    match random.u8(..5) {
        0 => triggers.insert(at, Authored { number: new_number, is_named: random.bool(), edition: 0 }),
        1 if triggers.len() > 1 => drop(triggers.remove(at)),
        2 => triggers.swap(0, at),
        3 => triggers[at].is_named = true,
        _ => triggers[at].edition += 1,
    }
}

async fn check_history(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let triggers =
        Rc::new(RefCell::new([0, 1, 2].map(|number| Authored { number, is_named: false, edition: 0 }).to_vec()));
    let first = spec(&triggers.borrow());
    let mut host = Simulation::new(first, seed).await;
    let running = triggers.clone();
    host.trigger = Box::new(move |event, position| {
        let number = running.borrow()[position].number;
        Ok(outcome(&["first", "second"].map(|part| format!("{} {number} {part}", event.id))))
    });
    let is_failing = Rc::new(Cell::new(true));
    let (may_fail, mut failures) = (is_failing.clone(), random.fork());
    host.target = Box::new(move |_| match failures.u8(..12) {
        0..5 if may_fail.get() => Err(Failure::unavailable("")),
        5 if may_fail.get() => Err(Failure::invalid("")),
        _ => Ok(()),
    });

    // For each event, the triggers that the rule has had ever since.
    let mut owed = HashMap::<String, BTreeSet<u32>>::new();
    let mut has_crashed = false;
    for step in 1..=STEPS {
        match random.u8(..8) {
            0..3 => {
                let pod = PODS[random.usize(..PODS.len())];
                host.change(Modified, pod, step);
                owed.insert(format!("{pod}@{step}"), triggers.borrow().iter().map(|trigger| trigger.number).collect());
            }
            3..6 => {
                edit(&mut triggers.borrow_mut(), 100 + step, &mut random);
                let edited = spec(&triggers.borrow());
                host.reload(testing::rule(edited).await);
                for numbers in owed.values_mut() {
                    numbers.retain(|number| triggers.borrow().iter().any(|trigger| trigger.number == *number));
                }
            }
            6 if seed.is_multiple_of(2) => {
                host.steps_until_crash = Some(random.usize(..10));
                has_crashed = true;
            }
            _ => {}
        }
        host.run_for(seconds(random.u64(..2))).await;
    }
    is_failing.set(false);
    host.run_for(seconds(60)).await;
    while !host.disk.dead_letters.is_empty() {
        host.retry_dead_letter();
        host.run_for(seconds(60)).await;
    }

    assert_eq!(host.pending(), 0, "seed {seed}");
    let mut keys = HashMap::<&str, Vec<&str>>::new();
    for call in host.calls.iter().filter(|call| call.succeeded) {
        keys.entry(&call.name).or_default().push(&call.key);
    }
    for (event, numbers) in &owed {
        for name in numbers.iter().flat_map(|number| ["first", "second"].map(|part| format!("{event} {number} {part}")))
        {
            assert!(keys.contains_key(name.as_str()), "seed {seed}: `{name}` was lost\n{:#?}", host.log);
        }
    }
    for (name, keys) in keys {
        assert!(keys.iter().all(|key| *key == keys[0]), "seed {seed}: `{name}` was repeated with another key");
        assert!(has_crashed || keys.len() == 1, "seed {seed}: `{name}` was repeated with no crash");
    }
}

#[tokio::test(start_paused = true)]
async fn edits_of_the_triggers_lose_no_action_and_double_none() {
    for seed in 0..SEEDS {
        check_history(seed).await;
    }
}
