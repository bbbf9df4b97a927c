//! The ConfigMaps that a host takes its rules from are out of those rules' reach.

use super::*;

const LABEL: &str = "kreflex.dev/rules";

/// The host's namespace is the test's own, and the rules act on each new ServiceAccount there.
fn env_in_own_namespace() -> TestEnv {
    let env = TestEnv::new();
    let mut kubeconfig = env.cluster.kubeconfig();
    kubeconfig["contexts"][0]["context"]["namespace"] = json!(env.namespace);
    env.use_kubeconfig(&kubeconfig);
    env
}

fn rule(env: &TestEnv, name: &str, action: &Value, names: &[&str]) -> Rule {
    let entry = json!({"kind": "cm", "verbs": ["create", "apply", "patch", "delete", "own", "list"], "names": names});
    env.rule(name).watch(json!({"kind": "ServiceAccount"})).actions(json!([action, forward_event()])).allow(entry)
}

fn patch(name: &str, patch: Value) -> Value {
    json!({"patch": {"target": target("ConfigMap", name), "patch": patch}})
}

fn rule_file() -> Value {
    json!({"data": {"wider.yaml": Rule::new("wider").to_string()}})
}

fn check(env: &TestEnv, host: &Host, denied: &[(&str, Value)], allowed: &[&str]) {
    env.api.create(service_account("go"));
    for (name, _) in denied {
        assert!(error_of(env, name).contains("out of the rule's reach"), "{name}");
    }
    for name in allowed {
        settle(env, host, name, 1);
    }
    assert_eq!(host.rule("wider"), Value::Null);
}

#[test]
fn selected_config_maps_are_reached_only_by_name() {
    let env = env_in_own_namespace();
    let selected = env.api.create(config_map("rules").with(label(LABEL, "true")));
    env.api.create(config_map("named").with(label(LABEL, "true")));
    env.api.create(config_map("plain").with(rule_file()));
    let new = config_map("new").with(label(LABEL, "true")).with(rule_file());
    let denied = [
        ("create", json!({"create": {"object": new}})),
        ("apply", json!({"apply": {"object": new}})),
        ("own", json!({"own": {"objects": [new]}})),
        ("adopt", json!({"own": {"objects": [config_map("rules").with(rule_file())], "adopt": true}})),
        ("edit", patch("rules", rule_file())),
        ("label", patch("plain", label(LABEL, "true"))),
        ("delete", json!({"delete": {"target": target("ConfigMap", "rules")}})),
    ];
    for (name, action) in &denied {
        env.add_rule(rule(&env, name, action, &["*"]));
    }
    env.add_rule(rule(&env, "by-name", &patch("named", data(1)), &["named"]));
    env.add_rule(rule(&env, "other", &patch("plain", label("team", "a")), &["*"]));
    let report = json!([{"http": {"endpoint": "sink", "body": {"rule": "list", "listed": QUERY_RESPONSE}}}]);
    let list = json!({"list": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": env.namespace}});
    env.write("list.wasm", Plugin::acting(report).querying(list).wasm());
    env.add_rule(rule(&env, "list", &Value::Null, &["*"]).plugin("list.wasm"));
    let host = env.launch().args(&["--configmaps", &format!("{LABEL}=true")]).start();

    check(&env, &host, &denied, &["by-name", "other", "list"]);

    assert_eq!(env.api.get(&selected), Some(selected));
    let listed = env.endpoint.events("list").remove(0)["listed"].take();
    assert_eq!(listed.as_array().unwrap().iter().map(Json::name).collect::<Vec<_>>(), ["plain"]);
}

#[test]
fn mounted_config_maps_are_known_by_their_content_or_their_names() {
    for flags in [&[][..], &["--mounted-configmaps", "rules,optional"]] {
        let env = env_in_own_namespace();
        let denied = [
            ("edit", patch("rules", data(1))),
            ("delete", json!({"delete": {"target": target("ConfigMap", "rules")}})),
            ("create", json!({"create": {"object": config_map("optional").with(rule_file())}})),
        ];
        let mut files = json!({"other.yaml": rule(&env, "other", &patch("plain", data(1)), &["*"]).to_string()});
        for (name, action) in &denied {
            files[format!("{name}.yaml")] = json!(rule(&env, name, action, &["*"]).to_string());
        }
        update_volume(&env.path("rules"), &files_of(&env.api.create(config_map("rules").with(json!({"data": files})))));
        env.api.create(config_map("plain"));

        check(&env, &env.launch().args(flags).start(), &denied, &["other"]);
    }
}
