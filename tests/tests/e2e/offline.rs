//! Offline runs, `test` and `run --events`, behave as a live host does.

use kreflex_e2e::*;

fn logged_messages(home: &HomeDir, events: &[Value]) -> Vec<Value> {
    home.write_home("events.jsonl", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    let lines = home.kreflex(&["run", "rules", "--events", "events.jsonl"]).succeeds().json_lines();
    lines.iter().filter_map(|line| line.pointer("/action/log/message").cloned()).collect()
}

/// Adds a rule that runs `actions`, and then copies the rule state under `key` to `seen`.
fn add_state_copier(home: &HomeDir, actions: Value) {
    let report = json!([{"setState": {"key": "seen", "value": QUERY_RESPONSE}}]);
    home.write("p.wasm", Plugin::acting(report).querying(json!({"state": {"key": "key"}})).wasm());
    let rule = Rule::new("r").endpoint("api", json!({"url": "http://127.0.0.1:9"}));
    home.add_rule(rule.actions(actions).then(json!({"plugin": "p.wasm"})));
}

#[test]
fn a_recorded_deletion_gives_the_event_types_that_the_live_host_gave() {
    let env = TestEnv::new();
    let with_finalizer = json!({"finalizer": true});
    env.add_rule(env.rule("r").spec(with_finalizer.clone()));
    let mut kubectl = env.cluster.kubectl();
    kubectl.args(["get", "configmaps", "-n", &env.namespace, "--watch", "--output-watch-events", "-o", "json"]);
    let kubectl = Process::spawn(&mut kubectl);
    let wait_for_kubectl = |word| wait_until("kubectl", || kubectl.stdout().concat().contains(word));
    let host = env.start();

    let object = env.api.create(config_map("a").with(json!({"metadata": {"finalizers": ["kreflex.dev/r"]}})));
    wait_for_kubectl("ADDED");
    env.api.delete(&object);
    env.expect(&host, "r", &["Added a", "Deleting a", "Deleted a"]);
    wait_for_kubectl("DELETED");

    let home = HomeDir::default();
    home.add_rule(Rule::new("r").spec(with_finalizer).actions(json!([{"log": {"message": "${event.type}"}}])));
    home.write_home("events.json", kubectl.stdout().join("\n"));
    let lines = home.kreflex(&["run", "rules", "--events", "events.json"]).succeeds().json_lines();
    assert_eq!(lines.iter().map(|line| line.text("/type")).collect::<Vec<_>>(), ["Added", "Deleting", "Deleted"]);
}

#[test]
fn only_a_rule_with_a_finalizer_gets_deleting() {
    for (finalizer, expected) in [(true, vec!["Deleting"]), (false, vec![])] {
        let home = HomeDir::default();
        let rule = Rule::new("r").spec(json!({"finalizer": finalizer}));
        home.add_rule(rule.actions(json!([{"log": {"message": "${event.type}"}}])));
        assert_eq!(logged_messages(&home, &[json!({"type": "Deleting", "object": config_map("a")})]), expected);
    }
}

#[test]
fn a_later_trigger_reads_what_save_as_stored() {
    let home = HomeDir::default();
    let call = json!({"http": {"endpoint": "api", "saveAs": "key"}});
    add_state_copier(&home, json!([call]));
    let case = |http: Value, response: Value| {
        let actions = json!([call, {"setState": {"key": "seen", "value": response}}]);
        json!({"name": "a case", "object": config_map("a"), "http": http, "expect": {"actions": actions}})
    };
    let given = json!({"endpoint": "api", "method": "POST", "status": 201, "body": {"id": 7}});
    let cases = [
        case(json!([given]), json!({"status": 201, "headers": {}, "body": {"id": 7}})),
        case(json!([]), json!({"status": 200, "headers": {}, "body": ""})),
    ];
    home.write("r.test.yaml", json!({"cases": cases}).to_string());
    home.kreflex(&["test", "rules"]).succeeds().prints(&["2 passed"]);
}

#[test]
fn rule_state_expires_by_the_time_of_the_events() {
    let home = HomeDir::default();
    add_state_copier(&home, json!([{"setState": {"key": "${object.metadata.name}", "value": "kept", "ttl": "1h"}}]));
    let events = [("key", "10:00:00"), ("a", "10:59:59"), ("b", "11:00:00")].map(
        |(name, time)| json!({"type": "Added", "object": config_map(name), "time": format!("2026-01-01T{time}Z")}),
    );
    home.write_home("events.jsonl", events.map(|event| event.to_string()).join("\n"));

    let lines = home.kreflex(&["run", "rules", "--events", "events.jsonl"]).succeeds().json_lines();
    let changes = lines.iter().map(|line| &line["action"]["setState"]);
    let seen: Vec<_> = changes.filter(|change| change["key"] == "seen").map(|change| change["value"].clone()).collect();
    assert_eq!(seen, [json!("kept"), json!("kept"), Value::Null]);
}

#[test]
fn a_recording_plays_as_windows_saves_it() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("r").actions(json!([{"log": {"message": "é"}}])));
    let text = format!("\u{feff}{}\r\n", json!({"type": "Added", "object": config_map("a")}));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, events) in [(utf16, 1), (text.repeat(2).into_bytes(), 2)] {
        home.write_home("events.jsonl", bytes);
        let lines = home.kreflex(&["run", "rules", "--events", "events.jsonl"]).succeeds().json_lines();
        assert_eq!(lines.iter().map(|line| line.text("/action/log/message")).collect::<Vec<_>>(), vec!["é"; events]);
    }
}
