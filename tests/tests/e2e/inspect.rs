//! `kreflex inspect` and `kreflex completions`.

use std::process::Command;

use kreflex_e2e::*;

fn inspect(bytes: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let home = HomeDir::default();
    home.write_home("p.wasm", bytes);
    home.kreflex(&[&["inspect", "p.wasm"], flags].concat())
}

/// The plugin, with a custom section of 2 MiB.
fn padded(mut byte: impl FnMut() -> u8) -> Vec<u8> {
    let mut wasm = Plugin::echo("v1").wasm();
    wasm.extend([0, 0x80, 0x80, 0x80, 0x01, 0]);
    wasm.extend((1..2 << 20).map(|_| byte()));
    wasm
}

#[test]
fn each_form_is_told_apart() {
    for (form, name, import, export) in [
        (Form::Module, "core module", "kreflex:plugin/host@1.0.0", "trigger"),
        (Form::Component, "component", "kreflex:plugin/host@1.0.0", "trigger"),
        (Form::Command, "WASI command", "wasi_snapshot_preview1", "_start"),
    ] {
        let wasm = Plugin::echo("v1").form(form).without_export("filter").wasm();
        let report = inspect(&wasm, &["--json"]).succeeds().json();
        let serves = if form == Form::Command { json!(["filter", "trigger"]) } else { json!(["trigger"]) };
        assert_eq!(
            json!([report["form"], report["servesAs"], report["size"], report["sha256"], report["functionNames"]]),
            json!([name, serves, wasm.len(), sha256(&wasm), true])
        );
        assert!(report["imports"].get(import).is_some(), "{report:#}");
        assert!(report["exports"].as_array().unwrap().contains(&json!(export)), "{report:#}");
        inspect(zstd::encode_all(&wasm[..], 1).unwrap(), &[]).succeeds().prints(&[name, import, "fits in one"]);
    }
}

#[test]
fn inspect_says_how_a_large_plugin_fits_config_maps() {
    let mut random = fastrand::Rng::with_seed(1);
    inspect(padded(|| 0), &[]).succeeds().prints(&["fits in one when compressed"]);
    inspect(padded(|| random.u8(..)), &[]).succeeds().prints(&["does not fit", "over 3"]);
}

#[test]
fn a_plugin_that_the_host_refuses_is_still_shown() {
    inspect(Plugin::echo("v1").importing("env", "system").wasm(), &[]).exits(1).prints(&["Refused", "env: system"]);
    inspect("(module (func))", &[]).exits(1).prints(&["exports none of", "stripped"]);
    inspect(&Plugin::echo("v1").wasm()[..100], &[]).fails_with_line(&["p.wasm", "truncated"]);
    inspect("hello", &[]).fails_with_line(&["not WebAssembly"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let home = HomeDir::default();
    let script = home.kreflex(&["completions", "bash"]).succeeds().stdout;
    let ask = r#"
        ask() { COMP_WORDS=(kreflex "$@") COMP_CWORD=$#; _kreflex kreflex "${!#}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[@]}"; }
        ask insp; ask test --upd"#;
    assert_eq!(Process::run(&mut Command::new("bash"), &format!("{script}{ask}\n")).stdout, "inspect\n--update");
    home.kreflex(&["completions", "zsh"]).succeeds().prints(&["#compdef kreflex"]);
    home.kreflex(&["completions", "dos"]).exits(2);
}
