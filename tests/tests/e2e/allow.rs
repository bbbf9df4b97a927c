//! A rule does only what its `allow` and `endpoints` say, though the host's own user may do anything.

use kreflex_e2e::*;

fn on_secrets(env: &TestEnv, name: &str, plugin: &Plugin) -> Rule {
    let file = format!("{name}.wasm");
    env.write(&file, plugin.wasm());
    env.rule(name).watch(json!({"kind": "Secret"})).plugin(&file)
}

#[test]
fn an_outcome_with_one_action_outside_allow_is_refused_whole() {
    let env = TestEnv::new();
    let other = env.other_namespace("other");
    let kept = env.api.create(config_map("ok-kept"));
    let create = |object: Value| json!({"create": {"object": object}});
    let elsewhere = json!({"metadata": {"namespace": other.namespace()}});
    let cases = [
        ("kind", create(service_account("ok-a")), "ServiceAccount"),
        ("name", create(config_map("not-ok")), "not-ok"),
        ("namespace", create(config_map("ok-a").with(elsewhere)), other.namespace()),
        ("verb", json!({"delete": {"target": {"apiVersion": "v1", "kind": "ConfigMap", "name": "ok-kept"}}}), "delete"),
        ("apply", json!({"apply": {"object": config_map("ok-a")}}), "apply"),
        ("endpoint", json!({"http": {"endpoint": "undeclared"}}), "undeclared"),
    ];
    for (name, action, _) in &cases {
        let plugin = Plugin::acting(json!([{"http": {"endpoint": "sink"}}, create(config_map("ok-first")), action]));
        env.add_rule(on_secrets(&env, name, &plugin).allow(json!({
            "kind": "ConfigMap", "verbs": ["create"], "namespaces": [env.namespace], "names": ["ok-*"],
        })));
    }
    let _host = env.start();

    env.api.create(secret("go", "x"));

    for (name, _, cause) in &cases {
        let letter = &env.wait_for_dead_letters(name, 1)[0];
        assert_eq!(letter["attempts"], 1, "{letter}");
        assert!(letter.text("/error").contains(cause), "{letter}");
    }
    assert!(env.endpoint.requests().is_empty());
    assert_eq!(env.api.list("v1", "ConfigMap"), [kept]);
    assert!(env.api.list("v1", "ServiceAccount").is_empty());
    assert!(other.list("v1", "ConfigMap").is_empty());
}

#[test]
fn a_name_cannot_redirect_a_request_to_another_object() {
    let env = TestEnv::new();
    let kept = env.api.create(service_account("kept"));
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "../serviceaccounts/kept"});
    let neighbour = env.api.create(config_map("neighbour"));
    let cases = [("slashes", target.clone()), ("empty", target.with(json!({"name": ""})))];
    for (name, target) in &cases {
        let plugin = Plugin::acting(json!([{"delete": {"target": target}}]));
        env.add_rule(on_secrets(&env, name, &plugin).allow(json!({"kind": "ConfigMap", "verbs": ["delete"]})));
    }
    let _host = env.start();

    env.api.create(secret("go", "x"));

    for (name, _) in cases {
        env.wait_for_dead_letters(name, 1);
    }
    assert!(env.api.get(&kept).is_some() && env.api.get(&neighbour).is_some());
}

#[test]
fn allowing_a_core_kind_does_not_allow_a_custom_kind_of_the_same_name() {
    let env = TestEnv::new();
    let api_version = format!("{}/v1", env.group());
    env.api.install(crd(&env.group(), "Service", "services"));
    let plugin = Plugin::acting(json!([{"create": {"object": object(&api_version, "Service", "a")}}]));
    env.add_rule(on_secrets(&env, "maker", &plugin).allow(json!({"kind": "Service", "verbs": ["create"]})));
    let _host = env.start();

    env.api.create(secret("go", "x"));

    env.wait_for_dead_letters("maker", 1);
    assert!(env.api.list(&api_version, "Service").is_empty());
}

#[test]
fn a_query_is_served_only_within_allow() {
    let env = TestEnv::new();
    env.api.create(config_map("settings").with(data(1)));
    let report = json!([{"http": {"endpoint": "sink", "body": QUERY_RESPONSE}}]);
    let get = json!({"get": {"apiVersion": "v1", "kind": "ConfigMap", "name": "settings"}});
    let plugin = Plugin::acting(report).querying(get);
    env.add_rule(on_secrets(&env, "may", &plugin).allow(json!({"kind": "ConfigMap", "verbs": ["get"]})));
    env.add_rule(on_secrets(&env, "may-not", &plugin).delivery(json!({"attempts": 1})));
    let _host = env.start();

    env.api.create(secret("go", "x"));

    assert!(env.wait_for_dead_letters("may-not", 1)[0].text("/error").contains("denied:"));
    let requests = env.endpoint.wait_for_requests(1);
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0].json()["data"]["value"], "1");
}

#[test]
fn an_http_query_uses_only_the_endpoints_query_methods() {
    let env = TestEnv::new();
    let plugin = Plugin::returning("").querying(json!({"http": {"endpoint": "sink", "method": "POST"}}));
    env.add_rule(on_secrets(&env, "may", &plugin).endpoint("sink", json!({"queryMethods": ["POST"]})));
    env.add_rule(on_secrets(&env, "may-not", &plugin).delivery(json!({"attempts": 1})));
    let _host = env.start();

    env.api.create(secret("go", "x"));

    assert!(env.wait_for_dead_letters("may-not", 1)[0].text("/error").contains("denied:"));
    assert_eq!(env.endpoint.wait_for_requests(1).len(), 1);
}
