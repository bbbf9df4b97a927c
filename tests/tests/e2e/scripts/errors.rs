//! A mistake in a script is shown where its author made it.

use super::*;

#[test]
fn an_inline_script_has_its_position_in_the_yaml() {
    let home = HomeDir::default();
    let write = |body: &str| {
        let head = "# first\n---\napiVersion: kreflex.dev/v1\nkind: Rule\nmetadata: {name: all}\nspec:\n  sources: [{watch: {kind: cm}}]";
        let script = format!("    - script: |\n\n        export function trigger() {{\n\n          {body}\n        }}");
        home.write("my rule.yaml", format!("{head}\n  triggers:\n{script}\n").replace('\n', "\r\n"));
    };

    write("let x = ;");
    home.check().exits(1).prints(&["my rule.yaml:9: script at line 9: SyntaxError", "(my rule.yaml:13:19)"]);
    write("throw new Error(`no ${1 + 1}`);");
    home.replay(&[added("a")]).exits(1).prints(&["Error: no 2 (my rule.yaml:13:"]);
}

#[test]
fn what_a_script_lacks_is_named_with_what_to_do() {
    for (script, words) in [
        ("\n  import fs from 'node:fs';", &["cannot import `node:fs` (hook.js:2:18)", "`config`"][..]),
        ("import _ from 'lodash';", &["`lodash`", "kreflex build"]),
        ("import './util';", &["with their extension"]),
        ("import './absent.js';", &["there is no such file"]),
        ("import { quer } from 'kreflex-sdk';", &["'quer'", "kreflex-sdk"]),
        ("module.exports = {};", &["use `export` (hook.js:1:1)"]),
        ("export default () => [];", &["it exports no handler"]),
        ("export const filter = () => true;", &["does not export `trigger`, only `filter`"]),
        ("import { query } from 'kreflex-sdk'; query.state('k');", &["query inside filter or trigger", "hook.js:1"]),
    ] {
        home_with(script).check().exits(1).prints(words);
    }
    let home = home_with("export async function trigger() {\n  await 1;\n  await fetch('x');\n}");
    home.replay(&[added("a")]).exits(1).prints(&["`query.http`", "(hook.js:3:"]);
}

#[test]
fn an_import_cannot_leave_the_rules_directory() {
    for path in ["../outside.js", "./link.js", "./lib/../../outside.js"] {
        let home = home_with(&format!("import '{path}'; export function trigger() {{}}"));
        let outside = home.write_home("outside.js", "throw 'read'");
        std::os::unix::fs::symlink(outside, home.path("rules/link.js")).unwrap();
        home.check().exits(1).prints(&["it is outside the rules directory"]);
    }
}

#[test]
fn a_rule_in_a_subdirectory_imports_from_above_in_run_and_in_test() {
    let home = HomeDir::default();
    home.write("shared.js", r#"export const trigger = () => [{log: {message: "shared"}}];"#);
    home.write(
        "team/rule.yaml",
        Rule::new("all").spec(json!({"triggers": [{"script": "export * from '../shared.js'"}]})).to_string(),
    );
    let case = json!({"name": "a", "object": config_map("a"), "expect": {"actions": [{"log": {"message": "shared"}}]}});
    home.write("team/rule.test.yaml", json!({"cases": [case]}).to_string());

    home.replay(&[added("a")]).succeeds().prints(&["shared"]);
    home.kreflex(&["test", "rules"]).succeeds();
}
