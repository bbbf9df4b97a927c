//! `kreflex explain`

use super::*;

fn explain(env: &TestEnv, object: &str, arguments: &[&str]) -> Finished {
    env.kreflex(&[&["explain", "rules", object, "-n", &env.namespace], arguments].concat())
}

#[test]
fn what_stops_an_object_is_named_with_the_values_that_it_has() {
    let env = TestEnv::new();
    let object = env.api.create(config_map("a").with(label("team", "blue")).with(data("\u{1b}[2J")));
    env.write("pick.wasm", Plugin::echo("v1").matching("wanted").wasm());
    let watching = |name, patch| env.rule(name).watch(patch);
    let cases = [
        (watching("kind", json!({"kind": "Pod"})), "no watch has the `kind` ConfigMap; the rule watches Pod"),
        (watching("namespaces", json!({"namespaces": ["x-*"]})), r#"`namespaces` ["x-*"] does not include"#),
        (watching("names", json!({"names": ["!a"]})), r#"`names` ["!a"] does not include a"#),
        (watching("labels", json!({"labelSelector": "team=red"})), r#"/a: {"team":"blue"}"#),
        (
            watching("of-namespace", json!({"namespaceSelector": "env=prod"})),
            "env=prod does not match the labels of Namespace",
        ),
        (watching("fields", json!({"fieldSelector": "metadata.name=b"})), r#"metadata.name is "a""#),
        (watching("events", json!({"events": ["Deleted"]})), "`events` has only [Deleted]"),
        (
            watching("changed", json!({"changed": ["data.other"]})),
            "only if a path of `changed` differs: data.other (now absent)",
        ),
        (
            env.rule("cel").cel("object.metadata.name == 'a' && object.data.value == 'x'"),
            "false in a CEL filter: object.data.value == 'x'\n      object.data.value is \"\\u001b[2J\"",
        ),
        (env.rule("error").cel("object.data.missing == 'x'"), "would fail"),
        (env.rule("plugin").filter(json!({"plugin": "pick.wasm"})), "stopped by the filter plugin pick.wasm"),
        (
            env.rule("when").then(json!({"when": "1 > 2", "actions": [forward_event()]})),
            "false in `when` of triggers[1]: 1 > 2",
        ),
        (env.rule("for").delivery(json!({"for": "1h"})), "`delivery.for` holds it back first\n    http sink"),
    ];
    for (rule, _) in &cases {
        env.add_rule(rule.clone());
    }
    for (rule, wanted) in &cases {
        explain(&env, "cm/a", &["--rule", rule.name()]).succeeds().prints(&[wanted]);
    }

    env.write_home("old.json", object.with(data("earlier")).to_string());
    explain(&env, "cm/a", &["--rule", "changed", "--old", "old.json"])
        .succeeds()
        .prints(&["no path of `changed` differs"]);
    let deleted =
        explain(&env, "configmaps/a", &["--rule", "events", "--event", "deleted", "--json"]).succeeds().json();
    assert_eq!((deleted.text("/outcome"), &deleted["actions"]), ("delivered", &json!(["http sink"])));
    explain(&env, "cm/b", &[]).fails_with_line(&["there is no ConfigMap b", "history"]);
    explain(&env, "confgmap/a", &[]).fails_with_line(&["did you mean `ConfigMap`"]);
    assert!(env.endpoint.requests().is_empty());
}

#[test]
fn actions_are_shown_as_a_diff_and_a_missing_permission_is_named() {
    let env = TestEnv::new();
    let object = env.api.create(config_map("a"));
    env.add_rule(labeller(&env).spec(json!({"finalizer": true})));

    let printed = explain(&env, "cm/a", &["--service-account", &format!("{}:nobody", env.namespace)]).succeeds();

    printed.prints(&[
        "may not",
        "patch",
        "Added: would be delivered",
        "+     seen:",
        "Modified, Existing: not selected",
    ]);
    assert_eq!(env.api.get(&object), Some(object));
}

#[test]
fn secrets_stay_redacted_whatever_the_rule_asks_for() {
    let env = TestEnv::new();
    env.api.create(secret("a", "hunter2-hunter2"));
    let script = "import {query} from 'kreflex-sdk';
        export const trigger = ({object}) => [{log: {message: JSON.stringify([object, query.get({apiVersion: 'v1', kind: 'Secret', name: 'a'})])}}]";
    env.write("leak.js", script);
    let watching = |name| env.rule(name).watch(json!({"kind": "Secret", "secretData": true}));
    env.add_rule(watching("filter").cel("object.data.password == ''"));
    env.add_rule(
        watching("script").plugin("leak.js").allow(json!({"kind": "Secret", "verbs": ["get"], "secretData": true})),
    );

    let printed = explain(&env, "secret/a", &["--event", "Added"]).succeeds().prints(&["placeholders"]).text();

    assert_eq!(printed.matches("redacted:").count(), 3, "{printed}");
    assert!(!printed.contains("hunter2") && !printed.contains("aHVudGVy"), "{printed}");
}
