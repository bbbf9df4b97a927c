use super::*;

const COMPLETED: &str = "/metadata/labels/kreflex.dev~1completed";

fn task(name: &str, count: u32) -> Value {
    let spec = json!({"count": count, "parallelism": 2, "podSpec": pod("")["spec"]});
    object("examples.kreflex.dev/v1", "Task", name).with(json!({"spec": spec}))
}

fn pod_of(task: &Value, index: u32) -> Value {
    pod(&format!("{}-{:.5}-{index}", task.name(), task.text("/metadata/uid")))
}

#[test]
fn a_task_runs_its_pods_and_follows_them_to_the_end() {
    let example = Example::install(&CLUSTER, "task-controller");
    let api = &example.api;
    let definition = repository().join("plugins/task-controller/crd.yaml");
    Process::run(example.cluster.kubectl().args(["create", "--filename"]).arg(definition), "").succeeds();
    let host = example.start();
    let pods = || api.list("v1", "Pod").len();
    let report = |pod: &Value, phase: &str| api.set_status(&api.wait_for(pod), json!({"phase": phase}));
    let reaches = |task: &Value, phase: &str, pods: &[&str]| {
        wait_for_field(api, task, "/status", json!({"phase": phase, "pods": pods}));
    };

    let foreign = api.create(task("foreign", 1).with(label("kreflex.dev/instance", "staging")));
    let render = api.create(task("render", 3));
    let [first, second, third] = [0, 1, 2].map(|index| pod_of(&render, index));
    reaches(&render, "Pending", &["Pending", "Pending"]);
    assert_eq!(pods(), 2);
    report(&first, "Running");
    reaches(&render, "Running", &["Running", "Pending"]);
    report(&first, "Succeeded");
    reaches(&render, "Running", &["Succeeded", "Pending", "Pending"]);
    wait_for_field(api, &first, COMPLETED, "true");
    example.wait_until_idle(&host);

    // A finished Pod is neither run again nor taken for lost.
    host.stop();
    api.delete(&first);
    report(&second, "Succeeded");
    let host = example.start();
    report(&third, "Succeeded");
    reaches(&render, "Succeeded", &["Succeeded"; 3]);
    for object in [&second, &third, &render] {
        wait_for_field(api, object, COMPLETED, "true");
    }

    let doomed = api.create(task("doomed", 5));
    reaches(&doomed, "Pending", &["Pending", "Pending"]);
    api.delete(&pod_of(&doomed, 0));
    report(&pod_of(&doomed, 1), "Failed");
    reaches(&doomed, "Failed", &["Lost", "Failed"]);
    wait_for_field(api, &doomed, COMPLETED, "true");
    example.wait_until_idle(&host);
    assert_eq!(pods(), 3);
    assert_eq!(api.get(&foreign), Some(foreign));

    // Completed Tasks need no host to take their Pods with them.
    host.stop();
    let _collector = example.cluster.run_controllers("garbagecollector");
    api.delete(&render);
    wait_until("the Pods to be collected", || pods() == 1);
    assert!(api.get(&pod_of(&doomed, 1)).is_some());
}
