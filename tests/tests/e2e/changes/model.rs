//! A model test on a real cluster: seeded histories of events, edits of the rule, restarts and a failing endpoint.
//!
//! `KREFLEX_E2E_SEEDS=100..200` tries other histories than the usual ones.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const PARENTS: [&str; 3] = ["a", "b", "c"];
/// The triggers that every version has. Each calls its own path, creates a Secret, and owns one child for each parent.
const LASTING: [&str; 2] = ["one", "two"];

fn trigger(label: &str) -> Value {
    let metadata = json!({"generateName": "receipt-", "annotations": {"of": format!("{label} ${{event.id}}")}});
    json!({"actions": [
        {"own": {"objects": [service_account(&format!("${{object.metadata.name}}-{label}"))]}},
        {"create": {"object": {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}}},
        {"http": {"endpoint": "sink", "path": label, "body": {
            "id": "${event.id}",
            "change": "${event.type} ${object.metadata.resourceVersion}",
        }}},
    ]})
}

/// Reorders the triggers, names one, or inserts or removes one that only logs.
fn edit(triggers: &mut Vec<Value>, random: &mut Rng) {
    let at = random.usize(..triggers.len());
    match random.u8(..4) {
        0 => triggers.insert(at, json!({"actions": [{"log": {"message": random.u32(..)}}]})),
        1 => triggers.retain(|trigger| trigger["actions"][0]["log"].is_null()),
        2 if triggers[at]["name"].is_null() => triggers[at]["name"] = json!(format!("named-{}", random.u32(..))),
        _ => triggers.reverse(),
    }
}

#[test]
fn nothing_is_lost_doubled_or_wrongly_deleted() {
    for seed in seeds(0..2) {
        eprintln!("seed {seed}");
        check_history(&mut Rng::with_seed(seed));
    }
}

fn check_history(random: &mut Rng) {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let mut triggers = LASTING.map(trigger).to_vec();
    let save = |triggers: &[Value]| {
        let rule = env.rule("model").allow(allow(&env, "Secret", "create")).allow(allow(&env, "ServiceAccount", "own"));
        env.add_rule(rule.spec(json!({"triggers": triggers})));
    };
    save(&triggers);
    let mut host = env.start();
    let mut changes = BTreeSet::new();
    let mut deletions = BTreeMap::<&str, usize>::new();

    for _ in 0..30 {
        let name = PARENTS[random.usize(..PARENTS.len())];
        let parent = config_map(name);
        let version = |object: Value| object.text("/metadata/resourceVersion").to_owned();
        match (env.api.get(&parent), random.u8(..5)) {
            (None, _) => drop(changes.insert(format!("Added {}", version(env.api.create(parent))))),
            (_, 0) => {
                env.api.delete(&parent);
                *deletions.entry(name).or_default() += 1;
            }
            _ => drop(changes.insert(format!("Modified {}", version(env.api.patch(&parent, data(random.u64(..))))))),
        }
        match random.u8(..8) {
            0 | 1 => env.endpoint.respond_in_order(vec![Response::status(503); random.usize(1..8)]),
            2 => {
                host.kill();
                edit(&mut triggers, random);
                save(&triggers);
                host = env.start();
            }
            3..6 => {
                edit(&mut triggers, random);
                save(&triggers);
                std::thread::sleep(std::time::Duration::from_millis(random.u64(..300)));
            }
            _ => {}
        }
    }
    changes.insert(format!("Added {}", env.api.create(config_map("last")).text("/metadata/resourceVersion")));
    env.api.wait_for(&service_account("last-one"));
    host.wait_for_queued("model", 0);
    assert_eq!(env.dead_letters("model"), Vec::<Value>::new());

    let receipts = env.api.list("v1", "Secret");
    for label in LASTING {
        let requests = calls(&env, &format!("/{label}"));
        let field = |request: &Request, name: &str| request.json().text(name).to_owned();
        let seen: BTreeSet<_> = requests.iter().map(|request| field(request, "/change")).collect();
        assert!(seen.is_superset(&changes), "{label} lost {:?}", changes.difference(&seen));
        assert_eq!(seen.len(), changes.len() + deletions.values().sum::<usize>());
        let keys: BTreeSet<_> = requests.iter().map(|request| request.header("idempotency-key")).collect();
        let made = receipts.iter().filter(|secret| secret.text("/metadata/annotations/of").starts_with(label));
        assert_eq!((keys.len(), made.count()), (seen.len(), seen.len()), "{label} did something twice");
    }

    let parents = names(env.api.list("v1", "ConfigMap"));
    let children: Vec<_> = parents.iter().flat_map(|parent| LASTING.map(|label| format!("{parent}-{label}"))).collect();
    assert_eq!(names(env.api.list("v1", "ServiceAccount")), children);
    for name in PARENTS {
        // Each deletion names the child's UID, and is sent again if the host is killed meanwhile.
        let is_prune =
            |request: &Request| request.method == "DELETE" && request.path().ends_with(&format!("/{name}-one"));
        let pruned: BTreeSet<_> = proxy.requests().into_iter().filter(is_prune).map(|request| request.body).collect();
        assert_eq!(pruned.len(), deletions.get(name).copied().unwrap_or_default(), "the children of {name}");
    }
}
