//! The CRD: what the API server keeps of a rule, and what kubectl shows.

use std::fs;

use super::*;

#[test]
fn every_example_comes_back_from_the_server_unchanged() {
    let env = TestEnv::new();
    install_crd(&env);
    let examples =
        fs::read_dir(repository().join("plugins")).unwrap().flatten().map(|entry| entry.path().join("rule.yaml"));
    let files: Vec<_> =
        examples.chain([repository().join("tests/schemas/literal.yaml")]).filter(|file| file.exists()).collect();
    assert!(files.len() > 10);
    let all: String = files.iter().map(|file| format!("---\n{}\n", fs::read_to_string(file).unwrap())).collect();
    let specs = |arguments: &[&str]| -> Vec<Value> {
        let arguments = [arguments, &["-n", &env.namespace, "-o", "json", "-f", "-"]].concat();
        let printed = kubectl(&env, &arguments, &all).succeeds().stdout;
        serde_json::Deserializer::from_str(&printed)
            .into_iter::<Value>()
            .map(|object| object.unwrap()["spec"].take())
            .collect()
    };
    let written = specs(&["create", "--dry-run=client"]);
    assert!(written.len() >= files.len());
    assert_eq!(specs(&["create", "--dry-run=server"]), written);
}

#[test]
fn kubectl_explains_lists_and_waits() {
    let env = Tenancy::new();
    let in_a = |arguments: &[&str]| kubectl(&env, &[arguments, &["-n", env.a.namespace()]].concat(), "");
    let rule = env.rule(&env.a, "shown");
    env.grant(&env.a, &rule);
    assert_eq!(env.a.create(rule.object())["status"], json!({"observedGeneration": -1}));
    in_a(&["wait", "--for=condition=Ready", "rule/shown", "--timeout=1s"]).exits(1);

    let _host = env.start();

    in_a(&["wait", "--for=condition=Ready", "rule/shown", "--timeout=120s"]).succeeds();
    in_a(&["get", "rules"]).succeeds().prints(&["READY", "STATE", "QUEUED", "DEAD", "True", "Running"]);
    wait_until("the schema to be published", || in_a(&["explain", "rule.spec"]).code == Some(0));
    in_a(&["explain", "rule.spec.sources.watch.labelSelector"]).prints(&["Selects objects by their labels"]);
    in_a(&["explain", "rule.spec.triggers.actions"]).prints(&["patch", "http"]);
    in_a(&["explain", "rule.status.deadLetters"]).prints(&["given up on"]);
}

#[test]
fn nothing_is_pruned_into_a_wider_rule() {
    let env = Tenancy::new();
    let _host = env.start();
    let base = |name| env.rule(&env.a, name);
    let mut with_null = base("null").object();
    with_null["spec"]["sources"][0]["watch"]["namespaces"] = Value::Null;
    for (rule, words) in [
        (
            base("typo").allow(json!({"kind": "Secret", "verbs": ["get"], "namespace": "a"})).object(),
            "spec.allow[0].namespace: unknown field `namespace`",
        ),
        (base("deep").endpoint("sink", json!({"tls": {"cA": "x"}})).object(), "unknown field `cA`"),
        (base("outdented").object().with(json!({"filters": [{"cel": "false"}]})), "unknown field `filters`"),
        (with_null, "the list is empty"),
    ] {
        wait_for_message(&env.a, env.a.create(rule).name(), "Failed", words);
    }
}

#[test]
fn a_null_that_client_side_apply_drops_still_removes_a_label() {
    let env = Tenancy::new();
    let _host = env.start();
    let mut rule = env.rule(&env.a, "unlabel").allow(json!({"kind": "ConfigMap", "verbs": ["patch"]}));
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "${object.metadata.name}"});
    rule = rule.actions(json!([{"patch": {"target": target, "patch": {"metadata": {"labels": {"draft": null}}}}}]));
    env.grant(&env.a, &rule);
    kubectl(&env, &["apply", "-n", env.a.namespace(), "-f", "-"], &rule.to_string()).succeeds();
    wait_for_state(&env.a, "unlabel", "Running");

    env.a.create(config_map("a").with(label("draft", "yes")));

    wait_until("the label to go", || env.a.get(&config_map("a")).unwrap()["metadata"]["labels"].is_null());
}

#[test]
fn a_saved_rule_object_is_a_rule_file() {
    let env = Tenancy::new();
    let _host = env.start();
    env.run(&env.a, env.rule(&env.a, "saved").spec(json!({"serviceAccountName": ACCOUNT})));
    let saved =
        kubectl(&env, &["get", "rule", "saved", "-n", env.a.namespace(), "-o", "yaml", "--show-managed-fields"], "");
    env.write_home("saved/rule.yaml", saved.succeeds().stdout);

    env.kreflex(&["check", "saved"]).succeeds();
    env.kreflex(&["check", "saved", "--tenant", env.a.namespace()]).succeeds().prints(&[&id(&env.a, "saved")]);
    let lacking = format!("{}:{ACCOUNT} may not list or watch configmaps", env.b.namespace());
    env.kreflex(&["check", "saved", "--tenant", env.b.namespace()]).exits(1).prints(&[&lacking]);
}
