//! `requeueAfter`.

use std::time::Duration;

use kreflex_e2e::*;

/// Forwards each event, and asks for another after `wait`.
fn repeater(wait: Option<&str>) -> Vec<u8> {
    let actions = json!([{"http": {"endpoint": "sink", "body": EVENT}}]);
    Plugin::returning(json!({"actions": actions}).with(json!({"requeueAfter": wait}))).wasm()
}

fn resyncs(env: &TestEnv, name: &str) -> usize {
    env.endpoint.events("again").iter().filter(|event| summary(event) == format!("Resync {name}")).count()
}

/// Waits for a new object's timer to fire three times, so that any other as short has fired too.
fn outwait_timers(env: &TestEnv, host: &Host) {
    env.api.create(config_map("clock"));
    wait_until("the new object's timer to fire", || resyncs(env, "clock") >= 3);
    assert_eq!(host.rule("again")["deadLetters"], 0);
}

#[test]
fn the_trigger_alone_runs_again_later_with_the_current_object() {
    let env = TestEnv::new();
    env.write("p.wasm", repeater(Some("300ms")));
    let rule = env.rule("again").plugin("p.wasm").cel("event.type == 'Added'");
    env.add_rule(rule.then(json!({"actions": [{"log": {"message": "the other trigger"}}]})));
    let host = env.start();

    let a = env.api.create(config_map("a"));
    let requests = env.endpoint.wait_for_requests(2);
    env.api.patch(&a, data(1));

    wait_until("the change to show", || env.endpoint.events("again").pop().unwrap()["object"]["data"]["value"] == "1");
    assert!(requests[1].arrived - requests[0].arrived >= Duration::from_millis(290));
    let added = requests[0].json();
    let resync = requests[1].json();
    assert_eq!((resync.text("/type"), resync.text("/data/reason")), ("Resync", "requeue"));
    assert_ne!(added["id"], resync["id"]);
    assert_eq!(host.logs_with("the other trigger").len(), 1);
}

#[test]
fn a_timer_outlasts_a_restart() {
    let env = TestEnv::new();
    env.write("p.wasm", repeater(Some("1s")));
    env.add_rule(env.rule("again").plugin("p.wasm"));
    let host = env.start();
    env.api.create(config_map("a"));
    env.endpoint.wait_for("again", "Added a");

    host.stop();
    let before = resyncs(&env, "a");
    let _host = env.start();

    wait_until("the timer to fire", || resyncs(&env, "a") > before);
}

#[test]
fn each_outcome_replaces_or_cancels_the_timer() {
    for later in [Some("1h"), None] {
        let env = TestEnv::new();
        env.write("p.wasm", repeater(Some("1h")));
        env.add_rule(env.rule("again").plugin("p.wasm"));
        let host = env.start();
        let a = env.api.create(config_map("a"));
        env.expect(&host, "again", &["Added a"]);
        let swap = |plugin: Vec<u8>| {
            env.write("p.wasm", &plugin);
            host.wait_for_plugin("again", &plugin);
        };

        swap(repeater(Some("200ms")));
        env.api.patch(&a, data(1));
        env.endpoint.wait_for("again", "Resync a");
        swap(repeater(later));
        env.api.patch(&a, data(2));
        let modified = || env.endpoint.events("again").iter().filter(|event| event["type"] == "Modified").count();
        wait_until("the second change", || modified() == 2);
        host.wait_for_queued("again", 0);
        let before = resyncs(&env, "a");

        swap(repeater(Some("200ms")));
        outwait_timers(&env, &host);
        assert_eq!(resyncs(&env, "a"), before);
    }
}

#[test]
fn a_timer_ends_with_its_object_or_when_that_leaves() {
    let env = TestEnv::new();
    env.write("p.wasm", repeater(Some("100ms")));
    env.add_rule(env.rule("again").plugin("p.wasm").watch(json!({"labelSelector": "!off", "events": ["Added"]})));
    let host = env.start();
    let [gone, left] = ["gone", "left"].map(|name| env.api.create(config_map(name)));
    wait_until("both timers to fire", || resyncs(&env, "gone").min(resyncs(&env, "left")) > 0);

    env.api.delete(&gone);
    env.api.patch(&left, label("off", ""));
    let before = ["gone", "left"].map(|name| resyncs(&env, name));

    outwait_timers(&env, &host);
    // One attempt may have been under way.
    assert!(resyncs(&env, "gone") <= before[0] + 1 && resyncs(&env, "left") <= before[1] + 1);
}

#[test]
fn a_wait_that_is_no_duration_is_refused_before_any_action() {
    let env = TestEnv::new();
    env.write("p.wasm", repeater(Some("soon")));
    env.add_rule(env.rule("again").plugin("p.wasm"));
    let _host = env.start();

    env.api.create(config_map("a"));

    let letters = env.wait_for_dead_letters("again", 1);
    assert!(letters[0].text("/error").contains("requeueAfter"), "{letters:?}");
    assert_eq!(env.endpoint.accepted(), 0);
}
