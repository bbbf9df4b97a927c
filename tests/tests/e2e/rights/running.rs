//! A host that lacks a right, loses one, or is given one.

use kreflex_e2e::*;

use super::*;

/// Waits until the rule says that it lacks this, and returns the manifest that it offers.
#[track_caller]
fn wait_for_lack(host: &Host, rule: &str, what: &str) -> String {
    wait_for(&format!("{rule} to lack {what}"), || {
        let status = host.rule(rule);
        let lacks = status["state"] == "Waiting" && status.text("/message").contains(&format!("may not {what} in "));
        lacks.then(|| status.text("/manifest").to_owned())
    })
}

/// Runs as an account with no rights, by way of a proxy.
fn through_proxy(world: &World) -> (User, Proxy) {
    let user = world.become_account();
    let proxy = Proxy::new(&world.api);
    world.use_kubeconfig(&proxy.kubeconfig_for(json!({"token": user.token()})));
    (user, proxy)
}

/// Takes a resource out of the roles, and waits until that holds.
fn revoke(world: &World, roles: &[Value], plural: &str) {
    for role in roles {
        let kept = role["rules"].as_array().unwrap().iter().filter(|entry| entry["resources"][0] != plural);
        world.api.patch(role, json!({"rules": kept.collect::<Vec<_>>()}));
    }
    wait_until("the right to go", || world.kreflex(&["check", "rules"]).code == Some(1));
}

#[test]
fn list_without_watch_is_said_once_and_its_manifest_starts_the_rule() {
    let world = World::new();
    let (user, proxy) = through_proxy(&world);
    user.grant(&["list"], "configmaps");
    world.add_rule(world.rule("all"));
    let host = world.launch().ready();

    let message = host.wait_for_state("all", "Waiting");
    let account = world.account();
    let here = &world.namespace;
    let wanted = format!("system:serviceaccount:{account} may not watch configmaps in the namespace {here};");
    assert!(message.starts_with(&wanted), "{message}");
    world.api.create(config_map("a"));
    wait_until("some more tries", || proxy.count(Request::is_watch) > 3 && proxy.count(is_review) > 2);
    let logged = host.warnings();
    assert_eq!(logged.len(), 1, "{logged:#?}");
    assert_eq!((logged[0].text("/rule"), logged[0].text("/message")), ("all", &*format!("waiting: {message}")));
    assert_eq!(manifest_in(&world.control(&["status"]).stdout), logged[0].text("/manifest").trim_end());

    world.apply(logged[0].text("/manifest"));
    host.wait_for_state("all", "Running");
    world.expect(&host, "all", &["Added a"]);
    assert_eq!((host.warnings().len(), host.rule("all").get("manifest")), (1, None));
}

#[test]
fn a_missing_write_verb_holds_events_whole_and_through_a_restart() {
    let world = World::new();
    let user = world.become_account();
    user.grant(&["list", "watch"], "configmaps");
    world.add_rule(maker(&world).delivery(json!({"attempts": 1})));
    world.add_rule(world.rule("bystander"));
    let host = world.launch().ready();
    wait_for_lack(&host, "maker", "create secrets");
    host.wait_for_state("bystander", "Running");

    world.api.create(config_map("a"));
    world.expect(&host, "bystander", &["Added a"]);
    host.wait_for_queued("maker", 1);
    host.stop();
    let host = world.launch().ready();
    let manifest = wait_for_lack(&host, "maker", "create secrets");
    assert!(world.sink.events("maker").is_empty());

    world.apply(&manifest);
    world.expect(&host, "maker", &["Added a"]);
    assert_eq!(world.api.list("v1", "Secret").len(), 1);
}

#[test]
fn a_write_right_that_is_revoked_costs_no_try_and_repeats_nothing() {
    let world = World::new();
    world.become_account();
    world.add_rule(maker(&world).delivery(json!({"attempts": 1})));
    let roles = world.grant_least("rules");
    let host = world.start();

    revoke(&world, &roles, "secrets");
    world.api.create(config_map("a"));
    let manifest = wait_for_lack(&host, "maker", "create secrets");
    world.api.create(config_map("b"));
    host.wait_for_queued("maker", 2);

    world.apply(&manifest);
    world.expect(&host, "maker", &["Added a", "Added b"]);
    assert_eq!(world.api.list("v1", "Secret").len(), 2);
    assert_eq!(host.warnings().len(), 1, "{:#?}", host.warnings());
}

#[test]
fn a_watch_right_that_is_revoked_loses_no_change() {
    let world = World::new();
    let (_, proxy) = through_proxy(&world);
    world.add_rule(world.rule("all"));
    let roles = world.grant_least("rules");
    let host = world.start();
    proxy.wait_for_open_watches(1);

    revoke(&world, &roles, "configmaps");
    proxy.cut_watches();
    let manifest = wait_for_lack(&host, "all", "list or watch configmaps");
    let a = world.api.create(config_map("a"));
    world.api.patch(&a, data(1));
    world.api.delete(&a);

    world.apply(&manifest);
    world.expect(&host, "all", &["Added a", "Modified a", "Deleted a"]);
    assert_eq!((host.logs_with("may not").len(), host.logs_with("forbidden")), (1, vec![]));
}

#[test]
fn a_query_that_is_refused_costs_no_try() {
    let world = World::new();
    world.become_account();
    let query = json!({"list": {"apiVersion": "v1", "kind": "Service"}});
    world.write("echo.wasm", Plugin::echo("v1").asking(query).wasm());
    let allow = json!({"kind": "Service", "verbs": ["list"], "namespaces": [world.namespace]});
    world.add_rule(world.rule("reader").plugin("echo.wasm").allow(allow).delivery(json!({"attempts": 1})));
    let roles = world.grant_least("rules");
    let host = world.start();

    revoke(&world, &roles, "services");
    world.api.create(config_map("a"));

    world.apply(&wait_for_lack(&host, "reader", "list or watch services"));
    world.expect(&host, "reader", &["Added a"]);
}

#[test]
fn the_wait_for_a_right_is_no_part_of_retry_for() {
    let world = World::new();
    world.become_account();
    let rule =
        maker(&world).actions(json!([forward_event(), receipt(), {"http": {"endpoint": "sink", "text": "done"}}]));
    world.add_rule(rule.delivery(json!({"retryFor": "1s"})));
    let roles = world.grant_least("rules");
    let host = world.start();
    revoke(&world, &roles, "secrets");
    // One failure before the wait, which outlasts `retryFor`, and one after it.
    world.sink.answer_in_turn([503, 200, 503].map(Reply::status));

    world.api.create(config_map("a"));
    world.apply(&wait_for_lack(&host, "maker", "create secrets"));

    host.wait_for_queued("maker", 0);
    assert_eq!((world.sink.requests().len(), world.dead_letters("maker")), (4, vec![]));
}

#[test]
fn a_reload_is_reviewed() {
    let world = World::new();
    world.become_account();
    world.add_rule(world.rule("maker"));
    world.grant_least("rules");
    let host = world.start();

    world.add_rule(maker(&world));
    wait_for_lack(&host, "maker", "create secrets");
    world.api.create(config_map("a"));
    host.wait_for_queued("maker", 1);

    world.add_rule(world.rule("maker"));
    host.wait_for_state("maker", "Running");
    world.expect(&host, "maker", &["Added a"]);
}

#[test]
fn a_plugins_kube_event_is_waited_for_once_it_is_refused() {
    let world = World::new();
    world.become_account();
    world.write("note.wasm", Plugin::acting(json!([{"kubeEvent": {"reason": "Seen", "message": "seen"}}])).wasm());
    world.add_rule(world.rule("notes").plugin("note.wasm").delivery(json!({"attempts": 1})));
    world.grant_least("rules");
    let host = world.start();

    world.api.create(config_map("a"));
    let manifest = wait_for_lack(&host, "notes", "create events");
    assert!(host.rule("notes").text("/message").contains("{kind: Event, verbs: [create]}"));

    world.apply(&manifest);
    host.wait_for_queued("notes", 0);
    assert_eq!(world.api.list("v1", "Event").len(), 1);
}

#[test]
fn a_kind_that_is_installed_later_is_reviewed_then() {
    let world = World::new();
    world.become_account();
    let api_version = format!("{}/v1", world.group());
    world.add_rule(maker(&world).watch(json!({"apiVersion": api_version, "kind": "Widget"})));
    let host = world.launch().ready();
    world.apply(&wait_for_lack(&host, "maker", "create secrets"));
    wait_until("only the kind to be missing", || host.rule("maker").text("/message").contains("has no kind"));

    world.api.install(crd(&world.group(), "Widget", "widgets"));
    world.api.create(object(&api_version, "Widget", "a"));

    world.apply(&wait_for_lack(&host, "maker", &format!("list or watch widgets.{}", world.group())));
    world.expect(&host, "maker", &["Added a"]);
}

#[test]
fn a_403_that_no_right_would_mend_is_an_ordinary_failure() {
    let world = World::new();
    let quota = world.api.create(object("v1", "ResourceQuota", "none").with(json!({"spec": {"hard": {"secrets": 0}}})));
    world.api.set_status(&quota, json!({"hard": {"secrets": 0}, "used": {"secrets": 0}}));
    let mut kubectl = world.cluster.kubectl();
    kubectl.args(["create", "secret", "generic", "probe", "--dry-run=server", "--namespace", &world.namespace]);
    wait_until("the quota to hold", || !kubectl.output().unwrap().status.success());
    world.add_rule(maker(&world).delivery(json!({"attempts": 2})));
    let host = world.start();

    world.api.create(config_map("a"));

    assert!(world.wait_for_dead_letters("maker", 1)[0].text("/error").contains("quota"));
    assert_eq!(host.rule("maker")["state"], "Running");
}

#[test]
fn rules_share_reviews_and_ask_no_more_while_all_is_well() {
    let world = World::new();
    let proxy = world.proxy();
    let rules: Vec<_> =
        (0..100).map(|number| maker(&world).to_string().replace("maker", &format!("r{number}"))).collect();
    world.write("many.yaml", rules.join("\n---\n"));
    let _host = world.launch().args(&["--watch-timeout", "3s"]).start();
    let reviews = proxy.count(is_review);
    assert!((3..30).contains(&reviews), "{reviews} reviews");

    // Watches last two seconds, so these take longer than a waiting rule does to ask again.
    let watches = proxy.count(Request::is_watch);
    wait_until("the watch to be renewed", || proxy.count(Request::is_watch) > watches + 3);
    assert_eq!(proxy.count(is_review), reviews);
}

#[test]
fn a_rule_runs_where_reviews_are_refused() {
    let world = World::new();
    let proxy = world.proxy();
    proxy.inject(ALWAYS, is_review, Fault::status(403, "Forbidden"));
    world.add_rule(world.rule("all"));
    let host = world.start();

    world.api.create(config_map("a"));

    world.expect(&host, "all", &["Added a"]);
    assert_eq!(host.logs_with("cannot review its rights").len(), 1);
}

#[test]
fn a_dry_run_needs_no_right_to_write() {
    let world = World::new();
    world.become_account().grant(&["list", "watch"], "configmaps");
    world.add_rule(maker(&world));
    let host = world.launch().args(&["--dry-run"]).start();

    world.api.create(config_map("a"));

    wait_until("both actions", || host.process.stdout().len() == 2);
}
