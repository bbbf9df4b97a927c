//! A removed rule's state is kept, and it carries on when it comes back.

use super::*;

fn keeper(env: &TestEnv) -> Rule {
    let remember = json!({"setState": {"key": NAME, "value": "remembered"}});
    env.rule("keeper").actions(json!([remember, forward_event()]))
}

fn export(env: &TestEnv) -> String {
    env.control(&["state", "export"]).succeeds().stdout
}

/// Returns a host whose rule `keeper` has handled the ConfigMap `a`, and has then been removed.
fn host_without_keeper(env: &TestEnv) -> Host {
    env.add_rule(keeper(env));
    env.add_rule(env.rule("other").watch(json!({"kind": "ServiceAccount"})));
    let host = env.start();
    env.api.create(config_map("a"));
    settle(env, &host, "keeper", 1);
    env.control(&["state", "forget", "keeper"]).exits(1).prints(&["is loaded"]);
    env.remove("keeper.yaml");
    wait_until("the status", || env.control(&["status"]).succeeds().stdout.contains("KEPT UNTIL"));
    assert!(export(env).contains("remembered"));
    host
}

#[track_caller]
fn assert_forgotten(env: &TestEnv) {
    let export = export(env);
    assert!(!export.contains("/keeper"), "{export}");
    env.control(&["state", "forget", "keeper"]).exits(1).prints(&["no state is kept"]);
}

#[test]
fn forget_drops_the_state_through_a_host_or_its_replicas() {
    let nats = Nats::single();
    for is_on_nats in [false, true] {
        let env = TestEnv::new();
        if is_on_nats {
            env.use_nats(&nats);
        }
        let host = host_without_keeper(&env);
        assert!(host.get("/status").1.contains(r#""keptUntil""#));

        env.control(&["state", "forget", "keeper"]).succeeds();

        assert_forgotten(&env);
        assert!(!host.get("/status").1.contains("keeper"));
    }
}

#[test]
fn forget_needs_no_host() {
    let env = TestEnv::new();
    host_without_keeper(&env).stop();
    env.control(&["state", "forget", "other"]).exits(1).prints(&["was loaded"]);

    env.control(&["state", "forget", "keeper"]).succeeds();

    assert_forgotten(&env);
    assert!(!export(&env).contains("ConfigMap"));
    env.start();
}

#[test]
#[cfg(target_os = "linux")]
fn after_an_hour_away_a_rule_has_its_state_its_changes_and_its_finalizers() {
    let env = TestEnv::new();
    let rule = keeper(&env).spec(json!({"finalizer": true})).watch(json!({"changed": ["data"]}));
    env.add_rule(rule.clone());
    env.add_rule(env.rule("other"));
    let host = env.start();
    let [same, changed, deleted] = ["same", "changed", "deleted"].map(|name| env.api.create(config_map(name)));
    settle(&env, &host, "keeper", 3);
    env.remove("keeper.yaml");
    host.wait_for_log("has vanished");
    host.stop();

    let later = || env.launch().with_clock_step(&env, 3600).start();
    env.write_home("stepped", "");
    let host = later();
    let has_finalizer = |object: &Value| env.api.wait_for(object)["metadata"]["finalizers"].is_array();
    wait_until("the release", || ![&same, &changed, &deleted].into_iter().any(has_finalizer));
    env.api.patch(&changed, data(1));
    env.api.delete(&deleted);
    env.api.create(config_map("added"));
    env.endpoint.wait_for("other", "Added added");
    host.stop();
    let host = later();
    assert!(host.get("/status").1.contains(r#""queued":0,"removedAt""#), "the rule watches nothing");

    env.add_rule(rule);

    let before = ["Added same", "Added changed", "Added deleted"];
    env.expect(&host, "keeper", &[before, ["Modified changed", "Deleted deleted", "Added added"]].concat());
    wait_until("the finalizer", || has_finalizer(&same));
    assert!(export(&env).contains("state/keeper/same"));
}
