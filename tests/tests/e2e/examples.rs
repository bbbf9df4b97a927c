//! The example plugins, with their rules as shipped and only the permissions that `kreflex rbac` prints.
//!
//! Those rules watch every namespace, so they get a cluster that other tests do not share.

use std::sync::{Arc, LazyLock};

use kreflex_e2e::*;

const ARGO: &str = "argoproj.io/v1alpha1";

static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
    let cluster = Cluster::private();
    let mut create = cluster.kubectl();
    create.args(["create", "--filename"]).arg(repository().join("tests/tests/e2e/argo.yaml"));
    Process::run(&mut create, "").succeeds();
    let mut list = cluster.kubectl();
    list.args(["get", "workflows"]);
    wait_until("Workflows to be served", || list.output().unwrap().status.success());
    cluster
});

fn install(name: &'static str) -> Example {
    let example = Example::install(&CLUSTER, name);
    example.use_service_account();
    example.apply_printed_roles("rules");
    example
}

/// Waits until a message contains `last` and the rule is idle. Returns every message so far, sorted.
fn messages_through(example: &Example, host: &Host, last: &str) -> Vec<String> {
    let texts = || -> Vec<String> {
        let bodies = example.endpoint.bodies();
        bodies.iter().map(|body| body.text("/text").into()).collect()
    };
    wait_until(last, || texts().iter().any(|text| text.contains(last)));
    host.wait_for_queued(example.name, 0);
    assert_eq!(host.rule(example.name)["deadLetters"], 0);
    let mut texts = texts();
    texts.sort();
    texts
}

#[test]
fn each_new_team_namespace_gets_one_workflow() {
    let example = install("namespace-workflow");
    let api = example.api.within("argo");
    api.create(namespace("team-before"));
    let host = example.start();
    let blue = api.create(namespace("team-blue"));
    api.patch(&blue, label("tier", "gold"));
    api.create(namespace("no-team"));
    wait_until("a Workflow", || !api.list(ARGO, "Workflow").is_empty());
    host.wait_for_queued(example.name, 0);

    host.stop();
    let longest = format!("team-{}", "x".repeat(58));
    api.create(namespace(&longest));
    let host = example.start();
    wait_until("another", || api.list(ARGO, "Workflow").len() > 1);
    host.wait_for_queued(example.name, 0);

    let workflows = api.list(ARGO, "Workflow");
    let argument = "/spec/arguments/parameters/0/value";
    let teams: Vec<_> = workflows.iter().map(|w| w.text(argument)).collect();
    assert_eq!(teams, ["team-blue", &longest]);
    assert!(workflows.iter().all(|w| w.name().len() <= 63));
}

#[test]
fn a_workflow_is_reported_once_when_it_succeeds() {
    let example = install("workflow-succeeded");
    let api = &example.api;
    let create = |name| api.create(object(ARGO, "Workflow", name));
    let pass_through = |workflow: &Value, phases: &[&str]| {
        for phase in phases {
            api.patch(workflow, json!({"status": {"phase": phase}}));
        }
    };
    let old = create("old");
    pass_through(&old, &["Succeeded"]);

    let host = example.start();
    api.patch(&old, label("archived", "true"));
    pass_through(&create("broken"), &["Running", "Failed"]);
    let build = create("build");
    pass_through(&build, &["Running", "Succeeded"]);
    api.patch(&build, label("archived", "true"));
    messages_through(&example, &host, "/build");

    host.stop();
    pass_through(&build, &["Running", "Succeeded"]);
    api.delete(&build);
    pass_through(&create("unseen"), &["Running", "Succeeded"]);
    let host = example.start();

    let message = |name| format!("Workflow {}/{name} succeeded", api.namespace());
    assert_eq!(messages_through(&example, &host, "/unseen"), ["build", "unseen"].map(message));
}

/// A finished run, between two minutes of one hour.
fn run(start: u32, end: u32) -> Value {
    let time = |minute| format!("2026-01-01T10:{minute:02}:00Z");
    json!({"terminated": {"exitCode": 1, "startedAt": time(start), "finishedAt": time(end)}})
}

/// Reports what a kubelet would for one run of a container and the backoff after it.
fn crash(api: &Api, pod: &Value, restarts: u32, run: Value) {
    let backoff = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let nothing = json!({});
    for (state, last) in [(&json!({"running": {}}), &nothing), (&run, &nothing), (&backoff, &run)] {
        let container = json!({
            "name": "main", "image": "example.invalid/main", "imageID": "", "ready": false,
            "restartCount": restarts, "state": state, "lastState": last,
        });
        api.set_status(pod, json!({"containerStatuses": [container]}));
    }
}

#[test]
fn a_crash_loop_is_announced_once_per_episode() {
    let example = install("crashloop-alert");
    let api = &example.api;
    let host = example.start();
    let web = api.create(pod("web"));
    crash(api, &web, 1, run(0, 1));
    crash(api, &web, 2, run(2, 3));
    messages_through(&example, &host, "/web");

    host.stop();
    let host = example.start();
    crash(api, &web, 3, run(4, 5));
    crash(api, &web, 4, run(6, 17));
    crash(api, &web, 5, run(18, 19));
    crash(api, &api.create(pod("worker")), 1, run(0, 1));

    let message = |(pod, restarts)| {
        let pod = format!("{}/{pod}", api.namespace());
        format!("Container main of Pod {pod} is crash-looping (restarts: {restarts}, last exit: 1)")
    };
    assert_eq!(messages_through(&example, &host, "/worker"), [("web", 1), ("web", 4), ("worker", 1)].map(message));
}
