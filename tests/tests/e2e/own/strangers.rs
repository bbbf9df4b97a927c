//! Objects that the rule did not make are neither changed nor deleted.

use super::*;

#[test]
fn a_stranger_is_reported_and_left_alone() {
    let world = World::new();
    let stranger = world.api.create(child("a"));
    world.add_rule(owner(&world).watch(json!({"events": ["Added"]})));
    let host = world.start();

    let parent = world.api.create(parent(json!({"a": "1", "b": "1"})));

    let letters = world.wait_for_dead_letters("owner", 1);
    assert!(letters[0].text("/error").contains(&format!("ServiceAccount {}/a", world.namespace)), "{letters:?}");
    assert_eq!(children(&world.api), ["a=", "b=1"]);
    world.api.delete(&parent);
    wait_for_children(&world, &host, &["a="]);
    assert_eq!(world.api.get(&stranger), Some(stranger));
}

#[test]
fn a_reconciling_rule_takes_the_name_once_the_stranger_has_gone() {
    let world = World::new();
    let stranger = world.api.create(child("a"));
    world.add_rule(reconciling(owner(&world)));
    let host = world.start();
    world.api.create(parent(json!({"a": "1"})));
    world.wait_for_dead_letters("owner", 1);

    world.api.delete(&stranger);

    wait_for_children(&world, &host, &["a=1"]);
}

#[test]
fn neither_a_copy_of_a_child_nor_its_replacement_is_pruned() {
    let world = World::new();
    world.add_rule(owner(&world).watch(json!({"events": ["Added"]})));
    let host = world.start();
    let parent = world.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&world, &host, &["a=1", "b=1"]);
    let likeness = world.api.wait_for(&child("a")).with(json!({"metadata": {"uid": null, "resourceVersion": null}}));
    world.api.delete(&likeness);
    world.api.create(likeness.clone());
    world.api.create(likeness.with(json!({"metadata": {"name": "copy"}})));

    world.api.delete(&parent);

    wait_for_children(&world, &host, &["a=1", "copy=1"]);
    assert_eq!(children(&world.api), ["a=1", "copy=1"]);
    world.wait_for_dead_letters("owner", 0);
}

#[test]
fn one_parent_cannot_take_the_child_of_another() {
    let world = World::new();
    world.add_rule(owner(&world).watch(json!({"events": ["Added"]})));
    let host = world.start();
    world.api.create(parent(json!({"a": "1"})));
    wait_for_children(&world, &host, &["a=1"]);

    let rival = world.api.create(parent(json!({"a": "2", "b": "2"})).with(config_map("rival")));
    world.wait_for_dead_letters("owner", 1);
    assert_eq!(children(&world.api), ["a=1", "b=2"]);
    world.api.delete(&rival);

    wait_for_children(&world, &host, &["a=1"]);
}

#[test]
fn a_stranger_that_wins_the_race_to_create_is_left_alone() {
    let world = World::new();
    let proxy = world.proxy();
    let gate = Gate::default();
    proxy.inject(1, writes_a_child, Fault::Hold(gate.clone()));
    world.add_rule(owner(&world));
    let _host = world.start();
    world.api.create(parent(json!({"a": "1"})));
    gate.wait_until_reached();

    let stranger = world.api.create(child("a"));
    gate.open();

    world.wait_for_dead_letters("owner", 1);
    assert_eq!(world.api.get(&stranger), Some(stranger));
}

#[test]
fn a_stranger_that_takes_a_claimed_name_is_left_alone() {
    takes_a_claimed_name(child("a").with(label("theirs", "yes")));
}

/// The server records no field manager for such an object.
#[test]
fn a_bare_stranger_that_takes_a_claimed_name_is_left_alone() {
    takes_a_claimed_name(child("a"));
}

fn takes_a_claimed_name(stranger: Value) {
    let world = World::new();
    let proxy = world.proxy();
    let fault = proxy.inject(1, writes_a_child, Fault::Instead(Reply::Silence));
    world.add_rule(owner(&world).watch(json!({"events": ["Added"]})));
    let host = world.start();
    let parent = world.api.create(parent(json!({"a": "1"})));
    fault.wait_for_hits(1);
    host.kill();

    let stranger = world.api.create(stranger);
    let host = world.start();

    host.wait_for_queued("owner", 0);
    assert_eq!(world.api.get(&stranger).as_ref(), Some(&stranger));
    world.api.delete(&parent);
    world.api.create(config_map("parent").with(label("on", "")));
    world.expect(&host, "owner", &["Added parent"]);
    assert_eq!(world.api.get(&stranger), Some(stranger));
}
