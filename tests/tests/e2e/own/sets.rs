//! Applying, repairing and pruning.

use super::*;

#[test]
fn a_set_is_applied_and_what_it_no_longer_lists_is_pruned() {
    let world = World::new();
    world.add_rule(owner(&world));
    let host = world.start();

    let parent = world.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&world, &host, &["a=1", "b=1"]);
    host.stop();
    let host = world.start();
    world.api.patch(&parent, json!({"data": {"a": "2", "b": null, "c": "1"}}));
    wait_for_children(&world, &host, &["a=2", "c=1"]);
    world.api.patch(&parent, json!({"data": null}));
    wait_for_children(&world, &host, &[]);
}

#[test]
fn drift_is_repaired_and_the_fields_of_others_are_kept() {
    let world = World::new();
    world.add_rule(reconciling(owner(&world)));
    let host = world.start();
    world.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&world, &host, &["a=1", "b=1"]);

    world.api.patch(&child("a"), label("v", "edited").with(label("theirs", "kept")));
    wait_for_children(&world, &host, &["a=1", "b=1"]);
    world.api.delete(&child("b"));
    wait_for_children(&world, &host, &["a=1", "b=1"]);
    host.stop();
    world.api.patch(&child("a"), label("v", ()));
    world.api.delete(&child("b"));
    wait_for_children(&world, &world.start(), &["a=1", "b=1"]);

    assert_eq!(world.api.wait_for(&child("a")).text("/metadata/labels/theirs"), "kept");
}

#[test]
fn a_secrets_values_are_repaired_without_being_read() {
    let world = World::new();
    let allow = json!({"kind": "Secret", "verbs": ["own"], "namespaces": [world.namespace]});
    let made = secret("made", "hunter2");
    world.add_rule(reconciling(owner(&world).allow(allow).actions(json!([{"own": {"objects": [made]}}]))));
    let _host = world.start();
    world.api.create(parent(json!({})));
    let original = world.api.wait_for(&made);

    world.api.patch(&made, json!({"stringData": {"password": "edited"}}));

    wait_until("the value to be put back", || world.api.wait_for(&made)["data"] == original["data"]);
}

#[test]
fn an_unchanged_set_makes_no_writes_even_where_the_server_respells_it() {
    let world = World::new();
    let proxy = world.proxy();
    let quota = object("v1", "ResourceQuota", "quota").with(json!({"spec": {"hard": {"cpu": "0.5"}}}));
    let others = json!({"own": {"set": "others", "objects": [pod("pod"), secret("key", "hunter2"), quota]}});
    let allow = |rule: Rule, kind| rule.allow(json!({"kind": kind, "verbs": ["own"], "namespaces": [world.namespace]}));
    let rule = ["ResourceQuota", "Secret", "Pod"].into_iter().fold(owner(&world), allow);
    world.add_rule(reconciling(rule.actions(json!([own(), others, forward_event()]))));
    let host = world.start();
    let parent = world.api.create(parent(json!({"a": "1"})));
    world.sink.wait_for("owner", "Added parent");
    host.wait_for_queued("owner", 0);

    host.stop();
    world.api.patch(&child("a"), label("theirs", "new"));
    world.api.set_status(&pod("pod"), json!({"phase": "Running"}));
    let host = world.start();
    world.api.patch(&parent, label("touched", "yes"));
    world.sink.wait_for("owner", "Modified parent");
    host.wait_for_queued("owner", 0);

    assert_eq!(proxy.count(|request| request.method != "GET" && request.path().contains("/namespaces/")), 4);
}

#[test]
fn a_failed_trigger_prunes_nothing_and_nor_does_a_result_without_own() {
    let world = World::new();
    let owning = Plugin::acting(json!([{"own": {"objects": [child("a")]}}]));
    world.write("p.wasm", owning.on_poison(Misdeed::Error).wasm());
    world.add_rule(owner(&world).plugin("p.wasm").delivery(json!({"attempts": 1})));
    let host = world.start();
    let parent = world.api.create(parent(json!({})));
    let original = world.api.wait_for(&child("a"));

    world.api.patch(&parent, data(POISON));
    world.wait_for_dead_letters("owner", 1);
    let denied = json!([{"own": {"objects": []}}, {"create": {"object": child("denied")}}]);
    for (step, actions) in [denied, json!([])].into_iter().enumerate() {
        let plugin = Plugin::acting(actions).logging(&format!("version {step}")).wasm();
        world.write("p.wasm", &plugin);
        host.wait_for_plugin("owner", &plugin);
        world.api.patch(&parent, data(step));
        host.wait_for_log(&format!("version {step}"));
        host.wait_for_queued("owner", 0);
    }

    world.wait_for_dead_letters("owner", 2);
    assert_eq!(world.api.get(&child("a")), Some(original));
}

#[test]
fn every_object_is_tried_though_one_is_refused() {
    let world = World::new();
    world.add_rule(owner(&world).actions(json!([{"own": {"objects": [child("a"), child("NOT_VALID"), child("c")]}}])));
    let _host = world.start();

    world.api.create(parent(json!({})));

    let letters = world.wait_for_dead_letters("owner", 1);
    assert!(letters[0].text("/error").contains("NOT_VALID"), "{letters:?}");
    assert_eq!(children(&world.api), ["a=", "c="]);
}

#[test]
fn a_child_stays_until_its_replacement_is_made() {
    let world = World::new();
    world.add_rule(owner(&world));
    let host = world.start();
    let parent = world.api.create(parent(json!({"old": "1"})));
    wait_for_children(&world, &host, &["old=1"]);

    world.api.patch(&parent, json!({"data": {"old": null, "NOT_VALID": "1"}}));
    world.wait_for_dead_letters("owner", 1);
    assert_eq!(children(&world.api), ["old=1"]);

    world.api.patch(&parent, json!({"data": {"NOT_VALID": null, "new": "1"}}));
    wait_for_children(&world, &host, &["new=1"]);
}

#[test]
fn sets_are_pruned_apart() {
    let world = World::new();
    let fixed = json!({"own": {"set": "fixed", "objects": [child("fixed")]}});
    world.add_rule(owner(&world).actions(json!([fixed, own()])));
    let host = world.start();
    let parent = world.api.create(parent(json!({"a": "1"})));
    wait_for_children(&world, &host, &["a=1", "fixed="]);
    let original = world.api.get(&child("fixed"));

    world.api.patch(&parent, json!({"data": null}));

    wait_for_children(&world, &host, &["fixed="]);
    assert_eq!(world.api.get(&child("fixed")), original);
}

#[test]
fn once_never_makes_a_child_again() {
    let world = World::new();
    let (host, parent) = start_with_one_child(
        &world,
        reconciling(owner(&world).actions(json!([own().with(json!({"own": {"mode": "once"}}))]))),
    );

    world.api.delete(&child("a"));
    host.stop();
    let host = world.start();
    for name in ["b", "c"] {
        world.api.patch(&parent, json!({"data": {name: "1"}}));
        world.api.wait_for(&child(name));
    }

    wait_for_children(&world, &host, &["b=1", "c=1"]);
}

#[test]
fn a_crash_on_either_side_of_an_apply_leaves_no_child_taken_for_a_stranger() {
    for fault in [Fault::Instead(Reply::Silence), Fault::Afterwards(Reply::Silence)] {
        let world = World::new();
        let proxy = world.proxy();
        let is_applied = matches!(fault, Fault::Afterwards(_));
        let fault = proxy.inject(1, writes_a_child, fault);
        world.add_rule(owner(&world));
        let host = world.start();
        let parent = world.api.create(parent(json!({"a": "1"})));
        fault.wait_for_hits(1);
        let made = if is_applied { Some(world.api.wait_for(&child("a"))) } else { None };

        host.kill();
        let host = world.start();

        world.expect(&host, "owner", &["Added parent"]);
        let kept = world.api.get(&child("a")).unwrap();
        assert!(made.is_none_or(|made| made["metadata"]["uid"] == kept["metadata"]["uid"]));
        world.api.delete(&parent);
        wait_for_children(&world, &host, &[]);
    }
}

#[test]
fn children_survive_a_trigger_being_put_before_theirs() {
    let world = World::new();
    world.add_rule(owner(&world));
    let host = world.start();
    let parent = world.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&world, &host, &["a=1", "b=1"]);

    host.stop();
    world.add_rule(owner(&world).actions(json!([forward_event()])).then(json!({"actions": [own()]})));
    let host = world.start();
    world.api.patch(&parent, json!({"data": {"a": "2"}}));
    wait_for_children(&world, &host, &["a=2", "b=1"]);

    world.api.patch(&parent, json!({"data": {"b": null}}));
    wait_for_children(&world, &host, &["a=2"]);
}

#[test]
fn a_new_owning_trigger_does_not_prune_the_children_of_the_one_it_displaces() {
    let world = World::new();
    let (host, parent) = start_with_one_child(&world, owner(&world));
    let original = world.api.get(&child("a"));

    host.stop();
    let first = json!([{"own": {"set": "new", "objects": [child("new")]}}]);
    world.add_rule(owner(&world).actions(first).then(json!({"actions": [own()]})));
    let host = world.start();
    world.api.patch(&parent, label("touched", "yes"));

    wait_for_children(&world, &host, &["a=1", "new="]);
    assert_eq!(world.api.get(&child("a")), original);
}
