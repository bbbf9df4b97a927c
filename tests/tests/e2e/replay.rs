//! `run --events`: rules on recorded events, with no cluster.

use std::io::Write;

use kreflex_e2e::*;

fn added(object: Value) -> Value {
    json!({"type": "Added", "object": object})
}

fn messages(output: &Finished) -> Vec<String> {
    let lines = output.json_lines();
    lines.iter().map(|line| line.text("/action/log/message").into()).collect()
}

#[test]
fn events_that_a_host_delivered_can_be_played_again() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let host = env.start();
    let a = env.api.create(config_map("a").with(data(1)));
    env.api.patch(&a, data(2));
    let recorded = env.expect(&host, "all", &["Added a", "Modified a"]);

    let home = HomeDir::default();
    home.add_rule(env.rule("all"));
    home.write_home("events.jsonl", format!("{}\n\n{}\r\n", recorded[0], recorded[1]));
    let printed = home.kreflex(&["run", "rules", "--events", "events.jsonl"]).succeeds().json_lines();

    assert_eq!(printed.len(), 2);
    for (line, event) in printed.iter().zip(&recorded) {
        assert_eq!([&line["rule"], &line["event"], &line["type"]], [&event["rule"], &event["id"], &event["type"]]);
        assert_eq!(line["object"], format!("ConfigMap {}/a", env.namespace));
        assert_eq!(line["action"]["http"]["body"], *event);
    }
    assert_eq!(env.endpoint.requests().len(), 2, "a replay calls no endpoint");
}

#[test]
fn the_output_of_kubectl_is_handled_as_it_arrives() {
    let env = TestEnv::new();
    let a = env.api.create(config_map("a").with(data(1)));
    let mut kubectl = env.cluster.kubectl();
    kubectl.args(["get", "configmaps", "-n", &env.namespace, "--watch", "--output-watch-events", "-o", "json"]);
    let kubectl = Process::spawn(&mut kubectl);
    let wait_for_kubectl = |word| wait_until("kubectl", || kubectl.stdout().concat().contains(word));
    wait_for_kubectl("ADDED");
    env.api.patch(&a, data(2));
    env.api.delete(&a);
    wait_for_kubectl("DELETED");

    let home = HomeDir::default();
    let message = "${event.type} ${oldObject == null ? '-' : oldObject.data.value} ${object.data.value}";
    home.add_rule(Rule::new("all").actions(json!([{"log": {"message": message}}])));
    let replay = Process::spawn(&mut home.command(&["run", "rules", "--events", "-"]));
    let mut stdin = replay.stdin();
    writeln!(stdin, "{}", kubectl.stdout().join("\n")).unwrap();
    wait_until("output while stdin is open", || replay.stdout().len() == 3);
    drop(stdin);

    assert_eq!(messages(&replay.finish().succeeds()), ["Added - 1", "Modified 1 2", "Deleted - 2"]);
}

#[test]
fn selectors_and_filters_apply_as_they_do_in_a_cluster() {
    let home = HomeDir::default();
    let watch = json!({"kind": "cm", "labelSelector": "team", "namespaces": ["prod-*"], "events": ["Added"]});
    home.add_rule(Rule::new("picky").watch(watch).cel("object.metadata.name != 'filtered'"));
    let wanted = |name| config_map(name).with(json!({"metadata": {"namespace": "prod-1"}})).with(label("team", "red"));

    let output = home.replay(&[
        added(wanted("kind").with(json!({"kind": "Secret"}))),
        added(wanted("label").with(label("team", ()))),
        added(wanted("namespace").with(json!({"metadata": {"namespace": "test"}}))),
        added(wanted("filtered")),
        json!({"type": "Deleted", "object": wanted("type")}),
        added(wanted("wanted")).with(json!({"fromTheFuture": true})),
    ]);

    assert_eq!(messages(&output.succeeds()), ["Added wanted"]);
}

#[test]
fn secrets_are_redacted_here_too() {
    let home = HomeDir::default();
    let rule = Rule::new("secrets").watch(json!({"kind": "Secret"}));
    home.add_rule(rule.actions(json!([{"log": {"message": "${object.data.value}"}}])));

    let output = home.replay(&[json!({"type": "ADDED", "object": object("v1", "Secret", "a").with(data("aHVzaA=="))})]);

    assert!(messages(&output.succeeds())[0].starts_with("redacted:"));
}

#[test]
fn an_event_that_fails_sets_the_exit_code_and_the_others_still_run() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("needs-data").cel("object.data.value == '1'"));

    let output = home.replay(&[added(config_map("bad")), added(config_map("good").with(data(1)))]);

    assert_eq!(messages(&output.exits(1).prints(&["needs-data", "ConfigMap bad"])), ["Added good"]);
}

#[test]
fn an_action_outside_allow_is_refused_here_too() {
    let home = HomeDir::default();
    home.write("p.wasm", Plugin::acting(json!([{"create": {"object": pod("a")}}])).wasm());
    home.add_rule(Rule::new("oversteps").plugin("p.wasm"));

    let output = home.replay(&[added(config_map("a"))]).exits(1).prints(&["Pod", "allow"]);

    assert_eq!(output.stdout, "");
}

#[test]
fn input_that_contains_no_events_is_refused_with_its_position() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("all"));
    let replay = |file| home.kreflex(&["run", "rules", "--events", file]).exits(1);

    replay("absent.json").prints(&["absent.json"]);
    home.write_home("cut.json", format!("{}\n{{\"type\": \"Add", added(config_map("a"))));
    assert_eq!(messages(&replay("cut.json").prints(&["cut.json", "2"])), ["Added a"]);
    home.write_home("bare.json", "NAME  DATA\na     1\n");
    replay("bare.json").prints(&["-o json"]);
}
