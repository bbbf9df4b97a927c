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
fn maker(world: &World) -> Rule {
    let receipt = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "receipt-"}});
    world.rule("maker").allow(json!({"kind": "Secret", "verbs": ["create"]})).actions(json!([
        {"create": {"object": receipt}},
        forward_event(),
    ]))
}

fn start_impatient(world: &World) -> Host {
    world.launch().args(&["--watch-timeout", "3s"]).start()
}

fn one_object_despite(faults: impl IntoIterator<Item = Fault>) {
    let world = World::new();
    let proxy = world.proxy();
    let injections: Vec<_> = faults.into_iter().map(|fault| proxy.inject(1, is_create, fault)).collect();
    world.add_rule(maker(&world));
    let host = start_impatient(&world);

    world.api.create(config_map("a"));

    world.expect(&host, "maker", &["Added a"]);
    assert!(injections.iter().all(|injection| injection.hits() == 1));
    assert_eq!(world.api.list("v1", "Secret").len(), 1);
}

#[test]
fn a_create_whose_reply_is_dropped_makes_one_object() {
    one_object_despite([Fault::Afterwards(Reply::HangUp)]);
}

#[test]
fn a_write_that_goes_silent_is_tried_again() {
    one_object_despite([Fault::Instead(Reply::Silence), Fault::Afterwards(Reply::Silence)]);
}

#[test]
fn a_write_is_retried_after_any_passing_refusal() {
    one_object_despite([403, 408, 429, 500, 503].map(|code| Fault::status(code, "Passing")));
}

#[test]
fn a_write_that_the_server_finds_invalid_is_final() {
    let world = World::new();
    let invalid = secret("a", "x").with(label("team", "not a label value"));
    world.add_rule(maker(&world).actions(json!([{"create": {"object": invalid}}])));
    let _host = world.start();

    world.api.create(config_map("a"));

    let letter = &world.wait_for_dead_letters("maker", 1)[0];
    assert_eq!(letter["attempts"], 1);
    assert!(letter.text("/error").contains("not a label value"), "{letter}");
}

#[test]
fn a_watch_that_goes_silent_is_replaced() {
    let world = World::new();
    let proxy = world.proxy();
    world.add_rule(world.rule("all"));
    let host = start_impatient(&world);
    proxy.wait_for_open_watches(1);

    let never_answered = proxy.inject(1, Request::is_watch, Fault::Instead(Reply::Silence));
    proxy.silence_watches();
    world.api.delete(&world.api.create(config_map("a")));

    world.expect(&host, "all", &["Added a", "Deleted a"]);
    assert_eq!(never_answered.hits(), 1);
}

#[test]
fn a_list_that_goes_silent_is_tried_again() {
    let world = World::new();
    let proxy = world.proxy();
    let silences = [
        proxy.inject(1, |request| request.path() == "/api/v1", Fault::Instead(Reply::Silence)),
        proxy.inject(1, is_list, Fault::Instead(Reply::Silence)),
    ];
    world.api.create(config_map("a"));
    world.add_rule(world.rule("all").every_event());

    world.expect(&start_impatient(&world), "all", &["Existing a"]);
    assert!(silences.iter().all(|silence| silence.hits() == 1));
}

/// The time from the first of `count` matching requests to the last.
fn span(proxy: &Proxy, count: usize, matches: fn(&Request) -> bool) -> Duration {
    let requests: Vec<_> = proxy.requests().into_iter().filter(matches).collect();
    requests[count - 1].arrived - requests[0].arrived
}

#[test]
fn a_429_is_waited_out_for_as_long_as_the_server_asks() {
    let world = World::new();
    let proxy = world.proxy();
    let busy = Reply::status(429).header("retry-after", "2").body("Too many requests");
    for kind_of_request in [is_list, Request::is_watch, is_create] {
        proxy.inject(1, kind_of_request, Fault::Instead(busy.clone()));
    }
    world.add_rule(maker(&world).delivery(json!({"maxBackoff": "1m"})));
    let host = world.start();

    world.api.create(config_map("a"));

    world.expect(&host, "maker", &["Added a"]);
    for kind_of_request in [is_list, Request::is_watch, is_create] {
        assert!(span(&proxy, 2, kind_of_request) >= Duration::from_secs(2));
    }
}

#[test]
fn watches_that_end_at_once_do_not_make_a_busy_loop() {
    let faults = [
        Fault::Instead(Reply::status(200)),
        Fault::watch_expired(),
        Fault::Instead(Reply::status(200).body("<html>\n")),
    ];
    std::thread::scope(|scope| {
        for fault in faults {
            scope.spawn(|| {
                let world = World::new();
                let proxy = world.proxy();
                proxy.inject(4, Request::is_watch, fault);
                world.add_rule(world.rule("all"));
                let host = world.start();

                world.api.create(config_map("a"));

                proxy.wait_for_open_watches(1);
                world.expect(&host, "all", &["Added a"]);
                assert!(span(&proxy, 5, Request::is_watch) >= Duration::from_millis(300));
            });
        }
    });
}

#[test]
fn a_rotated_token_is_picked_up_after_a_401() {
    let world = World::new();
    let proxy = world.proxy();
    let user = User::new(&world.api, "host");
    user.grant(&["list", "watch"], "configmaps");
    user.grant(&["create"], "secrets");
    let old = user.token();
    world.use_kubeconfig(&proxy.kubeconfig_for(json!({"tokenFile": world.write_home("token", &old)})));
    world.add_rule(maker(&world));
    let host = world.start();
    proxy.wait_for_open_watches(1);

    let uses_old = move |request: &Request| request.header("authorization").ends_with(&old);
    let refusals = proxy.inject(ALWAYS, uses_old, Fault::status(401, "Unauthorized"));
    world.api.create(config_map("a"));
    refusals.wait_for_hits(1);
    proxy.cut_watches();
    world.api.create(config_map("b"));
    world.write_home("token", user.token());

    world.expect(&host, "maker", &["Added a", "Added b"]);
    assert!(refusals.hits() < 300, "{} refusals", refusals.hits());
}

#[test]
fn nothing_is_inferred_from_a_list_that_did_not_complete() {
    let world = World::new();
    let proxy = world.proxy();
    proxy.set_page_size(2);
    let objects = ["a", "b", "c", "d", "e", "f", "g"].map(|name| world.api.create(config_map(name)));
    world.add_rule(world.rule("all"));
    world.start().stop();

    world.api.patch(&objects[0], data(1));
    world.api.delete(&objects[3]);
    proxy.expire_history();
    let later_page = |request: &Request| request.parameter("continue").is_some();
    let faults = [
        Fault::status(410, "Expired"),
        Fault::Truncate,
        Fault::Instead(Reply::status(200)),
        Fault::Instead(Reply::status(200).json(json!({}))),
    ];
    let injections = faults.map(|fault| proxy.inject(1, later_page, fault));
    let host = world.start();

    world.sink.wait_for("all", "Deleted d");
    world.api.create(config_map("sentinel"));
    world.expect(&host, "all", &["Modified a", "Deleted d", "Added sentinel"]);
    assert!(injections.iter().all(|injection| injection.hits() == 1));
}

#[test]
fn a_first_list_that_is_cut_short_still_makes_one_baseline() {
    let world = World::new();
    let proxy = world.proxy();
    proxy.set_page_size(2);
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        world.api.create(config_map(name));
    }
    world.add_rule(world.rule("all").every_event());
    let later_page = |request: &Request| request.parameter("continue").is_some();
    proxy.inject(1, later_page, Fault::status(410, "Expired"));
    let silence = proxy.inject(1, later_page, Fault::Instead(Reply::Silence));
    let host = world.launch().spawn();
    silence.wait_for_hits(1);

    host.stop();

    world.expect(&world.start(), "all", &names.map(|name| format!("Existing {name}")));
}
