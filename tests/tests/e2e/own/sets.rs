//! Applying, repairing and pruning.

use super::*;

#[test]
fn a_set_is_applied_and_what_it_no_longer_lists_is_pruned() {
    let env = TestEnv::new();
    env.add_rule(owner(&env));
    let host = env.start();

    let parent = env.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&env, &host, &["a=1", "b=1"]);
    host.stop();
    let host = env.start();
    env.api.patch(&parent, json!({"data": {"a": "2", "b": null, "c": "1"}}));
    wait_for_children(&env, &host, &["a=2", "c=1"]);
    env.api.patch(&parent, json!({"data": null}));
    wait_for_children(&env, &host, &[]);
}

#[test]
fn drift_is_repaired_and_the_fields_of_others_are_kept() {
    let env = TestEnv::new();
    env.add_rule(reconciling(owner(&env)));
    let host = env.start();
    env.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&env, &host, &["a=1", "b=1"]);

    env.api.patch(&child("a"), label("v", "edited").with(label("theirs", "kept")));
    wait_for_children(&env, &host, &["a=1", "b=1"]);
    env.api.delete(&child("b"));
    wait_for_children(&env, &host, &["a=1", "b=1"]);
    host.stop();
    env.api.patch(&child("a"), label("v", ()));
    env.api.delete(&child("b"));
    wait_for_children(&env, &env.start(), &["a=1", "b=1"]);

    assert_eq!(env.api.wait_for(&child("a")).text("/metadata/labels/theirs"), "kept");
}

#[test]
fn a_secrets_values_are_repaired_without_being_read() {
    let env = TestEnv::new();
    let allow = json!({"kind": "Secret", "verbs": ["own"], "namespaces": [env.namespace]});
    let made = secret("made", "hunter2");
    env.add_rule(reconciling(owner(&env).allow(allow).actions(json!([{"own": {"objects": [made]}}]))));
    let _host = env.start();
    env.api.create(parent(json!({})));
    let original = env.api.wait_for(&made);

    env.api.patch(&made, json!({"stringData": {"password": "edited"}}));

    wait_until("the value to be put back", || env.api.wait_for(&made)["data"] == original["data"]);
}

#[test]
fn an_unchanged_set_makes_no_writes_even_where_the_server_normalises_it() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let quota = object("v1", "ResourceQuota", "quota").with(json!({"spec": {"hard": {"cpu": "0.5"}}}));
    let others = json!({"own": {"set": "others", "objects": [pod("pod"), secret("key", "hunter2"), quota]}});
    let allow = |rule: Rule, kind| rule.allow(json!({"kind": kind, "verbs": ["own"], "namespaces": [env.namespace]}));
    let rule = ["ResourceQuota", "Secret", "Pod"].into_iter().fold(owner(&env), allow);
    env.add_rule(reconciling(rule.actions(json!([own(), others, forward_event()]))));
    let host = env.start();
    let parent = env.api.create(parent(json!({"a": "1"})));
    env.endpoint.wait_for("owner", "Added parent");
    host.wait_for_queued("owner", 0);

    host.stop();
    env.api.patch(&child("a"), label("theirs", "new"));
    env.api.set_status(&pod("pod"), json!({"phase": "Running"}));
    let host = env.start();
    env.api.patch(&parent, label("touched", "yes"));
    env.endpoint.wait_for("owner", "Modified parent");
    host.wait_for_queued("owner", 0);

    assert_eq!(proxy.count(|request| request.method != "GET" && request.path().contains("/namespaces/")), 4);
}

#[test]
fn a_failed_trigger_prunes_nothing_and_nor_does_an_outcome_without_own() {
    let env = TestEnv::new();
    let owning = Plugin::acting(json!([{"own": {"objects": [child("a")]}}]));
    env.write("p.wasm", owning.on_poison(Misbehaviour::Error).wasm());
    env.add_rule(owner(&env).plugin("p.wasm").delivery(json!({"attempts": 1})));
    let host = env.start();
    let parent = env.api.create(parent(json!({})));
    let original = env.api.wait_for(&child("a"));

    env.api.patch(&parent, data(POISON));
    env.wait_for_dead_letters("owner", 1);
    let denied = json!([{"own": {"objects": []}}, {"create": {"object": child("denied")}}]);
    for (step, actions) in [denied, json!([])].into_iter().enumerate() {
        let plugin = Plugin::acting(actions).logging(&format!("version {step}")).wasm();
        env.write("p.wasm", &plugin);
        host.wait_for_plugin("owner", &plugin);
        env.api.patch(&parent, data(step));
        host.wait_for_log(&format!("version {step}"));
        host.wait_for_queued("owner", 0);
    }

    env.wait_for_dead_letters("owner", 2);
    assert_eq!(env.api.get(&child("a")), Some(original));
}

#[test]
fn the_other_objects_are_applied_though_one_is_refused() {
    let env = TestEnv::new();
    env.add_rule(owner(&env).actions(json!([{"own": {"objects": [child("a"), child("NOT_VALID"), child("c")]}}])));
    let _host = env.start();

    env.api.create(parent(json!({})));

    let letters = env.wait_for_dead_letters("owner", 1);
    assert!(letters[0].text("/error").contains("NOT_VALID"), "{letters:?}");
    assert_eq!(children(&env.api), ["a=", "c="]);
}

#[test]
fn a_child_stays_until_its_replacement_is_made() {
    let env = TestEnv::new();
    env.add_rule(owner(&env));
    let host = env.start();
    let parent = env.api.create(parent(json!({"old": "1"})));
    wait_for_children(&env, &host, &["old=1"]);

    env.api.patch(&parent, json!({"data": {"old": null, "NOT_VALID": "1"}}));
    env.wait_for_dead_letters("owner", 1);
    assert_eq!(children(&env.api), ["old=1"]);

    env.api.patch(&parent, json!({"data": {"NOT_VALID": null, "new": "1"}}));
    wait_for_children(&env, &host, &["new=1"]);
}

#[test]
fn sets_are_pruned_apart() {
    let env = TestEnv::new();
    let fixed = json!({"own": {"set": "fixed", "objects": [child("fixed")]}});
    env.add_rule(owner(&env).actions(json!([fixed, own()])));
    let host = env.start();
    let parent = env.api.create(parent(json!({"a": "1"})));
    wait_for_children(&env, &host, &["a=1", "fixed="]);
    let original = env.api.get(&child("fixed"));

    env.api.patch(&parent, json!({"data": null}));

    wait_for_children(&env, &host, &["fixed="]);
    assert_eq!(env.api.get(&child("fixed")), original);
}

#[test]
fn once_never_makes_a_child_again() {
    let env = TestEnv::new();
    let (host, parent) = start_with_one_child(
        &env,
        reconciling(owner(&env).actions(json!([own().with(json!({"own": {"mode": "once"}}))]))),
    );

    env.api.delete(&child("a"));
    host.stop();
    let host = env.start();
    for name in ["b", "c"] {
        env.api.patch(&parent, json!({"data": {name: "1"}}));
        env.api.wait_for(&child(name));
    }

    wait_for_children(&env, &host, &["b=1", "c=1"]);
}

#[test]
fn a_crash_on_either_side_of_an_apply_leaves_no_child_taken_for_unowned() {
    for fault in [Fault::Instead(Response::Stall), Fault::Afterwards(Response::Stall)] {
        let env = TestEnv::new();
        let proxy = env.proxy();
        let is_applied = matches!(fault, Fault::Afterwards(_));
        let fault = proxy.inject(1, writes_a_child, fault);
        env.add_rule(owner(&env));
        let host = env.start();
        let parent = env.api.create(parent(json!({"a": "1"})));
        fault.wait_for_hits(1);
        let made = if is_applied { Some(env.api.wait_for(&child("a"))) } else { None };

        host.kill();
        let host = env.start();

        env.expect(&host, "owner", &["Added parent"]);
        let kept = env.api.get(&child("a")).unwrap();
        assert!(made.is_none_or(|made| made["metadata"]["uid"] == kept["metadata"]["uid"]));
        env.api.delete(&parent);
        wait_for_children(&env, &host, &[]);
    }
}

#[test]
fn children_survive_a_trigger_being_put_before_theirs() {
    let env = TestEnv::new();
    env.add_rule(owner(&env));
    let host = env.start();
    let parent = env.api.create(parent(json!({"a": "1", "b": "1"})));
    wait_for_children(&env, &host, &["a=1", "b=1"]);

    host.stop();
    env.add_rule(owner(&env).actions(json!([forward_event()])).then(json!({"actions": [own()]})));
    let host = env.start();
    env.api.patch(&parent, json!({"data": {"a": "2"}}));
    wait_for_children(&env, &host, &["a=2", "b=1"]);

    env.api.patch(&parent, json!({"data": {"b": null}}));
    wait_for_children(&env, &host, &["a=2"]);
}

#[test]
fn a_new_owning_trigger_does_not_prune_the_children_of_the_one_it_displaces() {
    let env = TestEnv::new();
    let (host, parent) = start_with_one_child(&env, owner(&env));
    let original = env.api.get(&child("a"));

    host.stop();
    let first = json!([{"own": {"set": "new", "objects": [child("new")]}}]);
    env.add_rule(owner(&env).actions(first).then(json!({"actions": [own()]})));
    let host = env.start();
    env.api.patch(&parent, label("touched", "yes"));

    wait_for_children(&env, &host, &["a=1", "new="]);
    assert_eq!(env.api.get(&child("a")), original);
}
