//! A host that lacks a permission, loses one, or is given one.

use kreflex_e2e::*;

use super::*;

/// Waits until the rule reports that it may not do `what`, and returns the suggested manifest.
#[track_caller]
fn wait_for_missing_permission(host: &Host, rule: &str, what: &str) -> String {
    wait_for(&format!("{rule} to lack {what}"), || {
        let status = host.rule(rule);
        let lacks = status["state"] == "Waiting" && status.text("/message").contains(&format!("may not {what} in "));
        lacks.then(|| status.text("/manifest").to_owned())
    })
}

/// Runs as an account with no permissions, by way of a proxy.
fn through_proxy(env: &TestEnv) -> (User, ApiProxy) {
    let user = env.use_service_account();
    let proxy = ApiProxy::new(&env.api);
    env.use_kubeconfig(&proxy.kubeconfig_for(json!({"token": user.token()})));
    (user, proxy)
}

/// Takes a resource out of the roles, and waits for the change to take effect.
fn revoke(env: &TestEnv, roles: &[Value], plural: &str) {
    for role in roles {
        let kept = role["rules"].as_array().unwrap().iter().filter(|entry| entry["resources"][0] != plural);
        env.api.patch(role, json!({"rules": kept.collect::<Vec<_>>()}));
    }
    wait_until("the permission to go", || env.kreflex(&["check", "rules"]).code == Some(1));
}

#[test]
fn list_without_watch_is_said_once_and_its_manifest_starts_the_rule() {
    let env = TestEnv::new();
    let (user, proxy) = through_proxy(&env);
    user.grant(&["list"], "configmaps");
    env.add_rule(env.rule("all"));
    let host = env.launch().ready();

    let message = host.wait_for_state("all", "Waiting");
    let account = env.account();
    let here = &env.namespace;
    let wanted = format!("system:serviceaccount:{account} may not watch configmaps in the namespace {here};");
    assert!(message.starts_with(&wanted), "{message}");
    // The permission review can finish before the first list, and an object in that list gives no `Added`.
    wait_until("the first list to end", || proxy.count(Request::is_watch) > 0);
    env.api.create(config_map("a"));
    wait_until("some more attempts", || proxy.count(Request::is_watch) > 3 && proxy.count(is_review) > 2);
    let logged = host.warnings();
    assert_eq!(logged.len(), 1, "{logged:#?}");
    assert_eq!((logged[0].text("/rule"), logged[0].text("/message")), ("all", &*format!("waiting: {message}")));
    assert_eq!(manifest_in(&env.control(&["status"]).stdout), logged[0].text("/manifest").trim_end());

    env.apply(logged[0].text("/manifest"));
    host.wait_for_state("all", "Running");
    env.expect(&host, "all", &["Added a"]);
    assert_eq!((host.warnings().len(), host.rule("all").get("manifest")), (1, None));
}

#[test]
fn a_missing_write_verb_keeps_events_queued_through_a_restart() {
    let env = TestEnv::new();
    let user = env.use_service_account();
    user.grant(&["list", "watch"], "configmaps");
    env.add_rule(maker(&env).delivery(json!({"attempts": 1})));
    env.add_rule(env.rule("bystander"));
    let host = env.launch().ready();
    wait_for_missing_permission(&host, "maker", "create secrets");
    host.wait_for_state("bystander", "Running");

    env.api.create(config_map("a"));
    env.expect(&host, "bystander", &["Added a"]);
    host.wait_for_queued("maker", 1);
    host.stop();
    let host = env.launch().ready();
    let manifest = wait_for_missing_permission(&host, "maker", "create secrets");
    assert!(env.endpoint.events("maker").is_empty());

    env.apply(&manifest);
    env.expect(&host, "maker", &["Added a"]);
    assert_eq!(env.api.list("v1", "Secret").len(), 1);
}

#[test]
fn a_write_permission_that_is_revoked_costs_no_attempt_and_repeats_nothing() {
    let env = TestEnv::new();
    env.use_service_account();
    env.add_rule(maker(&env).delivery(json!({"attempts": 1})));
    let roles = env.apply_printed_roles("rules");
    let host = env.start();

    revoke(&env, &roles, "secrets");
    env.api.create(config_map("a"));
    let manifest = wait_for_missing_permission(&host, "maker", "create secrets");
    env.api.create(config_map("b"));
    host.wait_for_queued("maker", 2);

    env.apply(&manifest);
    env.expect(&host, "maker", &["Added a", "Added b"]);
    assert_eq!(env.api.list("v1", "Secret").len(), 2);
    assert_eq!(host.warnings().len(), 1, "{:#?}", host.warnings());
}

#[test]
fn a_watch_permission_that_is_revoked_loses_no_change() {
    let env = TestEnv::new();
    let (_, proxy) = through_proxy(&env);
    env.add_rule(env.rule("all"));
    let roles = env.apply_printed_roles("rules");
    let host = env.start();
    proxy.wait_for_open_watches(1);

    revoke(&env, &roles, "configmaps");
    proxy.close_watches();
    let manifest = wait_for_missing_permission(&host, "all", "list or watch configmaps");
    let a = env.api.create(config_map("a"));
    env.api.patch(&a, data(1));
    env.api.delete(&a);

    env.apply(&manifest);
    env.expect(&host, "all", &["Added a", "Modified a", "Deleted a"]);
    assert_eq!((host.logs_with("may not").len(), host.logs_with("forbidden")), (1, vec![]));
}

#[test]
fn a_query_that_is_refused_costs_no_attempt() {
    let env = TestEnv::new();
    env.use_service_account();
    let query = json!({"list": {"apiVersion": "v1", "kind": "Service"}});
    env.write("echo.wasm", Plugin::echo("v1").querying(query).wasm());
    let allow = json!({"kind": "Service", "verbs": ["list"], "namespaces": [env.namespace]});
    env.add_rule(env.rule("reader").plugin("echo.wasm").allow(allow).delivery(json!({"attempts": 1})));
    let roles = env.apply_printed_roles("rules");
    let host = env.start();

    revoke(&env, &roles, "services");
    env.api.create(config_map("a"));

    env.apply(&wait_for_missing_permission(&host, "reader", "list or watch services"));
    env.expect(&host, "reader", &["Added a"]);
}

#[test]
fn the_wait_for_a_permission_is_no_part_of_retry_for() {
    let env = TestEnv::new();
    env.use_service_account();
    let rule = maker(&env).actions(json!([forward_event(), receipt(), {"http": {"endpoint": "sink", "text": "done"}}]));
    env.add_rule(rule.delivery(json!({"retryFor": "1s"})));
    let roles = env.apply_printed_roles("rules");
    let host = env.start();
    revoke(&env, &roles, "secrets");
    // One failure before the wait, which outlasts `retryFor`, and one after it.
    env.endpoint.respond_in_order([503, 200, 503].map(Response::status));

    env.api.create(config_map("a"));
    env.apply(&wait_for_missing_permission(&host, "maker", "create secrets"));

    host.wait_for_queued("maker", 0);
    assert_eq!((env.endpoint.requests().len(), env.dead_letters("maker")), (4, vec![]));
}

#[test]
fn a_reload_is_reviewed() {
    let env = TestEnv::new();
    env.use_service_account();
    env.add_rule(env.rule("maker"));
    env.apply_printed_roles("rules");
    let host = env.start();

    env.add_rule(maker(&env));
    wait_for_missing_permission(&host, "maker", "create secrets");
    env.api.create(config_map("a"));
    host.wait_for_queued("maker", 1);

    env.add_rule(env.rule("maker"));
    host.wait_for_state("maker", "Running");
    env.expect(&host, "maker", &["Added a"]);
}

#[test]
fn a_plugins_kube_event_is_waited_for_once_it_is_refused() {
    let env = TestEnv::new();
    env.use_service_account();
    env.write("note.wasm", Plugin::acting(json!([{"kubeEvent": {"reason": "Seen", "message": "seen"}}])).wasm());
    env.add_rule(env.rule("notes").plugin("note.wasm").delivery(json!({"attempts": 1})));
    env.apply_printed_roles("rules");
    let host = env.start();

    env.api.create(config_map("a"));
    let manifest = wait_for_missing_permission(&host, "notes", "create events");
    assert!(host.rule("notes").text("/message").contains("{kind: Event, verbs: [create]}"));

    env.apply(&manifest);
    host.wait_for_queued("notes", 0);
    assert_eq!(env.api.list("v1", "Event").len(), 1);
}

#[test]
fn a_kind_that_is_installed_later_is_reviewed_then() {
    let env = TestEnv::new();
    env.use_service_account();
    let api_version = format!("{}/v1", env.group());
    env.add_rule(maker(&env).watch(json!({"apiVersion": api_version, "kind": "Widget"})));
    let host = env.launch().ready();
    env.apply(&wait_for_missing_permission(&host, "maker", "create secrets"));
    wait_until("only the kind to be missing", || host.rule("maker").text("/message").contains("has no kind"));

    env.api.install(crd(&env.group(), "Widget", "widgets"));
    env.api.create(object(&api_version, "Widget", "a"));

    env.apply(&wait_for_missing_permission(&host, "maker", &format!("list or watch widgets.{}", env.group())));
    env.expect(&host, "maker", &["Added a"]);
}

#[test]
fn a_403_that_no_permission_would_fix_is_an_ordinary_failure() {
    let env = TestEnv::new();
    let quota = env.api.create(object("v1", "ResourceQuota", "none").with(json!({"spec": {"hard": {"secrets": 0}}})));
    env.api.set_status(&quota, json!({"hard": {"secrets": 0}, "used": {"secrets": 0}}));
    let mut kubectl = env.cluster.kubectl();
    kubectl.args(["create", "secret", "generic", "probe", "--dry-run=server", "--namespace", &env.namespace]);
    wait_until("the quota to take effect", || !kubectl.output().unwrap().status.success());
    env.add_rule(maker(&env).delivery(json!({"attempts": 2})));
    let host = env.start();

    env.api.create(config_map("a"));

    assert!(env.wait_for_dead_letters("maker", 1)[0].text("/error").contains("quota"));
    assert_eq!(host.rule("maker")["state"], "Running");
}

#[test]
fn rules_share_reviews_and_ask_no_more_while_all_is_well() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let rules: Vec<_> =
        (0..100).map(|number| maker(&env).to_string().replace("maker", &format!("r{number}"))).collect();
    env.write("many.yaml", rules.join("\n---\n"));
    let _host = env.launch().args(&["--watch-timeout", "3s"]).start();
    let reviews = proxy.count(is_review);
    assert!((3..30).contains(&reviews), "{reviews} reviews");

    // Watches last two seconds, so four renewals outlast a waiting rule's interval between reviews.
    let watches = proxy.count(Request::is_watch);
    wait_until("the watch to be renewed", || proxy.count(Request::is_watch) > watches + 3);
    assert_eq!(proxy.count(is_review), reviews);
}

#[test]
fn a_rule_runs_where_reviews_are_refused() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    proxy.inject(ALWAYS, is_review, Fault::status(403, "Forbidden"));
    env.add_rule(env.rule("all"));
    let host = env.start();

    env.api.create(config_map("a"));

    env.expect(&host, "all", &["Added a"]);
    assert_eq!(host.logs_with("cannot review its permissions").len(), 1);
}

#[test]
fn a_dry_run_needs_no_permission_to_write() {
    let env = TestEnv::new();
    env.use_service_account().grant(&["list", "watch"], "configmaps");
    env.add_rule(maker(&env));
    let host = env.launch().args(&["--dry-run"]).start();

    env.api.create(config_map("a"));

    wait_until("both actions", || host.process.stdout().len() == 2);
}
