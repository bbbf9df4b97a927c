//! The examples for alerting and remediation, with shorter waits and only the permissions that `kreflex rbac` prints.
//!
//! Their rules watch every namespace, so they get a cluster that other tests do not share.

use std::sync::{Arc, LazyLock};

use kreflex_e2e::*;

use crate::evictions::{allow_disruptions, ready_pod};

static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::private);

fn install(name: &'static str, edits: &[(&str, &str)]) -> Example {
    let example = Example::install(&CLUSTER, name);
    example.edit(edits);
    example.use_service_account();
    example.apply_printed_roles("rules");
    example
}

fn report(api: &Api, node: &Value, type_: &str, status: &str) {
    api.set_status(node, json!({"conditions": [{"type": type_, "status": status}]}));
}

#[track_caller]
fn messages(example: &Example, host: &Host, count: usize) -> Vec<String> {
    example.endpoint.wait_for_requests(count);
    example.wait_until_idle(host);
    example.endpoint.bodies().iter().map(|body| body.text("/text").to_owned()).collect()
}

#[test]
fn node_pager_pages_and_resolves_after_a_recovery_or_a_deletion() {
    let example = install("node-pager", &[("for: 5m", "for: 500ms"), ("@every 15s", "@every 1s")]);
    example.edit(&[("https://events.pagerduty.com/v2/enqueue", &example.endpoint.url())]);
    let api = &example.api;
    api.create(object("v1", "Secret", "pagerduty").with(json!({"stringData": {"routing-key": "R0UT1NG"}})));
    let [recovers, goes] = ["recovers", "goes"].map(|name| api.create(object("v1", "Node", name)));
    report(api, &recovers, "Ready", "False");
    let _host = example.start();
    example.endpoint.wait_for_requests(1);
    report(api, &goes, "Ready", "Unknown");
    example.endpoint.wait_for_requests(2);

    report(api, &recovers, "Ready", "True");
    api.delete(&goes);

    let describe = |body: Value| {
        ["/routing_key", "/event_action", "/dedup_key"].map(|field| body.text(field).to_owned()).join(" ")
    };
    let sent: Vec<_> = example.endpoint.wait_for_requests(4).iter().map(|request| describe(request.json())).collect();
    let expected = [
        "trigger default/node/recovers",
        "trigger default/node/goes",
        "resolve default/node/recovers",
        "resolve default/node/goes",
    ];
    assert_eq!(sent, expected.map(|line| format!("R0UT1NG {line}")));
}

#[test]
fn event_digest_posts_one_message_for_each_namespace() {
    let example = install("event-digest", &[("window: 1m", "window: 1h")]);
    let host = example.start();
    let other = example.other_namespace("other");
    for (api, name) in [(&example.api, "a"), (&other, "b"), (&example.api, "c")] {
        let about = json!({"kind": "Pod", "namespace": api.namespace(), "name": name});
        api.create(
            object("v1", "Event", name)
                .with(json!({"type": "Warning", "reason": "BackOff", "message": "m", "involvedObject": about})),
        );
    }
    wait_until("the open batches", || host.rule(example.name)["waiting"] == 3);

    example.edit(&[("window: 1h", "window: 1ms")]);

    let mut texts = messages(&example, &host, 2);
    texts.sort();
    assert_eq!(texts[0], format!("*1 warning in {}*\n• 1 × BackOff, last on Pod b: m", other.namespace()));
    assert_eq!(texts[1..], [format!("*2 warnings in {}*\n• 2 × BackOff, last on Pod c: m", example.namespace)]);
}

#[test]
fn crash_report_has_the_previous_containers_lines_and_comes_once() {
    let example = install("crash-report", &[]);
    let kubelet = Https::start(&Certificates::default(), None, |request| {
        Response::status(200).body(if request.parameter("previous") == Some("true") {
            "panic: no\n"
        } else {
            "starting\n"
        })
    });
    kubelet.add_node(&example.api, "with-logs");
    let host = example.start();
    let [web, db] =
        ["web", "db"].map(|name| example.api.create(pod(name).with(json!({"spec": {"nodeName": "with-logs"}}))));

    for (pod, restarts) in [(&web, 1), (&web, 2), (&db, 1)] {
        let ended = json!({"terminated": {"exitCode": 2}});
        let status = json!({"name": "main", "image": "a", "imageID": "", "ready": false, "restartCount": restarts, "lastState": ended});
        example.api.set_status(pod, json!({"containerStatuses": [status]}));
    }

    let mut texts = messages(&example, &host, 2);
    texts.sort();
    assert_eq!(
        texts,
        ["db", "web"]
            .map(|name| format!("main of {}/{name} exited with 2 (Error)\n```panic: no```", example.namespace))
    );
}

#[test]
fn node_drainer_takes_the_next_node_only_once_the_first_is_empty() {
    let example = install("node-drainer", &[("for: 1m", "for: 100ms"), ("maxBackoff: 30s", "maxBackoff: 500ms")]);
    let api = &example.api;
    let [first, second] = ["first", "second"].map(|name| api.create(object("v1", "Node", name)));
    let run = |name: &str, node: &str, kind: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
        let placed = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": node}});
        ready_pod(api, pod(name).with(label("app", name)).with(placed))
    };
    let [db, web, agent, later] = [
        ("db", "first", "StatefulSet"),
        ("web", "first", "ReplicaSet"),
        ("agent", "first", "DaemonSet"),
        ("later", "second", "ReplicaSet"),
    ]
    .map(|(name, node, kind)| run(name, node, kind));
    allow_disruptions(api, "db", 0);
    let is_evicted = |pod: &Value| api.get(pod).unwrap()["metadata"]["deletionTimestamp"].is_string();
    let is_cordoned = |node: &Value| api.get(node).unwrap()["spec"]["unschedulable"] == true;
    let end = |pod: &Value| api.request("DELETE", &format!("{}?gracePeriodSeconds=0", api.path(pod)), None);
    let host = example.start();

    report(api, &first, "KernelDeadlock", "True");
    wait_until("the first eviction", || is_evicted(&web));
    report(api, &second, "ReadonlyFilesystem", "True");
    assert!(is_cordoned(&first) && !is_evicted(&db));
    allow_disruptions(api, "db", 1);
    host.wait_for_log("waiting for 2 Pods");
    assert!(is_evicted(&db) && !is_cordoned(&second));

    end(&db);
    end(&web);
    wait_until("the second Node's Pod", || is_evicted(&later));
    end(&later);
    example.wait_until_idle(&host);
    assert!(is_cordoned(&second) && !is_evicted(&agent));
}

#[test]
fn cert_expiry_warns_of_a_certificate_and_never_has_its_key() {
    let example = install("cert-expiry", &[]);
    let create = |name: &str, days: &str| {
        let [certificate, key] = ["crt", "key"].map(|part| example.path(&format!("{name}.{part}")));
        let mut openssl = std::process::Command::new("openssl");
        openssl.args(["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=a", "-days", days]);
        Process::run(openssl.arg("-out").arg(&certificate).arg("-keyout").arg(&key), "").succeeds();
        let [certificate, key] = [certificate, key].map(|path| std::fs::read_to_string(path).unwrap());
        example.api.create(
            object("v1", "Secret", name)
                .with(json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": certificate, "tls.key": key}})),
        )
    };
    create("lasting", "15");
    let host = example.start();

    let expiring = create("expiring", "13");

    let texts = messages(&example, &host, 1);
    assert!(texts.len() == 1 && texts[0].contains("/expiring expires at"), "{texts:?}");
    host.stop();
    let is_stored = |key: &str| example.state_contains(&expiring["data"][key].as_str().unwrap()[300..360]);
    assert!(is_stored("tls.crt") && !is_stored("tls.key"));
}

#[test]
fn night_scaler_scales_to_zero_and_back() {
    let (never, often) = ("0 0 29 2 *", "@every 1s");
    let example = install("night-scaler", &[("0 20 * * *", often), ("0 7 * * 1-5", "0 1 29 2 *")]);
    let deploy = |name: &str, sleeps: &str| {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod("")["spec"]});
        let spec = json!({"spec": {"replicas": 3, "selector": {"matchLabels": {"app": name}}, "template": template}});
        example.api.create(object("apps/v1", "Deployment", name).with(label("kreflex.dev/sleep", sleeps)).with(spec))
    };
    let deployments = [deploy("dev", "true"), deploy("live", "false")];
    let replicas =
        || deployments.each_ref().map(|deployment| example.api.get(deployment).unwrap()["spec"]["replicas"].clone());
    let _host = example.start();
    wait_until("the night", || replicas() == [0, 3]);

    example.edit(&[(often, never), ("0 1 29 2 *", often)]);

    wait_until("the morning", || replicas() == [3, 3]);
}
