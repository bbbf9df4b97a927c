//! Children converge whatever happens to them, to their parents and to the host.

use super::*;

#[test]
fn children_and_finalizers_converge_after_random_changes_and_crashes() {
    for finalizer in [false, true] {
        let env = TestEnv::new();
        let mut random = fastrand::Rng::with_seed(6);
        env.add_rule(reconciling(owner(&env)).actions(json!([own()])).spec(json!({"finalizer": finalizer})));
        let mut host = env.start();

        for step in 0..150 {
            let name = format!("p{}", random.u8(0..4));
            let parent = parent(json!({})).with(config_map(&name));
            let key = format!("{name}-{}", random.u8(0..3));
            let choice = random.u8(0..10);
            let value = step.to_string();
            // The host may be removing the same objects, so nothing here needs to succeed.
            let attempt = |method, object: &Value, patch: Option<Value>| {
                env.api.send(method, &env.api.path(object), patch.as_ref()).unwrap();
            };
            match choice {
                _ if env.api.get(&parent).is_none() => {
                    env.api.create(parent);
                }
                0 => attempt("DELETE", &parent, None),
                1 => attempt("DELETE", &child(&key), None),
                2 => attempt("PATCH", &child(&key), Some(label("v", "drift"))),
                3 | 4 => attempt("PATCH", &parent, Some(json!({"data": {key: null}}))),
                _ => attempt("PATCH", &parent, Some(json!({"data": {key: value}}))),
            }
            if step % 50 == 25 {
                host.kill();
                host = env.start();
            }
        }

        wait_until("the children to match their parents", || {
            let parents = env.api.list("v1", "ConfigMap");
            let entries = parents.iter().filter_map(|parent| parent["data"].as_object()).flatten();
            let wanted: Vec<_> = entries.map(|(name, value)| format!("{name}={}", value.text(""))).collect();
            let is_settled = |parent: &Value| {
                let metadata = &parent["metadata"];
                metadata["deletionTimestamp"].is_null() && metadata["finalizers"].is_array() == finalizer
            };
            parents.iter().all(is_settled) && children(&env.api) == wanted && host.rule("owner")["queued"] == 0
        });
        assert!(!children(&env.api).is_empty());
        env.wait_for_dead_letters("owner", 0);
    }
}
