//! Without `secretData`, a write neither reads a Secret's values nor replaces them with placeholders.

use super::*;

#[test]
fn a_json_patch_reads_values_only_with_secret_data() {
    let env = TestEnv::new();
    let copy = json!([{"op": "copy", "from": "/data/password", "path": "/data/previous"}]);
    let patch = json!([{"patch": {"target": target("Secret", "db"), "type": "json", "patch": copy}}]);
    let rule = |entry: Value| env.rule("rotate").actions(patch.clone()).allow(entry);
    env.add_rule(rule(allow(&env, "Secret", &["patch"])));
    let db = env.api.create(secret("db", "hunter2"));
    let host = env.start();

    env.api.create(config_map("a"));
    assert!(error_of(&env, "rotate").contains("secretData"));
    assert_eq!(env.api.get(&db).as_ref(), Some(&db));

    env.add_rule(rule(allow(&env, "Secret", &["patch"]).with(json!({"secretData": true}))));
    host.wait_for_log("rule reloaded");
    env.control(&["dead", "retry", "--all"]).succeeds();
    wait_until("the copy", || env.api.wait_for(&db)["data"]["previous"] == db["data"]["password"]);
}

#[test]
fn a_placeholder_is_not_written_and_its_retry_gets_the_value() {
    let env = TestEnv::new();
    let copy = object("v1", "Secret", "app").with(json!({"data": {"password": "${object.data.password}"}}));
    let rule = env.rule("copy").watch(json!({"kind": "Secret", "names": ["db"]}));
    let rule =
        rule.actions(json!([{"apply": {"object": copy, "force": true}}])).allow(allow(&env, "Secret", &["apply"]));
    env.add_rule(rule.clone());
    let app = env.api.create(secret("app", "working"));
    let host = env.start();

    let db = env.api.create(secret("db", "new"));
    assert!(error_of(&env, "copy").contains("secretData"));
    assert_eq!(env.api.get(&app).as_ref(), Some(&app));

    env.add_rule(rule.watch(json!({"secretData": true})));
    host.wait_for_log("rule reloaded");
    env.control(&["dead", "retry", "--all"]).succeeds();
    wait_until("the copy", || env.api.wait_for(&app)["data"] == db["data"]);
}

#[test]
fn a_rule_that_gives_up_secret_data_sees_no_more_values() {
    let env = TestEnv::new();
    let rule = env.rule("all").watch(json!({"kind": "Secret"})).delivery(json!({"debounce": "1h"}));
    env.add_rule(rule.clone().watch(json!({"secretData": true})));
    let host = env.start();
    let db = env.api.create(secret("db", "one"));
    host.wait_for_queued("all", 1);
    host.stop();

    env.api.patch(&db, secret("db", "two"));
    env.add_rule(rule.delivery(json!({"debounce": null})));

    let events = env.expect(&env.start(), "all", &["Added db", "Modified db"]);
    for object in [&events[0]["object"], &events[1]["object"], &events[1]["oldObject"]] {
        assert!(object.text("/data/password").starts_with("redacted:"), "{object}");
    }
}
