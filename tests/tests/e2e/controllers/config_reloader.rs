use super::*;

fn deployment(name: &str, config_map: &str) -> Value {
    let volumes = json!({"volumes": [{"name": "config", "configMap": {"name": config_map}}]});
    let template = label("app", name).with(json!({"spec": pod("")["spec"].take().with(volumes)}));
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", name).with(json!({"spec": spec}))
}

#[test]
fn a_deployment_restarts_once_for_each_change_to_its_config() {
    let example = Example::install(&CLUSTER, "config-reloader");
    let api = &example.api;
    let [settings, other] = ["settings", "other"].map(|name| api.create(config_map(name).with(data(1))));
    let opt_in = label("kreflex.dev/reload", "true");
    let web = api.create(deployment("web", "settings").with(opt_in.clone()));
    let worker = api.create(deployment("worker", "other").with(opt_in));
    let unlabelled = api.create(deployment("unlabelled", "settings"));
    let generations = || [&web, &worker, &unlabelled].map(|it| api.get(it).unwrap()["metadata"]["generation"].take());
    let restarted = |host: &Host, deployment, generation: u32| {
        wait_for_field(api, deployment, "/metadata/generation", generation);
        example.wait_until_idle(host);
    };

    let host = example.start();
    example.wait_until_idle(&host);
    assert_eq!(generations(), [1, 1, 1]);
    api.patch(&other, label("team", "blue"));
    api.patch(&settings, data(2));
    restarted(&host, &web, 2);
    assert_eq!(generations(), [2, 1, 1]);
    api.patch(&settings, data(1));
    restarted(&host, &web, 3);

    host.stop();
    api.delete(&settings);
    api.create(config_map("settings").with(data(1)));
    api.patch(&other, data(2));
    let host = example.start();
    restarted(&host, &worker, 2);
    assert_eq!(generations(), [3, 2, 1]);
    assert_ne!(api.get(&worker).unwrap()["spec"]["template"], worker["spec"]["template"]);
}

#[test]
fn changes_that_come_together_restart_any_workload_once_and_show_no_secret() {
    let example = Example::install(&Cluster::private(), "config-reloader");
    let api = &example.api;
    let settings = api.create(config_map("settings").with(data(1)));
    let login = api.create(secret("login", "first-password"));
    let workloads = ["StatefulSet", "DaemonSet"].map(|kind| {
        let mut workload =
            deployment("web", "settings").with(json!({"kind": kind})).with(label("kreflex.dev/reload", "true"));
        workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "login"}}]);
        api.create(workload)
    });
    let host = example.start();
    let expect_generation = |generation: u32| {
        for workload in &workloads {
            wait_for_field(api, workload, "/metadata/generation", generation);
        }
        example.wait_until_idle(&host);
        assert!(workloads.iter().all(|workload| api.get(workload).unwrap()["metadata"]["generation"] == generation));
    };
    expect_generation(1);

    api.patch(&login, json!({"stringData": {"password": "second-password"}}));
    api.patch(&settings, data(2));
    expect_generation(2);
    api.delete(&settings);
    api.create(config_map("settings").with(data(3)));
    expect_generation(3);

    host.stop();
    assert!(!example.state_contains("second-password") && !example.state_contains("c2Vjb25kLXBhc3N3b3Jk"));
}
