//! Editing a rule while it has work in progress.

use super::*;

fn with_triggers(env: &TestEnv, triggers: Value) -> Rule {
    env.rule("edited").allow(allow(env, "Secret", "create")).spec(json!({"triggers": triggers}))
}

#[test]
fn a_dead_letter_reaches_its_mended_trigger_after_an_earlier_one_is_removed() {
    let env = TestEnv::new();
    refuse(&env, "/wrong", 400);
    let failing = |path| json!({"actions": [call("/done"), call(path)]});
    env.add_rule(with_triggers(&env, json!([{"actions": [{"log": {"message": "first"}}]}, failing("/wrong")])));
    let host = env.start();
    env.api.create(config_map("a"));
    env.wait_for_dead_letters("edited", 1);

    host.stop();
    env.add_rule(with_triggers(&env, json!([failing("/right")])));
    let host = env.start();
    env.control(&["dead", "retry", "--all"]).succeeds();

    host.wait_for_queued("edited", 0);
    assert_eq!(["/done", "/right"].map(|path| calls(&env, path).len()), [1, 1]);
}

#[test]
fn inserting_moving_and_naming_triggers_repeats_nothing() {
    let env = TestEnv::new();
    refuse(&env, "/flaky", 503);
    let made = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "made-"}});
    let first = json!({"actions": [call("/first")]});
    let second = json!({"actions": [{"create": {"object": made}}, call("/flaky")]});
    env.add_rule(with_triggers(&env, json!([first, second])));
    let host = env.start();
    env.api.create(config_map("a"));
    wait_until("the failure", || !calls(&env, "/flaky").is_empty());

    let edited = json!([{"actions": [call("/new")]}, second.with(json!({"name": "maker"})), first]);
    reload(&env, &host, with_triggers(&env, edited));
    // An attempt that began before the edit goes on with the old version, so it must fail too. It makes one call.
    let before = calls(&env, "/flaky").len();
    wait_until("an attempt with the new version", || calls(&env, "/flaky").len() > before + 1);
    env.endpoint.accept_all();

    host.wait_for_queued("edited", 0);
    assert_eq!(["/first", "/new"].map(|path| calls(&env, path).len()), [1, 1]);
    assert_eq!(env.api.list("v1", "Secret").len(), 1);
    let flaky = calls(&env, "/flaky");
    assert!(flaky.iter().all(|call| call.header("idempotency-key") == flaky[0].header("idempotency-key")));
}

#[test]
fn removing_a_failing_trigger_lets_the_others_run() {
    let env = TestEnv::new();
    refuse(&env, "/down", 503);
    let later = json!({"actions": [call("/later")]});
    env.add_rule(with_triggers(&env, json!([{"actions": [call("/down")]}, later])));
    let host = env.start();
    env.api.create(config_map("a"));
    env.endpoint.wait_for_requests(1);

    env.add_rule(with_triggers(&env, json!([later])));

    host.wait_for_queued("edited", 0);
    assert_eq!((calls(&env, "/later").len(), env.dead_letters("edited")), (1, vec![]));
}

#[test]
fn a_plugin_at_a_new_path_prunes_what_the_old_one_owned() {
    let env = TestEnv::new();
    let version = |path: &str, children: &[&str]| {
        let objects: Vec<_> = children.iter().map(|name| service_account(name)).collect();
        env.write(path, Plugin::acting(json!([{"own": {"objects": objects}}])).wasm());
        env.rule("owner").plugin(path).allow(allow(&env, "ServiceAccount", "own")).spec(json!({"reconcile": true}))
    };
    env.add_rule(version("v1.wasm", &["a", "b"]));
    let _host = env.start();
    env.api.create(config_map("parent"));
    env.api.wait_for(&service_account("b"));
    let kept = env.api.wait_for(&service_account("a"));

    env.add_rule(version("v2.wasm", &["a"]));

    env.api.wait_until_gone(&service_account("b"));
    assert_eq!(env.api.get(&kept), Some(kept));
}

#[test]
fn trigger_names_are_checked() {
    let home = HomeDir::default();
    for (names, words) in [(["a", "a"], ["duplicate trigger name", "`a`"]), (["a", "b/c"], ["a trigger name", "b/c"])] {
        let triggers = names.map(|name| json!({"name": name, "actions": [{"log": {"message": "x"}}]}));
        home.add_rule(Rule::new("named").spec(json!({"triggers": triggers})));
        home.check().exits(1).prints(&words);
    }
}

#[test]
fn existing_that_is_added_to_a_rule_is_given_once() {
    let env = TestEnv::new();
    env.api.create(config_map("old"));
    env.add_rule(env.rule("all"));
    let host = env.start();

    env.add_rule(env.rule("all").every_event());
    env.expect(&host, "all", &["Existing old"]);
    reload(&env, &host, env.rule("all").every_event().cel("true"));
    host.stop();
    let host = env.start();
    env.api.create(config_map("new"));

    env.expect(&host, "all", &["Existing old", "Added new"]);
}

#[test]
fn a_rule_that_takes_no_added_finalizes_the_objects_that_pass_its_filters() {
    for events in [json!(["Deleting"]), json!(["Modified", "Deleting"])] {
        let env = TestEnv::new();
        let old = env.api.create(config_map("old"));
        let rule = env.rule("guard").watch(json!({"events": events})).cel("object.metadata.name != 'spared'");
        env.add_rule(rule.clone());
        let host = env.start();
        reload(&env, &host, rule.spec(json!({"finalizer": true})));
        let [spared, new] = ["spared", "new"].map(|name| env.api.create(config_map(name)));

        for object in [old, new] {
            wait_until("the finalizer", || env.api.wait_for(&object)["metadata"]["finalizers"].is_array());
            env.api.delete(&object);
            env.api.wait_until_gone(&object);
        }

        env.expect(&host, "guard", &["Deleting old", "Deleting new"]);
        assert_eq!(env.api.get(&spared), Some(spared));
    }
}

#[test]
fn a_timer_that_objects_share_outlives_any_one_of_them() {
    let env = TestEnv::new();
    let outcome = json!({"actions": [{"http": {"endpoint": "sink", "body": EVENT}}], "requeueAfter": "2s"});
    env.write("p.wasm", Plugin::returning(outcome).wasm());
    let rule = env.rule("shared").plugin("p.wasm").watch(json!({"events": ["Added"]}));
    env.add_rule(rule.delivery(json!({"key": "object.metadata.namespace"})));
    let host = env.start();
    let [_, second, third] = ["a", "b", "c"].map(|name| env.api.create(config_map(name)));
    env.endpoint.wait_for("shared", "Added c");
    host.wait_for_queued("shared", 0);

    env.api.delete(&third);
    host.stop();
    env.api.delete(&second);
    let _host = env.start();

    env.endpoint.wait_for("shared", "Resync a");
}
