//! Field selectors, applied text and kinds with no watch.

use kreflex_e2e::*;

use crate::queries::{names, query_response, querying_rule};

/// Lists with each selector, and returns the names found or the error.
fn listed(env: &TestEnv, api_version: &str, kind: &str, selectors: &[&str]) -> Vec<String> {
    let allow = json!({"apiVersion": api_version, "kind": kind, "verbs": ["list"], "namespaces": [env.namespace]});
    let rule_of = |index| format!("{}-{index}", kind.to_lowercase());
    for (index, selector) in selectors.iter().enumerate() {
        let query = json!({"list": {"apiVersion": api_version, "kind": kind, "fieldSelector": selector}});
        env.add_rule(querying_rule(env, &rule_of(index), query).allow(allow.clone()).delivery(json!({"attempts": 1})));
    }
    let _host = env.start();
    env.api.create(config_map("a"));
    let result_of = |rule: &str| match env.endpoint.events(rule).first() {
        Some(report) => Some(names(&report["response"]).join(" ")),
        None => Some(env.dead_letters(rule).first()?.text("/error").to_owned()),
    };
    (0..selectors.len()).map(|index| wait_for("the query's result", || result_of(&rule_of(index)))).collect()
}

#[test]
fn a_field_selector_has_the_servers_meaning_and_a_misspelt_one_is_an_error() {
    let env = TestEnv::new();
    let spec =
        json!({"spec": {"template": {"spec": pod("p")["spec"].clone().with(json!({"restartPolicy": "Never"}))}}});
    let [done, _] = ["done", "running"].map(|name| env.api.create(object("batch/v1", "Job", name).with(spec.clone())));
    env.api.set_status(&done, json!({"succeeded": 1}));

    let real =
        ["status.successful=1", "status.successful=0", "status.succeeded=1", "status.failed=1", "metadata.labels.a!=b"];
    let misspelt =
        ["status.sucessful!=1", "metadata.nmae=done", "spec.template=", "spec.template.spec.containers.name=c"];
    let found = listed(&env, "batch/v1", "Job", &[&real[..], &misspelt].concat());

    assert_eq!(found[..real.len()], ["done", "running", "done", "", "done running"]);
    for error in &found[real.len()..] {
        assert!(error.contains("invalid: ") && error.contains("is not a known field selector"), "{error}");
    }
}

#[test]
fn a_field_that_no_schema_declares_must_be_in_some_object() {
    let env = TestEnv::new();
    let api_version = format!("{}/v1", env.group());
    env.api.install(crd(&env.group(), "Widget", "widgets"));
    env.api.create(object(&api_version, "Widget", "a").with(json!({"spec": {"colour": "red"}})));

    let found = listed(&env, &api_version, "Widget", &["spec.colour=red", "spec.colour=blue", "spec.color=red"]);

    assert_eq!(found[..2], ["a", ""]);
    assert!(found[2].contains("no object has it"), "{}", found[2]);
}

#[test]
fn an_apply_keeps_any_text_and_any_key() {
    let env = TestEnv::new();
    let api_version = format!("{}/v1", env.group());
    env.api.install(crd(&env.group(), "Widget", "widgets"));
    let spec = json!({
        "text": ["a\u{7f}b", "it\u{e2}\u{80}\u{99}s", "a\u{85} b", "a \u{2028} \u{2029} b", "\u{feff}\u{ffff}😀", "\0\t/\\", "yes", "~"],
        "numbers": [1e21, 1e-7, 0.5, i64::MAX],
        "<<": {"a": "b"},
        "k".repeat(2000): "long",
        "\u{85}".repeat(200): "escaped",
    });
    let copy = object(&api_version, "Widget", "copy").with(json!({"spec": "${object.spec}"}));
    let widgets = json!({"apiVersion": api_version, "kind": "Widget"});
    let rule = env.rule("copy").watch(widgets.clone().with(json!({"names": ["original"]})));
    env.add_rule(rule.actions(json!([{"apply": {"object": copy}}])).allow(widgets.with(json!({"verbs": ["apply"]}))));
    let _host = env.start();

    let original = env.api.create(object(&api_version, "Widget", "original").with(json!({"spec": spec})));

    assert_eq!(env.api.wait_for(&copy)["spec"], original["spec"]);
}

#[test]
fn a_kind_with_no_watch_is_listed_from_the_server() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let get = json!({"get": {"apiVersion": "v1", "kind": "ComponentStatus", "name": "scheduler"}});
    let list =
        json!({"list": {"apiVersion": "v1", "kind": "ComponentStatus", "fieldSelector": "metadata.name=scheduler"}});
    for (name, query) in [("getter", get), ("lister", list)] {
        env.add_rule(querying_rule(&env, name, query).allow(json!({"kind": "ComponentStatus", "verbs": ["list"]})));
    }
    let host = env.start();

    env.api.create(config_map("a"));

    assert_eq!(names(&query_response(&env, "lister", "a")), ["scheduler"]);
    assert_eq!(query_response(&env, "getter", "a").name(), "scheduler");
    assert_eq!(proxy.count(|request| request.is_watch() && request.path().contains("componentstatuses")), 0);
    env.add_rule(env.rule("watcher").watch(json!({"kind": "ComponentStatus", "namespaces": null})));
    wait_until("the cause", || host.rule("watcher")["message"].to_string().contains("cannot be watched"));
}

#[test]
fn a_watch_that_a_load_balancer_closes_is_no_outage() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(env.rule("all"));
    let host = env.start();

    for name in ["a", "b", "c", "d"] {
        env.api.create(config_map(name));
        env.endpoint.wait_for("all", &format!("Added {name}"));
        proxy.close_watches();
    }

    env.api.create(config_map("e"));
    env.endpoint.wait_for("all", "Added e");
    assert_eq!(host.warnings(), [] as [Value; 0]);
}

#[test]
fn a_literal_action_that_can_only_be_denied_is_a_broken_edit() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let host = env.start();

    env.add_rule(env.rule("all").actions(json!([{"create": {"object": service_account("a")}}])));

    let words = "does not cover create on ServiceAccount a";
    env.check().exits(1).prints(&[words, "add {apiVersion: v1, kind: ServiceAccount, verbs: [create]}"]);
    assert!(host.wait_for_state("all", "Degraded").contains(words));
    env.api.create(config_map("a"));
    env.expect(&host, "all", &["Added a"]);
}
