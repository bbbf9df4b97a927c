//! Loop detection: rules whose actions trigger them again.

use std::time::Duration;

use kreflex_e2e::*;

/// A rule that reacts to each change of the ConfigMap `from` by changing `to`.
fn patching(env: &TestEnv, name: &str, from: &str, to: &str) -> Rule {
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": to});
    env.rule(name).watch(json!({"names": [from]})).allow(json!({"kind": "ConfigMap", "verbs": ["patch"]})).actions(
        json!([
            {"patch": {"target": target, "patch": data("${string(int(object.data.value) + 1)}")}},
            forward_event(),
        ]),
    )
}

fn assert_slowed(env: &TestEnv, host: &Host, rules: &[&str]) {
    let warning = host.wait_for_log("loop").to_string();
    assert!(rules.iter().all(|rule| warning.contains(rule)), "{warning}");
    let hops = env.endpoint.wait_for_requests(20);
    assert!(hops[19].arrived - hops[16].arrived >= Duration::from_millis(500));
}

#[test]
fn a_rule_that_keeps_triggering_itself_is_slowed_and_named() {
    let env = TestEnv::new();
    env.add_rule(patching(&env, "patches-itself", "a", "a"));
    let host = env.start();

    env.api.create(config_map("a").with(data(0)));

    assert_slowed(&env, &host, &["patches-itself"]);
}

#[test]
fn two_rules_that_trigger_each_other_are_slowed_and_named() {
    let env = TestEnv::new();
    env.api.create(config_map("b"));
    env.add_rule(patching(&env, "patches-b", "a", "b"));
    env.add_rule(patching(&env, "patches-a", "b", "a"));
    let host = env.start();

    env.api.create(config_map("a").with(data(0)));

    assert_slowed(&env, &host, &["patches-b", "patches-a"]);
}

#[test]
fn an_object_that_is_merely_busy_is_never_slowed() {
    let env = TestEnv::new();
    let [busy, _] = ["busy", "mirror"].map(|name| env.api.create(config_map(name)));
    let never_again = json!({"backoff": "1h", "maxBackoff": "1h"});
    env.add_rule(patching(&env, "copies", "busy", "mirror").delivery(never_again.clone()));
    env.add_rule(env.rule("follows").watch(json!({"names": ["mirror"]})).delivery(never_again));
    let host = env.start();

    for value in 0..100 {
        env.api.patch(&busy, data(value));
    }

    env.expect(&host, "copies", &["Modified busy"; 100]);
    env.expect(&host, "follows", &["Modified mirror"; 100]);
    assert!(!host.stop().stderr.contains("loop"));
}
