//! The events that a watch yields, and the options that shape them.

use kreflex_e2e::*;

#[test]
fn an_object_is_reported_from_creation_to_deletion() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let host = env.start();

    let created = env.api.create(config_map("a").with(data(1)));
    let edited = env.api.patch(&created, data(2));
    env.api.delete(&created);

    let events = env.expect(&host, "all", &["Added a", "Modified a", "Deleted a"]);
    let unmanaged = |object: Value| object.with(json!({"metadata": {"managedFields": null}}));
    assert_eq!(events[0]["object"], unmanaged(created.clone()));
    assert_eq!(events[0]["oldObject"], Value::Null);
    assert_eq!(events[1]["object"], unmanaged(edited));
    assert_eq!(events[1]["oldObject"], unmanaged(created));
    assert_eq!(events[2]["object"]["data"]["value"], "2");
    for event in &events {
        assert_eq!(event["source"], "ConfigMap");
        assert_eq!(event["attempt"], 1);
        assert_eq!(event["recovered"], false);
        assert!(event.text("/time").ends_with('Z'), "{event}");
        assert_eq!(events.iter().filter(|e| e["id"] == event["id"]).count(), 1);
    }
}

#[test]
fn what_was_there_first_is_reported_only_on_request() {
    let env = TestEnv::new();
    let old = env.api.create(config_map("old"));
    env.add_rule(env.rule("default"));
    env.add_rule(env.rule("asks").every_event());
    let host = env.start();

    env.api.patch(&old, data(1));

    env.expect(&host, "default", &["Modified old"]);
    let events = env.expect(&host, "asks", &["Existing old", "Modified old"]);
    assert_eq!(events[0]["object"]["apiVersion"], "v1");
    assert_eq!(events[0]["object"]["kind"], "ConfigMap");
    assert_eq!(events[0]["object"]["metadata"].get("managedFields"), None);
}

#[test]
fn events_chooses_the_types() {
    let env = TestEnv::new();
    env.add_rule(env.rule("deletes").watch(json!({"events": ["Deleted"]})));
    let host = env.start();

    let a = env.api.create(config_map("a"));
    env.api.patch(&a, data(1));
    env.api.delete(&a);

    env.expect(&host, "deletes", &["Deleted a"]);
}

#[test]
fn a_change_to_managed_fields_alone_is_no_event() {
    let env = TestEnv::new();
    let a = env.api.create(config_map("a").with(data(1)));
    env.add_rule(env.rule("all"));
    let host = env.start();

    let touched = env.api.patch(&a, json!({"metadata": {"managedFields": [{}]}}));
    assert_ne!(touched["metadata"]["resourceVersion"], a["metadata"]["resourceVersion"]);
    env.api.create(config_map("sentinel"));

    env.expect(&host, "all", &["Added sentinel"]);
}

#[test]
fn changed_limits_modified_to_the_named_paths() {
    let env = TestEnv::new();
    let paths = json!({"changed": [r#"metadata.labels["example.com/team"]"#, "data.value"]});
    env.add_rule(env.rule("some").watch(paths));
    let host = env.start();

    let a = env.api.create(config_map("a"));
    env.api.patch(&a, label("other", "x"));
    env.api.patch(&a, label("example.com/team", "red"));
    env.api.patch(&a, json!({"data": {"other": "x"}}));
    env.api.patch(&a, data(1));
    env.api.patch(&a, label("example.com/team", ()));
    env.api.delete(&a);

    let wanted = ["Added a", "Modified a", "Modified a", "Modified a", "Deleted a"];
    let events = env.expect(&host, "some", &wanted);
    assert_eq!(events[2]["oldObject"]["data"], json!({"other": "x"}));
}

#[test]
fn resync_shows_the_current_object_again_and_again() {
    let env = TestEnv::new();
    env.api.create(config_map("a").with(data(1)));
    env.add_rule(env.rule("periodic").watch(json!({"resync": "1s", "events": ["Deleted"]})));
    let _host = env.start();

    let requests = env.endpoint.wait_for_requests(2);

    for event in requests.iter().map(Request::json) {
        assert_eq!(summary(&event), "Resync a");
        assert_eq!(event["data"]["reason"], "period");
        assert_eq!(event["object"]["data"]["value"], "1");
    }
    assert_ne!(requests[0].json()["id"], requests[1].json()["id"]);
}

#[test]
fn metadata_only_leaves_out_the_body_but_keeps_the_kind() {
    let env = TestEnv::new();
    env.api.create(config_map("old").with(data(1)));
    env.add_rule(env.rule("slim").every_event().watch(json!({"metadataOnly": true})));
    env.add_rule(env.rule("full"));
    let host = env.start();

    env.api.create(config_map("new").with(data(1)));

    for event in env.expect(&host, "slim", &["Existing old", "Added new"]) {
        assert_eq!(event["object"]["apiVersion"], "v1");
        assert_eq!(event["object"]["kind"], "ConfigMap");
        assert_eq!(event["object"].get("data"), None);
    }
    let full = env.expect(&host, "full", &["Added new"]);
    assert_eq!(full[0]["object"]["data"]["value"], "1");
}

#[test]
fn each_source_of_a_rule_has_its_own_name_and_filters() {
    let env = TestEnv::new();
    let watch = |kind| json!({"kind": kind, "namespaces": [env.namespace]});
    let only_b = json!([{"cel": "object.metadata.name == 'b'"}]);
    env.add_rule(env.rule("two").spec(json!({"sources": [
        {"name": "settings", "watch": watch("ConfigMap"), "filters": only_b},
        {"name": "keys", "watch": watch("Secret")},
    ]})));
    let host = env.start();

    env.api.create(config_map("a"));
    env.api.create(config_map("b"));
    env.api.create(secret("c", "x"));

    let events = env.expect(&host, "two", &["Added b", "Added c"]);
    assert_eq!(events[0]["source"], "settings");
    assert_eq!(events[1]["source"], "keys");
}

#[test]
fn rules_that_watch_the_same_thing_share_one_informer() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(env.rule("one"));
    env.add_rule(env.rule("two").watch(json!({"kind": "cm", "events": ["Added"]})));
    env.add_rule(env.rule("three").watch(json!({"apiVersion": "v1"})).cel("true"));
    let host = env.start();

    env.api.create(config_map("a"));

    let ids = ["one", "two", "three"].map(|rule| env.expect(&host, rule, &["Added a"])[0]["id"].clone());
    assert!(ids[0] != ids[1] && ids[1] != ids[2], "{ids:?}");
    proxy.wait_for_open_watches(1);
}
