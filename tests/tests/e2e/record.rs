//! `kreflex record`

use std::fs;

use kreflex_e2e::*;
use rustix::process::Signal;

fn record(env: &TestEnv, arguments: &[&str]) -> Process {
    fs::create_dir_all(env.path("tmp")).unwrap();
    let process = Process::spawn(env.command(&["record"]).args(arguments).env("TMPDIR", env.path("tmp")));
    wait_until("the recording to begin", || {
        process.stderr().concat().contains("recording;") || process.exit_status().is_some()
    });
    process
}

fn summaries(events: &[Value]) -> Vec<String> {
    events.iter().map(summary).collect()
}

#[test]
fn a_directory_is_recorded_before_its_filters_and_replays_through_them() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").cel("event.type == 'Modified'"));
    env.add_rule(env.rule("unasked"));
    let recording = record(&env, &["rules", "--rule", "all", "--count", "3"]);

    let object = env.api.create(config_map("a").with(data("old")));
    env.api.patch(&object, data("new"));
    env.api.delete(&object);

    let events = recording.finish().succeeds().prints(&["recorded 3 events"]).json_lines();
    assert_eq!(summaries(&events), ["Added a", "Modified a", "Deleted a"]);
    assert!(env.endpoint.requests().is_empty());
    let actions = env.replay(&events).succeeds().json_lines();
    assert_eq!(actions.len(), 1, "{actions:#?}");
    assert_eq!(actions[0]["action"]["http"]["body"], events[1]);
    assert_eq!(events[1].text("/oldObject/data/value"), "old");
}

#[test]
fn kinds_are_recorded_with_no_rule_and_replay_through_any() {
    let env = TestEnv::new();
    let chosen = |name: &str| config_map(name).with(label("team", "blue"));
    let before = env.api.create(chosen("before"));
    let selection = ["--kind", "v1/ConfigMap", "-n", &env.namespace, "-l", "team=blue"];
    let recording = record(&env, &[&selection[..], &["--existing", "--count", "4"]].concat());

    env.api.create(config_map("unlabelled"));
    env.api.patch(&before, label("team", "red"));
    env.api.delete(&env.api.create(chosen("brief")));

    let events = recording.finish().succeeds().json_lines();
    assert_eq!(summaries(&events), ["Existing before", "Left before", "Added brief", "Deleted brief"]);
    env.add_rule(Rule::new("record"));
    env.add_rule(Rule::new("other"));
    assert_eq!(env.replay(&events[2..3]).succeeds().json_lines().len(), 2);
}

#[test]
fn a_recorded_event_is_a_test_case() {
    let env = TestEnv::new();
    env.add_rule(Rule::new("all"));
    let recording = record(&env, &["--kind", "cm", "-n", &env.namespace, "--count", "1", "-o", "added.json"]);
    env.api.create(config_map("a"));
    recording.finish().succeeds();

    let expect = json!({"verdict": "pass", "actions": [{"log": {"message": "Added a"}}]});
    let cases = json!({"cases": [{"name": "recorded", "event": "../added.json", "expect": expect}]});
    env.write("all.test.yaml", cases.to_string());

    env.kreflex(&["test", "rules"]).succeeds();
}

#[test]
fn secret_values_are_redacted_even_for_a_rule_that_may_see_them() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").watch(json!({"kind": "Secret", "secretData": true})));
    let recording = record(&env, &["rules", "--count", "1"]);

    let applied = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}});
    let created = env.api.create(secret("s", "hunter2").with(applied));

    let output = recording.finish().succeeds();
    assert!(output.json().text("/object/data/password").starts_with("redacted:"));
    assert!(!output.text().contains("hunter2") && !output.text().contains(created.text("/data/password")));
}

#[test]
fn ctrl_c_ends_a_recording_cleanly_and_leaves_nothing_behind() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let recording = record(&env, &["rules", "--output", "events.jsonl"]);
    env.api.create(config_map("a"));
    wait_until("the event", || fs::read_to_string(env.path("events.jsonl")).unwrap().ends_with('\n'));

    recording.signal(Signal::INT);

    recording.finish().succeeds().prints(&["recorded 1 event"]);
    env.kreflex(&["run", "rules", "--events", "events.jsonl"]).succeeds().prints(&["1 action"]);
    assert_eq!(fs::read_dir(env.path("tmp")).unwrap().count(), 0);
    assert!(!env.path(".local").exists());
}

#[test]
fn a_duration_ends_a_recording_and_a_refused_watch_is_a_failure() {
    let env = TestEnv::new();
    let arguments = ["record", "--kind", "pods", "-n", &env.namespace, "--duration", "100ms"];
    env.kreflex(&arguments).succeeds().prints(&["recorded 0 events"]);

    env.use_kubeconfig(&env.cluster.kubeconfig_with(&User::new(&env.api, "nobody").token()));

    env.kreflex(&arguments).fails_with_line(&["incomplete", "pods"]);
}

#[test]
fn a_wrong_call_says_what_is_wrong() {
    let env = TestEnv::new();
    env.add_rule(env.rule("deploys"));
    env.kreflex(&["record"]).exits(2);
    env.kreflex(&["record", "rules", "--kind", "pods"]).exits(2);
    env.kreflex(&["record", "rules", "--count", "0"]).exits(2);
    env.kreflex(&["record", "--kind", "ConfgMap"]).fails_with_line(&["ConfgMap", "ConfigMap"]);
    env.kreflex(&["record", "--kind", "pods", "-l", "a in"]).fails_with_line(&["a in"]);
    env.kreflex(&["record", "rules", "--rule", "deplyos"]).fails_with_line(&["deplyos", "deploys"]);
    env.kreflex(&["record", "rules", "-o", "absent/file"]).fails_with_line(&["absent/file"]);

    env.add_rule(env.rule("broken").cel("1 +"));
    env.kreflex(&["record", "rules"]).fails_with_line(&["broken.yaml"]);
}
