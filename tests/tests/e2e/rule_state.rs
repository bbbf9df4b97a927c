//! `setState`, as the `state` query then shows it.

use kreflex_e2e::*;

/// Runs the actions, and then posts the rule state under `key`.
fn state_reporter(env: &TestEnv, name: &str, actions: Value) -> Rule {
    let report =
        json!([{"http": {"endpoint": "sink", "body": {"rule": name, "event": EVENT, "state": QUERY_RESPONSE}}}]);
    let file = format!("{name}.wasm");
    env.write(&file, Plugin::acting(report).querying(json!({"state": {"key": "key"}})).wasm());
    env.rule(name).actions(actions).then(json!({"plugin": file}))
}

/// Stores the object's value under its name.
fn store() -> Value {
    json!({"setState": {"key": "${object.metadata.name}", "value": "${object.?data.?value.orValue(null)}"}})
}

/// Returns what a rule finds in its rule state after the event for a new object.
fn state_after(env: &TestEnv, rule: &str, object: Value) -> Value {
    let uid = env.api.create(object)["metadata"]["uid"].take();
    wait_for("the state to be reported", || {
        let mut reports = env.endpoint.events(rule).into_iter();
        Some(reports.find(|report| report["event"]["object"]["metadata"]["uid"] == uid)?["state"].take())
    })
}

#[test]
fn state_belongs_to_one_rule_outlasts_a_crash_and_is_deleted_by_null() {
    let env = TestEnv::new();
    env.add_rule(state_reporter(&env, "writer", json!([store()])).watch(json!({"events": ["Added"]})));
    env.add_rule(state_reporter(&env, "other", json!([{"log": {"message": "looking"}}])));
    let host = env.start();
    assert_eq!(state_after(&env, "writer", config_map("key").with(data(1))), "1");

    host.kill();
    let _host = env.start();

    assert_eq!(state_after(&env, "writer", config_map("a")), "1");
    assert_eq!(state_after(&env, "other", config_map("b")), Value::Null);
    env.api.delete(&config_map("key"));
    assert_eq!(state_after(&env, "writer", config_map("key")), Value::Null);
}

#[test]
fn state_is_saved_only_with_the_whole_outcome() {
    let env = TestEnv::new();
    let call = json!({"http": {"endpoint": "sink", "path": "/${object.metadata.name}"}});
    env.endpoint.respond_with(|request| Response::status(if request.path() == "/key" { 400 } else { 200 }));
    env.add_rule(state_reporter(&env, "writer", json!([store(), call])));
    let host = env.start();

    env.api.create(config_map("key").with(data(1)));
    env.wait_for_dead_letters("writer", 1);
    assert_eq!(state_after(&env, "writer", config_map("a")), Value::Null);

    env.endpoint.accept_all();
    env.control(&["dead", "retry", "--all"]).succeeds();
    host.wait_for_queued("writer", 0);
    assert_eq!(state_after(&env, "writer", config_map("b")), "1");
}

#[test]
fn a_value_past_the_limit_is_refused_before_any_action() {
    let env = TestEnv::new();
    let call = json!({"http": {"endpoint": "sink", "path": "/${object.metadata.name}"}});
    env.add_rule(state_reporter(&env, "writer", json!([call, store()])));
    let _host = env.start();
    let largest = "x".repeat((256 << 10) - r#""""#.len());

    env.api.create(config_map("over").with(data(format!("{largest}x"))));

    let letters = env.wait_for_dead_letters("writer", 1);
    assert!(letters[0].text("/error").contains("256 KiB"), "{letters:?}");
    assert_eq!(env.endpoint.accepted(), 0);
    assert!(state_after(&env, "writer", config_map("key").with(data(&largest))) == largest);
}

#[test]
fn a_value_lasts_as_long_as_its_ttl_across_a_restart() {
    let env = TestEnv::new();
    let timed = store().with(json!({"setState": {"ttl": "${object.metadata.?labels.?ttl.orValue('1h')}"}}));
    env.add_rule(state_reporter(&env, "writer", json!([timed])));
    let host = env.start();
    assert_eq!(state_after(&env, "writer", config_map("key").with(data(1))), "1");
    host.stop();
    let host = env.start();
    assert_eq!(state_after(&env, "writer", config_map("a")), "1");

    env.api.patch(&config_map("key"), label("ttl", "300ms"));

    let mut probes = (0..).map(|number| config_map(&format!("probe-{number}")));
    wait_until("the value to expire", || state_after(&env, "writer", probes.next().unwrap()).is_null());
    assert_eq!(host.rule("writer")["deadLetters"], 0);
}
