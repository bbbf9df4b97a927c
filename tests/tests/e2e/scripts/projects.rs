//! `kreflex new`, for what needs no compiler. The tests' commands have nothing on `PATH`.

use super::*;

#[test]
fn a_new_script_a_new_rule_and_every_script_example_pass_their_cases() {
    let home = HomeDir::default();
    let examples = [
        "cert-expiry",
        "config-reloader",
        "crash-report",
        "crashloop-alert",
        "event-digest",
        "namespace-workflow",
        "night-scaler",
        "node-drainer",
        "node-pager",
        "replicator",
        "ttl-reaper",
        "warning-events",
    ];
    let forms = [vec![], vec!["--lang", "JavaScript"], vec!["--lang", "yaml"]];
    for (index, flags) in forms.into_iter().chain(examples.map(|name| vec!["--from", name])).enumerate() {
        let directory = format!("project-{index}");
        let steps = home.kreflex(&[&["new", &directory], &flags[..]].concat()).succeeds().stdout;
        assert!(!steps.contains("build"), "{steps}");
        let mut test = home.command(&["test", &directory]);
        Process::run(test.env("PATH", ""), "").succeeds().prints(&["passed"]);
    }
    home.kreflex(&["build", "project-0"]).succeeds().prints(&["Nothing to build"]);
    home.kreflex(&["new", "other", "--from", "replicater"]).exits(2).prints(&["did you mean `replicator`"]);
}

#[test]
fn inspect_shows_what_a_script_exports_and_imports() {
    let home = home_with("export { trigger } from './lib/a.js'");
    home.write("lib/a.js", "export function trigger() {}");

    let report = home.kreflex(&["inspect", "rules/hook.js", "--json"]).succeeds().json();

    assert_eq!(
        [&report["form"], &report["servesAs"], &report["imports"]],
        [&json!("script"), &json!(["trigger"]), &json!({"lib/a.js": []})]
    );
    home.write("lib/a.js", "}");
    home.kreflex(&["inspect", "rules/hook.js"]).exits(1).prints(&["Refused", "lib/a.js:1:1"]);
}

#[test]
fn dev_runs_again_when_an_import_is_saved() {
    let home = home_with("export { trigger } from './lib/a.js'");
    let save = |word: &str| home.write("lib/a.js", format!("export const trigger = () => console.log('{word}')"));
    save("first");
    home.write_home("events.json", added("a").to_string());
    let dev = Process::spawn(&mut home.command(&["dev", "rules", "--events", "events.json"]));

    wait_until("the first run", || dev.stdout().concat().contains("Ctrl-C"));
    save("second");
    wait_until("the second run", || dev.stdout().concat().contains("hook.js info: second"));
}
