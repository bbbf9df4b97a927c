//! A child that moves between sets or triggers is never deleted on the way.

use super::*;

/// Owns the ServiceAccount `child` if the parent's value contains the name of the set.
fn own_in(set: &str) -> Value {
    let objects = format!("${{object.data.value.contains('{set}') ? [{}] : []}}", service_account("child"));
    json!({"own": {"set": set, "objects": objects}})
}

fn child_survives_every_move(rule: impl FnOnce(Rule) -> Rule) {
    let env = TestEnv::new();
    let owner = env.rule("owner").watch(json!({"names": ["parent"]})).allow(allow(&env, "ServiceAccount", &["own"]));
    env.add_rule(rule(owner));
    let host = env.start();
    let parent = env.api.create(config_map("parent").with(data("first")));
    settle(&env, &host, "owner", 1);
    let child = env.api.wait_for(&service_account("child"));

    for (sets, events) in ["second", "first", "first second", "first", "first second", "second"].into_iter().zip(2..) {
        env.api.patch(&parent, data(sets));
        settle(&env, &host, "owner", events);
        assert_eq!(env.api.get(&child).as_ref().map(uid), Some(uid(&child)), "in {sets}");
    }
    env.api.patch(&parent, data("first"));
    env.api.patch(&parent, data("none"));
    env.api.wait_until_gone(&child);
}

#[test]
fn a_child_moves_between_the_sets_of_one_outcome() {
    child_survives_every_move(|rule| rule.actions(json!([own_in("first"), forward_event(), own_in("second")])));
}

#[test]
fn a_child_moves_between_triggers() {
    child_survives_every_move(|rule| {
        rule.actions(json!([own_in("first")])).then(json!({"actions": [own_in("second"), forward_event()]}))
    });
}

#[test]
fn a_refused_child_holds_up_no_later_set() {
    let env = TestEnv::new();
    let refused = json!({"own": {"set": "refused", "objects": [service_account("Not_A_Name")]}});
    let rule = env.rule("owner").actions(json!([refused, own_in("first")]));
    env.add_rule(rule.allow(allow(&env, "ServiceAccount", &["own"])));
    let _host = env.start();

    env.api.create(config_map("parent").with(data("first")));

    assert!(error_of(&env, "owner").contains("Not_A_Name"));
    assert!(env.api.get(&service_account("child")).is_some());
}
