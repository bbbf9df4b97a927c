//! For random histories of changes, gaps and crashes, the delivered events reproduce the cluster's state.
//!
//! `KREFLEX_E2E_SEEDS=100..200` tries other histories than the usual ones.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use kreflex_e2e::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const SELECTED: &str = "selected";

#[test]
fn folding_the_delivered_events_gives_the_clusters_final_state() {
    for seed in seeds(0..4) {
        eprintln!("seed {seed}");
        check_history(&mut Rng::with_seed(seed));
    }
}

fn check_history(random: &mut Rng) {
    let env = TestEnv::new();
    let proxy = env.proxy();
    proxy.set_page_size(2);
    env.add_rule(env.rule("all").every_event());
    env.add_rule(env.rule("some").every_event().watch(json!({"labelSelector": SELECTED})));
    change_things(&env.api, random);
    let mut host = env.start();

    for _ in 0..12 {
        change_things(&env.api, random);
        let gap = |random: &mut Rng| {
            change_things(&env.api, random);
            if random.bool() {
                proxy.expire_history();
            }
        };
        match random.u8(..5) {
            0 => proxy.without_watches(|| gap(random)),
            1 => env.endpoint.respond_in_order(vec![Response::status(503); random.usize(1..6)]),
            ending => {
                if ending == 2 {
                    host.stop();
                } else {
                    host.kill();
                }
                gap(random);
                host = env.start();
            }
        }
    }

    // The second sentinel can only come by a watch, so any list that found the first has ended.
    for sentinel in ["sentinel-1", "sentinel-2"] {
        env.api.create(config_map(sentinel).with(label(SELECTED, "yes")));
        for rule in ["all", "some"] {
            env.endpoint.wait_for(rule, &format!("Added {sentinel}"));
        }
    }
    for rule in ["all", "some"] {
        host.wait_for_queued(rule, 0);
        let objects = env.api.list("v1", "ConfigMap").into_iter();
        let wanted = objects
            .filter(|object| rule == "all" || object["metadata"]["labels"].get(SELECTED).is_some())
            .map(|object| (object.name().to_owned(), object.with(json!({"metadata": {"managedFields": null}}))));
        assert_eq!(fold(&env.endpoint.events(rule)), BTreeMap::from_iter(wanted), "rule {rule}");
    }
}

fn change_things(api: &Api, random: &mut Rng) {
    for _ in 0..random.usize(1..8) {
        let object = config_map(NAMES[random.usize(..NAMES.len())]);
        let selection = label(SELECTED, random.bool().then_some("yes"));
        match (api.get(&object), random.u8(..4)) {
            (None, _) => {
                api.create(object.with(selection));
            }
            (_, 0) => api.delete(&object),
            (_, 1) => {
                api.patch(&object, selection.with(data(random.u64(..))));
            }
            _ => {
                api.patch(&object, data(random.u64(..)));
            }
        }
    }
}

/// Applies events in order, asserting that each follows from those before it.
fn fold(events: &[Value]) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::<String, Value>::new();
    let mut latest = HashMap::<&str, &Value>::new();
    let version = |event: &Value| event.text("/object/metadata/resourceVersion").parse::<u64>().unwrap();
    for event in events {
        let object = &event["object"];
        let name = event["object"].name();
        if let Some(before) = latest.insert(name, event) {
            // A crash may repeat an object's last event, and no earlier one.
            if before["id"] == event["id"] {
                assert_eq!((&before["type"], &before["object"]), (&event["type"], object));
                continue;
            }
            assert!(version(before) <= version(event), "{event}\ncame after\n{before}");
        }
        let known = objects.remove(name);
        match event.text("/type") {
            "Existing" | "Added" => assert_eq!(known, None, "{event}"),
            "Modified" => assert_eq!(known.as_ref(), Some(&event["oldObject"]), "{event}"),
            _ => {
                let uid = known.as_ref().map(|known| &known["metadata"]["uid"]);
                assert_eq!(uid, Some(&object["metadata"]["uid"]), "{event}");
                continue;
            }
        }
        objects.insert(name.to_owned(), object.clone());
    }
    objects
}
