//! Faults between the host and the API server.

use std::time::Duration;

use kreflex_e2e::*;

fn is_create(request: &Request) -> bool {
    request.method == "POST" && request.path().ends_with("/secrets")
}

fn is_list(request: &Request) -> bool {
    request.lists("configmaps")
}

/// Creates a Secret with a generated name for each event, and then forwards the event.
fn maker(env: &TestEnv) -> Rule {
    let receipt = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "receipt-"}});
    env.rule("maker").allow(json!({"kind": "Secret", "verbs": ["create"]})).actions(json!([
        {"create": {"object": receipt}},
        forward_event(),
    ]))
}

fn start_with_short_timeout(env: &TestEnv) -> Host {
    env.launch().args(&["--watch-timeout", "3s"]).start()
}

fn one_object_despite(faults: impl IntoIterator<Item = Fault>) {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let injections: Vec<_> = faults.into_iter().map(|fault| proxy.inject(1, is_create, fault)).collect();
    env.add_rule(maker(&env));
    let host = start_with_short_timeout(&env);

    env.api.create(config_map("a"));

    env.expect(&host, "maker", &["Added a"]);
    assert!(injections.iter().all(|injection| injection.hits() == 1));
    assert_eq!(env.api.list("v1", "Secret").len(), 1);
}

#[test]
fn a_create_whose_response_is_dropped_makes_one_object() {
    one_object_despite([Fault::Afterwards(Response::Disconnect)]);
}

#[test]
fn a_write_that_stalls_is_retried() {
    one_object_despite([Fault::Instead(Response::Stall), Fault::Afterwards(Response::Stall)]);
}

#[test]
fn a_write_is_retried_after_any_transient_error() {
    one_object_despite([403, 408, 429, 500, 503].map(|code| Fault::status(code, "Passing")));
}

#[test]
fn a_write_that_the_server_finds_invalid_is_final() {
    let env = TestEnv::new();
    let invalid = secret("a", "x").with(label("team", "not a label value"));
    env.add_rule(maker(&env).actions(json!([{"create": {"object": invalid}}])));
    let _host = env.start();

    env.api.create(config_map("a"));

    let letter = &env.wait_for_dead_letters("maker", 1)[0];
    assert_eq!(letter["attempts"], 1);
    assert!(letter.text("/error").contains("not a label value"), "{letter}");
}

#[test]
fn a_watch_that_stalls_is_replaced() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(env.rule("all"));
    let host = start_with_short_timeout(&env);
    proxy.wait_for_open_watches(1);

    let stalled = proxy.inject(1, Request::is_watch, Fault::Instead(Response::Stall));
    proxy.stall_watches();
    env.api.delete(&env.api.create(config_map("a")));

    env.expect(&host, "all", &["Added a", "Deleted a"]);
    assert_eq!(stalled.hits(), 1);
}

#[test]
fn a_list_that_stalls_is_retried() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let stalls = [
        proxy.inject(1, |request| request.path() == "/api/v1", Fault::Instead(Response::Stall)),
        proxy.inject(1, is_list, Fault::Instead(Response::Stall)),
    ];
    env.api.create(config_map("a"));
    env.add_rule(env.rule("all").every_event());

    env.expect(&start_with_short_timeout(&env), "all", &["Existing a"]);
    assert!(stalls.iter().all(|stall| stall.hits() == 1));
}

/// The time from the first of `count` matching requests to the last.
fn span(proxy: &ApiProxy, count: usize, matches: fn(&Request) -> bool) -> Duration {
    let requests: Vec<_> = proxy.requests().into_iter().filter(matches).collect();
    requests[count - 1].arrived - requests[0].arrived
}

#[test]
fn a_429_is_waited_out_for_as_long_as_the_server_asks() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let busy = Response::status(429).header("retry-after", "2").body("Too many requests");
    for kind_of_request in [is_list, Request::is_watch, is_create] {
        proxy.inject(1, kind_of_request, Fault::Instead(busy.clone()));
    }
    env.add_rule(maker(&env).delivery(json!({"maxBackoff": "1m"})));
    let host = env.start();

    env.api.create(config_map("a"));

    env.expect(&host, "maker", &["Added a"]);
    for kind_of_request in [is_list, Request::is_watch, is_create] {
        assert!(span(&proxy, 2, kind_of_request) >= Duration::from_secs(2));
    }
}

#[test]
fn watches_that_end_at_once_do_not_make_a_busy_loop() {
    let faults = [
        Fault::Instead(Response::status(200)),
        Fault::watch_expired(),
        Fault::Instead(Response::status(200).body("<html>\n")),
    ];
    std::thread::scope(|scope| {
        for fault in faults {
            scope.spawn(|| {
                let env = TestEnv::new();
                let proxy = env.proxy();
                proxy.inject(4, Request::is_watch, fault);
                env.add_rule(env.rule("all"));
                let host = env.start();

                env.api.create(config_map("a"));

                proxy.wait_for_open_watches(1);
                env.expect(&host, "all", &["Added a"]);
                assert!(span(&proxy, 5, Request::is_watch) >= Duration::from_millis(300));
            });
        }
    });
}

#[test]
fn a_rotated_token_is_picked_up_after_a_401() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let user = User::new(&env.api, "host");
    user.grant(&["list", "watch"], "configmaps");
    user.grant(&["create"], "secrets");
    let old = user.token();
    env.use_kubeconfig(&proxy.kubeconfig_for(json!({"tokenFile": env.write_home("token", &old)})));
    env.add_rule(maker(&env));
    let host = env.start();
    proxy.wait_for_open_watches(1);

    let uses_old = move |request: &Request| request.header("authorization").ends_with(&old);
    let unauthorized = proxy.inject(ALWAYS, uses_old, Fault::status(401, "Unauthorized"));
    env.api.create(config_map("a"));
    unauthorized.wait_for_hits(1);
    proxy.close_watches();
    env.api.create(config_map("b"));
    env.write_home("token", user.token());

    env.expect(&host, "maker", &["Added a", "Added b"]);
    assert!(unauthorized.hits() < 300, "{} requests got a 401", unauthorized.hits());
}

#[test]
fn nothing_is_inferred_from_a_list_that_did_not_complete() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    proxy.set_page_size(2);
    let objects = ["a", "b", "c", "d", "e", "f", "g"].map(|name| env.api.create(config_map(name)));
    env.add_rule(env.rule("all"));
    env.start().stop();

    env.api.patch(&objects[0], data(1));
    env.api.delete(&objects[3]);
    proxy.expire_history();
    let later_page = |request: &Request| request.parameter("continue").is_some();
    let faults = [
        Fault::status(410, "Expired"),
        Fault::Truncate,
        Fault::Instead(Response::status(200)),
        Fault::Instead(Response::status(200).json(json!({}))),
    ];
    let injections = faults.map(|fault| proxy.inject(1, later_page, fault));
    let host = env.start();

    env.endpoint.wait_for("all", "Deleted d");
    env.api.create(config_map("sentinel"));
    env.expect(&host, "all", &["Modified a", "Deleted d", "Added sentinel"]);
    assert!(injections.iter().all(|injection| injection.hits() == 1));
}

#[test]
fn a_first_list_that_is_cut_short_still_makes_one_baseline() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    proxy.set_page_size(2);
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        env.api.create(config_map(name));
    }
    env.add_rule(env.rule("all").every_event());
    let later_page = |request: &Request| request.parameter("continue").is_some();
    proxy.inject(1, later_page, Fault::status(410, "Expired"));
    let stall = proxy.inject(1, later_page, Fault::Instead(Response::Stall));
    let host = env.launch().spawn();
    stall.wait_for_hits(1);

    host.stop();

    env.expect(&env.start(), "all", &names.map(|name| format!("Existing {name}")));
}
