//! Failures are retried, in order, without blocking other keys or rules.

use std::time::Duration;

use kreflex_e2e::*;

fn keys(requests: &[Request]) -> Vec<&str> {
    requests.iter().map(|request| request.header("idempotency-key")).collect()
}

#[test]
fn every_attempt_carries_one_idempotency_key_and_the_next_event_waits() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([500, 500].map(Response::status));
    env.add_rule(env.rule("all"));
    let host = env.start();

    env.api.delete(&env.api.create(config_map("a")));

    env.expect(&host, "all", &["Added a", "Deleted a"]);
    let requests = env.endpoint.requests();
    let [first, second, third, next] = keys(&requests)[..] else { panic!("{requests:?}") };
    assert!(!first.is_empty() && first == second && second == third && third != next);
    assert_eq!(requests[0].body, requests[2].body);
}

#[test]
fn transient_failures_are_retried_and_others_are_final() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|request| match request.json()["object"].name().parse() {
        Ok(status) => Response::status(status),
        Err(_) => Response::Disconnect,
    });
    env.add_rule(env.rule("all").delivery(json!({"attempts": 3})));
    let _host = env.start();
    let retried = ["408", "425", "429", "500", "503", "hang-up"];
    let final_ = ["400", "401", "403", "404", "409", "422"];

    for name in retried.iter().chain(&final_) {
        env.api.create(config_map(name));
    }

    for letter in env.wait_for_dead_letters("all", 12) {
        let name = letter.text("/object").rsplit('/').next().unwrap();
        let attempts = env.endpoint.requests().iter().filter(|r| r.json()["object"].name() == name).count();
        assert_eq!(attempts, if retried.contains(&name) { 3 } else { 1 }, "{letter}");
        assert_eq!(letter["attempts"], attempts);
    }
}

#[test]
fn waits_grow_and_retry_after_is_honoured() {
    let env = TestEnv::new();
    let later = Response::status(429).header("retry-after", "2");
    env.endpoint.respond_in_order([later].into_iter().chain([500; 4].map(Response::status)));
    env.add_rule(env.rule("all").delivery(json!({"backoff": "100ms", "maxBackoff": "1m"})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let attempts = env.endpoint.wait_for_requests(6);
    assert!(attempts[1].arrived - attempts[0].arrived >= Duration::from_secs(2));
    assert!(attempts[5].arrived - attempts[4].arrived >= Duration::from_millis(400));
}

#[test]
fn retrying_ends_after_retry_for() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|_| Response::status(503));
    env.add_rule(env.rule("all").delivery(json!({"retryFor": "1s"})));
    let _host = env.start();

    env.api.create(config_map("a"));

    assert!(env.wait_for_dead_letters("all", 1)[0].text("/error").contains("503"));
}

#[test]
fn an_endpoint_that_hangs_for_one_object_blocks_only_that_object() {
    let env = TestEnv::new();
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |request| request.json()["rule"] == "hangs" && request.body.contains("stuck"));
    env.add_rule(env.rule("hangs").endpoint("sink", json!({"timeout": "1h"})));
    env.add_rule(env.rule("bystander"));
    let host = env.start();

    env.api.delete(&env.api.create(config_map("stuck")));
    gate.wait_until_reached();
    env.api.create(config_map("free"));

    let everything = ["Added stuck", "Deleted stuck", "Added free"];
    env.expect(&host, "bystander", &everything);
    env.endpoint.wait_for("hangs", "Added free");
    host.wait_for_queued("hangs", 2);
    gate.open();
    env.expect(&host, "hangs", &everything);
}

#[test]
fn a_call_that_times_out_is_repeated_under_its_key() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([Response::Stall]);
    env.add_rule(env.rule("all").endpoint("sink", json!({"timeout": "1s"})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let requests = env.endpoint.wait_for_requests(2);
    assert_eq!(keys(&requests)[0], keys(&requests)[1]);
}

#[test]
fn objects_in_backoff_do_not_use_up_the_concurrency() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|request| Response::status(if request.body.contains("failing") { 500 } else { 200 }));
    env.add_rule(env.rule("all").delivery(json!({"concurrency": 1, "backoff": "1h", "maxBackoff": "1h"})));
    let _host = env.start();

    for name in ["failing-1", "failing-2", "failing-3", "healthy"] {
        env.api.create(config_map(name));
    }

    env.endpoint.wait_for("all", "Added healthy");
}

#[test]
fn a_retry_resumes_at_the_action_that_failed() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([200, 200, 500].map(Response::status));
    let call = |path| json!({"http": {"endpoint": "sink", "path": path}});
    let rule = env.rule("steps").actions(json!([call("/1")]));
    env.add_rule(rule.then(json!({"actions": [call("/2"), call("/3"), call("/4")]})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let requests = env.endpoint.wait_for_requests(5);
    assert_eq!(Vec::from_iter(requests.iter().map(Request::path)), ["/1", "/2", "/3", "/3", "/4"]);
}

#[test]
fn a_restart_keeps_what_is_pending_with_its_id_and_key() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.endpoint.respond_with(|_| Response::status(503));
    env.add_rule(env.rule("all"));
    let host = env.start();
    env.api.delete(&env.api.create(config_map("a")));
    host.wait_for_queued("all", 2);
    let first_attempt = env.endpoint.wait_for_requests(1).remove(0);

    host.kill();
    proxy.expire_history();
    env.endpoint.accept_all();

    let events = env.expect(&env.start(), "all", &["Added a", "Deleted a"]);
    assert_eq!(events[0]["id"], first_attempt.json()["id"]);
    let requests = env.endpoint.requests();
    assert_eq!(keys(&requests)[requests.len() - 2], keys(&requests)[0]);
}

/// Runs a rule that calls the endpoint and then patches `a` at a resource version that has meanwhile gone stale.
fn survives_a_conflict(env: &TestEnv, rule: Rule) {
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |_| true);
    let rule = rule.watch(json!({"events": ["Added"]}));
    env.add_rule(rule.allow(json!({"kind": "ConfigMap", "verbs": ["get", "patch"]})));
    let host = env.start();
    let a = env.api.create(config_map("a").with(data("stale")));
    gate.wait_until_reached();

    env.api.patch(&a, data("fresh"));
    gate.open();

    host.wait_for_queued("copier", 0);
    env.wait_for_dead_letters("copier", 0);
    assert_eq!(env.api.get(&a).unwrap()["data"], json!({"value": "fresh", "copy": "fresh"}));
    assert_eq!(env.endpoint.requests().len(), 1, "the finished call is not made again");
}

#[test]
fn a_conflict_runs_a_plugin_again_on_fresh_query_responses() {
    let env = TestEnv::new();
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a"});
    let copy = json!([{"op": "copy", "from": "/data/value", "path": "/data/copy"}]);
    let plugin = Plugin::acting(json!([
        {"http": {"endpoint": "sink"}},
        {"patch": {"target": target, "patch": QUERY_RESPONSE}},
        {"patch": {"target": target, "patch": copy, "type": "json"}},
    ]));
    env.write("p.wasm", plugin.querying(json!({"get": target})).wasm());
    survives_a_conflict(&env, env.rule("copier").plugin("p.wasm"));
}

#[test]
fn a_conflict_runs_a_trigger_again_on_the_current_object() {
    let env = TestEnv::new();
    let rule = env.rule("copier").actions(json!([
        {"http": {"endpoint": "sink"}},
        {"patch": {"target": {"apiVersion": "v1", "kind": "ConfigMap", "name": "a"}, "patch": {
            "metadata": {"resourceVersion": "${object.metadata.resourceVersion}"},
            "data": {"copy": "${object.data.value}"},
        }}},
    ]));
    survives_a_conflict(&env, rule);
}
