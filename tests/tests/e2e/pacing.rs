//! Order, merging and speed of delivery, and rules that feed themselves.

use std::time::Duration;

use kreflex_e2e::*;

fn create_many(world: &World, count: usize) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|number| format!("n{number}")));
    for name in &names {
        world.api.create(config_map(name));
    }
    names
}

fn all(event: &str, names: &[String]) -> Vec<String> {
    names.iter().map(|name| format!("{event} {name}")).collect()
}

#[test]
fn objects_that_share_a_key_wait_for_each_other() {
    let world = World::new();
    let gate = Gate::default();
    world.sink.hold(&gate, |request| request.body.contains("red-1"));
    world.add_rule(world.rule("teams").delivery(json!({"key": "object.metadata.labels.team"})));
    let host = world.start();

    for (name, team) in [("red-1", "red"), ("red-2", "red"), ("red-3", "red"), ("blue-1", "blue")] {
        world.api.create(config_map(name).with(label("team", team)));
    }
    world.sink.wait_for("teams", "Added blue-1");
    host.wait_for_queued("teams", 3);
    gate.open();

    wait_until("the rest", || world.sink.accepted() == 4);
    let order = Vec::from_iter(world.sink.bodies().iter().map(summary));
    assert_eq!(order, ["Added blue-1", "Added red-1", "Added red-2", "Added red-3"]);

    world.api.create(config_map("keyless"));
    assert!(world.wait_for_dead_letters("teams", 1)[0].text("/error").contains("labels"));
}

#[test]
fn concurrency_is_reached_and_not_exceeded() {
    let world = World::new();
    let gate = Gate::default();
    world.sink.hold(&gate, |request| request.json()["rule"] == "three");
    world.add_rule(world.rule("three").delivery(json!({"concurrency": 3})));
    world.add_rule(world.rule("sentinel"));
    let host = world.start();

    let wanted = all("Added", &create_many(&world, 10));

    world.expect(&host, "sentinel", &wanted);
    assert_eq!(world.sink.wait_for_requests(13).len(), 13);
    gate.open();
    world.expect(&host, "three", &wanted);
}

#[test]
fn a_rate_limit_spreads_events_out_and_drops_none() {
    let world = World::new();
    world.add_rule(world.rule("slow").delivery(json!({"rateLimit": "5/s"})));
    let host = world.start();

    let began = std::time::Instant::now();
    let wanted = all("Added", &create_many(&world, 16));

    world.expect(&host, "slow", &wanted);
    assert!(world.sink.requests()[15].arrived - began >= Duration::from_secs(2));
}

#[test]
fn debounce_merges_a_burst_into_its_net_change_even_across_a_crash() {
    let world = World::new();
    let proxy = world.proxy();
    let edited = world.api.create(config_map("edited").with(data(0)));
    world.sink.answer(|request| Reply::status(if request.json()["rule"] == "calm" { 503 } else { 200 }));
    world.add_rule(world.rule("calm").delivery(json!({"debounce": "3s"})));
    world.add_rule(world.rule("witness"));
    let host = world.start();

    // Held back so that the burst reaches the host all at once, however slowly it is written.
    proxy.without_watches(|| {
        let created = world.api.create(config_map("created"));
        for value in 1..=5 {
            world.api.patch(&created, data(value));
            world.api.patch(&edited, data(value));
        }
    });
    wait_until("the burst to be saved", || world.sink.events("witness").len() == 11);
    host.kill();
    world.sink.accept_all();

    let events = world.expect(&world.start(), "calm", &["Added created", "Modified edited"]);
    assert_eq!(events[0]["object"]["data"]["value"], "5");
    assert_eq!(events[1]["object"]["data"]["value"], "5");
    assert_eq!(events[1]["oldObject"]["data"]["value"], "0");
}

/// Holds the first of 60 background events, makes a live change, and asserts that it overtakes.
fn a_live_change_overtakes(watch: Value) {
    let world = World::new();
    create_many(&world, 60);
    let gate = Gate::default();
    world.sink.hold(&gate, |request| request.json()["rule"] == "busy");
    world.add_rule(world.rule("busy").watch(watch).delivery(json!({"concurrency": 1})));
    world.add_rule(world.rule("witness"));
    let host = world.start();
    gate.wait_until_reached();
    wait_until("the backlog", || host.rule("busy")["queued"].as_u64() >= Some(30));

    world.api.create(config_map("live"));
    world.expect(&host, "witness", &["Added live"]);
    gate.open();

    world.sink.wait_for("busy", "Added live");
    let place = world.sink.events("busy").iter().position(|event| event["type"] == "Added");
    assert!(place < Some(15), "the live change came in place {place:?}");
}

#[test]
fn a_live_change_is_not_stuck_behind_a_first_list() {
    a_live_change_overtakes(json!({"events": ["Existing", "Added"]}));
}

#[test]
fn a_live_change_is_not_stuck_behind_a_resync() {
    a_live_change_overtakes(json!({"resync": "2s"}));
}

/// A rule that answers each change of the ConfigMap `from` by changing `to`.
fn feeding(world: &World, name: &str, from: &str, to: &str) -> Rule {
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": to});
    world.rule(name).watch(json!({"names": [from]})).allow(json!({"kind": "ConfigMap", "verbs": ["patch"]})).actions(
        json!([
            {"patch": {"target": target, "patch": data("${string(int(object.data.value) + 1)}")}},
            forward_event(),
        ]),
    )
}

fn assert_slowed(world: &World, host: &Host, rules: &[&str]) {
    let warning = host.wait_for_log("loop").to_string();
    assert!(rules.iter().all(|rule| warning.contains(rule)), "{warning}");
    let hops = world.sink.wait_for_requests(20);
    assert!(hops[19].arrived - hops[16].arrived >= Duration::from_millis(500));
}

#[test]
fn a_rule_that_keeps_triggering_itself_is_slowed_and_named() {
    let world = World::new();
    world.add_rule(feeding(&world, "narcissus", "a", "a"));
    let host = world.start();

    world.api.create(config_map("a").with(data(0)));

    assert_slowed(&world, &host, &["narcissus"]);
}

#[test]
fn two_rules_that_feed_each_other_are_slowed_and_named() {
    let world = World::new();
    world.api.create(config_map("b"));
    world.add_rule(feeding(&world, "castor", "a", "b"));
    world.add_rule(feeding(&world, "pollux", "b", "a"));
    let host = world.start();

    world.api.create(config_map("a").with(data(0)));

    assert_slowed(&world, &host, &["castor", "pollux"]);
}

#[test]
fn an_object_that_is_merely_busy_is_never_slowed() {
    let world = World::new();
    let [busy, _] = ["busy", "mirror"].map(|name| world.api.create(config_map(name)));
    let never_again = json!({"backoff": "1h", "maxBackoff": "1h"});
    world.add_rule(feeding(&world, "copies", "busy", "mirror").delivery(never_again.clone()));
    world.add_rule(world.rule("follows").watch(json!({"names": ["mirror"]})).delivery(never_again));
    let host = world.start();

    for value in 0..100 {
        world.api.patch(&busy, data(value));
    }

    world.expect(&host, "copies", &["Modified busy"; 100]);
    world.expect(&host, "follows", &["Modified mirror"; 100]);
    assert!(!host.stop().stderr.contains("loop"));
}
