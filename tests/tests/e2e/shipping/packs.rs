//! `kreflex pack`, and its output as a mounted volume.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

/// Does to the rules directory what the kubelet does for a projected volume of the namespace's ConfigMaps.
fn project(env: &TestEnv) {
    let files: Vec<_> = env.api.list("v1", "ConfigMap").iter().flat_map(files_of).collect();
    update_volume(&env.path("rules"), &files);
}

#[test]
fn packs_with_nested_directories_and_outside_plugins_share_a_projected_volume() {
    let env = TestEnv::new();
    let layout = [
        ("one/a/rule.yaml", "a", "p.wasm", "one/a/p.wasm", echo("a")),
        ("one/b/rule.yaml", "b", "p.wasm", "one/b/p.wasm", heavy_echo("b", 1_500_000)),
        ("one/c/test.yaml", "c", "../../x/target/p.wasm", "x/target/p.wasm", echo("c")),
        ("two/a/rule.yaml", "d", "p.wasm", "two/a/p.wasm", heavy_echo("d", 1_500_000)),
    ];
    for (file, name, written, plugin_path, plugin) in &layout {
        env.write_home(file, rule(&env, name).plugin(written).to_string());
        env.write_home(plugin_path, plugin);
    }
    for name in ["one", "two"] {
        apply(&env, &pack(&env, name, name).prints(&[&format!("must list {name}.part-1, {name}")]).stdout);
    }
    project(&env);

    let host = env.start();

    assert_eq!(names(&host), ["a", "b", "c", "d"]);
    for (_, name, written, _, plugin) in &layout {
        assert_eq!(host.rule(name)["plugins"], json!([{"path": written, "sha256": sha256(plugin)}]));
    }
}

#[test]
fn a_mounted_update_loads_only_once_all_its_parts_are_there() {
    let env = TestEnv::new();
    let [first, second] = ["v1", "v2"].map(|version| heavy_echo(version, 2_500_000));
    apply(&env, &pack_echo(&env, &first).concat());
    project(&env);
    let host = env.start();

    let update = pack_echo(&env, &second);
    apply(&env, &update[1..].concat());
    project(&env);
    let message = host.wait_for_state("echo", "Degraded");
    assert!(message.contains("part 1 of 3") && message.contains("is missing"), "{message}");
    assert_eq!(env.echo_version("ServiceAccount"), "v1");

    apply(&env, &update[0]);
    project(&env);
    host.wait_for_plugin("echo", &second);
    assert_eq!(env.echo_version("ServiceAccount"), "v2");
}

#[test]
fn the_output_depends_on_content_alone() {
    let outputs = ["here", "some/where else"].map(|dir| {
        let home = HomeDir::default();
        home.write_home(&format!("{dir}/p.wasm"), echo("v1"));
        home.write_home(&format!("{dir}/r.yaml"), Rule::new("r").plugin("p.wasm").to_string());
        home.kreflex(&["pack", home.path(dir).to_str().unwrap(), "--name", "123", "--namespace", "no"])
            .succeeds()
            .stdout
    });

    assert_eq!(outputs[0], outputs[1]);
    assert!(outputs[0].contains("  name: \"123\"\n  namespace: \"no\"\n"), "{}", outputs[0]);
}

#[test]
fn rule_files_reach_the_cluster_byte_for_byte() {
    let env = TestEnv::new();
    let forms: [fn(&str) -> String; 6] = [
        |rule| rule.to_owned(),
        |rule| format!("\n  # {{{{ \"größe\" }}}} $HOME\t \n---\n{rule}\n\n\n"),
        |rule| format!("  {rule}\n  \n"),
        |rule| format!("{rule}\n...\n"),
        |rule| rule.replace('\n', "\r\n"),
        |rule| format!("\u{feff}{rule}\n# \u{2028}\n"),
    ];
    let texts: Vec<_> = forms.iter().zip(0..).map(|(form, n)| form(&Rule::new(&format!("r{n}")).to_string())).collect();
    for (n, text) in texts.iter().enumerate() {
        env.write(&format!("{n}.yaml"), text);
    }

    apply(&env, &pack(&env, "rules", "demo").stdout);

    let map = env.api.get(&config_map("demo")).unwrap();
    assert_eq!(map["metadata"]["labels"], json!({"kreflex.dev/rules": "true", "kreflex.dev/pack": "demo"}));
    for (text, n) in texts.iter().zip(0..) {
        let key = format!("demo_{n}.yaml");
        if n < 4 {
            assert_eq!(map["data"][key], *text);
        } else {
            assert_eq!(map["binaryData"][key], BASE64_STANDARD.encode(text));
        }
    }
}

#[test]
fn pack_asks_for_server_side_apply_when_plain_apply_would_fail() {
    let env = TestEnv::new();
    env.add_rule(Rule::new("r").plugin("p.wasm"));
    for (size, fits) in [(185_000, true), (200_000, false)] {
        env.write("p.wasm", heavy_echo("v1", size));
        let packed = pack(&env, "rules", "demo");
        assert_eq!(!packed.stderr.contains("kubectl apply --server-side"), fits);
        assert_eq!(kubectl(&env, &["apply", "-f", "-"], &packed.stdout).code == Some(0), fits);
    }
}

#[test]
fn secrets_beside_the_rules_stay_behind() {
    let home = HomeDir::default();
    let rule = Rule::new("r").endpoint("chat", json!({"url": {"file": "chat-url"}}));
    home.write("all.yaml", format!("kind: Secret\nstringData: {{password: hunter2}}\n---\n{rule}"));
    home.write("chat-url", "https://chat.example/hunter2");
    home.write("values.yaml", "password: hunter2");

    let packed = pack(&home, "rules", "demo").prints(&["demo_all.yaml", "rules/chat-url, which is not packed"]);

    assert!(!packed.text().contains("hunter2"), "{}", packed.stdout);
}

#[test]
fn nothing_is_printed_unless_every_rule_loads() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("good"));
    home.add_rule(Rule::new("bad").plugin("p.wasm"));
    home.write("p.wasm", &echo("v1")[..40]);

    let refused = home.kreflex(&["pack", "rules", "--name", "demo"]).prints(&["bad.yaml", "p.wasm"]);

    assert_eq!(refused.fails_with_line(&["nothing was packed"]).stdout, "");
    home.kreflex(&["pack", "rules", "--name", "a\nb: c"]).exits(2).prints(&["lower-case letters"]);
}
