//! What history records, and how it is found.

use super::*;

#[test]
fn each_event_has_its_filter_or_its_actions_and_no_values() {
    let env = TestEnv::new();
    env.api.create(config_map("target"));
    let own =
        patch_of("${object.metadata.name}", json!({"data": {"value": "private", "copy": "${object.data.value}"}}));
    let event = json!({"kubeEvent": {"reason": "${object.data.value}", "message": "${object.data.value}"}});
    env.add_rule(labeller(&env).actions(json!([
        own,
        patch_of("target", label("a.b/c", "private")),
        event,
        forward_event()
    ])));
    env.endpoint.respond_in_order([Response::status(503).body("private")]);
    let host = env.start();

    env.api.create(config_map("skip").with(data("private")));
    env.api.create(config_map("a").with(data("private")));

    let records = wait_for_history(&env, &[], 2);
    assert_eq!(outcomes(&records), ["Added skip filtered", "Added a delivered"]);
    assert_eq!(records[0]["detail"], "CEL `!object.metadata.name.startsWith('skip')`");
    let delivered = &records[1];
    assert_eq!(
        actions(delivered),
        ["patch a done", "patch target done", "kubeEvent a done", "http sink failed", "http sink done"]
    );
    assert_eq!(delivered["actions"][0]["paths"], json!(["data.copy"]));
    assert_eq!(delivered["actions"][1]["paths"], json!([r#"metadata.labels["a.b/c"]"#]));
    assert_eq!(delivered["actions"][3]["error"], "the endpoint answered 503");
    assert!(delivered["actions"][0]["durationMs"].is_u64());
    assert_eq!(
        (&delivered["attempts"], &delivered["version"]),
        (&json!(2), &host.wait_for_log("rule loaded")["version"])
    );
    assert_eq!(delivered["event"], env.endpoint.bodies()[0]["id"]);
    let files =
        std::fs::read_dir(env.path("state/history")).unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()));
    assert!(!String::from_iter(files.map(Result::unwrap)).contains("private"));

    host.stop();
    let in_namespace = format!("ConfigMap {}/target", env.namespace);
    for name in ["cm/a", "configmaps/target", &format!("CM/{}/a", env.namespace), &in_namespace] {
        assert_eq!(history(&env, &["--object", name]), std::slice::from_ref(delivered), "{name}");
    }
    env.control(&["history", "--since", "1h", "--rule", "labeller"]).succeeds().prints(&[
        "data.copy",
        "2 attempts",
        "by CEL",
    ]);
    let empty = env.control(&["history", "--object", "cm/a", "-n", "other"]).succeeds();
    empty.prints(&["no events for cm/other/a", "goes back to 20", "there are events for ConfigMap", "kreflex explain"]);
}

#[test]
fn a_failure_is_named_without_the_values_in_its_message() {
    let env = TestEnv::new();
    env.write("throws.js", "export const trigger = ({object}) => { throw new Error(object.data.value) }");
    let once = json!({"attempts": 1});
    env.add_rule(labeller(&env).actions(json!([patch_of("a", label("a", "${object.data.value}"))])));
    env.add_rule(env.rule("script").plugin("throws.js").delivery(once.clone()));
    env.add_rule(env.rule("filter").cel("int(object.data.value) > 0").delivery(once));
    let _host = env.start();

    env.api.create(config_map("a").with(data("private value")));

    let records = wait_for_history(&env, &[], 3);
    assert_eq!(outcomes(&records), ["Added a dead"; 3]);
    assert!(!json!(records).to_string().contains("private"), "{records:#?}");
    let detail = |rule: &str| records.iter().find(|record| record["rule"] == rule).unwrap().text("/detail");
    assert!(detail("labeller").contains("422"));
    assert_eq!(detail("filter"), "a filter: CEL `int(object.data.value) > 0` failed");
    assert!(env.dead_letters("script")[0].text("/error").contains("private"));
}

#[test]
fn waits_merges_and_batches_each_leave_a_record() {
    let env = TestEnv::new();
    env.add_rule(env.rule("for").cel("object.data.value != 'fine'").delivery(json!({"for": "1h"})));
    env.add_rule(env.rule("dedupe").delivery(json!({"dedupe": {"key": "object.metadata.name", "within": "1h"}})));
    env.add_rule(env.rule("batch").delivery(json!({"batch": {"window": "1h", "size": 3}})));
    let _host = env.start();

    let object = env.api.create(config_map("a").with(data("bad")));
    env.api.patch(&object, data("worse"));
    env.api.patch(&object, data("fine"));

    let of = |rule, count| {
        let mut outcomes = outcomes(&wait_for_history(&env, &["--rule", rule, "--object", "cm/a"], count));
        outcomes.sort();
        outcomes
    };
    assert_eq!(of("for", 3), ["Added a merged", "Modified a dropped", "Modified a filtered"]);
    assert_eq!(of("dedupe", 3), ["Added a delivered", "Modified a dropped", "Modified a dropped"]);
    assert_eq!(
        of("batch", 4),
        ["Added a merged", "Batch ConfigMap delivered", "Modified a merged", "Modified a merged"]
    );
}

#[test]
fn a_childs_history_has_its_writes_and_its_pruning() {
    let env = TestEnv::new();
    let child = object("v1", "Secret", "child")
        .with(json!({"metadata": {"labels": {"fixed": "x", "value": "${object.data.value}"}}}));
    let rule = env.rule("owner").watch(json!({"changed": ["data"]})).actions(json!([{"own": {"objects": [child]}}]));
    env.add_rule(rule.allow(json!({"kind": "Secret", "verbs": ["own"]})).spec(json!({"finalizer": true})));
    let _host = env.start();

    let parent = env.api.create(config_map("a").with(data(1)));
    wait_for_history(&env, &[], 1);
    env.api.patch(&parent, data(2));
    wait_for_history(&env, &[], 2);
    env.api.delete(&parent);

    let all = |arguments: &[&str]| history(&env, arguments).iter().flat_map(actions).collect::<Vec<_>>();
    wait_until("the pruning", || all(&["--object", "secret/child"]).contains(&"prune child done".to_owned()));
    let records = history(&env, &["--object", "secret/child"]);
    assert_eq!(actions(&records[0]), ["addFinalizer a done", "own child done"]);
    assert_eq!(records[1]["actions"][0]["paths"], json!(["metadata.labels.value"]));
    assert!(all(&[]).contains(&"removeFinalizer a done".to_owned()));
}

#[test]
fn a_write_shows_while_a_later_action_hangs_and_outlasts_a_crash() {
    let env = TestEnv::new();
    env.add_rule(labeller(&env).actions(json!([patch_of("a", label("a", "b")), forward_event()])));
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |_| true);
    let host = env.start();
    env.api.create(config_map("a"));
    gate.wait_until_reached();
    wait_until("the write's record", || outcomes(&history(&env, &[])) == ["Added a pending"]);

    host.kill();
    gate.open();
    let _host = env.start();

    assert_eq!(actions(&wait_for_history(&env, &[], 1)[0]), ["patch a done", "http sink done"]);
}

#[test]
fn a_custom_short_name_is_looked_up_and_no_name_reaches_the_terminal_raw() {
    let env = TestEnv::new();
    env.api.install(crd(&env.group(), "Goose", "geese").with(json!({"spec": {"names": {"shortNames": ["gs20"]}}})));
    let api_version = format!("{}/v1", env.group());
    env.add_rule(env.rule("geese").watch(json!({"apiVersion": api_version, "kind": "Goose"})));
    env.add_rule(env.rule("roles").watch(json!({"kind": "Role"})));
    let _host = env.start();
    env.api.request(
        "POST",
        &format!("/apis/{api_version}/namespaces/{}/geese", env.namespace),
        Some(&object(&api_version, "Goose", "a")),
    );
    env.api.create(object("rbac.authorization.k8s.io/v1", "Role", &format!("\u{1b}[2J\u{9b}{}", "x".repeat(200))));
    wait_for_history(&env, &[], 2);

    for kind in ["goose", &format!("geese.{}", env.group()), "gs20"] {
        let found = history(&env, &["--object", &format!("{kind}/a")]);
        assert_eq!(outcomes(&found), ["Added a delivered"], "{kind}");
    }
    let table = Process::run(env.command(&["history", "--state", "state"]).env("COLUMNS", "80"), "").succeeds().stdout;
    assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    for printed in [table, env.control(&["history", "--json"]).stdout] {
        assert!(!printed.contains(['\u{1b}', '\u{9b}']), "{printed}");
    }
}

#[test]
fn resync_gives_each_object_an_event_that_passes_the_filters() {
    let env = TestEnv::new();
    env.api.create(config_map("a"));
    env.api.create(config_map("skip"));
    env.add_rule(env.rule("all").cel("object.metadata.name != 'skip'"));
    env.add_rule(env.rule("timed").spec(json!({"sources": [{"schedule": {"cron": "0 0 29 2 *"}}]})));
    let host = env.start();

    env.control(&["resync", "all"]).succeeds();

    assert_eq!(env.expect(&host, "all", &["Resync a"])[0]["data"], json!({"reason": "manual"}));
    assert_eq!(wait_for_history(&env, &["--object", "cm/a"], 1)[0]["detail"], "reason: manual");
    env.control(&["resync", "timed"]).fails_with_line(&["has no watch"]);
    env.control(&["resync", "al"]).fails_with_line(&["did you mean `all`"]);
    env.control(&["history", "--rule", "al"]).succeeds().prints(&["did you mean `all`"]);
}
