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
