//! Children that the server refuses, or that something keeps deleting.

use super::*;

#[test]
fn a_child_that_is_refused_for_now_holds_up_neither_changes_nor_the_parents_deletion() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    proxy.inject(
        ALWAYS,
        |request| writes_a_child(request) && request.path().ends_with("/full"),
        Fault::status(403, "Forbidden"),
    );
    env.add_rule(reconciling(owner(&env)).delivery(json!({"backoff": "1h", "maxBackoff": "1h"})));
    let host = env.start();

    let parent = env.api.create(parent(json!({"a": "1", "full": "1"})));
    wait_until("the first child", || children(&env.api) == ["a=1"]);
    env.api.patch(&parent, json!({"data": {"a": "2"}}));
    wait_until("the change", || children(&env.api) == ["a=2"]);
    env.api.delete(&child("a"));
    wait_until("the repair", || children(&env.api) == ["a=2"]);
    env.api.delete(&parent);

    wait_for_children(&env, &host, &[]);
    assert_eq!(env.dead_letters("owner"), Vec::<Value>::new());
}

#[test]
fn a_parent_has_one_dead_letter_and_a_later_success_finishes_its_event() {
    let env = TestEnv::new();
    let unowned = env.api.create(child("taken"));
    env.add_rule(reconciling(owner(&env).actions(json!([own()])).then(json!({"actions": [forward_event()]}))));
    let host = env.start();
    let parent = env.api.create(parent(json!({"taken": "1"})));
    for value in ["1", "2"] {
        env.api.patch(&parent, json!({"data": {"a": value}}));
        wait_for_children(&env, &host, &[&format!("a={value}"), "taken="]);
    }
    host.stop();
    let host = env.start();
    env.wait_for_dead_letters("owner", 1);

    env.api.delete(&unowned);

    env.expect(&host, "owner", &["Modified parent"]);
    assert_eq!((children(&env.api), env.dead_letters("owner")), (vec!["a=2".into(), "taken=1".into()], vec![]));
}

#[test]
fn an_owner_reference_to_the_parent_from_another_namespace_is_refused() {
    let env = TestEnv::new();
    let far = env.other_namespace("far");
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": "${object.metadata.uid}"});
    let objects = [child("a").with(json!({"metadata": {"ownerReferences": [reference]}}))];
    let own = json!({"own": {"objects": objects, "namespaces": [env.namespace, far.namespace()]}});
    env.add_rule(owner(&env).allow(json!({"kind": "ServiceAccount", "verbs": ["own"]})).actions(json!([own])));
    let _host = env.start();

    env.api.create(parent(json!({})));

    assert!(env.wait_for_dead_letters("owner", 1)[0].text("/error").contains("garbage collector"));
    assert_eq!((children(&env.api).len(), children(&far).len()), (1, 0));
}

#[test]
fn a_child_that_keeps_being_deleted_is_created_ever_more_slowly() {
    let env = TestEnv::new();
    let (host, _) = start_with_one_child(&env, reconciling(owner(&env)));

    for _ in 0..10 {
        env.api.delete(&child("a"));
        env.api.wait_for(&child("a"));
        if !host.logs_with("ever more slowly").is_empty() {
            return;
        }
    }
    panic!("the child was created ten times with no delay");
}
