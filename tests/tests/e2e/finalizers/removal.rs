//! No object is left with a finalizer that nothing will remove.

use super::*;

#[test]
fn leaving_the_selector_removes_the_finalizer_with_no_cleanup() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let [live, missed] = ["live", "missed"].map(|name| create_with_finalizer(&env, &host, selected(name)));

    env.api.patch(&live, label("on", ()));
    wait_for_finalizer_removal(&env, &live);
    host.stop();
    env.api.patch(&missed, label("on", ()));
    env.api.delete(&missed);
    let host = env.start();

    env.api.wait_until_gone(&missed);
    env.expect(&host, "guard", &["Added live", "Added missed"]);
}

#[test]
fn removal_is_retried_however_few_attempts_the_rule_allows() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(finalizing_rule(&env).delivery(json!({"attempts": 1})));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    proxy.inject(2, |request| request.method == "PATCH", Fault::status(500, "InternalError"));
    env.api.patch(&a, label("on", ()));

    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn a_source_whose_kind_is_missing_does_not_block_removal() {
    let env = TestEnv::new();
    let a = env.api.create(selected("a"));
    let sources = json!([
        {"watch": {"kind": "ConfigMap", "namespaces": [env.namespace], "labelSelector": "on", "events": ["Existing"]}},
        {"watch": {"apiVersion": format!("{}/v1", env.group()), "kind": "Missing"}},
    ]);
    env.add_rule(finalizing_rule(&env).spec(json!({"sources": sources})));
    let _host = env.launch().ready();
    env.endpoint.wait_for("guard", "Existing a");

    env.api.patch(&a, label("on", ()));

    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn changed_selectors_remove_the_finalizer_only_from_what_they_no_longer_match() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let kept = create_with_finalizer(&env, &host, selected("kept"));
    let by_label = create_with_finalizer(&env, &host, selected("by-label").with(label("off", "")));
    let by_name = create_with_finalizer(&env, &host, selected("by-name"));

    let narrower = finalizing_rule(&env).watch(json!({"labelSelector": "on,!off"}));
    env.add_rule(narrower.clone());
    wait_for_finalizer_removal(&env, &by_label);
    host.stop();
    env.add_rule(narrower.watch(json!({"names": ["k*"]})));
    let host = env.start();
    wait_for_finalizer_removal(&env, &by_name);

    host.wait_for_queued("guard", 0);
    assert_eq!(finalizers(&env, &kept), json!([FINALIZER]));
}

#[test]
fn a_namespace_that_stops_matching_removes_the_finalizer() {
    let env = TestEnv::new();
    let own_namespace = env.api.patch(&namespace(&env.namespace), label("stage", "prod"));
    env.add_rule(finalizing_rule(&env).watch(json!({"namespaceSelector": "stage=prod"})));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    env.api.patch(&own_namespace, label("stage", ()));

    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn narrowing_the_namespace_selector_removes_the_finalizer() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    env.add_rule(finalizing_rule(&env).watch(json!({"namespaceSelector": "stage=prod"})));

    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn narrowing_the_field_selector_of_a_metadata_watch_removes_the_finalizer() {
    let env = TestEnv::new();
    let rule = finalizing_rule(&env).watch(json!({"metadataOnly": true}));
    env.add_rule(rule.clone());
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    env.add_rule(rule.watch(json!({"fieldSelector": "metadata.name!=a"})));

    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn turning_the_setting_off_removes_the_finalizer() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    env.add_rule(finalizing_rule(&env).spec(json!({"finalizer": false})));

    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn turning_the_setting_off_removes_the_finalizer_though_cleanup_is_failing() {
    let env = TestEnv::new();
    fail_cleanup(&env, 503);
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));
    env.api.delete(&a);
    wait_for_cleanups(&env, 1);

    env.add_rule(finalizing_rule(&env).spec(json!({"finalizer": false})));

    env.api.wait_until_gone(&a);
}

#[test]
fn a_removed_rules_finalizer_is_removed_once_the_rule_is_forgotten() {
    let env = TestEnv::new();
    fail_cleanup(&env, 503);
    env.add_rule(finalizing_rule(&env));
    env.add_rule(env.rule("other"));
    let host = env.start();
    let [a, terminating] = ["a", "going"].map(|name| create_with_finalizer(&env, &host, selected(name)));
    env.api.delete(&terminating);
    wait_for_cleanups(&env, 1);

    env.remove("guard.yaml");
    host.wait_for_log("vanished");
    host.stop();
    assert_eq!(finalizers(&env, &a), json!([FINALIZER]));
    let _host = env.launch().args(&["--forget-after", "1s"]).start();

    wait_for_finalizer_removal(&env, &a);
    env.api.wait_until_gone(&terminating);
}

#[test]
fn a_removed_rules_finalizer_is_removed_though_the_server_fails_at_first() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(finalizing_rule(&env));
    let host = env.launch().args(&["--forget-after", "1s"]).start();
    let objects = ["a", "b"].map(|name| create_with_finalizer(&env, &host, selected(name)));

    proxy.inject(1, |request| request.method == "PATCH", Fault::status(500, "InternalError"));
    env.remove("guard.yaml");

    for object in &objects {
        wait_for_finalizer_removal(&env, object);
    }
}

#[test]
fn retrying_a_dead_letter_leaves_no_finalizer_on_an_object_that_has_left() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([Response::status(400)]);
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = env.api.create(selected("a"));
    env.wait_for_dead_letters("guard", 1);
    env.api.patch(&a, label("on", ()));
    wait_for_finalizer_removal(&env, &a);

    env.control(&["dead", "retry", "--all"]).succeeds();

    host.wait_for_queued("guard", 0);
    wait_for_finalizer_removal(&env, &a);
}

#[test]
fn the_release_command_removes_one_rules_finalizer_with_no_host() {
    let env = TestEnv::new();
    let far = env.other_namespace("far");
    // The command may look in every namespace, so the name is this test's alone.
    let rule = format!("lost-{}", env.namespace);
    let ours = format!("kreflex.dev/{rule}");
    let with_finalizers = |name, finalizers| config_map(name).with(json!({"metadata": {"finalizers": finalizers}}));
    let shared = env.api.create(with_finalizers("shared", json!([FINALIZER, ours])));
    let terminating = env.api.create(with_finalizers("going", json!([ours])));
    let distant = far.create(with_finalizers("distant", json!([ours])));
    env.api.delete(&terminating);
    let release = |more: &[&str]| env.kreflex(&[&["release", &rule, "--kind", "cm"], more].concat()).succeeds();

    release(&["--dry-run"]).prints(&["shared", "going", "distant", "3 objects"]);
    release(&["--namespace", &env.namespace]).prints(&["2 objects"]);
    assert_eq!((finalizers(&env, &shared), env.api.get(&terminating)), (json!([FINALIZER]), None));
    assert_eq!(finalizers(&env, &distant), json!([ours]));
    release(&[]).prints(&["distant", "1 object"]);
    assert_eq!(finalizers(&env, &distant), Value::Null);

    env.kreflex(&["release", &rule, "--kind", "Nonesuch"]).fails_with_line(&["Nonesuch"]);
}

#[test]
fn the_release_command_ends_the_retries_of_a_later_trigger() {
    let env = TestEnv::new();
    fail_cleanup(&env, 400);
    let forward = json!({"actions": [forward_event()]});
    env.add_rule(finalizing_rule(&env).actions(json!([{"log": {"message": "first"}}])).then(forward));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));
    env.api.delete(&a);
    wait_for_cleanups(&env, 1);

    env.kreflex(&["release", "guard", "--kind", "ConfigMap", "--namespace", &env.namespace]).succeeds();

    env.api.wait_until_gone(&a);
    host.wait_for_queued("guard", 0);
}
