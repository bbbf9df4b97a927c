//! A host that may not read `kube-system` still knows which cluster its state belongs to.

use std::fs;

use super::*;

#[test]
fn a_new_authority_is_the_same_cluster_and_a_new_cluster_with_the_old_authority_is_not() {
    let env = TestEnv::on(Cluster::private());
    let api = || env.cluster.api().within(&env.namespace);
    let log_in = || {
        let token = api().request(
            "POST",
            &format!("{}/token", api().path(&service_account("host"))),
            Some(&json!({"spec": {}})),
        );
        env.use_kubeconfig(&env.cluster.kubeconfig_with(token.text("/status/token")));
    };
    env.use_service_account().grant(&["list", "watch"], "configmaps");
    env.add_rule(env.rule("all"));
    env.start().stop();

    env.cluster.replace_authority();
    log_in();
    api().create(config_map("after"));
    let host = env.start();
    env.expect(&host, "all", &["Added after"]);
    host.stop();

    env.cluster.wipe();
    api().create(namespace(&env.namespace));
    User::new(&api(), "host").grant(&["list", "watch"], "configmaps");
    log_in();
    env.launch().finish().fails_with_line(&["another cluster"]);
}

#[test]
fn each_path_of_a_proxy_has_its_own_state_and_an_earlier_directory_is_found_by_its_objects() {
    let env = TestEnv::new();
    let user = env.use_service_account();
    user.grant(&["list", "watch"], "configmaps");
    let proxy = ApiProxy::new(&env.api);
    // Nothing but the path and the objects is left to tell clusters apart.
    proxy.inject(ALWAYS, |request| request.path().ends_with("/selfsubjectreviews"), Fault::status(404, "NotFound"));
    let credentials = json!({"token": user.token()});
    let start = |kubeconfig: Value| {
        env.use_kubeconfig(&kubeconfig);
        env.launch_with(&["rules"]).start()
    };
    env.add_rule(env.rule("all"));
    env.api.create(config_map("known"));
    start(proxy.kubeconfig_for(credentials.clone())).stop();
    let root = env.path(".local/state/kreflex");
    let directory = fs::read_dir(&root).unwrap().next().unwrap().unwrap().path();
    forget_path(&env, directory.to_str().unwrap());
    env.api.create(config_map("missed"));

    let host = start(proxy.kubeconfig_under("staging", credentials.clone()));
    env.expect(&host, "all", &["Added missed"]);
    host.stop();
    start(proxy.kubeconfig_under("production", credentials)).stop();

    assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
    env.use_state(directory.to_str().unwrap());
    env.launch().finish().fails_with_line(&["another cluster", "/clusters/staging", "/clusters/production"]);
}

/// Makes the state like one of format 1, which did not record the path of the server's URL.
fn forget_path(env: &TestEnv, state: &str) {
    let export = env.kreflex(&["state", "export", "--state", state]).succeeds().stdout.replace(r#",\"path\":\"\""#, "");
    let (records, _) = export.rsplit_once('\n').unwrap();
    env.write_home(
        "export",
        format!("{records}\n{}\n", json!({"sha256": sha256(records.replace('\n', "").as_bytes())})),
    );
    env.kreflex(&["state", "import", "export", "--replace", "--state", state]).succeeds();
}

#[test]
fn a_cursor_from_which_every_watch_is_empty_is_dropped() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(env.rule("all"));
    env.start().stop();
    let missed: u64 = env.api.create(config_map("missed")).text("/metadata/resourceVersion").parse().unwrap();
    let is_stale = move |request: &Request| {
        request.is_watch()
            && request.parameter("resourceVersion").is_some_and(|from| from.parse::<u64>().unwrap() < missed)
    };
    proxy.inject(ALWAYS, is_stale, Fault::Instead(Response::status(200)));

    env.expect(&env.start(), "all", &["Added missed"]);
}
