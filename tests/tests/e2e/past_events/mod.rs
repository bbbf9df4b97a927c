//! `kreflex history`, `explain`, `queue` and `resync`

mod bounds;
mod explain;
mod history;
mod queue;
mod replicas;

use kreflex_e2e::*;

fn history(env: &TestEnv, arguments: &[&str]) -> Vec<Value> {
    env.control(&[&["history", "--json"], arguments].concat()).succeeds().json_lines()
}

#[track_caller]
fn wait_for_history(env: &TestEnv, arguments: &[&str], count: usize) -> Vec<Value> {
    let records = wait_for("the history", || {
        let ended = history(env, arguments).into_iter().filter(|record| record["outcome"] != "pending");
        Some(Vec::from_iter(ended)).filter(|records| records.len() >= count)
    });
    assert_eq!(records.len(), count, "{records:#?}");
    records
}

fn name_in(record: &Value) -> &str {
    record["object"].as_str().unwrap_or_default().rsplit('/').next().unwrap()
}

/// Each record as `Added a filtered`.
fn outcomes(records: &[Value]) -> Vec<String> {
    records
        .iter()
        .map(|record| format!("{} {} {}", record.text("/type"), name_in(record), record.text("/outcome")))
        .collect()
}

/// Each action as `patch a done`.
fn actions(record: &Value) -> Vec<String> {
    let describe =
        |action: &Value| format!("{} {} {}", action.text("/action"), name_in(action), action.text("/result"));
    record["actions"].as_array().unwrap().iter().map(describe).collect()
}

fn queue(env: &TestEnv) -> Vec<Value> {
    serde_json::from_value(env.control(&["queue", "list", "--json"]).succeeds().json()).unwrap()
}

fn wait_for_queue(env: &TestEnv, is_wanted: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    wait_for("the queue", || Some(queue(env)).filter(|events| is_wanted(events)))
}

fn patch_of(name: &str, patch: Value) -> Value {
    json!({"patch": {"target": {"apiVersion": "v1", "kind": "ConfigMap", "name": name}, "patch": patch}})
}

/// Labels each new ConfigMap, unless its name starts with `skip`.
fn labeller(env: &TestEnv) -> Rule {
    let patch = patch_of("${object.metadata.name}", label("seen", "yes"));
    let rule = env.rule("labeller").watch(json!({"events": ["Added"]})).cel("!object.metadata.name.startsWith('skip')");
    rule.actions(json!([patch])).allow(json!({"kind": "ConfigMap", "verbs": ["patch"]}))
}
