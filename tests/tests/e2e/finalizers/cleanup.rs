//! An object stays until its cleanup has succeeded.

use super::*;

#[test]
fn the_finalizer_is_on_before_the_first_trigger_and_until_the_last() {
    let env = TestEnv::new();
    let api = env.api.clone();
    env.endpoint.respond_with(move |_| {
        let has_finalizer =
            api.get(&config_map("a")).is_some_and(|a| a["metadata"]["finalizers"] == json!([FINALIZER]));
        Response::status(if has_finalizer { 200 } else { 400 })
    });
    let again = json!({"actions": [forward_event()]});
    // Filters do not run for `Deleting`.
    env.add_rule(finalizing_rule(&env).then(again).cel("event.type == 'Added' && object.metadata.name == 'a'"));
    let host = env.start();
    let filtered = env.api.create(selected("filtered"));
    let a = create_with_finalizer(&env, &host, selected("a").with(data(1)));

    env.api.delete(&a);

    env.api.wait_until_gone(&a);
    let events = env.expect(&host, "guard", &["Added a", "Added a", "Deleting a", "Deleting a"]);
    assert_eq!(env.endpoint.requests().len(), 4);
    assert!(events[2]["object"]["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(events[2].text("/object/data/value"), "1");
    assert_eq!(finalizers(&env, &filtered), Value::Null);
}

#[test]
fn the_finalizers_of_others_are_kept() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let theirs = json!(["example.com/theirs"]);
    let a = create_with_finalizer(&env, &host, selected("a").with(json!({"metadata": {"finalizers": theirs}})));

    env.api.delete(&a);

    env.expect(&host, "guard", &["Added a", "Deleting a"]);
    assert_eq!(finalizers(&env, &a), theirs);
}

#[test]
fn cleanup_is_retried_without_end() {
    let env = TestEnv::new();
    fail_cleanup(&env, 400);
    env.add_rule(finalizing_rule(&env).delivery(json!({"attempts": 1, "retryFor": "1ms", "maxBackoff": "50ms"})));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    env.api.delete(&a);
    wait_for_cleanups(&env, 5);
    host.kill();
    let host = env.start();
    wait_for_cleanups(&env, env.endpoint.requests().len() + 1);
    assert_eq!(finalizers(&env, &a), json!([FINALIZER]));
    env.endpoint.accept_all();

    env.api.wait_until_gone(&a);
    assert_eq!(host.rule("guard")["deadLetters"], 0);
}

#[test]
fn requeue_after_keeps_the_finalizer_on() {
    let env = TestEnv::new();
    let actions = json!([{"http": {"endpoint": "sink", "body": EVENT}}]);
    env.write("p.wasm", Plugin::returning(json!({"actions": actions, "requeueAfter": "100ms"})).wasm());
    env.add_rule(finalizing_rule(&env).plugin("p.wasm"));
    let _host = env.start();
    let a = env.api.create(selected("a"));
    env.endpoint.wait_for("guard", "Added a");

    env.api.delete(&a);
    wait_for_cleanups(&env, 3);
    assert_eq!(finalizers(&env, &a), json!([FINALIZER]));
    env.write("p.wasm", Plugin::acting(actions).wasm());

    env.api.wait_until_gone(&a);
}

#[test]
fn a_deletion_while_the_host_is_down_is_cleaned_up_whatever_else_has_changed() {
    for change in ["nothing", "history", "selectors"] {
        let env = TestEnv::new();
        let proxy = env.proxy();
        env.add_rule(finalizing_rule(&env));
        let host = env.start();
        let a = create_with_finalizer(&env, &host, selected("a"));

        host.stop();
        env.api.delete(&a);
        match change {
            "history" => {
                proxy.expire_history();
            }
            "selectors" => env.add_rule(finalizing_rule(&env).watch(json!({"labelSelector": "on,!off"}))),
            _ => {}
        }
        let host = env.start();

        env.api.wait_until_gone(&a);
        env.expect(&host, "guard", &["Added a", "Deleting a"]);
    }
}

#[test]
fn no_trigger_runs_for_an_object_deleted_before_the_finalizer_was_added() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    env.start().stop();
    env.api.delete(&env.api.create(selected("brief")));
    env.api.create(selected("a"));

    env.expect(&env.start(), "guard", &["Added a"]);
}

#[test]
fn an_object_that_left_and_came_back_keeps_the_finalizer() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    host.stop();
    env.api.patch(&a, label("on", ()));
    env.api.patch(&a, label("on", ""));
    let host = env.start();

    env.expect(&host, "guard", &["Added a", "Added a"]);
    assert_eq!(finalizers(&env, &a), json!([FINALIZER]));
}

#[test]
fn an_object_that_left_and_came_back_to_be_deleted_is_cleaned_up() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    host.stop();
    env.api.patch(&a, label("on", ()));
    env.api.patch(&a, label("on", ""));
    env.api.delete(&a);
    let _host = env.start();

    env.api.wait_until_gone(&a);
    assert_eq!(env.endpoint.events("guard").pop().unwrap()["type"], "Deleting");
}
