//! Which fields of a child are put back, and which are removed.

use super::*;

fn owning(env: &TestEnv, own: Value) -> Rule {
    let allow = json!({"kind": own["objects"][0]["kind"], "verbs": ["own"], "namespaces": [env.namespace]});
    reconciling(owner(env).allow(allow).actions(json!([{"own": own}, forward_event()])))
}

fn container(name: &str, image: &str) -> Value {
    json!({"name": name, "image": image})
}

fn with_containers(containers: Value) -> Value {
    json!({"spec": {"template": {"spec": {"containers": containers}}}})
}

fn deployment() -> Value {
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": label("a", "b")});
    object("apps/v1", "Deployment", "web")
        .with(json!({"spec": spec}))
        .with(with_containers(json!([container("app", "ours")])))
}

fn images(env: &TestEnv) -> Value {
    let found = env.api.wait_for(&deployment());
    found["spec"]["template"]["spec"]["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["image"].clone())
        .collect()
}

#[test]
fn a_key_that_leaves_string_data_leaves_the_secret() {
    let env = TestEnv::new();
    let secret = object("v1", "Secret", "made");
    env.add_rule(owning(&env, json!({"objects": [secret.clone().with(json!({"stringData": "${object.data}"}))]})));
    let _host = env.start();
    let parent = env.api.create(parent(json!({"kept": "a", "revoked": "b"})));
    env.api.wait_for(&secret);

    env.api.patch(&parent, json!({"data": {"revoked": null}}));

    wait_until("the key to go", || env.api.wait_for(&secret)["data"] == json!({"kept": "YQ=="}));
}

#[test]
fn our_item_of_a_list_is_found_by_its_key() {
    let env = TestEnv::new();
    env.add_rule(owning(&env, json!({"objects": [deployment()]})));
    let host = env.start();
    env.api.create(parent(json!({})));
    env.api.wait_for(&deployment());
    host.wait_for_queued("owner", 0);

    for sidecar in ["first", "second"] {
        env.api.patch(&deployment(), with_containers(json!([container("proxy", sidecar), container("app", "edited")])));
        wait_until("the image to be put back", || images(&env).as_array().unwrap().contains(&json!("ours")));
        assert!(images(&env).as_array().unwrap().contains(&json!(sidecar)));
    }
}

#[test]
fn exact_removes_what_others_add_and_keeps_defaults_metadata_and_status() {
    let env = TestEnv::new();
    env.add_rule(owning(&env, json!({"mode": "exact", "objects": [deployment()]})));
    let host = env.start();
    env.api.create(parent(json!({})));
    let original = env.api.wait_for(&deployment());

    env.api.set_status(&original, json!({"replicas": 3}));
    let additions = with_containers(json!([container("app", "ours"), container("proxy", "theirs")]));
    env.api.patch(
        &original,
        additions.with(label("theirs", "kept")).with(json!({"spec": {"paused": true, "revisionHistoryLimit": 2}})),
    );

    wait_until("the additions to go", || env.api.wait_for(&original)["spec"] == original["spec"]);
    host.wait_for_queued("owner", 0);
    let kept = env.api.wait_for(&original);
    assert_eq!((kept.text("/metadata/labels/theirs"), &kept["status"]["replicas"]), ("kept", &json!(3)));
    assert_eq!(host.warnings(), Vec::<Value>::new());
}

#[test]
fn namespaces_puts_each_object_in_each_and_an_empty_list_prunes() {
    let env = TestEnv::new();
    let [one, two] = ["one", "two"].map(|suffix| env.other_namespace(suffix));
    let own = json!({"own": {"objects": [child("a"), child("b")], "namespaces": "${object.?data.orValue({}).map(name, name)}"}});
    env.add_rule(owner(&env).allow(json!({"kind": "ServiceAccount", "verbs": ["own"]})).actions(json!([own])));
    let _host = env.start();
    let counts = || [&env.api, &one, &two].map(|api| children(api).len());

    let parent = env.api.create(parent(json!({one.namespace(): "", two.namespace(): ""})));
    wait_until("four children", || counts() == [0, 2, 2]);
    env.api.patch(&parent, json!({"data": {one.namespace(): null}}));
    wait_until("two children", || counts() == [0, 0, 2]);
    env.api.patch(&parent, json!({"data": null}));
    wait_until("no children", || counts() == [0, 0, 0]);
}
