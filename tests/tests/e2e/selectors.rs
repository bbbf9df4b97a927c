//! Which objects a watch covers, and what happens as they enter and leave.

use kreflex_e2e::*;

#[test]
fn a_label_selector_is_a_string_or_a_map() {
    let world = World::new();
    let map = json!({
        "matchLabels": {"team": "red"},
        "matchExpressions": [{"key": "stage", "operator": "NotIn", "values": ["done"]}],
    });
    world.add_rule(world.rule("map").watch(json!({"labelSelector": map})));
    world.add_rule(world.rule("text").watch(json!({"labelSelector": "team,stage notin (done)"})));
    let host = world.start();

    let of_team = |name, team| config_map(name).with(label("team", team));
    world.api.create(config_map("bare"));
    world.api.create(of_team("done", "red").with(label("stage", "done")));
    world.api.create(of_team("blue", "blue"));
    world.api.create(of_team("red", "red"));

    world.expect(&host, "map", &["Added red"]);
    world.expect(&host, "text", &["Added blue", "Added red"]);
}

#[test]
fn losing_a_label_is_left_and_never_deleted() {
    let world = World::new();
    // The rights to watch are enough to tell the two apart.
    let user = world.become_account();
    user.grant(&["list", "watch"], "configmaps");
    let selector = json!({"labelSelector": "team"});
    world.add_rule(world.rule("asks").watch(selector.clone()).every_event());
    world.add_rule(world.rule("default").watch(selector));
    let host = world.start();

    let a = world.api.create(config_map("a"));
    world.api.patch(&a, label("team", "red"));
    world.api.patch(&a, label("team", ()));
    let b = world.api.create(config_map("b").with(label("team", "red")));
    world.api.delete(&b);

    world.expect(&host, "asks", &["Added a", "Left a", "Added b", "Deleted b"]);
    world.expect(&host, "default", &["Added a", "Added b", "Deleted b"]);
}

#[test]
fn a_selected_object_that_is_replaced_at_once_was_deleted() {
    let world = World::new();
    let proxy = world.proxy();
    let a = world.api.create(config_map("a").with(label("team", "red")));
    world.add_rule(world.rule("teams").watch(json!({"labelSelector": "team"})).every_event());
    let host = world.start();

    proxy.without_watches(|| {
        world.api.delete(&a);
        world.api.create(config_map("a"));
    });

    world.expect(&host, "teams", &["Existing a", "Deleted a"]);
}

#[test]
fn a_field_selector_is_followed_in_and_out() {
    let world = World::new();
    let running = json!({"kind": "Pod", "fieldSelector": "status.phase=Running"});
    world.add_rule(world.rule("running").watch(running).every_event());
    let host = world.start();

    world.api.create(pod("pending"));
    let job = world.api.create(pod("job"));
    world.api.set_status(&job, json!({"phase": "Running"}));
    world.api.set_status(&job, json!({"phase": "Succeeded"}));

    world.expect(&host, "running", &["Added job", "Left job"]);
}

#[test]
fn names_are_globs() {
    let world = World::new();
    world.add_rule(world.rule("globs").watch(json!({"names": ["team-*", "exact"]})));
    world.add_rule(world.rule("single").watch(json!({"names": ["exact"]})));
    let host = world.start();

    for name in ["my-team-a", "exactly", "team-a", "exact"] {
        world.api.create(config_map(name));
    }

    world.expect(&host, "globs", &["Added team-a", "Added exact"]);
    world.expect(&host, "single", &["Added exact"]);
}

#[test]
fn namespaces_are_names_or_globs_and_default_to_all() {
    let world = World::new();
    let [one, two] = ["one", "two"].map(|suffix| world.other_namespace(suffix));
    let prefix = &world.namespace;
    let named = json!({"namespaces": [one.namespace(), two.namespace()]});
    world.add_rule(world.rule("named").watch(named));
    world.add_rule(world.rule("glob").watch(json!({"namespaces": [format!("{prefix}-t*")]})));
    let ours = format!("object.metadata.namespace.startsWith('{prefix}')");
    world.add_rule(world.rule("all").watch(json!({"namespaces": null})).cel(&ours));
    let host = world.start();

    world.api.create(config_map("home"));
    one.create(config_map("one"));
    two.create(config_map("two"));
    world.other_namespace("three").create(config_map("three"));

    world.expect(&host, "all", &["Added home", "Added one", "Added two", "Added three"]);
    world.expect(&host, "glob", &["Added two", "Added three"]);
    world.expect(&host, "named", &["Added one", "Added two"]);
}

fn by_namespace_label(world: &World) -> Rule {
    let selector = format!("env={}", world.namespace);
    let watch = json!({"namespaces": null, "namespaceSelector": selector});
    world.rule("selected").watch(watch).every_event()
}

#[test]
fn objects_come_and_go_with_their_namespace() {
    let world = World::new();
    let ours = namespace(&world.namespace);
    let other = world.other_namespace("other");
    let a = world.api.create(config_map("a"));
    other.create(config_map("outside"));
    world.add_rule(by_namespace_label(&world));
    let host = world.start();

    world.api.patch(&ours, label("env", &*world.namespace));
    world.expect(&host, "selected", &["Added a"]);
    world.api.create(config_map("b"));
    world.expect(&host, "selected", &["Added a", "Added b"]);
    world.api.patch(&ours, label("env", ()));
    world.expect(&host, "selected", &["Added a", "Added b", "Left a", "Left b"]);

    world.api.patch(&a, data(1));
    world.api.patch(&namespace(other.namespace()), label("env", &*world.namespace));
    let wanted = ["Added a", "Added b", "Left a", "Left b", "Added outside"];
    world.expect(&host, "selected", &wanted);
}

#[test]
fn a_namespace_that_is_relabelled_while_stopped_is_noticed() {
    let world = World::new();
    let other = world.other_namespace("other");
    world.api.patch(&namespace(&world.namespace), label("env", &*world.namespace));
    world.api.create(config_map("leaves"));
    other.create(config_map("enters"));
    world.add_rule(by_namespace_label(&world));
    let host = world.start();
    world.expect(&host, "selected", &["Existing leaves"]);
    host.stop();

    world.api.patch(&namespace(&world.namespace), label("env", ()));
    world.api.patch(&namespace(other.namespace()), label("env", &*world.namespace));
    let host = world.start();

    world.expect(&host, "selected", &["Existing leaves", "Left leaves", "Added enters"]);
}

#[test]
fn changing_selectors_passes_nothing_off_as_new_or_deleted() {
    let world = World::new();
    let [red, blue] = ["red", "blue"].map(|team| world.api.create(config_map(team).with(label("team", team))));
    let rule = |watch: Value, version: &str| {
        world.write("echo.wasm", Plugin::echo(version).wasm());
        world.rule("teams").watch(watch).plugin("echo.wasm")
    };
    world.add_rule(rule(json!({"labelSelector": "team=red"}), "first"));
    world.start().stop();

    world.add_rule(rule(json!({"labelSelector": "team=blue"}), "second"));
    let host = world.start();
    world.api.patch(&red, data(1));
    world.api.patch(&blue, data(1));
    world.expect(&host, "teams", &["Modified blue"]);

    // The rule names a new plugin, so that /status shows when the new selectors are in force.
    let third = Plugin::echo("third").wasm();
    world.write("third.wasm", &third);
    world.add_rule(world.rule("teams").watch(json!({"names": ["r*"]})).plugin("third.wasm"));
    host.wait_for_plugin("teams", &third);
    world.api.patch(&blue, data(2));
    world.api.patch(&red, data(2));
    world.expect(&host, "teams", &["Modified blue", "Modified red"]);
}

#[test]
fn a_rule_that_joins_a_running_watch_does_not_see_old_objects_as_new() {
    let world = World::new();
    world.add_rule(world.rule("first"));
    let host = world.start();
    let old = world.api.create(config_map("old").with(data(1)));
    world.expect(&host, "first", &["Added old"]);

    world.add_rule(world.rule("joins"));
    world.add_rule(world.rule("asks").every_event());
    host.wait_for_state("joins", "Running");
    host.wait_for_state("asks", "Running");
    world.api.patch(&old, data(2));

    let events = world.expect(&host, "joins", &["Modified old"]);
    assert_eq!(events[0]["oldObject"]["data"]["value"], "1");
    world.expect(&host, "asks", &["Existing old", "Modified old"]);
    world.expect(&host, "first", &["Added old", "Modified old"]);
}
