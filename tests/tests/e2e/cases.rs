//! `kreflex test`: cases from files, with no cluster.

use std::fs;

use kreflex_e2e::*;

const A: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop}}";

/// A rule that logs `TYPE NAME`, unless the name is `skip`.
fn logging() -> Site {
    let site = Site::default();
    site.add_rule(Rule::new("r").cel("object.metadata.name != 'skip'"));
    site
}

fn test(site: &Site, text: &str, flags: &[&str]) -> Finished {
    site.write("r.test.yaml", text);
    site.kreflex(&[&["test", "rules"], flags].concat())
}

fn logs(message: &str) -> Value {
    json!({"actions": [{"log": {"message": message, "level": "info"}}]})
}

#[test]
fn a_case_holds_only_if_all_that_it_expects_does() {
    let site = Site::default();
    let result = json!({"actions": [{"setState": {"key": "k", "value": 1.0}}], "requeueAfter": "60s"});
    let plugin = Plugin::returning(result).passing("shop").logging("hello there").on_poison(Misdeed::Error);
    site.write("p.wasm", plugin.wasm());
    site.add_rule(Rule::new("r").filter(json!({"plugin": "p.wasm"})).plugin("p.wasm"));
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
    let output = test(&site, &format!("cases:\n{}", lines.collect::<String>()), &[]).exits(1);
    for (n, (holds, ..)) in cases.iter().enumerate() {
        let line =
            if *holds { format!("ok      c{n}\n") } else { format!("FAILED  c{n} (rules/r.test.yaml:{})", n + 2) };
        assert!(output.stdout.contains(&line), "no {line:?} in:\n{}", output.stdout);
    }
    output.says(&[
        "-       value: 2\n    +       value: 1",
        "stopped by the filter plugin p.wasm",
        "p.wasm info: hello there",
        "14 cases: 5 passed, 9 failed",
    ]);
}

#[test]
fn mistakes_name_their_file_and_line() {
    let site = logging();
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
        test(&site, &format!("cases:\n- name: a\n  {fields}\n"), &[])
            .exits(1)
            .says(&[&format!("rules/r.test.yaml:{error}")]);
    }
}

#[test]
fn finding_nothing_to_run_is_a_failure() {
    let site = logging();
    site.kreflex(&["test", "rules"]).fails_with_line(&["no tests in rules"]);
    for empty in ["", "cases: []"] {
        test(&site, empty, &[]).exits(1).says(&["there are no cases"]);
    }
    let text = format!("cases: [{{name: one, object: {A}, expect: {{verdict: pass}}}}, {{name: two}}]");
    test(&site, &text, &["--case", "one"]).succeeds().says(&["1 case: 1 passed"]);
    test(&site, &text, &["--case", "three"]).fails_with_line(&["no case", "`three`"]);
}

#[test]
fn the_rule_is_the_one_named_or_the_only_one_nearby() {
    let site = logging();
    let cases = format!("cases: [{{name: a, object: {A}, expect: {}}}]", logs("Added a"));
    site.write("tests/below.test.yaml", &cases);
    site.kreflex(&["test", "rules/tests/below.test.yaml"]).succeeds();
    site.remove("tests/below.test.yaml");

    site.add_rule(Rule::new("unbuilt").plugin("p.wasm"));
    test(&site, &cases, &[]).exits(1).says(&["several rules", "r, unbuilt"]);
    test(&site, &format!("rule: r\n{cases}"), &[]).succeeds();
    test(&site, &format!("rule: unbuilt\n{cases}"), &[]).exits(1).says(&["does not load", "build it"]);
    test(&site, &format!("rule: unbilt\n{cases}"), &[]).exits(1).says(&["did you mean `unbuilt`?"]);
}

#[test]
fn events_and_objects_come_from_files() {
    let site = logging();
    let recorded = |id, type_, name| json!({"id": id, "type": type_, "rule": "record", "source": "cm", "object": config_map(name)});
    site.write("events.jsonl", format!("{}\n{}\n", recorded("x1", "Added", "b"), recorded("x2", "Deleted", "c")));
    site.write("data/event.yaml", format!("type: Deleted\nobject: {A}"));
    site.write("data/old.yaml", A);
    site.write("data/new.json", config_map("a").with(data(1)).to_string());
    let cases = json!({"cases": [
        {"name": "by number", "event": "events.jsonl#2", "expect": logs("Deleted c")},
        {"name": "by id", "event": "events.jsonl#x1", "expect": logs("Added b")},
        {"name": "alone", "event": "data/event.yaml", "expect": logs("Deleted a")},
        {"name": "manifests", "object": "data/new.json", "oldObject": "data/old.yaml", "expect": logs("Modified a")},
        {"name": "no object", "type": "Startup", "expect": {"verdict": "ignored"}},
    ]});
    test(&site, &cases.to_string(), &[]).succeeds().says(&["5 passed"]);
    for (reference, error) in [("events.jsonl", "holds several events"), ("events.jsonl#3", "holds 2 events")] {
        let cases = json!({"cases": [{"name": "a", "event": reference, "expect": logs("")}]});
        test(&site, &cases.to_string(), &[]).exits(1).says(&[error]);
    }
}

#[test]
fn events_without_an_object_go_to_their_sources() {
    let site = Site::default();
    let sources = json!([
        {"name": "nightly", "schedule": {"cron": "0 3 * * *"}},
        {"name": "hook", "webhook": {"path": "/a", "token": {"env": "UNSET"}}},
        {"name": "start", "startup": {}},
    ]);
    let actions = json!([{"log": {"message": "${event.source} at ${event.time}"}}]);
    site.add_rule(Rule::new("r").spec(json!({"sources": sources})).actions(actions));
    let time = "2030-01-02T03:00:00Z";
    let cases = json!({"cases": [
        {"name": "a", "type": "Startup", "expect": logs("start at 2026-01-01T00:00:00Z")},
        {"name": "b", "event": {"type": "Schedule", "source": "nightly", "time": time}, "expect": logs(&format!("nightly at {time}"))},
        {"name": "c", "event": {"type": "Webhook", "data": {"path": "/a"}}, "expect": {"verdict": "pass"}},
        {"name": "d", "event": {"type": "Webhook", "data": {"path": "/b"}}, "expect": {"verdict": "ignored"}},
    ]});
    test(&site, &cases.to_string(), &[]).succeeds().says(&["4 passed"]);
}

#[test]
fn queries_see_what_the_case_gives() {
    let site = Site::default();
    site.write("data.yaml", format!("{A}\n---\n{}", json!({"kind": "List", "items": [pod("p"), config_map("b")]})));
    let queries = [
        json!({"list": {"apiVersion": "v1", "kind": "ConfigMap"}}),
        json!({"state": {"key": "k"}}),
        json!({"http": {"endpoint": "api", "path": "/x"}}),
    ];
    let mut triggers = Vec::new();
    for (n, query) in queries.into_iter().enumerate() {
        let plugin = Plugin::acting(json!([{"setState": {"key": "seen", "value": ANSWER}}])).asking(query);
        site.write(&format!("{n}.wasm"), plugin.wasm());
        triggers.push(json!({"plugin": format!("{n}.wasm")}));
    }
    let rule = Rule::new("r").spec(json!({"triggers": triggers})).endpoint("api", json!({"url": {"env": "UNSET"}}));
    site.add_rule(rule.allow(json!({"kind": "ConfigMap", "verbs": ["list"]})));
    let a = config_map("a").with(json!({"metadata": {"namespace": "shop"}}));
    let answers = [json!([config_map("b"), a]), json!(7), json!({"status": 200, "headers": {"x-a": "b"}, "body": [1]})];
    let case = json!({
        "name": "a", "object": a, "objects": ["data.yaml"], "state": {"k": 7},
        "http": [{"endpoint": "api", "path": "/y", "status": 404}, {"endpoint": "api", "headers": {"X-A": "b"}, "body": [1]}],
        "expect": {"actions": answers.map(|value| json!({"setState": {"key": "seen", "value": value}}))},
    });
    test(&site, &json!({"cases": [case]}).to_string(), &[]).succeeds();
}

#[test]
fn update_rewrites_what_does_not_hold_and_nothing_else() {
    let site = logging();
    let file = |first: &str, last: &str| {
        format!(
            "# Why.\ncases:\n  - name:  stale # note\n    object: &a {A}\n    expect:{first}\n\n  # Holds.\n  \
             - {{name: good, object: *a, expect: {{verdict: pass}}}}\n---\ncases:\n- name: new\n  object: {}{last}\n",
            A.replace("name: a", "name: skip")
        )
    };
    test(&site, &file(" {verdict: filtered}", ""), &["--update"]).succeeds().says(&["1 passed, 2 updated"]);
    let first = "\n      verdict: pass\n      actions:\n        - log:\n            message: Added a";
    let updated = fs::read_to_string(site.path("rules/r.test.yaml")).unwrap();
    assert_eq!(updated, file(first, "\n  expect:\n    verdict: filtered"));
    site.kreflex(&["test", "rules"]).succeeds().says(&["3 passed"]);
}

#[test]
fn junit_holds_every_case_with_its_text_escaped() {
    let site = logging();
    let case = |name, expect| json!({"name": name, "object": config_map("a"), "expect": expect});
    let cases = json!({"cases": [case("<a> & \"b\"\u{1b}", logs("Added a")), case("bad", logs("]]>")), case("blank", json!({}))]});
    let output = test(&site, &format!("{cases:#}"), &["--junit", "out/junit.xml"]).exits(1);
    assert!(!output.stdout.contains('\u{1b}'));
    let xml = fs::read_to_string(site.path("out/junit.xml")).unwrap();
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
        let site = Site::default();
        site.write("p.wasm", Plugin::returning("").form(form).on_poison(Misdeed::Trap).wasm());
        site.add_rule(Rule::new("r").plugin("p.wasm"));
        let cases = json!({"cases": [{"name": "a", "object": config_map(POISON), "expect": {"verdict": "pass"}}]});
        test(&site, &cases.to_string(), &[]).exits(1).says(&["unreachable", "\n        at trigger\n"]);
    }
}
