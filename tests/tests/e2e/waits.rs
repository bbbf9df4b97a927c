//! `for`, `dedupe`, `batch` and `suspend` in a running host. The unit tests of delivery have their timing.

use kreflex_e2e::*;

const IS_BAD: &str = "object.data.value.startsWith('bad')";

fn batched(env: &TestEnv, window: &str, size: usize) -> Rule {
    let names = json!({"http": {"endpoint": "sink", "body": "${event.data.events.map(e, e.object.metadata.name)}"}});
    env.rule("digest")
        .delivery(json!({"key": "event.rule", "batch": {"window": window, "size": size}}))
        .actions(json!([names]))
}

#[track_caller]
fn wait_for_waiting(host: &Host, rule: &str, count: u64) {
    wait_until(&format!("{count} events to be held back"), || {
        let status = host.rule(rule);
        status["queued"] == 0 && status["waiting"].as_u64().unwrap_or(0) == count
    });
}

/// Kills the host once all that it has received so far is saved.
fn kill_when_saved(env: &TestEnv, host: Host) {
    env.control(&["dead", "list"]).succeeds();
    host.kill();
}

#[test]
fn a_wait_survives_a_kill_and_ends_with_a_recovery_during_the_downtime() {
    let env = TestEnv::new();
    let rule = |period: &str| {
        env.rule("page").watch(json!({"events": ["Added", "Modified"]})).cel(IS_BAD).delivery(json!({"for": period}))
    };
    env.add_rule(rule("1h"));
    let host = env.start();
    let [stays, recovers, goes, recovers_unseen] =
        ["stays", "recovers", "goes", "unseen"].map(|name| env.api.create(config_map(name).with(data("bad"))));
    wait_for_waiting(&host, "page", 4);
    env.api.patch(&stays, data("bad, and worse"));
    env.api.patch(&recovers, data("good"));
    env.api.delete(&goes);
    wait_for_waiting(&host, "page", 2);
    kill_when_saved(&env, host);

    env.api.patch(&recovers_unseen, data("good"));
    env.add_rule(rule("100ms"));
    let host = env.start();

    assert_eq!(env.expect(&host, "page", &["Modified stays"])[0]["object"]["data"]["value"], "bad, and worse");
    wait_for_waiting(&host, "page", 0);
    kill_when_saved(&env, host);

    // The episode that has been delivered is remembered, also under another name of its source.
    let watch = json!({"kind": "ConfigMap", "namespaces": [env.namespace], "events": ["Added", "Modified"]});
    env.add_rule(rule("100ms").spec(json!({"sources": [{"name": "renamed", "watch": watch}]})));
    let host = env.start();
    env.api.patch(&stays, data("bad still"));
    env.api.patch(&recovers, data("bad again"));
    env.expect(&host, "page", &["Modified stays", "Modified recovers"]);
}

#[test]
fn a_recovery_that_the_watch_does_not_report_is_found_when_the_wait_ends() {
    let env = TestEnv::new();
    let rule = |period: &str| {
        env.rule("page").watch(json!({"events": ["Added"]})).cel(IS_BAD).delivery(json!({"for": period}))
    };
    env.add_rule(rule("1h"));
    let host = env.start();
    let [recovers, _] = ["recovers", "stays"].map(|name| env.api.create(config_map(name).with(data("bad"))));
    wait_for_waiting(&host, "page", 2);

    env.api.patch(&recovers, data("good"));
    env.add_rule(rule("1ms"));

    wait_for_waiting(&host, "page", 0);
    env.expect(&host, "page", &["Added stays"]);
}

#[test]
fn seen_values_and_an_open_batch_survive_a_kill_on_either_store() {
    let nats = Nats::single();
    for is_on_nats in [false, true] {
        let env = TestEnv::new();
        if is_on_nats {
            env.use_nats(&nats);
        }
        let start = || env.launch().env("KREFLEX_LEASE_DURATION", "5s").start();
        env.add_rule(batched(&env, "1h", 3).delivery(json!({"dedupe": {"key": "object.data.value", "within": "1h"}})));
        let create = |name: &str, value: u8| env.api.create(config_map(name).with(data(value)));
        let host = start();
        create("a", 1);
        create("b", 2);
        wait_for_waiting(&host, "digest", 2);
        kill_when_saved(&env, host);

        create("repeats-a", 1);
        create("c", 3);
        create("d", 4);
        let host = start();

        wait_for_waiting(&host, "digest", 1);
        assert_eq!(env.endpoint.bodies(), [json!(["a", "b", "c"])]);
        assert_eq!(host.metric(r#"kreflex_events_deduplicated_total{rule="digest"}"#), Some(1.0));
    }
}

#[test]
fn a_storm_makes_one_digest_for_each_size_through_kills() {
    const COUNT: usize = 1000;
    let env = TestEnv::new();
    env.add_rule(batched(&env, "1h", 100));
    let mut host = env.start();

    for number in 0..COUNT {
        env.api.create(config_map(&format!("e{number:04}")));
        if number % 330 == 329 {
            host.kill();
            host = env.launch().spawn();
        }
    }

    let digests = || {
        let mut requests = env.endpoint.requests();
        requests.dedup_by_key(|request| request.header("idempotency-key").to_owned());
        Vec::from_iter(requests.iter().map(Request::json))
    };
    wait_while_growing("the digests", COUNT / 100, || digests().len());
    wait_for_waiting(&host, "digest", 0);
    let expected = (0..COUNT / 100).map(|batch| Value::from_iter((0..100).map(|n| format!("e{:04}", batch * 100 + n))));
    assert_eq!(digests(), Vec::from_iter(expected));
}

#[test]
fn the_open_batch_of_a_forgotten_rule_becomes_dead_letters() {
    let env = TestEnv::new();
    env.add_rule(batched(&env, "1h", 3));
    env.add_rule(env.rule("other"));
    let host = env.start();
    env.api.create(config_map("a"));
    wait_for_waiting(&host, "digest", 1);

    env.remove("digest.yaml");
    wait_until("the removal", || env.control(&["state", "forget", "digest"]).code == Some(0));

    assert!(env.dead_letters("digest")[0].text("/object").ends_with("/a"));
}

#[test]
fn a_suspended_rule_keeps_its_events_through_a_restart() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").spec(json!({"suspend": true})));
    let host = env.start();
    env.api.delete(&env.api.create(config_map("a")));
    host.wait_for_queued("all", 2);
    host.stop();

    let host = env.start();
    assert!(host.rule("all").text("/message").contains("suspended") && env.endpoint.requests().is_empty());
    env.add_rule(env.rule("all"));
    env.expect(&host, "all", &["Added a", "Deleted a"]);
}

#[test]
fn a_recording_passes_time_and_what_is_held_back_at_its_end_is_delivered() {
    let env = TestEnv::new();
    env.add_rule(batched(&env, "1m", 10));
    let event = |name, second: u8| {
        let object = config_map(name).with(json!({"metadata": {"namespace": env.namespace}}));
        json!({"type": "Added", "time": format!("2026-01-01T00:{:02}:{:02}Z", second / 60, second % 60), "object": object})
    };

    let lines = env.replay(&[event("a", 0), event("b", 59), event("c", 60)]).succeeds().json_lines();

    assert_eq!(
        Value::from_iter(lines.iter().map(|line| line["action"]["http"]["body"].clone())),
        json!([["a", "b"], ["c"]])
    );
}
