//! The order and rate of delivery: keys, concurrency, rate limits, debouncing and priority.

use std::time::Duration;

use kreflex_e2e::*;

fn create_many(env: &TestEnv, count: usize) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|number| format!("n{number}")));
    for name in &names {
        env.api.create(config_map(name));
    }
    names
}

fn all(event: &str, names: &[String]) -> Vec<String> {
    names.iter().map(|name| format!("{event} {name}")).collect()
}

#[test]
fn objects_that_share_a_key_wait_for_each_other() {
    let env = TestEnv::new();
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |request| request.body.contains("red-1"));
    env.add_rule(env.rule("teams").delivery(json!({"key": "object.metadata.labels.team"})));
    let host = env.start();

    for (name, team) in [("red-1", "red"), ("red-2", "red"), ("red-3", "red"), ("blue-1", "blue")] {
        env.api.create(config_map(name).with(label("team", team)));
    }
    env.endpoint.wait_for("teams", "Added blue-1");
    host.wait_for_queued("teams", 3);
    gate.open();

    wait_until("the rest", || env.endpoint.accepted() == 4);
    let order = Vec::from_iter(env.endpoint.bodies().iter().map(summary));
    assert_eq!(order, ["Added blue-1", "Added red-1", "Added red-2", "Added red-3"]);

    env.api.create(config_map("keyless"));
    assert!(env.wait_for_dead_letters("teams", 1)[0].text("/error").contains("labels"));
}

#[test]
fn concurrency_is_reached_and_not_exceeded() {
    let env = TestEnv::new();
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |request| request.json()["rule"] == "three");
    env.add_rule(env.rule("three").delivery(json!({"concurrency": 3})));
    env.add_rule(env.rule("sentinel"));
    let host = env.start();

    let wanted = all("Added", &create_many(&env, 10));

    env.expect(&host, "sentinel", &wanted);
    assert_eq!(env.endpoint.wait_for_requests(13).len(), 13);
    gate.open();
    env.expect(&host, "three", &wanted);
}

#[test]
fn a_rate_limit_spreads_events_out_and_drops_none() {
    let env = TestEnv::new();
    env.add_rule(env.rule("slow").delivery(json!({"rateLimit": "5/s"})));
    let host = env.start();

    let began = std::time::Instant::now();
    let wanted = all("Added", &create_many(&env, 16));

    env.expect(&host, "slow", &wanted);
    assert!(env.endpoint.requests()[15].arrived - began >= Duration::from_secs(2));
}

#[test]
fn debounce_merges_a_burst_into_its_net_change_even_across_a_crash() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let edited = env.api.create(config_map("edited").with(data(0)));
    env.endpoint.respond_with(|request| Response::status(if request.json()["rule"] == "calm" { 503 } else { 200 }));
    env.add_rule(env.rule("calm").delivery(json!({"debounce": "3s"})));
    env.add_rule(env.rule("observer"));
    let host = env.start();

    // The watch is blocked so that the burst reaches the host all at once, however slowly it is written.
    proxy.without_watches(|| {
        let created = env.api.create(config_map("created"));
        for value in 1..=5 {
            env.api.patch(&created, data(value));
            env.api.patch(&edited, data(value));
        }
    });
    wait_until("the burst to be saved", || env.endpoint.events("observer").len() == 11);
    host.kill();
    env.endpoint.accept_all();

    let events = env.expect(&env.start(), "calm", &["Added created", "Modified edited"]);
    assert_eq!(events[0]["object"]["data"]["value"], "5");
    assert_eq!(events[1]["object"]["data"]["value"], "5");
    assert_eq!(events[1]["oldObject"]["data"]["value"], "0");
}

/// Blocks the first of 60 background events, and asserts that a live change is delivered before most of the rest.
fn assert_live_change_goes_first(watch: Value) {
    let env = TestEnv::new();
    create_many(&env, 60);
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |request| request.json()["rule"] == "busy");
    env.add_rule(env.rule("busy").watch(watch).delivery(json!({"concurrency": 1})));
    env.add_rule(env.rule("observer"));
    let host = env.start();
    gate.wait_until_reached();
    wait_until("the backlog", || host.rule("busy")["queued"].as_u64() >= Some(30));

    env.api.create(config_map("live"));
    env.expect(&host, "observer", &["Added live"]);
    gate.open();

    env.endpoint.wait_for("busy", "Added live");
    let position = env.endpoint.events("busy").iter().position(|event| event["type"] == "Added");
    assert!(position < Some(15), "the live change came in position {position:?}");
}

#[test]
fn a_live_change_is_not_stuck_behind_a_baseline() {
    assert_live_change_goes_first(json!({"events": ["Existing", "Added"]}));
}

#[test]
fn a_live_change_is_not_stuck_behind_a_resync() {
    assert_live_change_goes_first(json!({"resync": "2s"}));
}
