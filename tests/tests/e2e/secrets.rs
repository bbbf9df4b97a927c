//! Secret values stay out of events and the store unless a rule asks for them.

use base64::prelude::*;
use kreflex_e2e::*;

const PASSWORD: &str = "correct-horse-battery";

fn on_secrets(env: &TestEnv, name: &str) -> Rule {
    env.rule(name).watch(json!({"kind": "Secret"})).every_event()
}

#[test]
fn values_become_digests_that_show_rotation() {
    let env = TestEnv::new();
    let encoded = BASE64_STANDARD.encode(PASSWORD);
    let applied = json!({"metadata": {"annotations": {
        "kubectl.kubernetes.io/last-applied-configuration": encoded, "note": "kept",
    }}});
    let listed = env.api.create(secret("listed", PASSWORD).with(applied.clone()));
    env.add_rule(on_secrets(&env, "full"));
    env.add_rule(on_secrets(&env, "slim").watch(json!({"metadataOnly": true, "events": ["Added"]})));
    let host = env.launch().args(&["--log-level", "debug"]).start();

    env.api.patch(&listed, label("touched", "yes"));
    env.api.patch(&listed, json!({"stringData": {"password": "rotated"}}));
    env.api.create(secret("watched", PASSWORD).with(applied));

    let events = env.expect(&host, "full", &["Existing listed", "Modified listed", "Modified listed", "Added watched"]);
    env.expect(&host, "slim", &["Added watched"]);
    let digests: Vec<_> = events.iter().map(|event| event.text("/object/data/password")).collect();
    assert!(digests.iter().all(|digest| digest.starts_with("redacted:")), "{digests:?}");
    assert!(digests[0] == digests[1] && digests[1] != digests[2], "{digests:?}");
    assert_eq!(events[3]["object"]["metadata"]["annotations"], json!({"note": "kept"}));
    assert!(!json!(env.endpoint.bodies()).to_string().contains(&encoded));
    assert!(!host.stop().text().contains(&encoded));
    assert!(env.state_contains("watched") && !env.state_contains(&encoded));
}

#[test]
fn a_digest_is_keyed_to_its_instance_and_outlasts_a_restart() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.api.create(secret("a", PASSWORD));
    env.add_rule(on_secrets(&env, "here"));
    let host = env.start();
    let here = env.expect(&host, "here", &["Existing a"]);
    host.stop();

    let elsewhere = HomeDir::default();
    elsewhere.use_kubeconfig(&env.cluster.kubeconfig());
    elsewhere.add_rule(on_secrets(&env, "there"));
    let there = env.expect(&elsewhere.start(), "there", &["Existing a"]);
    assert_ne!(here[0]["object"]["data"], there[0]["object"]["data"]);

    proxy.expire_history();
    let host = env.start();
    env.api.create(secret("sentinel", "x"));
    env.expect(&host, "here", &["Existing a", "Added sentinel"]);
}

#[test]
fn secret_data_keeps_the_values_for_that_rule_alone() {
    let env = TestEnv::new();
    env.add_rule(on_secrets(&env, "trusted").watch(json!({"secretData": true})));
    env.add_rule(on_secrets(&env, "plain"));
    let host = env.start();

    let a = env.api.create(secret("a", PASSWORD));

    assert_eq!(env.expect(&host, "trusted", &["Added a"])[0]["object"]["data"], a["data"]);
    let plain = env.expect(&host, "plain", &["Added a"]);
    assert!(plain[0].text("/object/data/password").starts_with("redacted:"));
}

#[test]
fn a_query_is_redacted_unless_its_allow_entry_has_secret_data() {
    let env = TestEnv::new();
    let stored = env.api.create(secret("stored", PASSWORD));
    let get = json!({"get": {"apiVersion": "v1", "kind": "Secret", "name": "stored"}});
    for (name, secret_data) in [("plain", false), ("trusted", true)] {
        let report = json!([{"http": {"endpoint": "sink", "body": {"rule": name, "response": QUERY_RESPONSE}}}]);
        let file = format!("{name}.wasm");
        env.write(&file, Plugin::acting(report).querying(get.clone()).wasm());
        let allow = json!({"kind": "Secret", "verbs": ["get"], "secretData": secret_data});
        env.add_rule(env.rule(name).plugin(&file).allow(allow));
    }
    let _host = env.start();

    env.api.create(config_map("go"));

    let response = |rule| wait_for("the response", || env.endpoint.events(rule).pop())["response"].take();
    assert_eq!(response("trusted")["data"], stored["data"]);
    assert!(response("plain").text("/data/password").starts_with("redacted:"));
}

#[test]
fn a_blind_copy_of_redacted_values_fails() {
    let env = TestEnv::new();
    let copy = object("v1", "Secret", "copy").with(json!({"data": "${object.data}"}));
    let rule = on_secrets(&env, "copier").actions(json!([{"create": {"object": copy}}]));
    env.add_rule(rule.allow(json!({"kind": "Secret", "verbs": ["create"]})));
    let _host = env.start();

    env.api.create(secret("a", PASSWORD));

    env.wait_for_dead_letters("copier", 1);
    assert_eq!(env.api.get(&copy), None);
}

#[test]
fn an_error_about_a_secret_names_the_field_and_shows_no_value() {
    let env = TestEnv::new();
    let target = json!({"apiVersion": "v1", "kind": "Secret", "name": "db"});
    let patches = [
        ("number", json!({"metadata": {"annotations": {"a": 1}}}), "metadata.annotations"),
        ("misspelt", json!({"dataa": {}}), "dataa"),
    ];
    for (name, patch, _) in &patches {
        let rule = env.rule(name).actions(json!([{"patch": {"target": target, "patch": patch}}]));
        env.add_rule(rule.allow(json!({"kind": "Secret", "verbs": ["patch"]})));
    }
    let stored = env.api.create(secret("db", "correct-horse"));
    let host = env.start();

    env.api.create(config_map("go"));

    for (name, _, field) in patches {
        let letter = &env.wait_for_dead_letters(name, 1)[0];
        assert!(letter.text("/error").contains(field), "{letter}");
    }
    let value = stored.text("/data/password");
    assert!(!host.stop().text().contains(value) && !env.state_contains(value));
}

#[test]
fn a_tools_copy_of_a_secret_in_its_annotations_is_redacted() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").watch(json!({"kind": "Secret"})));
    let host = env.start();

    let annotations =
        json!({"kapp.k14s.io/original": "older-horse", "example.com/dsn": "app:correct-horse@db", "team": "shop"});
    env.api.create(secret("db", "correct-horse").with(json!({"metadata": {"annotations": annotations}})));

    let event = env.expect(&host, "all", &["Added db"]).remove(0);
    assert_eq!(event["object"]["metadata"]["annotations"]["team"], "shop");
    host.stop();
    assert!(!event.to_string().contains("-horse") && !env.state_contains("-horse"), "{event}");
}
