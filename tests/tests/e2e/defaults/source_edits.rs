//! Objects that both versions of a source watch keep their changes and deletions.

use super::*;

fn web(name: &str) -> Value {
    config_map(name).with(label("tier", "web"))
}

#[test]
fn no_edit_during_downtime_loses_a_change_or_invents_one() {
    let env = TestEnv::new();
    let other = env.other_namespace("other");
    env.api.patch(&namespace(&env.namespace), label("env", &*env.namespace));
    let selector = format!("env={}", env.namespace);
    let both = json!([env.namespace, other.namespace()]);
    let edits = [
        ("spelling", json!({"kind": "cm"})),
        ("version", json!({"apiVersion": "v1"})),
        ("namespaces", json!({"namespaces": both})),
        ("glob", json!({"namespaces": [format!("{}*", env.namespace)]})),
        ("labels", json!({"labelSelector": "tier in (web,api)"})),
        ("no-labels", json!({"labelSelector": null})),
        ("fields", json!({"fieldSelector": "metadata.name!=nothing"})),
        ("names", json!({"names": ["*ed"]})),
        ("selector", json!({"namespaceSelector": selector})),
        ("metadata", json!({"metadataOnly": true})),
        ("all", json!({"kind": "configmaps", "namespaces": both, "labelSelector": "tier"})),
    ];
    let rule = |name: &str| env.rule(name).watch(json!({"labelSelector": "tier=web"}));
    for (name, _) in &edits {
        env.add_rule(rule(name));
    }
    for name in ["changed", "deleted", "untouched"] {
        env.api.create(web(name));
    }
    other.create(web("unwatched"));
    env.api.create(config_map("unselected").with(label("tier", "api")));
    env.start().stop();

    env.api.patch(&web("changed"), label("changed", "yes"));
    env.api.delete(&web("deleted"));
    env.api.create(web("added"));
    for (name, edit) in &edits {
        env.add_rule(rule(name).watch(edit.clone()));
    }
    let host = env.start();
    env.api.create(web("concluded"));

    for (name, _) in &edits {
        env.expect(&host, name, &["Modified changed", "Deleted deleted", "Added added", "Added concluded"]);
    }
    wait_until("the copies to go", || {
        let export = env.control(&["state", "export"]).succeeds().stdout;
        export.lines().all(|line| !line.contains("[\"handover/")) || export.contains("trash/handover/")
    });
}

#[test]
fn the_steps_of_a_downtime_are_seen_through_the_new_labels() {
    let env = TestEnv::new();
    let rule = |selector: &str| env.rule("all").every_event().watch(json!({"labelSelector": selector}));
    env.add_rule(rule("tier in (web,old)"));
    let host = env.start();
    for name in ["moved", "retired"] {
        env.api.create(web(name));
    }
    env.api.create(config_map("excluded").with(label("tier", "old")));
    env.expect(&host, "all", &["Added moved", "Added retired", "Added excluded"]);
    host.stop();

    env.api.patch(&web("retired"), label("tier", "old"));
    env.api.delete(&config_map("excluded"));
    env.api.delete(&env.api.create(web("brief")));
    env.api.patch(&web("moved"), data(1));
    env.api.patch(&web("moved"), data(2));
    env.api.create(config_map("new").with(label("tier", "api")));
    env.add_rule(rule("tier in (web,api)"));

    let before = ["Added moved", "Added retired", "Added excluded"];
    let steps = ["Left retired", "Added brief", "Deleted brief", "Modified moved", "Modified moved", "Existing new"];
    env.expect(&env.start(), "all", &[&before[..], &steps].concat());
}

#[test]
fn a_timer_outlasts_another_spelling_of_its_kind() {
    let env = TestEnv::new();
    let report = json!({"http": {"endpoint": "sink", "body": EVENT}});
    env.write("p.wasm", Plugin::returning(json!({"actions": [report], "requeueAfter": "200ms"})).wasm());
    env.add_rule(env.rule("poll").plugin("p.wasm"));
    let _host = env.start();
    env.api.create(config_map("a"));
    env.endpoint.wait_for("poll", "Resync a");

    env.add_rule(env.rule("poll").plugin("p.wasm").watch(json!({"kind": "cm"})));

    wait_until("a requeue", || env.endpoint.events("poll").iter().any(|event| event["source"] == "cm"));
}

#[test]
fn an_edit_of_the_key_keeps_each_object_in_order() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    env.endpoint.respond_with(|request| Response::status(if request.json()["type"] == "Added" { 503 } else { 200 }));
    let host = env.start();
    let a = env.api.create(config_map("a"));
    env.endpoint.wait_for_requests(1);

    env.add_rule(env.rule("all").delivery(json!({"key": "object.metadata.uid"})));
    host.wait_for_log("rule reloaded");
    env.api.patch(&a, data(1));
    host.wait_for_queued("all", 2);
    host.stop();
    env.api.patch(&a, data(2));
    let host = env.start();
    host.wait_for_queued("all", 3);
    env.endpoint.accept_all();

    env.expect(&host, "all", &["Added a", "Modified a", "Modified a"]);
}
