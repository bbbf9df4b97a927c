//! No object is left with a finalizer that nothing will remove.

use super::*;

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
