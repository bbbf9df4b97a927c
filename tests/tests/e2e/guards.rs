//! A rule does only what its `allow` and `endpoints` say, though the host's own user may do anything.

use kreflex_e2e::*;

fn on_secrets(world: &World, name: &str, plugin: &Plugin) -> Rule {
    let file = format!("{name}.wasm");
    world.write(&file, plugin.wasm());
    world.rule(name).watch(json!({"kind": "Secret"})).plugin(&file)
}

#[test]
fn a_result_with_one_action_out_of_bounds_is_refused_whole() {
    let world = World::new();
    let other = world.other_namespace("other");
    let kept = world.api.create(config_map("ok-kept"));
    let create = |object: Value| json!({"create": {"object": object}});
    let elsewhere = json!({"metadata": {"namespace": other.namespace()}});
    let cases = [
        ("kind", create(service_account("ok-a")), "ServiceAccount"),
        ("name", create(config_map("not-ok")), "not-ok"),
        ("namespace", create(config_map("ok-a").with(elsewhere)), other.namespace()),
        ("verb", json!({"delete": {"target": {"apiVersion": "v1", "kind": "ConfigMap", "name": "ok-kept"}}}), "delete"),
        ("apply", json!({"apply": {"object": config_map("ok-a")}}), "apply"),
        ("endpoint", json!({"http": {"endpoint": "stranger"}}), "stranger"),
    ];
    for (name, action, _) in &cases {
        let plugin = Plugin::acting(json!([{"http": {"endpoint": "sink"}}, create(config_map("ok-first")), action]));
        world.add_rule(on_secrets(&world, name, &plugin).allow(json!({
            "kind": "ConfigMap", "verbs": ["create"], "namespaces": [world.namespace], "names": ["ok-*"],
        })));
    }
    let _host = world.start();

    world.api.create(secret("go", "x"));

    for (name, _, cause) in &cases {
        let letter = &world.wait_for_dead_letters(name, 1)[0];
        assert_eq!(letter["attempts"], 1, "{letter}");
        assert!(letter.text("/error").contains(cause), "{letter}");
    }
    assert!(world.sink.requests().is_empty());
    assert_eq!(world.api.list("v1", "ConfigMap"), [kept]);
    assert!(world.api.list("v1", "ServiceAccount").is_empty());
    assert!(other.list("v1", "ConfigMap").is_empty());
}

#[test]
fn a_name_cannot_steer_a_request_to_another_object() {
    let world = World::new();
    let kept = world.api.create(service_account("kept"));
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "../serviceaccounts/kept"});
    let neighbour = world.api.create(config_map("neighbour"));
    let cases = [("slashes", target.clone()), ("empty", target.with(json!({"name": ""})))];
    for (name, target) in &cases {
        let plugin = Plugin::acting(json!([{"delete": {"target": target}}]));
        world.add_rule(on_secrets(&world, name, &plugin).allow(json!({"kind": "ConfigMap", "verbs": ["delete"]})));
    }
    let _host = world.start();

    world.api.create(secret("go", "x"));

    for (name, _) in cases {
        world.wait_for_dead_letters(name, 1);
    }
    assert!(world.api.get(&kept).is_some() && world.api.get(&neighbour).is_some());
}

#[test]
fn allowing_a_core_kind_does_not_allow_its_namesake() {
    let world = World::new();
    let api_version = format!("{}/v1", world.group());
    world.api.install(crd(&world.group(), "Service", "services"));
    let plugin = Plugin::acting(json!([{"create": {"object": object(&api_version, "Service", "a")}}]));
    world.add_rule(on_secrets(&world, "maker", &plugin).allow(json!({"kind": "Service", "verbs": ["create"]})));
    let _host = world.start();

    world.api.create(secret("go", "x"));

    world.wait_for_dead_letters("maker", 1);
    assert!(world.api.list(&api_version, "Service").is_empty());
}

#[test]
fn a_query_is_answered_only_within_allow() {
    let world = World::new();
    world.api.create(config_map("settings").with(data(1)));
    let report = json!([{"http": {"endpoint": "sink", "body": ANSWER}}]);
    let get = json!({"get": {"apiVersion": "v1", "kind": "ConfigMap", "name": "settings"}});
    let plugin = Plugin::acting(report).asking(get);
    world.add_rule(on_secrets(&world, "may", &plugin).allow(json!({"kind": "ConfigMap", "verbs": ["get"]})));
    world.add_rule(on_secrets(&world, "may-not", &plugin).delivery(json!({"attempts": 1})));
    let _host = world.start();

    world.api.create(secret("go", "x"));

    assert!(world.wait_for_dead_letters("may-not", 1)[0].text("/error").contains("denied:"));
    let requests = world.sink.wait_for_requests(1);
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0].json()["data"]["value"], "1");
}

#[test]
fn an_http_query_uses_only_the_endpoints_query_methods() {
    let world = World::new();
    let plugin = Plugin::returning("").asking(json!({"http": {"endpoint": "sink", "method": "POST"}}));
    world.add_rule(on_secrets(&world, "may", &plugin).endpoint("sink", json!({"queryMethods": ["POST"]})));
    world.add_rule(on_secrets(&world, "may-not", &plugin).delivery(json!({"attempts": 1})));
    let _host = world.start();

    world.api.create(secret("go", "x"));

    assert!(world.wait_for_dead_letters("may-not", 1)[0].text("/error").contains("denied:"));
    assert_eq!(world.sink.wait_for_requests(1).len(), 1);
}
