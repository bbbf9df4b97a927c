//! Loading Rule objects, and their status.

use super::*;

fn conditions(status: &Value) -> Vec<&str> {
    let all = status["conditions"].as_array().unwrap().iter();
    all.filter(|condition| condition["status"] == "True").map(|condition| condition.text("/type")).collect()
}

/// Runs Argo CD's health check, in Lua 5.1 as Argo CD does.
fn health(tenant: &Api, rule: &str) -> String {
    let patch = std::fs::read_to_string(repository().join("deploy/argocd/health.yaml")).unwrap();
    let lua = mlua::Lua::new();
    let object = tenant.get(&rule_object(rule)).unwrap();
    lua.globals().set("obj", mlua::LuaSerdeExt::to_value(&lua, &object).unwrap()).unwrap();
    lua.load(patch.split_once("|\n").unwrap().1).eval::<mlua::Table>().unwrap().get("status").unwrap()
}

#[test]
fn one_object_with_a_script_is_a_controller_beside_the_files() {
    let env = Tenancy::new();
    env.host_user.grant(&["list", "watch"], "configmaps");
    env.add_rule(env.own(env.env.rule("mirror")));
    let host = env.start();
    let text = "export const trigger = ({object}) => ({actions: [{own: {objects: [
        {apiVersion: 'v1', kind: 'Secret', metadata: {name: object.metadata.name}, data: {a: 'YQ=='}}]}}]})";
    let allow = json!({"kind": "Secret", "verbs": ["own"], "namespaces": [env.a.namespace()]});
    env.run(&env.a, script(env.rule(&env.a, "mirror"), text).allow(allow).spec(json!({"reconcile": true})));

    env.a.create(config_map("a"));
    env.api.create(config_map("of-the-host"));

    let child = env.a.wait_for(&object("v1", "Secret", "a"));
    assert_eq!(child.text("/metadata/managedFields/0/manager"), format!("kreflex/{}", id(&env.a, "mirror")));
    env.expect(&host, "mirror", &["Added of-the-host"]);
    env.a.delete(&config_map("a"));
    env.a.wait_until_gone(&child);
    let status = wait_for_status(&env.a, "mirror", |_| true);
    assert_eq!(status.text("/plugins/0/path"), "script in spec.triggers[0]");
}

#[test]
fn the_status_follows_a_rule_through_a_missing_permission_and_a_broken_edit() {
    let env = Tenancy::new();
    let rule = env.rule(&env.a, "edited");
    put(&env.a, rule.clone());
    assert_eq!(health(&env.a, "edited"), "Progressing");
    let host = env.start();
    env.run(&env.a, env.rule(&env.a, "other").watch(json!({"kind": "Pod"})));

    let lacking = format!("{}:{ACCOUNT} may not list or watch configmaps in the namespace", env.a.namespace());
    wait_for_message(&env.a, "edited", "Waiting", &lacking);
    assert_eq!(conditions(&wait_for_status(&env.a, "edited", |_| true)), ["Reconciling"]);
    kubectl(&env, &["describe", "rule", "edited", "-n", env.a.namespace()], "").succeeds().prints(&[&lacking]);

    env.grant(&env.a, &rule);
    assert_eq!(conditions(&wait_for_status(&env.a, "edited", |status| status["state"] == "Running")), ["Ready"]);
    assert_eq!(health(&env.a, "edited"), "Healthy");

    put(&env.a, rule.clone().cel("object.("));
    let status = wait_for_status(&env.a, "edited", |_| true);
    assert_eq!((status.text("/state"), conditions(&status)), ("Degraded", vec!["Stalled"]));
    assert!(status.text("/message").contains("spec.filters[0]"), "{status}");
    assert_eq!(health(&env.a, "edited"), "Degraded");
    env.a.create(config_map("a"));
    env.events_until(&env.a, "edited", "Added a");

    put(&env.a, rule.spec(json!({"suspend": true})));
    wait_for_message(&env.a, "edited", "Running", "suspended");
    assert_eq!(health(&env.a, "edited"), "Suspended");
    assert_eq!(host.logs_with("rule reloaded").len(), 1);
}

#[test]
fn an_edit_is_never_ready_before_its_own_permissions_are_known() {
    let env = Tenancy::new();
    let _host = env.start();
    let rule = env.rule(&env.a, "wider");
    env.run(&env.a, rule.clone());

    put(&env.a, rule.allow(json!({"kind": "Secret", "verbs": ["get"]})));

    assert_eq!(wait_for_status(&env.a, "wider", |_| true)["state"], "Waiting");
}

#[test]
fn counts_are_written_seldom_and_outlast_a_restart() {
    let env = Tenancy::new();
    let proxy = ApiProxy::new(&env.api);
    env.use_kubeconfig(&proxy.kubeconfig());
    let host = env.start();
    env.run(&env.a, env.rule(&env.a, "counted").spec(json!({"suspend": true})));
    let writes = || proxy.count(|request| request.path().ends_with("/status"));
    let (before, began) = (writes(), std::time::Instant::now());

    for number in 0..20 {
        env.a.create(config_map(&format!("c{number}")));
        host.wait_for_queued(&id(&env.a, "counted"), number + 1);
    }

    wait_for_status(&env.a, "counted", |status| status["queued"] == 20);
    assert!((writes() - before) as u64 <= 1 + began.elapsed().as_secs() / 10);
    host.stop();
    let _host = env.start();
    env.a.create(config_map("later"));
    wait_for_status(&env.a, "counted", |status| status["queued"] == 21 && status["state"] == "Running");
}

#[test]
fn a_list_that_fails_or_comes_back_empty_deletes_nothing() {
    let env = Tenancy::new();
    let proxy = ApiProxy::new(&env.api);
    env.use_kubeconfig(&proxy.kubeconfig());
    let host = env.start();
    let rule = env.rule(&env.a, "kept");
    env.run(&env.a, rule.clone().spec(json!({"suspend": true})));
    env.a.create(config_map("a"));
    host.wait_for_queued(&id(&env.a, "kept"), 1);
    let of_all_rules = |request: &Request| request.path() == "/apis/kreflex.dev/v1/rules";

    let failing = proxy.inject(ALWAYS, of_all_rules, Fault::status(500, "InternalError"));
    proxy.close_watches();
    wait_until("the error to show", || host.rule("(Rules)")["state"] == "Waiting");
    assert_eq!(host.rule(&id(&env.a, "kept"))["queued"], 1);
    host.stop();
    let host = env.launch().ready();
    assert_eq!(host.rule(&id(&env.a, "kept"))["queued"], 1);

    let nothing = json!({"metadata": {"resourceVersion": "1"}, "items": []});
    let empty = proxy.inject(
        ALWAYS,
        move |request| of_all_rules(request) && !request.is_watch(),
        Fault::Instead(Response::status(200).json(nothing)),
    );
    let no_watch = proxy.inject(ALWAYS, of_all_rules, Fault::watch_expired());
    failing.remove();
    host.wait_for_log("rule has vanished");
    empty.remove();
    no_watch.remove();

    put(&env.a, rule);
    assert_eq!(env.events_until(&env.a, "kept", "Added a"), ["Added a"]);
}

#[test]
fn the_host_waits_for_the_crd_and_runs_its_files_meanwhile() {
    let env = Tenancy::without_crd(TestEnv::on(Cluster::private()));
    env.add_rule(env.own(
        Rule::new("file").spec(json!({"sources": [{"startup": {}}]})).actions(json!([{"log": {"message": "up"}}])),
    ));
    let host = env.launch().ready();
    host.wait_for_state("file", "Running");
    wait_until("the advice", || host.rule("(Rules)").text("/message").contains("`kreflex crd`"));

    install_crd(&env);

    env.run(&env.a, env.rule(&env.a, "late"));
    assert!(host.rule("(Rules)").is_null());
}

#[test]
fn a_rule_that_no_file_could_hold_fails_alone() {
    // Other tests could not parse a list with this Rule in it.
    let env = Tenancy::without_crd(TestEnv::on(Cluster::private()));
    install_crd(&env);
    let _host = env.start();
    let deep = format!("{}1{}", "[".repeat(200), "]".repeat(200));
    let text = env.rule(&env.a, "deep").spec(json!({"x": "DEEP"})).to_string().replace("\"DEEP\"", &deep);
    kubectl(&env, &["create", "-n", env.a.namespace(), "-f", "-"], &text).succeeds();
    put(&env.a, env.rule(&env.a, "sharded").shard("Not_A_Shard"));

    wait_for_message(&env.a, "sharded", "Failed", "not a shard name");
    let stalled = ["wait", "--for=condition=Stalled", "rule/deep", "--timeout=120s", "-n", env.a.namespace()];
    kubectl(&env, &stalled, "").succeeds();
    env.run(&env.b, env.rule(&env.b, "plain"));
}
