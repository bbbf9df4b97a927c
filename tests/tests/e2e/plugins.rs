//! Loading and calling plugins of each form.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use kreflex_e2e::*;

fn greeter() -> Plugin {
    Plugin::acting(json!([{"log": {"message": "hello"}}]))
}

fn home_with(file: &str, content: impl AsRef<[u8]>) -> HomeDir {
    let home = HomeDir::default();
    home.write(file, content);
    home.add_rule(Rule::new("greets").plugin(file));
    home
}

fn added() -> Value {
    json!({"type": "Added", "object": config_map("a")})
}

#[test]
fn every_form_filters_triggers_logs_and_gets_its_own_config() {
    let env = TestEnv::new();
    for form in Form::ALL {
        let name = form.name();
        let file = format!("{}.wasm", form.name());
        env.write(&file, Plugin::echo("v1").form(form).matching("wanted").logging("called").wasm());
        let rule = env.rule(name).filter(json!({"plugin": file, "config": {"for": "filter"}}));
        env.add_rule(rule.plugin(&file).then(json!({"plugin": file, "config": {"for": "trigger"}})));
    }
    let host = env.start();

    env.api.create(config_map("other"));
    let text = "é\"\n".repeat(50_000);
    env.api.create(config_map("wanted").with(data(&text)));

    for name in Form::ALL.map(Form::name) {
        let events = env.expect(&host, name, &["Added wanted", "Added wanted"]);
        assert!(events[0]["object"]["data"]["value"] == text, "{name} garbled the object");
        assert_eq!(events[0]["config"], json!({}));
        assert_eq!(events[1]["config"], json!({"for": "trigger"}));
        wait_until("the plugin's log line", || {
            let logs = host.logs_with("called");
            logs.iter()
                .any(|line| line["message"] == "called" && line["event"] == events[0]["id"] && line["rule"] == name)
        });
    }
}

#[test]
fn a_plugin_may_be_text_or_compressed_and_lies_relative_to_its_rule() {
    let wasm = greeter().wasm();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&wasm).unwrap();
    let files = [
        ("p.wat", greeter().wat().into_bytes()),
        ("p.wasm.gz", gzip.finish().unwrap()),
        ("p.wasm.zst", zstd::encode_all(&*wasm, 1).unwrap()),
    ];
    for (file, content) in files {
        let home = HomeDir::default();
        home.write(&format!("team/bin/{file}"), content);
        home.write("team/rule.yml", Rule::new("greets").plugin(&format!("bin/{file}")).to_string());
        assert_eq!(home.replay(&[added()]).succeeds().json()["action"]["log"]["message"], "hello");
    }
}

#[test]
fn an_empty_outcome_means_no_actions() {
    for form in Form::ALL {
        for outcome in ["", "{}"] {
            let home = home_with("p.wasm", Plugin::returning(outcome).form(form).wasm());
            assert_eq!(home.replay(&[added()]).succeeds().stdout, "");
        }
    }
}

#[test]
fn an_invalid_outcome_or_a_fail_is_a_dead_letter_at_once() {
    let env = TestEnv::new();
    let cases = [
        ("fail", r#"{"fail": "not today"}"#, "not today"),
        ("garbage", "<html>", "JSON"),
        ("misspelt", r#"{"actions": [{"craete": {}}]}"#, "craete"),
    ];
    for (name, outcome, _) in cases {
        env.write(&format!("{name}.wasm"), Plugin::returning(outcome).wasm());
        env.add_rule(env.rule(name).plugin(&format!("{name}.wasm")));
    }
    let _host = env.start();

    env.api.create(config_map("a"));

    for (name, _, cause) in cases {
        let letter = &env.wait_for_dead_letters(name, 1)[0];
        assert_eq!(letter["attempts"], 1, "{letter}");
        assert!(letter.text("/error").contains(cause), "{letter}");
    }
}

#[test]
fn a_wrong_import_is_refused_at_load_by_name() {
    for form in Form::ALL {
        let plugin = greeter().form(form).importing("acme:rockets/pad", "launch");
        home_with("p.wasm", plugin.wasm()).check().exits(1).prints(&["p.wasm", "acme:rockets/pad"]);
    }
}

#[test]
fn a_missing_export_is_refused_at_load_by_name() {
    for form in [Form::Module, Form::Component] {
        let home = home_with("p.wasm", greeter().form(form).without_export("trigger").wasm());
        home.check().exits(1).prints(&["p.wasm", "trigger"]);

        home.write("p.wasm", greeter().form(form).without_export("filter").wasm());
        home.check().succeeds();
        home.add_rule(Rule::new("greets").filter(json!({"plugin": "p.wasm"})));
        home.check().exits(1).prints(&["p.wasm", "filter"]);
    }
}

#[test]
fn a_file_that_is_no_plugin_gets_one_line_that_says_why() {
    let wasm = greeter().wasm();
    let cases: [(&[u8], &str); 3] =
        [(b"", "empty"), (&wasm[..wasm.len() / 2], "truncated"), (b"#!/bin/sh\necho hello\n", "WebAssembly")];
    for (content, cause) in cases {
        let report = home_with("p.wasm", content).check().exits(1).text();
        assert!(report.lines().any(|line| line.contains("p.wasm") && line.contains(cause)), "{report}");
    }
    let home = home_with("p.wasm", wasm);
    home.remove("p.wasm");
    home.check().exits(1).prints(&["greets.yaml", "p.wasm"]);
}

/// Runs the plugin with a compile cache that no other test shares, and returns the cached code's files and inodes.
fn greet_with_own_cache(home: &HomeDir) -> Vec<(PathBuf, u64)> {
    let mut command = home.command(&["run", "rules", "--events", "-", "--cache-dir", "cache"]);
    Process::run(&mut command, &added().to_string()).succeeds().prints(&["hello"]);
    let files = fs::read_dir(home.path("cache")).unwrap().flatten();
    let mut files: Vec<_> = files
        .filter(|file| file.path().extension().is_some_and(|e| e == "cwasm"))
        .map(|file| (file.path(), file.metadata().unwrap().ino()))
        .collect();
    files.sort();
    files
}

#[test]
fn compiled_code_is_cached_by_content() {
    let home = home_with("p.wasm", greeter().wasm());
    let first = greet_with_own_cache(&home);
    assert_eq!(first.len(), 1);

    home.write("renamed.wasm", greeter().wasm());
    home.add_rule(Rule::new("greets").plugin("renamed.wasm"));
    assert_eq!(greet_with_own_cache(&home), first);

    home.write("renamed.wasm", greeter().logging("changed").wasm());
    assert_eq!(greet_with_own_cache(&home).len(), 2);
}

#[test]
fn a_damaged_or_unusable_cache_costs_only_a_compile() {
    let home = home_with("p.wasm", greeter().wasm());
    let (cached, _) = greet_with_own_cache(&home).remove(0);
    let whole = fs::read(&cached).unwrap();
    let mut corrupted = whole.clone();
    corrupted[whole.len() / 8..whole.len() / 2].fill(0xff);
    for damaged in [&whole[..100], &corrupted] {
        fs::write(&cached, damaged).unwrap();
        greet_with_own_cache(&home);
        assert!(fs::read(&cached).unwrap() != damaged, "the damaged file was kept");
    }

    home.write_home("a-file", "");
    let mut command = home.command(&["run", "rules", "--events", "-", "--cache-dir", "a-file/cache"]);
    Process::run(&mut command, &added().to_string()).succeeds().prints(&["hello"]);
}

#[test]
fn compiled_code_is_never_taken_from_the_rules_directory() {
    let home = home_with("p.wasm", greeter().wasm());
    let (cached, _) = greet_with_own_cache(&home).remove(0);

    home.write("p.wasm", fs::read(cached).unwrap());

    home.check().exits(1).prints(&["p.wasm"]);
    home.kreflex(&["run", "rules", "--cache-dir", "rules/cache"]).fails_with_line(&["--cache-dir"]);
}
