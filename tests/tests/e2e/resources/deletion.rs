//! Deleting a Rule, or its namespace.

use super::*;

fn finalizers(tenant: &Api, object: &Value) -> Value {
    tenant.get(object).unwrap()["metadata"]["finalizers"].take()
}

/// Runs a Rule with a finalizer, and waits until the ConfigMap `held` has that.
fn hold(env: &Tenancy) -> Rule {
    let rule = env.rule(&env.a, "holder").spec(json!({"finalizer": true}));
    env.run(&env.a, rule.clone());
    env.a.create(config_map("held"));
    env.events_until(&env.a, "holder", "Added held");
    assert_eq!(finalizers(&env.a, &config_map("held")), json!([format!("{}.kreflex.dev/holder", env.a.namespace())]));
    rule
}

#[test]
fn a_new_rule_of_the_same_name_inherits_no_events() {
    let env = Tenancy::new();
    let mut host = env.start();
    let rule = env.rule(&env.a, "again");
    for (round, is_host_down) in [false, true].into_iter().enumerate() {
        env.endpoint.respond_with(|request| Response::status(if request.body.contains("dead") { 400 } else { 503 }));
        env.run(&env.a, rule.clone());
        env.a.create(config_map(&format!("pending-{round}")));
        env.a.create(config_map(&format!("dead-{round}")));
        env.wait_for_dead_letters(&id(&env.a, "again"), 1);

        if is_host_down {
            host.kill();
            env.a.delete(&rule_object("again"));
            put(&env.a, rule.clone());
            host = env.start();
        } else {
            env.a.delete(&rule_object("again"));
            put(&env.a, rule.clone());
        }

        let status = wait_for_status(&env.a, "again", |status| status["state"] == "Running");
        assert_eq!((&status["queued"], &status["deadLetters"]), (&json!(0), &json!(0)));
        env.endpoint.accept_all();
        env.a.create(config_map(&format!("new-{round}")));
        let events = env.events_until(&env.a, "again", &format!("Added new-{round}"));
        assert!(events.iter().all(|event| event.starts_with("Added new")), "{events:?}");
    }
}

#[test]
fn a_rule_that_moves_to_another_instance_and_back_keeps_its_events() {
    let env = Tenancy::new();
    let host = env.start();
    let rule = env.rule(&env.a, "moved");
    env.run(&env.a, rule.clone().spec(json!({"suspend": true})));
    env.a.create(config_map("a"));
    host.wait_for_queued(&id(&env.a, "moved"), 1);

    env.a.patch(&rule_object("moved"), label("kreflex.dev/instance", "elsewhere"));
    host.wait_for_log("rule has vanished");
    env.a.patch(&rule_object("moved"), label("kreflex.dev/instance", &*env.namespace));

    put(&env.a, rule);
    env.events_until(&env.a, "moved", "Added a");
}

#[test]
fn deletion_waits_until_the_account_has_released_the_finalizers() {
    let env = Tenancy::new();
    let host = env.start();
    let rule = hold(&env);
    host.kill();
    revoke(&env.a, "holder");
    env.a.delete(&rule_object("holder"));
    env.use_kubeconfig(&env.cluster.kubeconfig());

    // The host itself could do it, and must not.
    let host = env.start();

    wait_for_message(&env.a, "holder", "Degraded", "cannot release its finalizers");
    assert!(finalizers(&env.a, &config_map("held")).is_array());
    env.grant(&env.a, &rule);
    env.a.wait_until_gone(&rule_object("holder"));
    assert_eq!(finalizers(&env.a, &config_map("held")), Value::Null);
    host.wait_for_log("the Rule has been deleted");
}

#[test]
fn a_rule_has_the_hosts_finalizer_only_while_it_needs_it() {
    let env = Tenancy::new();
    let _host = env.start();
    let rule = hold(&env);
    assert!(finalizers(&env.a, &rule_object("holder")).is_array());

    put(&env.a, rule.spec(json!({"finalizer": false})));

    wait_until("the Rule's finalizer to go", || finalizers(&env.a, &rule_object("holder")).is_null());
    assert_eq!(finalizers(&env.a, &config_map("held")), Value::Null);
}

#[test]
fn a_rule_does_not_hold_a_namespace_whose_roles_have_gone() {
    let env = Tenancy::new();
    let host = env.start();
    let _ = hold(&env);
    host.stop();
    env.api.delete(&namespace(env.a.namespace()));
    revoke(&env.a, "holder");
    env.a.delete(&rule_object("holder"));

    let _host = env.start();

    env.a.wait_until_gone(&rule_object("holder"));
    env.use_kubeconfig(&env.cluster.kubeconfig());
    env.kreflex(&["release", &id(&env.a, "holder"), "--kind", "ConfigMap"]).succeeds().prints(&["released 1 object"]);
}
