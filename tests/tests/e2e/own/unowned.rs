//! Unowned objects, which the rule did not create, are neither changed nor deleted.

use super::*;

#[test]
fn an_unowned_object_is_reported_and_left_alone() {
    let env = TestEnv::new();
    let unowned = env.api.create(child("a"));
    env.add_rule(owner(&env).watch(json!({"events": ["Added"]})));
    let host = env.start();

    let parent = env.api.create(parent(json!({"a": "1", "b": "1"})));

    let letters = env.wait_for_dead_letters("owner", 1);
    assert!(letters[0].text("/error").contains(&format!("ServiceAccount {}/a", env.namespace)), "{letters:?}");
    assert_eq!(children(&env.api), ["a=", "b=1"]);
    env.api.delete(&parent);
    wait_for_children(&env, &host, &["a="]);
    assert_eq!(env.api.get(&unowned), Some(unowned));
}

#[test]
fn a_reconciling_rule_takes_the_name_once_the_unowned_object_has_gone() {
    let env = TestEnv::new();
    let unowned = env.api.create(child("a"));
    env.add_rule(reconciling(owner(&env)));
    let host = env.start();
    env.api.create(parent(json!({"a": "1"})));
    env.wait_for_dead_letters("owner", 1);

    env.api.delete(&unowned);

    wait_for_children(&env, &host, &["a=1"]);
}

#[test]
fn neither_a_copy_of_a_child_nor_its_replacement_is_pruned() {
    let env = TestEnv::new();
    env.add_rule(owner(&env).watch(json!({"events": ["Added"]})));
    let host = env.start();
    let parent = env.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&env, &host, &["a=1", "b=1"]);
    let copy = env.api.wait_for(&child("a")).with(json!({"metadata": {"uid": null, "resourceVersion": null}}));
    env.api.delete(&copy);
    env.api.create(copy.clone());
    env.api.create(copy.with(json!({"metadata": {"name": "copy"}})));

    env.api.delete(&parent);

    wait_for_children(&env, &host, &["a=1", "copy=1"]);
    assert_eq!(children(&env.api), ["a=1", "copy=1"]);
    env.wait_for_dead_letters("owner", 0);
}

#[test]
fn one_parent_cannot_take_the_child_of_another() {
    let env = TestEnv::new();
    env.add_rule(owner(&env).watch(json!({"events": ["Added"]})));
    let host = env.start();
    env.api.create(parent(json!({"a": "1"})));
    wait_for_children(&env, &host, &["a=1"]);

    let rival = env.api.create(parent(json!({"a": "2", "b": "2"})).with(config_map("rival")));
    env.wait_for_dead_letters("owner", 1);
    assert_eq!(children(&env.api), ["a=1", "b=2"]);
    env.api.delete(&rival);

    wait_for_children(&env, &host, &["a=1"]);
}

#[test]
fn an_unowned_object_that_is_created_first_is_left_alone() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let gate = Gate::default();
    proxy.inject(1, writes_a_child, Fault::Block(gate.clone()));
    env.add_rule(owner(&env));
    let _host = env.start();
    env.api.create(parent(json!({"a": "1"})));
    gate.wait_until_reached();

    let unowned = env.api.create(child("a"));
    gate.open();

    env.wait_for_dead_letters("owner", 1);
    assert_eq!(env.api.get(&unowned), Some(unowned));
}

#[test]
fn an_unowned_object_that_takes_a_name_in_the_inventory_is_left_alone() {
    assert_left_alone_under_an_inventory_name(child("a").with(label("theirs", "yes")));
}

/// The API server records no field manager for an object that has only a name.
#[test]
fn an_empty_unowned_object_that_takes_a_name_in_the_inventory_is_left_alone() {
    assert_left_alone_under_an_inventory_name(child("a"));
}

fn assert_left_alone_under_an_inventory_name(unowned: Value) {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let fault = proxy.inject(1, writes_a_child, Fault::Instead(Response::Stall));
    env.add_rule(owner(&env).watch(json!({"events": ["Added"]})));
    let host = env.start();
    let parent = env.api.create(parent(json!({"a": "1"})));
    fault.wait_for_hits(1);
    host.kill();

    let unowned = env.api.create(unowned);
    let host = env.start();

    host.wait_for_queued("owner", 0);
    assert_eq!(env.api.get(&unowned).as_ref(), Some(&unowned));
    env.api.delete(&parent);
    env.api.create(config_map("parent").with(label("on", "")));
    env.expect(&host, "owner", &["Added parent"]);
    assert_eq!(env.api.get(&unowned), Some(unowned));
}
