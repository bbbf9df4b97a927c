//! What is on disk loads only if it is whole and wanted.

use super::*;

#[test]
#[cfg(target_os = "linux")]
fn half_a_file_is_not_loaded_however_long_its_writer_pauses() {
    use std::io::Write;

    let env = TestEnv::new();
    let half = format!(
        "apiVersion: kreflex.dev/v1\nkind: Rule\nmetadata: {{name: slow}}\nspec:\n  endpoints: {{sink: {{url: '{}'}}}}\n  triggers: [{{actions: [{}]}}]\n  sources:\n    - watch:\n        kind: ConfigMap\n        namespaces: [{}]\n",
        env.endpoint.url(),
        forward_event(),
        env.namespace
    );
    let begin = || {
        let mut file = std::fs::File::create(env.path("rules/slow.yaml")).unwrap();
        file.write_all(half.as_bytes()).unwrap();
        file
    };
    env.add_rule(env.rule("all"));

    // The first writer is older than the host.
    let mut file = begin();
    let host = env.start();
    assert_eq!(host.rule("slow"), Value::Null);
    file.write_all(b"        names: [first]\n").unwrap();
    drop(file);
    host.wait_for_state("slow", "Running");

    let mut file = begin();
    assert!(host.wait_for_state("slow", "Degraded").contains("still open for writing"));
    env.add_rule(env.rule("other"));
    host.wait_for_state("other", "Running");
    env.api.create(config_map("unwanted"));
    env.api.create(config_map("first"));
    env.expect(&host, "slow", &["Added first"]);
    file.write_all(b"        names: [second]\n").unwrap();
    drop(file);
    host.wait_for_state("slow", "Running");
}

#[test]
fn a_key_that_a_pack_no_longer_lists_is_not_loaded() {
    let home = HomeDir::default();
    let unpack = || {
        let pack = home.kreflex(&["pack", "rules", "--name", "team"]).succeeds().stdout;
        let (_, files) = pack.split_once("data:\n").unwrap();
        for file in format!("\n{files}").split("\n  team").skip(1) {
            let (name, text) = file.split_once('\n').unwrap();
            home.write_home(&format!("mounted/team{}", name.split_once(':').unwrap().0), text);
        }
    };
    std::fs::create_dir(home.path("mounted")).unwrap();
    home.add_rule(Rule::new("kept"));
    home.add_rule(Rule::new("removed"));
    unpack();
    home.write_home("mounted/by_hand.yaml", Rule::new("by-hand").to_string());
    home.kreflex(&["check", "--offline", "mounted"]).succeeds().prints(&["3 rules checked"]);

    home.remove("removed.yaml");
    unpack();

    let checked = home.kreflex(&["check", "--offline", "mounted"]).succeeds();
    checked.prints(&["2 rules checked", "team_removed.yaml", "no longer lists it"]);
}
