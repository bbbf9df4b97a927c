//! `adopt: true`

use super::*;

fn adopting(env: &TestEnv, name: &str, labels: Value) -> Rule {
    let own = json!({"own": {"adopt": true, "objects": [child("a").with(json!({"metadata": {"labels": labels}}))]}});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [env.namespace]});
    reconciling(env.rule(name).watch(json!({"labelSelector": "on"})).allow(allow).actions(json!([own])))
}

#[track_caller]
fn wait_for_labels(env: &TestEnv, original: &Value, labels: Value) {
    wait_until(&format!("the labels {labels}"), || env.api.wait_for(original)["metadata"]["labels"] == labels);
    assert_eq!(env.api.wait_for(original)["metadata"]["uid"], original["metadata"]["uid"]);
}

#[test]
fn another_tools_object_keeps_its_uid_and_its_other_fields_and_is_ours_from_then_on() {
    let env = TestEnv::new();
    let original = env.api.create(child("a").with(label("theirs", "1")).with(label("both", "1")));
    env.add_rule(adopting(&env, "owner", json!({"both": "1", "ours": "1"})));
    let host = env.start();
    let parent = env.api.create(parent(json!({})));
    wait_for_labels(&env, &original, json!({"theirs": "1", "both": "1", "ours": "1"}));
    host.wait_for_queued("owner", 0);

    env.add_rule(adopting(&env, "owner", json!({"ours": "1"})));
    wait_for_labels(&env, &original, json!({"theirs": "1", "ours": "1"}));
    env.api.delete(&parent);
    env.api.wait_until_gone(&original);
}

#[test]
fn a_renamed_rule_takes_the_children_once_the_old_rule_has_gone() {
    let nats = Nats::single();
    for is_in_another_shard in [false, true] {
        let env = TestEnv::new();
        if is_in_another_shard {
            env.use_nats(&nats);
        }
        env.add_rule(adopting(&env, "old", json!({"old": "1"})));
        let host = env.start();
        let parent = env.api.create(parent(json!({})));
        let original = env.api.wait_for(&child("a"));

        env.add_rule(adopting(&env, "new", json!({"new": "1"})).shard("other"));
        host.wait_for_log("the rule `old` owns it");
        assert_eq!(env.api.get(&original).as_ref(), Some(&original));

        env.remove("old.yaml");
        wait_for_labels(&env, &original, json!({"new": "1"}));
        env.api.delete(&parent);
        env.api.wait_until_gone(&original);
    }
}

#[test]
fn neither_the_parent_itself_nor_another_parents_child_is_adopted() {
    let env = TestEnv::new();
    let own = json!({"own": {"adopt": true, "objects": [config_map("${object.data.child}").with(data("${object.metadata.name}"))]}});
    let allow = json!({"kind": "ConfigMap", "verbs": ["own"], "namespaces": [env.namespace]});
    env.add_rule(owner(&env).allow(allow).actions(json!([own])).delivery(json!({"attempts": 1})));
    let _host = env.start();
    env.api.create(parent(json!({"child": "shared"})));
    let shared = env.api.wait_for(&config_map("shared"));

    env.api.create(parent(json!({"child": "shared"})).with(config_map("rival")));
    let selfish = env.api.create(parent(json!({"child": "selfish"})).with(config_map("selfish")));

    env.wait_for_dead_letters("owner", 2);
    assert_eq!([env.api.get(&shared), env.api.get(&selfish)], [Some(shared), Some(selfish)]);
}
