//! The chart and the plain manifests, installed where the restricted Pod Security level is enforced.

mod replicas;

use std::fs;

use kreflex_e2e::*;

use crate::kubelet::{Kubelet, items};
use crate::tools::tool;

const CHART: &str = "deploy/helm/kreflex";

fn restricted_env() -> TestEnv {
    let env = TestEnv::new();
    env.api.patch(&namespace(&env.namespace), label("pod-security.kubernetes.io/enforce", "restricted"));
    env
}

fn helm(env: &TestEnv, arguments: &[&str]) -> Finished {
    Process::run(tool("helm", env).args(arguments).args(["--namespace", &env.namespace]), "")
}

fn kubectl(env: &TestEnv, arguments: &[&str], input: &str) -> Finished {
    Process::run(env.cluster.kubectl().args(arguments), input)
}

/// Installs the chart and returns its Deployment.
fn install(env: &TestEnv, values: Value) -> Value {
    let values = env.write_home("values.json", values.to_string());
    helm(env, &["install", "kreflex", CHART, "--values", values.to_str().unwrap()]).succeeds();
    deployment(env, "kreflex")
}

fn deployment(env: &TestEnv, name: &str) -> Value {
    env.api.get(&object("apps/v1", "Deployment", name)).unwrap()
}

/// Applies what a `kreflex` command prints.
fn apply(env: &TestEnv, arguments: &[&str]) {
    kubectl(env, &["apply", "--server-side", "-f", "-"], &env.kreflex(arguments).succeeds().stdout).succeeds();
}

fn send_rules(env: &TestEnv) {
    apply(env, &["pack", "rules", "--name", "my-rules", "--namespace", &env.namespace]);
}

fn grant_permissions(env: &TestEnv) {
    apply(env, &["rbac", "rules", "--service-account", &format!("{}:kreflex", env.namespace)]);
}

#[test]
fn by_default_rules_come_through_the_api_and_state_outlasts_the_pod() {
    let env = restricted_env();
    let kubelet = Kubelet::admit(&env, &install(&env, json!({})));
    let host = kubelet.start();
    let rule = env.rule("all").watch(json!({"kind": "Pod"})).filter(json!({"plugin": "pick.wasm"}));
    let workload = |name: &str| {
        let template = deployment(&env, "kreflex")["spec"]["template"].clone();
        env.api.create(object("v1", "Pod", name).with(template))
    };
    let [first, second] = ["red", "blue"].map(|colour| Plugin::echo(colour).matching(colour).wasm());

    env.add_rule(rule);
    env.write("pick.wasm", &first);
    grant_permissions(&env);
    send_rules(&env);
    host.wait_for_plugin("all", &first);
    workload("red");
    env.expect(&host, "all", &["Added red"]);
    wait_until("an Event on the ConfigMap", || {
        env.api.list("v1", "Event").iter().any(|event| event["involvedObject"]["name"] == "my-rules")
    });

    env.write("pick.wasm", &second);
    send_rules(&env);
    host.wait_for_plugin("all", &second);
    Process::run(&mut kubelet.exec(&["status"]), "").succeeds().prints(&["all", "Running"]);
    assert_ne!(fs::read_dir(kubelet.localise("/var/lib/kreflex/cache")).unwrap().count(), 0);

    host.stop();
    workload("blue");
    env.expect(&kubelet.start(), "all", &["Added red", "Added blue"]);

    helm(&env, &["uninstall", "kreflex"]).succeeds();
    let claim = env.api.get(&object("v1", "PersistentVolumeClaim", "kreflex")).unwrap();
    assert_eq!(claim["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn mounted_rules_reload_and_reach_their_endpoint_with_secrets() {
    let env = restricted_env();
    env.api.create(object("v1", "Secret", "urls").with(json!({"stringData": {"SINK_URL": env.endpoint.url()}})));
    env.api.create(secret("chat", "hunter2"));
    let deployment = install(
        &env,
        json!({
            "rules": {"selector": "", "mounted": ["my-rules"]},
            "state": {"persistent": false},
            "envFrom": [{"secretRef": {"name": "urls"}}],
            "extraVolumes": [{"name": "chat", "secret": {"secretName": "chat"}}],
            "extraVolumeMounts": [{"name": "chat", "mountPath": "/var/run/chat", "readOnly": true}],
        }),
    );
    assert!(env.api.list("rbac.authorization.k8s.io/v1", "Role").is_empty());
    let rule = env.rule("all").watch(json!({"names": ["a"]})).endpoint("sink", json!({"url": {"env": "SINK_URL"}}));
    env.add_rule(rule.clone());
    grant_permissions(&env);
    send_rules(&env);
    let kubelet = Kubelet::admit(&env, &deployment);
    let host = kubelet.start();
    host.wait_for_state("all", "Running");

    let header = json!({"headers": {"Authorization": {"file": kubelet.localise("/var/run/chat/password")}}});
    env.add_rule(rule.endpoint("sink", header));
    send_rules(&env);
    kubelet.sync_volumes();
    host.wait_for_log("rule reloaded");
    env.api.create(config_map("a"));

    env.expect(&host, "all", &["Added a"]);
    assert_eq!(env.endpoint.requests()[0].header("authorization"), "hunter2");
}

#[test]
fn every_value_installs_and_text_stays_text() {
    let env = restricted_env();
    for (kind, plural) in [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")] {
        env.api.install(crd("monitoring.coreos.com", kind, plural));
    }
    env.api.create(object("v1", "Secret", "endpoints"));
    env.api.create(secret("chat", "hunter2"));
    for name in ["1", "no"] {
        env.api.create(config_map(name));
    }

    helm(&env, &["install", "kreflex", CHART, "--values", "deploy/tests/every-value.yaml"]).succeeds();

    let deployment = deployment(&env, "on");
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&json!("--configmaps=team in (a, b),!draft")), "{container:#}");
    assert_eq!(container["env"][2], json!({"name": "KREFLEX_INSTANCE_ID", "value": "007"}));
    assert_eq!(container.text("/env/3/value"), "https://chat.example/{{ .x }}");
    let alerts = env.api.get(&object("monitoring.coreos.com/v1", "PrometheusRule", "on")).unwrap();
    let file = env.write_home("alerts.json", alerts["spec"].to_string());
    Process::run(tool("promtool", &env).args(["check", "rules"]).arg(file), "").succeeds().prints(&["9 rules"]);
    let dashboard = env.api.get(&config_map("on-dashboard")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(dashboard.text("/data/kreflex.json")).unwrap()["uid"], "kreflex");
    Kubelet::admit(&env, &deployment).start().stop().prints(&["listening for webhooks"]);
}

#[test]
fn the_plain_manifests_move_to_any_namespace_and_run() {
    let env = TestEnv::new();
    for file in fs::read_dir(repository().join("deploy/manifests")).unwrap().flatten() {
        env.write_home(&format!("base/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    let overlay = json!({"namespace": env.namespace, "resources": ["../base"]});
    env.write_home("overlay/kustomization.yaml", overlay.to_string());

    kubectl(&env, &["apply", "--server-side", "-k", env.path("overlay").to_str().unwrap()], "").succeeds();

    let plain = pod("plain").to_string();
    wait_until("a pod with no security context to be refused", || {
        let tried = kubectl(&env, &["create", "--dry-run=server", "-n", &env.namespace, "-f", "-"], &plain);
        tried.stderr.contains("violates PodSecurity \"restricted")
    });
    let host = Kubelet::admit(&env, &deployment(&env, "kreflex")).start();
    env.add_rule(env.rule("all"));
    send_rules(&env);
    host.wait_for_state("all", "Running");
}

#[test]
fn wrong_values_are_refused() {
    let home = HomeDir::default();
    for (setting, cause) in [
        ("replicas=2", "set nats.url"),
        ("nats.url=nats.example:4222", "url"),
        ("nats.url=nats://user:password@nats.example", "set nats.auth.secret"),
        ("nats.auth.type=jwt", "type"),
        ("podDisruptionBudget.maxUnavailable=half", "maxUnavailable"),
        ("state.limit=lots", "limit"),
        ("log.level=loud", "level"),
        ("rules.selector=", "set rules.selector or rules.mounted"),
        ("serviceAccount.create=false", "set serviceAccount.name"),
    ] {
        Process::run(tool("helm", &home).args(["template", "kreflex", CHART, "--set", setting]), "")
            .exits(1)
            .prints(&[cause]);
    }
}

#[test]
fn a_numeric_tag_and_a_parent_charts_condition_are_taken() {
    let env = TestEnv::new();
    let values = env.write_home("values.yaml", "enabled: true\nimage: {tag: 20261231}\n");
    let render = |arguments: &[&str]| helm(&env, &[&["template", "kreflex", CHART], arguments].concat());

    render(&["--values", values.to_str().unwrap()]).succeeds().prints(&["kreflex:20261231"]);
    render(&["--set", "image.tag=1234567"]).succeeds().prints(&["kreflex:1234567"]);
    render(&["--set", "image.tag=1.10"]).succeeds().prints(&["kreflex:1.10"]);
    // YAML has made 1.1 of this before the chart sees it.
    env.write_home("values.yaml", "image: {tag: 1.10}\n");
    render(&["--values", values.to_str().unwrap()]).exits(1).prints(&["tag"]);
}

#[test]
fn with_custom_resources_the_chart_installs_the_crd_and_grants_one_account_name() {
    let env = TestEnv::on(Cluster::private());
    let tenants =
        json!([{"namespaces": [env.namespace], "endpoints": [env.endpoint.url()], "max": {"timeout": "30s"}}]);
    let values = json!({"rules": {"selector": ""}, "customResources": {"enabled": true, "tenants": tenants}});
    let host = Kubelet::admit(&env, &install(&env, values)).start();
    let role = |suffix| {
        let name = format!("{}:kreflex:{suffix}", env.namespace);
        env.api.get(&object("rbac.authorization.k8s.io/v1", "ClusterRole", &name)).unwrap()
    };
    let aggregates = |suffix, to| {
        role(suffix)["metadata"]["labels"][format!("rbac.authorization.k8s.io/aggregate-to-{to}")] == "true"
    };

    env.add_rule(env.rule("all"));
    apply(&env, &["rbac", "rules", "--tenant", &env.namespace]);
    apply(&env, &["pack", "rules", "--custom-resources", "--namespace", &env.namespace]);

    kubectl(&env, &["wait", "--for=condition=Ready", "rule/all", "--timeout=120s", "-n", &env.namespace], "")
        .succeeds();
    env.api.create(config_map("a"));
    env.expect(&host, &format!("{}/all", env.namespace), &["Added a"]);
    assert_eq!(role("host")["rules"][3]["resourceNames"], json!(["kreflex-rules"]));
    assert!(
        aggregates("view-rules", "view") && !aggregates("edit-rules", "edit") && !aggregates("edit-rules", "admin")
    );
    helm(&env, &["upgrade", "kreflex", CHART, "--reuse-values", "--set", "customResources.aggregateToAdmin=true"])
        .succeeds();
    assert!(aggregates("edit-rules", "admin") && !aggregates("edit-rules", "edit"));
    helm(&env, &["template", "kreflex", CHART, "--set-json", "customResources.serviceAccountNames=[]"]).exits(1);
    helm(&env, &["uninstall", "kreflex"]).succeeds();
    assert!(env.api.get(&object("kreflex.dev/v1", "Rule", "all")).is_some());
}
