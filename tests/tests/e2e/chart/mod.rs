//! The chart and the plain manifests, installed where the restricted Pod Security level is enforced.

mod replicas;

use std::fs;

use kreflex_e2e::*;

use crate::kubelet::{Kubelet, items};
use crate::tools::tool;

const CHART: &str = "deploy/helm/kreflex";

fn restricted_world() -> World {
    let world = World::new();
    world.api.patch(&namespace(&world.namespace), label("pod-security.kubernetes.io/enforce", "restricted"));
    world
}

fn helm(world: &World, arguments: &[&str]) -> Finished {
    Process::run(tool("helm", world).args(arguments).args(["--namespace", &world.namespace]), "")
}

fn kubectl(world: &World, arguments: &[&str], input: &str) -> Finished {
    Process::run(world.cluster.kubectl().args(arguments), input)
}

/// Installs the chart and gives its Deployment.
fn install(world: &World, values: Value) -> Value {
    let values = world.write_home("values.json", values.to_string());
    helm(world, &["install", "kreflex", CHART, "--values", values.to_str().unwrap()]).succeeds();
    deployment(world, "kreflex")
}

fn deployment(world: &World, name: &str) -> Value {
    world.api.get(&object("apps/v1", "Deployment", name)).unwrap()
}

/// Applies what a `kreflex` command prints.
fn apply(world: &World, arguments: &[&str]) {
    kubectl(world, &["apply", "--server-side", "-f", "-"], &world.kreflex(arguments).succeeds().stdout).succeeds();
}

fn send_rules(world: &World) {
    apply(world, &["pack", "rules", "--name", "my-rules", "--namespace", &world.namespace]);
}

fn grant_rights(world: &World) {
    apply(world, &["rbac", "rules", "--service-account", &format!("{}:kreflex", world.namespace)]);
}

#[test]
fn by_default_rules_come_through_the_api_and_state_outlasts_the_pod() {
    let world = restricted_world();
    let kubelet = Kubelet::admit(&world, &install(&world, json!({})));
    let host = kubelet.start();
    let rule = world.rule("all").watch(json!({"kind": "Pod"})).filter(json!({"plugin": "pick.wasm"}));
    let workload = |name: &str| {
        let template = deployment(&world, "kreflex")["spec"]["template"].clone();
        world.api.create(object("v1", "Pod", name).with(template))
    };
    let [first, second] = ["red", "blue"].map(|colour| Plugin::echo(colour).passing(colour).wasm());

    world.add_rule(rule);
    world.write("pick.wasm", &first);
    grant_rights(&world);
    send_rules(&world);
    host.wait_for_plugin("all", &first);
    workload("red");
    world.expect(&host, "all", &["Added red"]);
    wait_until("an Event on the ConfigMap", || {
        world.api.list("v1", "Event").iter().any(|event| event["involvedObject"]["name"] == "my-rules")
    });

    world.write("pick.wasm", &second);
    send_rules(&world);
    host.wait_for_plugin("all", &second);
    Process::run(&mut kubelet.exec(&["status"]), "").succeeds().says(&["all", "Running"]);
    assert_ne!(fs::read_dir(kubelet.localise("/var/lib/kreflex/cache")).unwrap().count(), 0);

    host.stop();
    workload("blue");
    world.expect(&kubelet.start(), "all", &["Added red", "Added blue"]);

    helm(&world, &["uninstall", "kreflex"]).succeeds();
    let claim = world.api.get(&object("v1", "PersistentVolumeClaim", "kreflex")).unwrap();
    assert_eq!(claim["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn mounted_rules_reload_and_reach_their_endpoint_with_secrets() {
    let world = restricted_world();
    world.api.create(object("v1", "Secret", "urls").with(json!({"stringData": {"SINK_URL": world.sink.url()}})));
    world.api.create(secret("chat", "hunter2"));
    let deployment = install(
        &world,
        json!({
            "rules": {"selector": "", "mounted": ["my-rules"]},
            "state": {"persistent": false},
            "envFrom": [{"secretRef": {"name": "urls"}}],
            "extraVolumes": [{"name": "chat", "secret": {"secretName": "chat"}}],
            "extraVolumeMounts": [{"name": "chat", "mountPath": "/var/run/chat", "readOnly": true}],
        }),
    );
    assert!(world.api.list("rbac.authorization.k8s.io/v1", "Role").is_empty());
    let rule = world.rule("all").watch(json!({"names": ["a"]})).endpoint("sink", json!({"url": {"env": "SINK_URL"}}));
    world.add_rule(rule.clone());
    grant_rights(&world);
    send_rules(&world);
    let kubelet = Kubelet::admit(&world, &deployment);
    let host = kubelet.start();
    host.wait_for_state("all", "Running");

    let header = json!({"headers": {"Authorization": {"file": kubelet.localise("/var/run/chat/password")}}});
    world.add_rule(rule.endpoint("sink", header));
    send_rules(&world);
    kubelet.sync_volumes();
    host.wait_for_log("rule reloaded");
    world.api.create(config_map("a"));

    world.expect(&host, "all", &["Added a"]);
    assert_eq!(world.sink.requests()[0].header("authorization"), "hunter2");
}

#[test]
fn every_value_installs_and_text_stays_text() {
    let world = restricted_world();
    for (kind, plural) in [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")] {
        world.api.install(crd("monitoring.coreos.com", kind, plural));
    }
    world.api.create(object("v1", "Secret", "endpoints"));
    world.api.create(secret("chat", "hunter2"));
    for name in ["1", "no"] {
        world.api.create(config_map(name));
    }

    helm(&world, &["install", "kreflex", CHART, "--values", "deploy/tests/every-value.yaml"]).succeeds();

    let deployment = deployment(&world, "on");
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&json!("--configmaps=team in (a, b),!draft")), "{container:#}");
    assert_eq!(container["env"][2], json!({"name": "KREFLEX_INSTANCE_ID", "value": "007"}));
    assert_eq!(container.text("/env/3/value"), "https://chat.example/{{ .x }}");
    let alerts = world.api.get(&object("monitoring.coreos.com/v1", "PrometheusRule", "on")).unwrap();
    let file = world.write_home("alerts.json", alerts["spec"].to_string());
    Process::run(tool("promtool", &world).args(["check", "rules"]).arg(file), "").succeeds().says(&["9 rules"]);
    let dashboard = world.api.get(&config_map("on-dashboard")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(dashboard.text("/data/kreflex.json")).unwrap()["uid"], "kreflex");
    Kubelet::admit(&world, &deployment).start().stop().says(&["listening for webhooks"]);
}

#[test]
fn the_plain_manifests_move_to_any_namespace_and_run() {
    let world = World::new();
    for file in fs::read_dir(repository().join("deploy/manifests")).unwrap().flatten() {
        world.write_home(&format!("base/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    let overlay = json!({"namespace": world.namespace, "resources": ["../base"]});
    world.write_home("overlay/kustomization.yaml", overlay.to_string());

    kubectl(&world, &["apply", "--server-side", "-k", world.path("overlay").to_str().unwrap()], "").succeeds();

    let plain = pod("plain").to_string();
    wait_until("a pod with no security context to be refused", || {
        let tried = kubectl(&world, &["create", "--dry-run=server", "-n", &world.namespace, "-f", "-"], &plain);
        tried.stderr.contains("violates PodSecurity \"restricted")
    });
    let host = Kubelet::admit(&world, &deployment(&world, "kreflex")).start();
    world.add_rule(world.rule("all"));
    send_rules(&world);
    host.wait_for_state("all", "Running");
}

#[test]
fn wrong_values_are_refused() {
    let site = Site::default();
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
        Process::run(tool("helm", &site).args(["template", "kreflex", CHART, "--set", setting]), "")
            .exits(1)
            .says(&[cause]);
    }
}
