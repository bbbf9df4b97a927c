//! No object is left with a finalizer that nothing will take off.

use super::*;

#[test]
fn leaving_the_selector_releases_with_no_cleanup() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let [live, missed] = ["live", "missed"].map(|name| held(&world, &host, selected(name)));

    world.api.patch(&live, label("on", ()));
    wait_until_free(&world, &live);
    host.stop();
    world.api.patch(&missed, label("on", ()));
    world.api.delete(&missed);
    let host = world.start();

    world.api.wait_until_gone(&missed);
    world.expect(&host, "guard", &["Added live", "Added missed"]);
}

#[test]
fn a_release_is_retried_however_few_attempts_the_rule_allows() {
    let world = World::new();
    let proxy = world.proxy();
    world.add_rule(guard(&world).delivery(json!({"attempts": 1})));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    proxy.inject(2, |request| request.method == "PATCH", Fault::status(500, "InternalError"));
    world.api.patch(&a, label("on", ()));

    wait_until_free(&world, &a);
}

#[test]
fn a_source_whose_kind_is_missing_does_not_hold_up_a_release() {
    let world = World::new();
    let a = world.api.create(selected("a"));
    let sources = json!([
        {"watch": {"kind": "ConfigMap", "namespaces": [world.namespace], "labelSelector": "on", "events": ["Existing"]}},
        {"watch": {"apiVersion": format!("{}/v1", world.group()), "kind": "Missing"}},
    ]);
    world.add_rule(guard(&world).spec(json!({"sources": sources})));
    let _host = world.launch().ready();
    world.sink.wait_for("guard", "Existing a");

    world.api.patch(&a, label("on", ()));

    wait_until_free(&world, &a);
}

#[test]
fn changed_selectors_release_only_what_they_no_longer_cover() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let kept = held(&world, &host, selected("kept"));
    let by_label = held(&world, &host, selected("by-label").with(label("off", "")));
    let by_name = held(&world, &host, selected("by-name"));

    let narrower = guard(&world).watch(json!({"labelSelector": "on,!off"}));
    world.add_rule(narrower.clone());
    wait_until_free(&world, &by_label);
    host.stop();
    world.add_rule(narrower.watch(json!({"names": ["k*"]})));
    let host = world.start();
    wait_until_free(&world, &by_name);

    host.wait_for_queued("guard", 0);
    assert_eq!(finalizers(&world, &kept), json!([FINALIZER]));
}

#[test]
fn a_namespace_that_stops_matching_releases() {
    let world = World::new();
    let home = world.api.patch(&namespace(&world.namespace), label("stage", "prod"));
    world.add_rule(guard(&world).watch(json!({"namespaceSelector": "stage=prod"})));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    world.api.patch(&home, label("stage", ()));

    wait_until_free(&world, &a);
}

#[test]
fn narrowing_the_namespace_selector_releases() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    world.add_rule(guard(&world).watch(json!({"namespaceSelector": "stage=prod"})));

    wait_until_free(&world, &a);
}

#[test]
fn narrowing_the_field_selector_of_a_metadata_watch_releases() {
    let world = World::new();
    let rule = guard(&world).watch(json!({"metadataOnly": true}));
    world.add_rule(rule.clone());
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    world.add_rule(rule.watch(json!({"fieldSelector": "metadata.name!=a"})));

    wait_until_free(&world, &a);
}

#[test]
fn turning_it_off_releases() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    world.add_rule(guard(&world).spec(json!({"finalizer": false})));

    wait_until_free(&world, &a);
}

#[test]
fn turning_it_off_frees_an_object_whose_cleanup_is_failing() {
    let world = World::new();
    fail_cleanup(&world, 503);
    world.add_rule(guard(&world));
    let host = world.start();
    let a = held(&world, &host, selected("a"));
    world.api.delete(&a);
    wait_for_cleanups(&world, 1);

    world.add_rule(guard(&world).spec(json!({"finalizer": false})));

    world.api.wait_until_gone(&a);
}

#[test]
fn a_removed_rule_releases_once_it_is_forgotten() {
    let world = World::new();
    fail_cleanup(&world, 503);
    world.add_rule(guard(&world));
    world.add_rule(world.rule("other"));
    let host = world.start();
    let [a, going] = ["a", "going"].map(|name| held(&world, &host, selected(name)));
    world.api.delete(&going);
    wait_for_cleanups(&world, 1);

    world.remove("guard.yaml");
    host.wait_for_log("vanished");
    host.stop();
    assert_eq!(finalizers(&world, &a), json!([FINALIZER]));
    let _host = world.launch().args(&["--forget-after", "1s"]).start();

    wait_until_free(&world, &a);
    world.api.wait_until_gone(&going);
}

#[test]
fn a_removed_rule_releases_though_the_server_fails_at_first() {
    let world = World::new();
    let proxy = world.proxy();
    world.add_rule(guard(&world));
    let host = world.launch().args(&["--forget-after", "1s"]).start();
    let objects = ["a", "b"].map(|name| held(&world, &host, selected(name)));

    proxy.inject(1, |request| request.method == "PATCH", Fault::status(500, "InternalError"));
    world.remove("guard.yaml");

    for object in &objects {
        wait_until_free(&world, object);
    }
}

#[test]
fn retrying_a_dead_letter_does_not_strand_an_object_that_has_left() {
    let world = World::new();
    world.sink.answer_in_turn([Reply::status(400)]);
    world.add_rule(guard(&world));
    let host = world.start();
    let a = world.api.create(selected("a"));
    world.wait_for_dead_letters("guard", 1);
    world.api.patch(&a, label("on", ()));
    wait_until_free(&world, &a);

    world.control(&["dead", "retry", "--all"]).succeeds();

    host.wait_for_queued("guard", 0);
    wait_until_free(&world, &a);
}

#[test]
fn the_release_command_takes_off_one_rules_finalizer_with_no_host() {
    let world = World::new();
    let far = world.other_namespace("far");
    // The command may look in every namespace, so the name is this test's alone.
    let rule = format!("lost-{}", world.namespace);
    let ours = format!("kreflex.dev/{rule}");
    let holding = |name, finalizers| config_map(name).with(json!({"metadata": {"finalizers": finalizers}}));
    let shared = world.api.create(holding("shared", json!([FINALIZER, ours])));
    let going = world.api.create(holding("going", json!([ours])));
    let distant = far.create(holding("distant", json!([ours])));
    world.api.delete(&going);
    let release = |more: &[&str]| world.kreflex(&[&["release", &rule, "--kind", "cm"], more].concat()).succeeds();

    release(&["--dry-run"]).says(&["shared", "going", "distant", "3 objects"]);
    release(&["--namespace", &world.namespace]).says(&["2 objects"]);
    assert_eq!((finalizers(&world, &shared), world.api.get(&going)), (json!([FINALIZER]), None));
    assert_eq!(finalizers(&world, &distant), json!([ours]));
    release(&[]).says(&["distant", "1 object"]);
    assert_eq!(finalizers(&world, &distant), Value::Null);

    world.kreflex(&["release", &rule, "--kind", "Nonesuch"]).fails_with_line(&["Nonesuch"]);
}

#[test]
fn releasing_ends_the_retries_of_a_later_trigger() {
    let world = World::new();
    fail_cleanup(&world, 400);
    let forward = json!({"actions": [forward_event()]});
    world.add_rule(guard(&world).actions(json!([{"log": {"message": "first"}}])).then(forward));
    let host = world.start();
    let a = held(&world, &host, selected("a"));
    world.api.delete(&a);
    wait_for_cleanups(&world, 1);

    world.kreflex(&["release", "guard", "--kind", "ConfigMap", "--namespace", &world.namespace]).succeeds();

    world.api.wait_until_gone(&a);
    host.wait_for_queued("guard", 0);
}
