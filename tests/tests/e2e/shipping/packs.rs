//! `kreflex pack`, and its output as a mounted volume.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

/// Does to the rules folder what the kubelet does for a projected volume of the namespace's ConfigMaps.
fn project(world: &World) {
    let files: Vec<_> = world.api.list("v1", "ConfigMap").iter().flat_map(files_of).collect();
    update_volume(&world.path("rules"), &files);
}

#[test]
fn packs_with_nested_folders_and_outside_plugins_share_a_projected_volume() {
    let world = World::new();
    let layout = [
        ("one/a/rule.yaml", "a", "p.wasm", "one/a/p.wasm", echo("a")),
        ("one/b/rule.yaml", "b", "p.wasm", "one/b/p.wasm", heavy_echo("b", 1_500_000)),
        ("one/c/test.yaml", "c", "../../x/target/p.wasm", "x/target/p.wasm", echo("c")),
        ("two/a/rule.yaml", "d", "p.wasm", "two/a/p.wasm", heavy_echo("d", 1_500_000)),
    ];
    for (file, name, written, place, plugin) in &layout {
        world.write_home(file, rule(&world, name).plugin(written).to_string());
        world.write_home(place, plugin);
    }
    for name in ["one", "two"] {
        apply(&world, &pack(&world, name, name).says(&[&format!("must list {name}.part-1, {name}")]).stdout);
    }
    project(&world);

    let host = world.start();

    assert_eq!(names(&host), ["a", "b", "c", "d"]);
    for (_, name, written, _, plugin) in &layout {
        assert_eq!(host.rule(name)["plugins"], json!([{"path": written, "sha256": sha256(plugin)}]));
    }
}

#[test]
fn a_mounted_update_loads_only_once_all_its_parts_are_there() {
    let world = World::new();
    let [first, second] = ["v1", "v2"].map(|version| heavy_echo(version, 2_500_000));
    apply(&world, &pack_echo(&world, &first).concat());
    project(&world);
    let host = world.start();

    let update = pack_echo(&world, &second);
    apply(&world, &update[1..].concat());
    project(&world);
    let message = host.wait_for_state("echo", "Degraded");
    assert!(message.contains("part 1 of 3") && message.contains("is missing"), "{message}");
    assert_eq!(world.echo_version("ServiceAccount"), "v1");

    apply(&world, &update[0]);
    project(&world);
    host.wait_for_plugin("echo", &second);
    assert_eq!(world.echo_version("ServiceAccount"), "v2");
}

#[test]
fn the_output_depends_on_content_alone() {
    let outputs = ["here", "some/where else"].map(|folder| {
        let site = Site::default();
        site.write_home(&format!("{folder}/p.wasm"), echo("v1"));
        site.write_home(&format!("{folder}/r.yaml"), Rule::new("r").plugin("p.wasm").to_string());
        site.kreflex(&["pack", site.path(folder).to_str().unwrap(), "--name", "123", "--namespace", "no"])
            .succeeds()
            .stdout
    });

    assert_eq!(outputs[0], outputs[1]);
    assert!(outputs[0].contains("  name: \"123\"\n  namespace: \"no\"\n"), "{}", outputs[0]);
}

#[test]
fn rule_files_reach_the_cluster_byte_for_byte() {
    let world = World::new();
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
        world.write(&format!("{n}.yaml"), text);
    }

    apply(&world, &pack(&world, "rules", "demo").stdout);

    let map = world.api.get(&config_map("demo")).unwrap();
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
fn it_asks_for_server_side_apply_when_plain_apply_would_fail() {
    let world = World::new();
    world.add_rule(Rule::new("r").plugin("p.wasm"));
    for (size, fits) in [(185_000, true), (200_000, false)] {
        world.write("p.wasm", heavy_echo("v1", size));
        let packed = pack(&world, "rules", "demo");
        assert_eq!(!packed.stderr.contains("kubectl apply --server-side"), fits);
        assert_eq!(kubectl(&world, &["apply", "-f", "-"], &packed.stdout).code == Some(0), fits);
    }
}

#[test]
fn secrets_beside_the_rules_stay_behind() {
    let site = Site::default();
    let rule = Rule::new("r").endpoint("chat", json!({"url": {"file": "chat-url"}}));
    site.write("all.yaml", format!("kind: Secret\nstringData: {{password: hunter2}}\n---\n{rule}"));
    site.write("chat-url", "https://chat.example/hunter2");
    site.write("values.yaml", "password: hunter2");

    let packed = pack(&site, "rules", "demo").says(&["demo_all.yaml", "rules/chat-url, which is not packed"]);

    assert!(!packed.text().contains("hunter2"), "{}", packed.stdout);
}

#[test]
fn nothing_is_printed_unless_every_rule_loads() {
    let site = Site::default();
    site.add_rule(Rule::new("good"));
    site.add_rule(Rule::new("bad").plugin("p.wasm"));
    site.write("p.wasm", &echo("v1")[..40]);

    let refused = site.kreflex(&["pack", "rules", "--name", "demo"]).says(&["bad.yaml", "p.wasm"]);

    assert_eq!(refused.fails_with_line(&["nothing was packed"]).stdout, "");
    site.kreflex(&["pack", "rules", "--name", "a\nb: c"]).exits(2).says(&["lower-case letters"]);
}
