//! `--events` takes what kubectl prints.

use kreflex_e2e::*;

fn replayed(env: &TestEnv, recording: &str) -> Vec<String> {
    env.write_home("recording.json", recording);
    let actions = env.kreflex(&["run", "rules", "--events", "recording.json"]).succeeds().json_lines();
    actions
        .iter()
        .map(|line| format!("{} {}", line.text("/type"), line.text("/object").rsplit('/').next().unwrap()))
        .collect()
}

#[test]
fn lists_and_single_objects_are_added() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    for name in ["a", "b", "c"] {
        env.api.create(config_map(name));
    }
    let printed = |line: &str| Process::run(env.cluster.kubectl().args(line.split(' ')), "").succeeds().stdout;
    let get = |rest: &str| printed(&format!("get configmaps -n {} -o json {rest}", env.namespace));
    let from_server = printed(&format!("get --raw /api/v1/namespaces/{}/configmaps", env.namespace));

    for recording in [get("--chunk-size=2"), ["a", "b", "c"].map(get).concat(), from_server] {
        assert_eq!(replayed(&env, &recording), ["Added a", "Added b", "Added c"]);
    }
    assert_eq!(replayed(&env, &get("--selector=none")), [] as [&str; 0]);
}

#[test]
fn a_watch_is_read_with_or_without_its_event_types() {
    for flags in
        [&["--chunk-size=2"][..], &["--chunk-size=2", "--output-watch-events"], &["--output-watch-events"], &[]]
    {
        let env = TestEnv::new();
        env.add_rule(env.rule("all").cel("oldObject == null || !has(oldObject.data)"));
        let [a, ..] = ["a", "b", "c"].map(|name| env.api.create(config_map(name)));
        let watch = Process::spawn(
            env.cluster.kubectl().args(["get", "cm", "-w", "-o", "json", "-n", &env.namespace]).args(flags),
        );
        let has_printed = |text: &str| watch.stdout().concat().replace(' ', "").contains(text);
        wait_until("the list", || has_printed(r#""name":"c""#));

        env.api.patch(&a, data("changed"));
        wait_until("the change", || has_printed("changed") && watch.stdout().last().unwrap().starts_with(['{', '}']));

        assert_eq!(
            replayed(&env, &watch.stdout().join("\n")),
            ["Added a", "Added b", "Added c", "Modified a"],
            "{flags:?}"
        );
    }
}
