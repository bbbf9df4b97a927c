//! What becomes of children when their parent or their rule goes.

use super::*;

#[test]
fn children_go_with_their_parent_in_any_namespace_though_the_rule_receives_no_deletion() {
    let env = TestEnv::new();
    let far = env.other_namespace("far");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &env.namespace);
    let objects = json!([child("near"), child("far").with(json!({"metadata": {"namespace": far.namespace()}})), role]);
    let rule = owner(&env)
        .watch(json!({"events": ["Added"]}))
        .allow(json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [far.namespace()]}))
        .allow(json!({"kind": "ClusterRole", "verbs": ["own"], "names": [env.namespace]}));
    env.add_rule(rule.actions(json!([{"own": {"objects": objects}}])));
    let host = env.start();
    let parent = env.api.create(parent(json!({})));
    env.api.wait_for(&role);
    assert_eq!(children(&far), ["far="]);

    env.api.delete(&parent);

    wait_for_children(&env, &host, &[]);
    assert_eq!((children(&far).len(), env.api.get(&role)), (0, None));
}

#[test]
fn a_parent_that_goes_while_the_host_is_down_takes_its_children() {
    for history_is_lost in [false, true] {
        let env = TestEnv::new();
        let proxy = env.proxy();
        let (host, parent) = start_with_one_child(&env, reconciling(owner(&env)));

        host.stop();
        env.api.delete(&parent);
        if history_is_lost {
            proxy.expire_history();
            let accounts = env.api.list("v1", "ServiceAccount");
            env.api.delete(accounts.iter().find(|marker| marker.name().starts_with("history")).unwrap());
        }

        wait_for_children(&env, &env.start(), &[]);
    }
}

#[test]
fn a_parent_that_went_while_the_selectors_changed_is_pruned() {
    let env = TestEnv::new();
    let (host, parent) = start_with_one_child(&env, owner(&env));

    host.stop();
    env.api.delete(&parent);
    env.add_rule(owner(&env).watch(json!({"labelSelector": "on,!off"})));

    wait_for_children(&env, &env.start(), &[]);
}

#[test]
fn a_parent_that_leaves_the_selector_keeps_its_children() {
    let env = TestEnv::new();
    let (host, parent) = start_with_one_child(&env, owner(&env).every_event());
    let original = env.api.get(&child("a"));

    env.api.patch(&parent, label("on", ()));
    env.expect(&host, "owner", &["Added parent", "Left parent"]);
    assert_eq!(env.api.get(&child("a")), original);

    env.api.patch(&parent, label("on", "").with(json!({"data": {"a": "2"}})));
    wait_for_children(&env, &host, &["a=2"]);
}

#[test]
fn a_new_parent_of_the_same_name_gets_new_children() {
    let env = TestEnv::new();
    let (host, first) = start_with_one_child(&env, owner(&env));
    let original = env.api.wait_for(&child("a"));

    host.stop();
    env.api.delete(&first);
    env.api.create(parent(json!({"a": "2"})));

    wait_for_children(&env, &env.start(), &["a=2"]);
    assert_ne!(env.api.wait_for(&child("a"))["metadata"]["uid"], original["metadata"]["uid"]);
}

#[test]
fn a_child_that_is_still_terminating_is_waited_for() {
    let env = TestEnv::new();
    let (host, first) = start_with_one_child(&env, owner(&env));
    env.api.patch(&child("a"), json!({"metadata": {"finalizers": ["example.com/slow"]}}));

    env.api.delete(&first);
    env.api.create(parent(json!({"a": "2"})));
    wait_until("the new parent to fail", || {
        host.logs_with("ServiceAccount").iter().any(|line| line["level"] != "INFO")
    });
    env.api.patch(&child("a"), json!({"metadata": {"finalizers": null}}));

    wait_for_children(&env, &host, &["a=2"]);
}

#[test]
fn removing_the_rule_keeps_the_children_and_it_knows_them_when_it_is_back() {
    let env = TestEnv::new();
    env.add_rule(owner(&env));
    let host = env.launch().args(&["--forget-after", "1s"]).start();
    let parent = env.api.create(parent(json!({"a": "1"})));
    wait_for_children(&env, &host, &["a=1"]);

    env.remove("owner.yaml");
    host.wait_for_log("rule removed");
    assert_eq!(children(&env.api), ["a=1"]);

    env.add_rule(owner(&env));
    host.wait_for_state("owner", "Running");
    env.api.patch(&parent, json!({"data": {"a": "2"}}));
    wait_for_children(&env, &host, &["a=2"]);
}
