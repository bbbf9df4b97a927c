//! State that a release has written keeps working. The files here are never regenerated with a later build.
//!
//! - `1.jsonl` is an export of the rules below. Its cluster's identity and its cursors were blanked, so that
//!   any cluster takes it for its own and lists again.
//! - `1-full` has every kind of record, as SQLite and as an export. [`record`] made it, and [`resume`] tests it.

mod fixture;
mod record;
mod resume;

use kreflex_e2e::*;

/// `all` has a dead letter, a pending event and three known objects. `keeper` has a value.
fn add_rules(env: &TestEnv) {
    let watch = json!({"namespaces": ["formats"]});
    env.add_rule(env.rule("all").watch(watch.clone()));
    let report = json!([{"http": {"endpoint": "sink", "body": {"rule": "keeper", "state": QUERY_RESPONSE}}}]);
    env.write("p.wasm", Plugin::acting(report).querying(json!({"state": {"key": "Added"}})).wasm());
    let remember = json!([{"setState": {"key": "${event.type}", "value": "${object.data.value}"}}]);
    let keeper = env.rule("keeper").watch(watch).watch(json!({"names": ["known"]}));
    env.add_rule(keeper.actions(remember).then(json!({"plugin": "p.wasm"})));
}

#[test]
fn format_1_opens_whole() {
    let env = TestEnv::new();
    add_rules(&env);
    env.write_home("backup", include_str!("1.jsonl"));
    env.control(&["state", "import", "backup"]).succeeds();

    let host = env.start();

    assert_eq!(env.wait_for_dead_letters("all", 1)[0]["object"], "ConfigMap formats/dead");
    env.endpoint.wait_for("all", "Deleted dead");
    env.control(&["dead", "retry", "--all"]).succeeds();
    let events =
        env.expect(&host, "all", &["Added pending", "Deleted pending", "Deleted known", "Deleted dead", "Added dead"]);
    assert!(events.iter().all(|event| event["object"]["data"]["value"] == "saved"), "{events:?}");
    assert_eq!(wait_for("the keeper's report", || env.endpoint.events("keeper").pop())["state"], "saved");
}
