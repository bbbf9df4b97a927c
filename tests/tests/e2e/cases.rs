//! `kreflex test`: cases from files, with no cluster.

use std::fs;

use kreflex_e2e::*;

const A: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop}}";

/// A rule that logs `TYPE NAME`, unless the name is `skip`.
fn logging() -> HomeDir {
    let home = HomeDir::default();
    home.add_rule(Rule::new("r").cel("object.metadata.name != 'skip'"));
    home
}

fn test(home: &HomeDir, text: &str, flags: &[&str]) -> Finished {
    home.write("r.test.yaml", text);
    home.kreflex(&[&["test", "rules"], flags].concat())
}

fn logs(message: &str) -> Value {
    json!({"actions": [{"log": {"message": message, "level": "info"}}]})
}

#[test]
fn a_case_passes_only_if_every_expectation_is_met() {
    let home = HomeDir::default();
    let outcome = json!({"actions": [{"setState": {"key": "k", "value": 1.0}}], "requeueAfter": "60s"});
    let plugin = Plugin::returning(outcome).matching("shop").logging("hello there").on_poison(Misbehaviour::Error);
    home.write("p.wasm", plugin.wasm());
    home.add_rule(Rule::new("r").filter(json!({"plugin": "p.wasm"})).plugin("p.wasm"));
    let elsewhere = A.replace("shop", "b");
    let secret = A.replace("ConfigMap", "Secret");
    let poisoned = A.replace("name: a", "name: poison");
    let cases = [
        (true, A, "{actions: [{setState: {key: k, value: 1}}], requeueAfter: 1m, logs: [hello]}"),
        (true, A, "{verdict: pass}"),
        (true, &elsewhere, "{verdict: filtered, actions: []}"),
        (true, &secret, "{verdict: ignored}"),
        (true, &poisoned, "{error: digest}"),
        (false, A, "{actions: [{setState: {key: k, value: 2}}], requeueAfter: 1m}"),
        (false, A, "{actions: [{setState: {key: k, value: 1}}]}"),
        (false, A, "{requeueAfter: 2m}"),
        (false, A, "{logs: [goodbye]}"),
        (false, A, "{verdict: error}"),
        (false, &elsewhere, "{actions: []}"),
        (false, &secret, "{verdict: filtered}"),
        (false, &poisoned, "{actions: []}"),
        (false, &poisoned, "{error: something else}"),
    ];
    let lines = cases
        .iter()
        .enumerate()
        .map(|(n, (_, object, expect))| format!("- {{name: c{n}, object: {object}, expect: {expect}}}\n"));
    let output = test(&home, &format!("cases:\n{}", lines.collect::<String>()), &[]).exits(1);
    for (n, (passes, ..)) in cases.iter().enumerate() {
        let line =
            if *passes { format!("ok      c{n}\n") } else { format!("FAILED  c{n} (rules/r.test.yaml:{})", n + 2) };
        assert!(output.stdout.contains(&line), "no {line:?} in:\n{}", output.stdout);
    }
    output.prints(&[
        "-       value: 2\n    +       value: 1",
        "stopped by the filter plugin p.wasm",
        "p.wasm info: hello there",
        "14 cases: 5 passed, 9 failed",
    ]);
}

#[test]
fn mistakes_name_their_file_and_line() {
    let home = logging();
    let pass = "expect: {verdict: pass}";
    for (fields, error) in [
        (format!("object: {A}\n  expct: {{}}"), "4: unknown field `expct`; did you mean `expect`?"),
        (format!("object: {A}\n  expect: {{actions: [{{log: {{mesage: x}}}}]}}"), "4: unknown field `mesage`"),
        (format!("object: {A}"), "2: the case expects nothing"),
        (format!("object: {A}\n  expect: {{logs: []}}"), "2: the case expects nothing"),
        (format!("object: {A}\n  expect: {{logs: ['']}}"), "2: an empty text"),
        (pass.to_owned(), "2: the case has no event"),
        (format!("object: gone.yaml\n  {pass}"), "3: there is no file rules/gone.yaml"),
        (format!("object: {{apiVersion: v1, kind: Pod}}\n  {pass}"), "3: the object has no `metadata.name`"),
        (format!("object: {A}\n  event: {{}}\n  {pass}"), "4: give either `event`"),
        (format!("event: {{object: {A}, source: ConfigMaps}}\n  {pass}"), "3: unknown source `ConfigMaps`"),
        (format!("object: {A}\n  http: [{{endpoint: x}}]\n  {pass}"), "4: unknown endpoint `x`"),
    ] {
        test(&home, &format!("cases:\n- name: a\n  {fields}\n"), &[])
            .exits(1)
            .prints(&[&format!("rules/r.test.yaml:{error}")]);
    }
}

#[test]
fn finding_nothing_to_run_is_a_failure() {
    let home = logging();
    home.kreflex(&["test", "rules"]).fails_with_line(&["no tests in rules"]);
    for empty in ["", "cases: []"] {
        test(&home, empty, &[]).exits(1).prints(&["there are no cases"]);
    }
    let text = format!("cases: [{{name: one, object: {A}, expect: {{verdict: pass}}}}, {{name: two}}]");
    test(&home, &text, &["--case", "one"]).succeeds().prints(&["1 case: 1 passed"]);
    test(&home, &text, &["--case", "three"]).fails_with_line(&["no case", "`three`"]);
}

#[test]
fn the_rule_is_the_one_named_or_the_only_one_nearby() {
    let home = logging();
    let cases = format!("cases: [{{name: a, object: {A}, expect: {}}}]", logs("Added a"));
    home.write("tests/below.test.yaml", &cases);
    home.kreflex(&["test", "rules/tests/below.test.yaml"]).succeeds();
    home.remove("tests/below.test.yaml");

    home.add_rule(Rule::new("unbuilt").plugin("p.wasm"));
    test(&home, &cases, &[]).exits(1).prints(&["several rules", "r, unbuilt"]);
    test(&home, &format!("rule: r\n{cases}"), &[]).succeeds();
    test(&home, &format!("rule: unbuilt\n{cases}"), &[]).exits(1).prints(&["does not load", "build it"]);
    test(&home, &format!("rule: unbilt\n{cases}"), &[]).exits(1).prints(&["did you mean `unbuilt`?"]);
}

#[test]
fn events_and_objects_come_from_files() {
    let home = logging();
    let recorded = |id, type_, name| json!({"id": id, "type": type_, "rule": "record", "source": "cm", "object": config_map(name)});
    home.write("events.jsonl", format!("{}\n{}\n", recorded("x1", "Added", "b"), recorded("x2", "Deleted", "c")));
    home.write("data/event.yaml", format!("type: Deleted\nobject: {A}"));
    home.write("data/old.yaml", A);
    home.write("data/new.json", config_map("a").with(data(1)).to_string());
    let cases = json!({"cases": [
        {"name": "by number", "event": "events.jsonl#2", "expect": logs("Deleted c")},
        {"name": "by id", "event": "events.jsonl#x1", "expect": logs("Added b")},
        {"name": "alone", "event": "data/event.yaml", "expect": logs("Deleted a")},
        {"name": "manifests", "object": "data/new.json", "oldObject": "data/old.yaml", "expect": logs("Modified a")},
        {"name": "no object", "type": "Startup", "expect": {"verdict": "ignored"}},
    ]});
    test(&home, &cases.to_string(), &[]).succeeds().prints(&["5 passed"]);
    for (reference, error) in [("events.jsonl", "holds several events"), ("events.jsonl#3", "holds 2 events")] {
        let cases = json!({"cases": [{"name": "a", "event": reference, "expect": logs("")}]});
        test(&home, &cases.to_string(), &[]).exits(1).prints(&[error]);
    }
}

#[test]
fn events_without_an_object_go_to_their_sources() {
    let home = HomeDir::default();
    let sources = json!([
        {"name": "nightly", "schedule": {"cron": "0 3 * * *"}},
        {"name": "hook", "webhook": {"path": "/a", "token": {"env": "UNSET"}}},
        {"name": "start", "startup": {}},
    ]);
    let actions = json!([{"log": {"message": "${event.source} at ${event.time}"}}]);
    home.add_rule(Rule::new("r").spec(json!({"sources": sources})).actions(actions));
    let time = "2030-01-02T03:00:00Z";
    let cases = json!({"cases": [
        {"name": "a", "type": "Startup", "expect": logs("start at 2026-01-01T00:00:00Z")},
        {"name": "b", "event": {"type": "Schedule", "source": "nightly", "time": time}, "expect": logs(&format!("nightly at {time}"))},
        {"name": "c", "event": {"type": "Webhook", "data": {"path": "/a"}}, "expect": {"verdict": "pass"}},
        {"name": "d", "event": {"type": "Webhook", "data": {"path": "/b"}}, "expect": {"verdict": "ignored"}},
    ]});
    test(&home, &cases.to_string(), &[]).succeeds().prints(&["4 passed"]);
}

#[test]
fn queries_see_what_the_case_gives() {
    let home = HomeDir::default();
    home.write("data.yaml", format!("{A}\n---\n{}", json!({"kind": "List", "items": [pod("p"), config_map("b")]})));
    let queries = [
        json!({"list": {"apiVersion": "v1", "kind": "ConfigMap"}}),
        json!({"state": {"key": "k"}}),
        json!({"http": {"endpoint": "api", "path": "/x"}}),
    ];
    let mut triggers = Vec::new();
    for (n, query) in queries.into_iter().enumerate() {
        let plugin = Plugin::acting(json!([{"setState": {"key": "seen", "value": QUERY_RESPONSE}}])).querying(query);
        home.write(&format!("{n}.wasm"), plugin.wasm());
        triggers.push(json!({"plugin": format!("{n}.wasm")}));
    }
    let rule = Rule::new("r").spec(json!({"triggers": triggers})).endpoint("api", json!({"url": {"env": "UNSET"}}));
    home.add_rule(rule.allow(json!({"kind": "ConfigMap", "verbs": ["list"]})));
    let a = config_map("a").with(json!({"metadata": {"namespace": "shop"}}));
    let responses =
        [json!([config_map("b"), a]), json!(7), json!({"status": 200, "headers": {"x-a": "b"}, "body": [1]})];
    let case = json!({
        "name": "a", "object": a, "objects": ["data.yaml"], "state": {"k": 7},
        "http": [{"endpoint": "api", "path": "/y", "status": 404}, {"endpoint": "api", "headers": {"X-A": "b"}, "body": [1]}],
        "expect": {"actions": responses.map(|value| json!({"setState": {"key": "seen", "value": value}}))},
    });
    test(&home, &json!({"cases": [case]}).to_string(), &[]).succeeds();
}

#[test]
fn update_rewrites_unmet_expectations_and_nothing_else() {
    let home = logging();
    let file = |first: &str, last: &str| {
        format!(
            "# Why.\ncases:\n  - name:  stale # note\n    object: &a {A}\n    expect:{first}\n\n  # Holds.\n  \
             - {{name: good, object: *a, expect: {{verdict: pass}}}}\n---\ncases:\n- name: new\n  object: {}{last}\n",
            A.replace("name: a", "name: skip")
        )
    };
    test(&home, &file(" {verdict: filtered}", ""), &["--update"]).succeeds().prints(&["1 passed, 2 updated"]);
    let first = "\n      verdict: pass\n      actions:\n        - log:\n            message: Added a";
    let updated = fs::read_to_string(home.path("rules/r.test.yaml")).unwrap();
    assert_eq!(updated, file(first, "\n  expect:\n    verdict: filtered"));
    home.kreflex(&["test", "rules"]).succeeds().prints(&["3 passed"]);
}

#[test]
fn junit_contains_every_case_with_its_text_escaped() {
    let home = logging();
    let case = |name, expect| json!({"name": name, "object": config_map("a"), "expect": expect});
    let cases = json!({"cases": [case("<a> & \"b\"\u{1b}", logs("Added a")), case("bad", logs("]]>")), case("blank", json!({}))]});
    let output = test(&home, &format!("{cases:#}"), &["--junit", "out/junit.xml"]).exits(1);
    assert!(!output.stdout.contains('\u{1b}'));
    let xml = fs::read_to_string(home.path("out/junit.xml")).unwrap();
    for part in [
        r#"<testsuite name="rules/r.test.yaml" tests="3" failures="1" errors="1""#,
        r#"<testcase name="&lt;a&gt; &amp; &quot;b&quot;\u{1b}""#,
        "]]&gt;",
        "expects nothing",
    ] {
        assert!(xml.contains(part), "no {part} in:\n{xml}");
    }
}

#[test]
fn a_trap_shows_a_backtrace_with_names() {
    for form in Form::ALL {
        let home = HomeDir::default();
        home.write("p.wasm", Plugin::returning("").form(form).on_poison(Misbehaviour::Trap).wasm());
        home.add_rule(Rule::new("r").plugin("p.wasm"));
        let cases = json!({"cases": [{"name": "a", "object": config_map(POISON), "expect": {"verdict": "pass"}}]});
        test(&home, &cases.to_string(), &[]).exits(1).prints(&["unreachable", "\n        at trigger\n"]);
    }
}
