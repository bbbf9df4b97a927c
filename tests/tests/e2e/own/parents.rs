//! What becomes of children when their parent or their rule goes.

use super::*;

#[test]
fn children_go_with_their_parent_in_any_namespace_though_the_rule_hears_of_no_deletion() {
    let world = World::new();
    let far = world.other_namespace("far");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &world.namespace);
    let objects = json!([child("near"), child("far").with(json!({"metadata": {"namespace": far.namespace()}})), role]);
    let rule = owner(&world)
        .watch(json!({"events": ["Added"]}))
        .allow(json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [far.namespace()]}))
        .allow(json!({"kind": "ClusterRole", "verbs": ["own"], "names": [world.namespace]}));
    world.add_rule(rule.actions(json!([{"own": {"objects": objects}}])));
    let host = world.start();
    let parent = world.api.create(parent(json!({})));
    world.api.wait_for(&role);
    assert_eq!(children(&far), ["far="]);

    world.api.delete(&parent);

    wait_for_children(&world, &host, &[]);
    assert_eq!((children(&far).len(), world.api.get(&role)), (0, None));
}

#[test]
fn a_parent_that_goes_while_the_host_is_down_takes_its_children() {
    for history_is_lost in [false, true] {
        let world = World::new();
        let proxy = world.proxy();
        let (host, parent) = start_with_one_child(&world, reconciling(owner(&world)));

        host.stop();
        world.api.delete(&parent);
        if history_is_lost {
            proxy.expire_history();
            let accounts = world.api.list("v1", "ServiceAccount");
            world.api.delete(accounts.iter().find(|marker| marker.name().starts_with("history")).unwrap());
        }

        wait_for_children(&world, &world.start(), &[]);
    }
}

#[test]
fn a_parent_that_went_while_the_selectors_changed_is_pruned() {
    let world = World::new();
    let (host, parent) = start_with_one_child(&world, owner(&world));

    host.stop();
    world.api.delete(&parent);
    world.add_rule(owner(&world).watch(json!({"labelSelector": "on,!off"})));

    wait_for_children(&world, &world.start(), &[]);
}

#[test]
fn a_parent_that_leaves_the_selector_keeps_its_children() {
    let world = World::new();
    let (host, parent) = start_with_one_child(&world, owner(&world).every_event());
    let original = world.api.get(&child("a"));

    world.api.patch(&parent, label("on", ()));
    world.expect(&host, "owner", &["Added parent", "Left parent"]);
    assert_eq!(world.api.get(&child("a")), original);

    world.api.patch(&parent, label("on", "").with(json!({"data": {"a": "2"}})));
    wait_for_children(&world, &host, &["a=2"]);
}

#[test]
fn a_new_parent_of_the_same_name_gets_new_children() {
    let world = World::new();
    let (host, first) = start_with_one_child(&world, owner(&world));
    let original = world.api.wait_for(&child("a"));

    host.stop();
    world.api.delete(&first);
    world.api.create(parent(json!({"a": "2"})));

    wait_for_children(&world, &world.start(), &["a=2"]);
    assert_ne!(world.api.wait_for(&child("a"))["metadata"]["uid"], original["metadata"]["uid"]);
}

#[test]
fn a_child_that_is_still_going_is_waited_for() {
    let world = World::new();
    let (host, first) = start_with_one_child(&world, owner(&world));
    world.api.patch(&child("a"), json!({"metadata": {"finalizers": ["example.com/slow"]}}));

    world.api.delete(&first);
    world.api.create(parent(json!({"a": "2"})));
    wait_until("the new parent to fail", || {
        host.logs_with("ServiceAccount").iter().any(|line| line["level"] != "INFO")
    });
    world.api.patch(&child("a"), json!({"metadata": {"finalizers": null}}));

    wait_for_children(&world, &host, &["a=2"]);
}

#[test]
fn removing_the_rule_keeps_the_children_and_it_knows_them_when_it_is_back() {
    let world = World::new();
    world.add_rule(owner(&world));
    let host = world.launch().args(&["--forget-after", "1s"]).start();
    let parent = world.api.create(parent(json!({"a": "1"})));
    wait_for_children(&world, &host, &["a=1"]);

    world.remove("owner.yaml");
    host.wait_for_log("rule removed");
    assert_eq!(children(&world.api), ["a=1"]);

    world.add_rule(owner(&world));
    host.wait_for_state("owner", "Running");
    world.api.patch(&parent, json!({"data": {"a": "2"}}));
    wait_for_children(&world, &host, &["a=2"]);
}
