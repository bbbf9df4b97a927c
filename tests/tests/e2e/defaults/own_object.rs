//! A write to the event's own object is pinned to its UID.

use super::*;

fn written(name: &str) -> Value {
    config_map(name).with(data("written"))
}

#[test]
fn a_late_write_neither_hits_a_successor_nor_brings_the_object_back() {
    let env = TestEnv::new();
    let own = target("ConfigMap", NAME);
    let replace = json!([{"op": "replace", "path": "/data/value", "value": "written"}]);
    let writes = [
        ("delete", json!({"delete": {"target": own}})),
        ("merge", json!({"patch": {"target": own, "patch": data("written")}})),
        ("strategic", json!({"patch": {"target": own, "patch": data("written"), "type": "strategic"}})),
        ("json", json!({"patch": {"target": own, "patch": replace, "type": "json"}})),
        ("apply", json!({"apply": {"object": written(NAME)}})),
        ("force", json!({"apply": {"object": written(NAME), "force": true}})),
    ];
    for (name, write) in &writes {
        let rule = env.rule(name).watch(json!({"names": [format!("{name}-*")], "events": ["Added"]}));
        let rule = rule.cel("object.data.value == 'broken'").actions(json!([forward_event(), write]));
        env.add_rule(rule.allow(allow(&env, "ConfigMap", &["delete", "patch", "apply"])));
    }
    env.endpoint.respond_with(|_| Response::status(503));
    let host = env.start();

    let mut successors = Vec::new();
    for (name, _) in &writes {
        for fate in ["gone", "replaced"] {
            env.api.delete(&env.api.create(config_map(&format!("{name}-{fate}")).with(data("broken"))));
        }
        successors.push(env.api.create(config_map(&format!("{name}-replaced")).with(data("healthy"))));
    }
    env.endpoint.accept_all();

    for (name, _) in &writes {
        settle(&env, &host, name, 2);
    }
    successors.sort_by_key(|object| object.name().to_owned());
    assert_eq!(env.api.list("v1", "ConfigMap"), successors);
}

#[test]
fn a_status_patch_reaches_an_object_that_has_changed_but_not_its_successor() {
    let env = TestEnv::new();
    env.api.install(crd(&env.group(), "Widget", "widgets"));
    let api_version = format!("{}/v1", env.group());
    let widget = |name: &str| object(&api_version, "Widget", name);
    let own = json!({"apiVersion": api_version, "kind": "Widget", "name": NAME});
    let patch = json!({"patch": {"target": own, "subresource": "status", "patch": {"status": {"seen": true}}}});
    let kind = json!({"apiVersion": api_version, "kind": "Widget"});
    let rule = env.rule("status").watch(kind.clone().with(json!({"events": ["Added"]}))).cel("!has(object.spec)");
    let entry = kind.with(json!({"verbs": ["patch"], "subresources": ["status"]}));
    env.add_rule(rule.actions(json!([forward_event(), patch])).allow(entry));
    env.endpoint.respond_with(|_| Response::status(503));
    let host = env.start();

    env.api.patch(&env.api.create(widget("changed")), label("later", "yes"));
    env.api.delete(&env.api.create(widget("replaced")));
    let successor = env.api.create(widget("replaced").with(json!({"spec": {}})));
    env.endpoint.accept_all();

    settle(&env, &host, "status", 2);
    assert_eq!(env.api.wait_for(&widget("changed"))["status"]["seen"], true);
    assert_eq!(env.api.get(&successor), Some(successor));
}

#[test]
fn a_refusal_for_an_object_that_is_still_there_is_a_failure() {
    let env = TestEnv::new();
    let test = json!([{"op": "test", "path": "/data/value", "value": "other"}]);
    let patch = json!({"patch": {"target": target("ConfigMap", NAME), "type": "json", "patch": test}});
    env.add_rule(env.rule("test").actions(json!([patch])).allow(allow(&env, "ConfigMap", &["patch"])));
    let _host = env.start();

    env.api.create(config_map("a").with(data(1)));

    assert!(error_of(&env, "test").contains("patch ConfigMap"));
}

#[test]
fn a_deleted_event_makes_the_object_anew_unless_somebody_else_has() {
    let env = TestEnv::new();
    let mark = json!({"patch": {"target": target("ConfigMap", NAME), "patch": label("restored", "yes")}});
    let restore = json!([forward_event(), {"apply": {"object": written(NAME), "force": true}}, mark]);
    let rule = env.rule("restore").watch(json!({"events": ["Deleted"]})).actions(restore);
    env.add_rule(rule.allow(allow(&env, "ConfigMap", &["patch", "apply"])));
    env.endpoint.respond_with(|_| Response::status(503));
    let host = env.start();

    for name in ["gone", "replaced"] {
        env.api.delete(&env.api.create(config_map(name)));
    }
    let successor = env.api.create(config_map("replaced"));
    env.endpoint.accept_all();

    settle(&env, &host, "restore", 2);
    let restored = env.api.wait_for(&config_map("gone"));
    assert_eq!((restored.text("/data/value"), restored.text("/metadata/labels/restored")), ("written", "yes"));
    assert_eq!(env.api.get(&successor), Some(successor));
}

#[test]
fn an_event_that_deletes_its_object_may_make_it_again() {
    let env = TestEnv::new();
    let rule = env.rule("recreate").watch(json!({"events": ["Added"]})).cel("!has(object.data)");
    let rule = rule.actions(json!([{"delete": {"target": target("ConfigMap", NAME)}}]));
    let rule = rule.then(json!({"actions": [{"apply": {"object": written(NAME)}}, forward_event()]}));
    env.add_rule(rule.allow(allow(&env, "ConfigMap", &["delete", "apply"])));
    let host = env.start();

    let first = env.api.create(config_map("a"));

    settle(&env, &host, "recreate", 1);
    let second = env.api.wait_for(&first);
    assert_eq!(second["data"]["value"], "written");
    assert_ne!(uid(&first), uid(&second));
}
