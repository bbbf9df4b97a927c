//! A restriction is applied or refused, and what the server would drop or warn of is not passed over.

use super::*;

#[test]
fn a_restriction_that_cannot_be_applied_keeps_the_rule_from_loading() {
    let home = HomeDir::default();
    let namespaces = json!({"kind": "Namespace", "namespaces": ["preview-*"]});
    let rule = || Rule::new("r");
    for (rule, causes) in [
        (rule().watch(namespaces.clone()), &["cluster-scoped", "`names`", "`labelSelector`"][..]),
        (rule().watch(json!({"kind": "nodes", "namespaceSelector": "a=b"})), &["`namespaceSelector`"]),
        (rule().allow(namespaces.with(json!({"verbs": ["delete"]}))), &["cluster-scoped", "`names`"]),
        (rule().watch(json!({"namespaces": []})), &["the list is empty"]),
        (rule().allow(json!({"kind": "Pod", "verbs": ["delete"], "names": []})), &["the list is empty"]),
        (rule().watch(json!({"namespaces": ["kube-a", "!kube-*"]})), &["excludes all that it lists"]),
        (rule().allow(json!({"kind": "Pod", "verbs": ["apply"], "subresources": ["status"]})), &["`subresources`"]),
        (rule().watch(json!({"metadataOnly": true, "changed": ["data"]})), &["`metadataOnly`"]),
        (rule().endpoint("e", json!({"url": "http://example.invalid", "caFile": "ca.pem"})), &["`caFile`"]),
    ] {
        home.add_rule(rule);
        home.kreflex(&["check", "--offline", "rules"]).exits(1).prints(causes);
    }

    home.add_rule(rule().watch(json!({"secretData": true, "events": ["Added"], "changed": ["data"]})));
    home.kreflex(&["check", "--offline", "rules"]).succeeds().prints(&["`secretData` applies", "`changed` applies"]);
}

#[test]
fn namespaces_on_a_cluster_scoped_custom_kind_let_nothing_through() {
    let env = TestEnv::new();
    let api_version = format!("{}/v1", env.group());
    let kind = json!({"apiVersion": api_version, "kind": "Zone"});
    let delete = json!({"delete": {"target": kind.clone().with(json!({"name": NAME}))}});
    let entry = kind.clone().with(json!({"verbs": ["delete"]}));
    let rule = |name: &str| env.rule(name).watch(kind.clone()).actions(json!([delete, forward_event()]));
    let everywhere = json!({"namespaces": null, "events": ["Added"]});
    env.add_rule(rule("watch").allow(entry.clone()));
    env.add_rule(rule("allow").watch(everywhere.clone()).allow(entry.clone().with(json!({"namespaces": ["preview"]}))));
    let host = env.launch().ready();

    env.api.install(crd(&env.group(), "Zone", "zones").with(json!({"spec": {"scope": "Cluster"}})));
    let [production, preview] =
        ["production", "preview"].map(|name| env.api.create(object(&api_version, "Zone", name)));

    wait_until("the refusal", || host.rule("watch").text("/message").contains("cluster-scoped"));
    host.wait_for_queued("watch", 2);
    let letters = env.wait_for_dead_letters("allow", 2);
    assert!(letters[0].text("/error").contains("cluster-scoped"), "{letters:?}");
    env.kreflex(&["check", "rules"]).exits(1).prints(&["2 with errors", "cluster-scoped"]);
    env.kreflex(&["release", "r", "--kind", "Zone", "--api-version", &api_version, "-n", "a"]).exits(1);

    env.add_rule(rule("watch").watch(everywhere).watch(json!({"names": ["preview"]})).allow(entry));
    env.expect(&host, "watch", &["Added preview"]);
    assert_eq!((env.api.get(&preview), env.api.get(&production)), (None, Some(production)));
}

#[test]
fn a_misspelt_field_fails_the_action_and_is_named() {
    let env = TestEnv::new();
    let made = service_account("made").with(json!({"secerts": []}));
    let actions = [
        ("create", json!({"create": {"object": made}})),
        ("apply", json!({"apply": {"object": made}})),
        ("own", json!({"own": {"objects": [made]}})),
        ("patch", json!({"patch": {"target": target("ConfigMap", NAME), "patch": {"secerts": []}}})),
    ];
    for (name, action) in &actions {
        let rule = env.rule(name).actions(json!([action])).allow(allow(&env, "ConfigMap", &["patch"]));
        env.add_rule(rule.allow(allow(&env, "ServiceAccount", &["create", "apply", "own"])));
    }
    let _host = env.start();

    env.api.create(config_map("a"));

    for (name, _) in &actions {
        assert!(error_of(&env, name).contains("secerts"), "{name}");
    }
    assert_eq!(env.api.get(&made), None);
}

#[test]
fn a_warning_of_the_server_is_logged_once_for_each_rule() {
    let env = TestEnv::new();
    env.api.patch(&namespace(&env.namespace), label("pod-security.kubernetes.io/warn", "restricted"));
    for name in ["one", "two"] {
        let create = json!({"create": {"object": pod(&format!("{name}-{NAME}"))}});
        env.add_rule(env.rule(name).actions(json!([create, forward_event()])).allow(allow(&env, "Pod", &["create"])));
    }
    let host = env.start();

    for name in ["a", "b"] {
        env.api.create(config_map(name));
    }

    for name in ["one", "two"] {
        settle(&env, &host, name, 2);
        let warnings = host.warnings_with("would violate PodSecurity");
        assert_eq!(warnings.iter().filter(|line| line["rule"] == name).count(), 1, "{warnings:?}");
    }
}
