//! Scripts and their imports in packs, mounted ConfigMaps and registries.

use super::*;

const IMPORT: &str = r#"import { version } from "./lib/version.js""#;

/// `mount` puts a version of the script into the rules directory.
fn expect_start_and_reload(env: &TestEnv, mount: impl Fn(&str)) {
    mount("1");
    let _host = env.start();
    wait_for_version(env, "1");

    mount("2");
    wait_for_version(env, "2");
}

#[test]
fn a_pack_has_the_imports_of_files_and_of_inline_scripts() {
    for trigger in [json!({"plugin": "hook.js"}), json!({"script": echo(IMPORT)})] {
        let env = TestEnv::new();
        env.write_home("source/hook.js", echo(IMPORT));
        env.write_home("source/rule.yaml", env.rule("all").spec(json!({"triggers": [trigger]})).to_string());
        let mount = |version: &str| {
            env.write_home("source/lib/version.js", format!("export const version = '{version}'"));
            let pack = env.kreflex(&["pack", "source", "--name", "rules", "-n", &env.namespace]).succeeds().stdout;
            Process::run(env.cluster.kubectl().args(["apply", "--server-side", "-f", "-"]), &pack).succeeds();
            update_volume(&env.path("rules"), &files_of(&env.api.get(&config_map("rules")).unwrap()));
        };
        expect_start_and_reload(&env, mount);
    }
}

#[test]
fn plain_files_of_a_mounted_config_map_import_each_other() {
    let env = TestEnv::new();
    let mount = |version: &str| {
        let files = [
            ("rule.yaml", env.rule("all").plugin("hook.js").to_string()),
            ("hook.js", echo(r#"import { version } from "./version.js""#)),
            ("version.js", format!("export const version = '{version}'")),
        ];
        update_volume(&env.path("rules"), &files.map(|(name, text)| (name.to_owned(), text.into_bytes())));
    };
    expect_start_and_reload(&env, mount);
}

#[test]
fn a_pushed_script_runs_with_its_imports() {
    let (env, registry) = (TestEnv::new(), Registry::public());
    env.write_home("source/hook.js", echo(IMPORT));
    let push = || env.kreflex(&["push", "source/hook.js", &registry.reference("team/hook:1")]);
    push().exits(1).prints(&["cannot import `./lib/version.js`"]);
    env.write_home("source/lib/version.js", "export const version = '1'");

    env.add_rule(env.rule("all").plugin(push().succeeds().stdout.trim()));

    let _host = env.start();
    wait_for_version(&env, "1");
}
