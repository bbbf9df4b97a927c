//! `kreflex dev` on a cluster and on a recording. The conformance suite drives it with a compiler.

use kreflex_e2e::*;
use rustix::process::Signal;

struct Dev {
    process: Process,
    /// The lines of output that earlier waits have used up.
    read: usize,
}

impl Dev {
    fn start(home: &HomeDir, flags: &[&str]) -> Self {
        let mut command = home.command(&[&["dev", "rules"], flags].concat());
        // A killed `dev` cannot remove its temporary state.
        Self { process: Process::spawn(command.env("TMPDIR", home.path(""))), read: 0 }
    }

    /// Waits for lines that contain these texts, in this order. Returns the unread output up to the last match.
    #[track_caller]
    fn shows(&mut self, texts: &[&str]) -> String {
        let (lines, end) = wait_for(&format!("{texts:?}"), || {
            assert_eq!(self.process.exit_status(), None);
            let lines = self.process.stdout();
            let mut rest = lines.iter().enumerate().skip(self.read);
            let end = texts.iter().try_fold(0, |_, text| Some(rest.find(|(_, line)| line.contains(text))?.0 + 1))?;
            Some((lines, end))
        });
        lines[std::mem::replace(&mut self.read, end)..end].join("\n")
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        // libtest shows this output only if the test fails.
        println!("{}\n{}", self.process.stdout().join("\n"), self.process.stderr_tail());
    }
}

/// Labels the ConfigMap `a`, and records that in rule state.
fn labelling(team: &str) -> Vec<u8> {
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a"});
    let actions = json!([
        {"patch": {"target": target, "patch": label("team", team)}},
        {"http": {"endpoint": "sink", "body": {"seenBefore": QUERY_RESPONSE}}},
        {"setState": {"key": "seen", "value": true}},
    ]);
    let plugin = Plugin::acting(actions).querying(json!({"state": {"key": "seen"}}));
    plugin.logging("at work").on_poison(Misbehaviour::Trap).wasm()
}

fn install(home: &HomeDir, rule: Rule) {
    home.write("p.wasm", labelling("red"));
    let rule = rule.watch(json!({"events": ["Added"]})).cel("object.metadata.name != 'skip'").plugin("p.wasm");
    home.add_rule(rule.allow(json!({"kind": "ConfigMap", "verbs": ["patch"]})));
}

#[test]
fn on_a_cluster_dev_shows_each_event_and_changes_nothing() {
    let env = TestEnv::new();
    install(&env, env.rule("r"));
    let mut dev = Dev::start(&env, &[]);
    dev.shows(&["No *.test.yaml files", "actions are only shown"]);

    env.api.create(config_map("skip"));
    dev.shows(&["/skip [r] stopped by the filter CEL `object.metadata.name != 'skip'`"]);
    let a = env.api.create(config_map("a").with(label("team", "none")));
    let red = ["/a [r] passed", "p.wasm info: at work", "patch ConfigMap", "-     team: none", "+     team: red"];
    dev.shows(&red);
    env.api.create(config_map(POISON));
    dev.shows(&["/poison [r] failed", "unreachable", "at trigger"]);

    env.write("p.wasm", labelling("blue"));
    dev.shows(&[
        "3 recent events",
        "/skip [r] stopped",
        "/a [r] passed",
        "+     team: blue",
        "seenBefore: null",
        "Watching",
    ]);
    env.write("p.wasm", "damaged");
    dev.shows(&["+     team: blue", "Watching"]);
    env.api.create(config_map("b"));
    dev.shows(&["/b [r] passed", "+     team: blue", "seenBefore: true"]);

    assert_eq!(env.api.get(&a), Some(a));
    assert_eq!(env.endpoint.requests().len(), 0);
    dev.process.signal(Signal::INT);
    assert!(wait_for("dev to stop", || dev.process.exit_status()).success());
}

#[test]
fn with_apply_dev_acts_on_each_event_once() {
    let env = TestEnv::new();
    install(&env, env.rule("r"));
    let mut dev = Dev::start(&env, &["--apply"]);
    dev.shows(&["actions are performed"]);
    let a = env.api.create(config_map("a"));
    dev.shows(&["/a [r] passed", "+     team: red"]);

    env.write("p.wasm", labelling("blue"));
    dev.shows(&["1 recent event", "-     team: red", "+     team: blue", "Watching"]);
    assert_eq!(env.api.get(&a).unwrap()["metadata"]["labels"]["team"], "red");
    assert_eq!(env.endpoint.requests().len(), 1);
}

#[test]
fn every_write_is_previewed_by_the_api_server() {
    let env = TestEnv::new();
    let kept = env.api.create(secret("kept", "hunter2"));
    let target = json!({"apiVersion": "v1", "kind": "Secret", "name": "kept"});
    let actions = json!([
        {"create": {"object": object("v1", "Secret", "made")}},
        {"create": {"object": secret("kept", "other"), "ifExists": "skip"}},
        {"apply": {"object": secret("kept", "hunter3"), "force": true}},
        {"patch": {"target": target, "type": "json", "patch": [{"op": "add", "path": "/immutable", "value": true}]}},
        {"patch": {"target": target, "patch": label("team", "not a label")}},
        {"delete": {"target": target}},
    ]);
    let allow = json!({"kind": "Secret", "verbs": ["create", "apply", "patch", "delete"]});
    env.add_rule(env.rule("r").actions(actions).allow(allow));
    let mut dev = Dev::start(&env, &[]);
    dev.shows(&["Watching"]);
    env.api.create(config_map("a"));
    let shown = dev.shows(&[
        "+ type: Opaque",
        "no change",
        "-   password: ",
        "+   password: ",
        "+ immutable: true",
        "the API server says",
        "delete Secret",
        "- kind: Secret",
    ]);
    assert!(shown.contains("redacted:") && !shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
    assert_eq!(env.api.list("v1", "Secret").len(), 1);
    assert_eq!(env.api.get(&kept), Some(kept));
}

#[test]
fn a_controller_gets_no_finalizer_and_no_children() {
    let env = TestEnv::new();
    let sources = json!([{"watch": {"kind": "ConfigMap", "namespaces": [env.namespace]}}]);
    let own = json!([{"own": {"objects": [object("v1", "Secret", "child")]}}]);
    let rule = env.rule("r").spec(json!({"sources": sources, "reconcile": true, "finalizer": true})).actions(own);
    env.add_rule(rule.allow(json!({"kind": "Secret", "verbs": ["own"]})));
    let a = env.api.create(config_map("a"));
    Dev::start(&env, &[]).shows(&["Existing ConfigMap", "own", "/child", "+ kind: Secret"]);
    assert_eq!((env.api.get(&a), env.api.list("v1", "Secret")), (Some(a), Vec::new()));
}

#[test]
fn a_recording_and_the_tests_run_again_after_each_save() {
    let home = HomeDir::default();
    install(&home, Rule::new("r").endpoint("sink", json!({"url": {"env": "UNSET"}})));
    let added = |name| {
        let object = config_map(name).with(json!({"metadata": {"namespace": "shop"}}));
        format!("{}\n", json!({"type": "Added", "object": object}))
    };
    home.write_home("events.jsonl", ["a", "b", "skip"].map(added).concat());
    let case = |verdict| json!({"cases": [{"name": "one", "object": config_map("a"), "expect": {"verdict": verdict}}]});
    home.write("r.test.yaml", case("pass").to_string());
    let mut dev = Dev::start(&home, &["--events", "events.jsonl", "--recent", "1"]);
    let totals = "3 recorded events: 2 passed, 1 filtered out, 0 failed; 2 shown";
    let shown = dev.shows(&["1 case: 1 passed", "shop/b [r] passed", "+     team: red", "seenBefore: true", totals]);
    assert!(!shown.contains("shop/a [r]"), "{shown}");

    home.write("r.test.yaml", case("filtered").to_string());
    dev.shows(&["FAILED  one", "+ verdict: pass", totals]);
    home.write("r.yaml", "apiVersion: kreflex.dev/v1\nkind: [");
    dev.shows(&["cannot load a rule: rules/r.yaml", "last good version of r", "+     team: red", totals]);
    home.write_home("events.jsonl", added("c") + "noise\n");
    dev.shows(&["events.jsonl:2", "shop/c [r] passed", "1 passed, 0 filtered out, 1 failed"]);
}

#[test]
fn without_a_kubeconfig_only_the_tests_run() {
    let home = HomeDir::default();
    home.kreflex(&["dev", "rules"]).fails_with_line(&["no rules in rules"]);
    home.add_rule(Rule::new("r"));
    Dev::start(&home, &[]).shows(&["Only the tests run (no kubeconfig)", "Watching rules."]);
    home.kreflex(&["dev", "rules", "--apply"]).fails_with_line(&["no kubeconfig"]);
    home.kreflex(&["dev", "rules", "--events", "gone"]).fails_with_line(&["no file gone"]);
    home.kreflex(&["dev", "rules", "--apply", "--events", "gone"]).exits(2);
}
