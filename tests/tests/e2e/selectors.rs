//! Which objects a watch covers, and what happens as they enter and leave.

use kreflex_e2e::*;

#[test]
fn a_label_selector_is_a_string_or_a_map() {
    let env = TestEnv::new();
    let map = json!({
        "matchLabels": {"team": "red"},
        "matchExpressions": [{"key": "stage", "operator": "NotIn", "values": ["done"]}],
    });
    env.add_rule(env.rule("map").watch(json!({"labelSelector": map})));
    env.add_rule(env.rule("text").watch(json!({"labelSelector": "team,stage notin (done)"})));
    let host = env.start();

    let of_team = |name, team| config_map(name).with(label("team", team));
    env.api.create(config_map("bare"));
    env.api.create(of_team("done", "red").with(label("stage", "done")));
    env.api.create(of_team("blue", "blue"));
    env.api.create(of_team("red", "red"));

    env.expect(&host, "map", &["Added red"]);
    env.expect(&host, "text", &["Added blue", "Added red"]);
}

#[test]
fn losing_a_label_is_left_and_never_deleted() {
    let env = TestEnv::new();
    // The permissions to list and watch are enough to tell `Left` from `Deleted`.
    let user = env.use_service_account();
    user.grant(&["list", "watch"], "configmaps");
    let selector = json!({"labelSelector": "team"});
    env.add_rule(env.rule("asks").watch(selector.clone()).every_event());
    env.add_rule(env.rule("default").watch(selector));
    let host = env.start();

    let a = env.api.create(config_map("a"));
    env.api.patch(&a, label("team", "red"));
    env.api.patch(&a, label("team", ()));
    let b = env.api.create(config_map("b").with(label("team", "red")));
    env.api.delete(&b);

    env.expect(&host, "asks", &["Added a", "Left a", "Added b", "Deleted b"]);
    env.expect(&host, "default", &["Added a", "Added b", "Deleted b"]);
}

#[test]
fn a_selected_object_that_is_replaced_at_once_was_deleted() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let a = env.api.create(config_map("a").with(label("team", "red")));
    env.add_rule(env.rule("teams").watch(json!({"labelSelector": "team"})).every_event());
    let host = env.start();

    proxy.without_watches(|| {
        env.api.delete(&a);
        env.api.create(config_map("a"));
    });

    env.expect(&host, "teams", &["Existing a", "Deleted a"]);
}

#[test]
fn a_field_selector_is_followed_in_and_out() {
    let env = TestEnv::new();
    let running = json!({"kind": "Pod", "fieldSelector": "status.phase=Running"});
    env.add_rule(env.rule("running").watch(running).every_event());
    let host = env.start();

    env.api.create(pod("pending"));
    let job = env.api.create(pod("job"));
    env.api.set_status(&job, json!({"phase": "Running"}));
    env.api.set_status(&job, json!({"phase": "Succeeded"}));

    env.expect(&host, "running", &["Added job", "Left job"]);
}

#[test]
fn names_are_globs() {
    let env = TestEnv::new();
    env.add_rule(env.rule("globs").watch(json!({"names": ["team-*", "exact"]})));
    env.add_rule(env.rule("single").watch(json!({"names": ["exact"]})));
    let host = env.start();

    for name in ["my-team-a", "exactly", "team-a", "exact"] {
        env.api.create(config_map(name));
    }

    env.expect(&host, "globs", &["Added team-a", "Added exact"]);
    env.expect(&host, "single", &["Added exact"]);
}

#[test]
fn namespaces_are_names_or_globs_and_default_to_all() {
    let env = TestEnv::new();
    let [one, two] = ["one", "two"].map(|suffix| env.other_namespace(suffix));
    let prefix = &env.namespace;
    let named = json!({"namespaces": [one.namespace(), two.namespace()]});
    env.add_rule(env.rule("named").watch(named));
    env.add_rule(env.rule("glob").watch(json!({"namespaces": [format!("{prefix}-t*")]})));
    let ours = format!("object.metadata.namespace.startsWith('{prefix}')");
    env.add_rule(env.rule("all").watch(json!({"namespaces": null})).cel(&ours));
    let host = env.start();

    env.api.create(config_map("home"));
    one.create(config_map("one"));
    two.create(config_map("two"));
    env.other_namespace("three").create(config_map("three"));

    env.expect(&host, "all", &["Added home", "Added one", "Added two", "Added three"]);
    env.expect(&host, "glob", &["Added two", "Added three"]);
    env.expect(&host, "named", &["Added one", "Added two"]);
}

fn by_namespace_label(env: &TestEnv) -> Rule {
    let selector = format!("env={}", env.namespace);
    let watch = json!({"namespaces": null, "namespaceSelector": selector});
    env.rule("selected").watch(watch).every_event()
}

#[test]
fn objects_come_and_go_with_their_namespace() {
    let env = TestEnv::new();
    let ours = namespace(&env.namespace);
    let other = env.other_namespace("other");
    let a = env.api.create(config_map("a"));
    other.create(config_map("outside"));
    env.add_rule(by_namespace_label(&env));
    let host = env.start();

    env.api.patch(&ours, label("env", &*env.namespace));
    env.expect(&host, "selected", &["Added a"]);
    env.api.create(config_map("b"));
    env.expect(&host, "selected", &["Added a", "Added b"]);
    env.api.patch(&ours, label("env", ()));
    env.expect(&host, "selected", &["Added a", "Added b", "Left a", "Left b"]);

    env.api.patch(&a, data(1));
    env.api.patch(&namespace(other.namespace()), label("env", &*env.namespace));
    let wanted = ["Added a", "Added b", "Left a", "Left b", "Added outside"];
    env.expect(&host, "selected", &wanted);
}

#[test]
fn a_namespace_that_is_relabelled_while_stopped_is_noticed() {
    let env = TestEnv::new();
    let other = env.other_namespace("other");
    env.api.patch(&namespace(&env.namespace), label("env", &*env.namespace));
    env.api.create(config_map("leaves"));
    other.create(config_map("enters"));
    env.add_rule(by_namespace_label(&env));
    let host = env.start();
    env.expect(&host, "selected", &["Existing leaves"]);
    host.stop();

    env.api.patch(&namespace(&env.namespace), label("env", ()));
    env.api.patch(&namespace(other.namespace()), label("env", &*env.namespace));
    let host = env.start();

    env.expect(&host, "selected", &["Existing leaves", "Left leaves", "Added enters"]);
}

#[test]
fn changing_selectors_reports_nothing_as_new_or_deleted() {
    let env = TestEnv::new();
    let [red, blue] = ["red", "blue"].map(|team| env.api.create(config_map(team).with(label("team", team))));
    let rule = |watch: Value, version: &str| {
        env.write("echo.wasm", Plugin::echo(version).wasm());
        env.rule("teams").watch(watch).plugin("echo.wasm")
    };
    env.add_rule(rule(json!({"labelSelector": "team=red"}), "first"));
    env.start().stop();

    env.add_rule(rule(json!({"labelSelector": "team=blue"}), "second"));
    let host = env.start();
    env.api.patch(&red, data(1));
    env.api.patch(&blue, data(1));
    env.expect(&host, "teams", &["Modified blue"]);

    // The rule names a new plugin, so that /status shows when the new selectors are in force.
    let third = Plugin::echo("third").wasm();
    env.write("third.wasm", &third);
    env.add_rule(env.rule("teams").watch(json!({"names": ["r*"]})).plugin("third.wasm"));
    host.wait_for_plugin("teams", &third);
    env.api.patch(&blue, data(2));
    env.api.patch(&red, data(2));
    env.expect(&host, "teams", &["Modified blue", "Modified red"]);
}

#[test]
fn a_rule_that_joins_a_running_watch_does_not_see_old_objects_as_new() {
    let env = TestEnv::new();
    env.add_rule(env.rule("first"));
    let host = env.start();
    let old = env.api.create(config_map("old").with(data(1)));
    env.expect(&host, "first", &["Added old"]);

    env.add_rule(env.rule("joins"));
    env.add_rule(env.rule("asks").every_event());
    host.wait_for_state("joins", "Running");
    host.wait_for_state("asks", "Running");
    env.api.patch(&old, data(2));

    let events = env.expect(&host, "joins", &["Modified old"]);
    assert_eq!(events[0]["oldObject"]["data"]["value"], "1");
    env.expect(&host, "asks", &["Existing old", "Modified old"]);
    env.expect(&host, "first", &["Added old", "Modified old"]);
}
