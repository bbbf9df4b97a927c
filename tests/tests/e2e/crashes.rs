//! SIGKILL in the middle of the work.

use std::thread;
use std::time::Duration;

use kreflex_e2e::*;

#[test]
fn a_saved_outcome_is_finished_though_the_plugin_has_changed() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([Response::status(200), Response::Stall]);
    env.write("p.wasm", Plugin::calling(&["/first", "/second", "/third"]).wasm());
    env.add_rule(env.rule("steps").plugin("p.wasm"));
    let host = env.start();
    let a = env.api.create(config_map("a"));
    env.endpoint.wait_for_requests(2);

    host.kill();
    env.write("p.wasm", Plugin::calling(&["/new"]).wasm());
    let _host = env.start();
    env.api.delete(&a);

    wait_until("the next event", || env.endpoint.requests().iter().any(|r| r.target == "/new"));
    let mut requests = env.endpoint.requests();
    // A call may be repeated after a crash, but only under its old key.
    let mut keys = std::collections::HashSet::new();
    requests.retain(|request| keys.insert(request.header("idempotency-key").to_owned()));
    let paths: Vec<_> = requests.iter().map(Request::path).collect();
    assert_eq!(paths, ["/first", "/second", "/third", "/new"]);
    assert_eq!(env.endpoint.requests().iter().filter(|r| r.target == "/second").count(), 2);
}

#[test]
fn a_crash_before_the_response_to_a_named_create_is_not_taken_for_a_conflict() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    proxy.inject(
        1,
        |request| request.method == "POST" && request.path().ends_with("/serviceaccounts"),
        Fault::Afterwards(Response::Stall),
    );
    let made = service_account("made");
    let rule = env.rule("maker").allow(json!({"kind": "ServiceAccount", "verbs": ["create"]}));
    env.add_rule(rule.actions(json!([
        {"create": {"object": made}},
        forward_event(),
    ])));
    let host = env.start();
    env.api.create(config_map("a"));
    env.api.wait_for(&made);

    host.kill();

    env.expect(&env.start(), "maker", &["Added a"]);
}

#[test]
fn fifty_kills_under_load_make_one_object_for_each_event() {
    let env = TestEnv::new();
    let sources = ["a", "b", "c"].map(|name| env.api.create(config_map(name)));
    let receipt = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {
        "generateName": "receipt-", "labels": {"for": "${object.data.value}"},
    }});
    let rule = env.rule("receipts").allow(json!({"kind": "Secret", "verbs": ["create"]}));
    env.add_rule(rule.actions(json!([{"create": {"object": receipt}}])));
    env.start().kill();

    let mut random = fastrand::Rng::with_seed(50);
    let mut changes = 0;
    for kill in 0..50 {
        // Every fifth kill comes while the host is still starting.
        let host = if kill % 5 == 4 { env.launch().spawn() } else { env.start() };
        for _ in 0..random.usize(2..12) {
            env.api.patch(&sources[random.usize(..sources.len())], data(changes));
            changes += 1;
        }
        thread::sleep(Duration::from_micros(random.u64(..15_000)));
        host.kill();
    }

    let host = env.start();
    env.api.patch(&sources[0], data(changes));
    let receipts = || {
        let receipts = env.api.list("v1", "Secret");
        let mut numbers: Vec<usize> =
            receipts.iter().map(|r| r.text("/metadata/labels/for").parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    };
    wait_until("the last receipt", || receipts().contains(&changes));
    host.wait_for_queued("receipts", 0);
    assert_eq!(receipts(), Vec::from_iter(0..=changes));
    env.wait_for_dead_letters("receipts", 0);
}
