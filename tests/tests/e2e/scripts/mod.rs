//! JavaScript plugins that need no build.

mod errors;
mod limits;
mod projects;
mod shipping;

use kreflex_e2e::*;

fn added(name: &str) -> Value {
    json!({"type": "Added", "object": config_map(name)})
}

/// A home whose rule has `hook.js` as its trigger.
fn home_with(script: &str) -> HomeDir {
    let home = HomeDir::default();
    home.write("hook.js", script);
    home.add_rule(Rule::new("all").plugin("hook.js").spec(json!({"limits": {"timeout": "1m"}})));
    home
}

/// The values of the `setState` actions that a replay has printed.
fn values(replay: &Finished) -> Vec<Value> {
    replay.json_lines().into_iter().map(|mut line| line["action"]["setState"]["value"].take()).collect()
}

/// A script that posts each event to the endpoint `sink`, with the `version` that `import` brings.
fn echo(import: &str) -> String {
    format!(
        r#"{import}; export const trigger = (event) => [{{http: {{endpoint: "sink", body: {{...event, version}}}}}}];"#
    )
}

#[track_caller]
fn wait_for_version(env: &TestEnv, version: &str) {
    wait_until(&format!("the script's version {version}"), || {
        let name = format!("probe-{}", fastrand::u64(..));
        env.api.create(config_map(&name));
        env.endpoint.wait_for("all", &format!("Added {name}"))["version"] == version
    });
}

#[test]
fn an_edit_of_an_import_reloads_and_a_broken_one_leaves_the_last_version() {
    let env = TestEnv::new();
    let script = echo(r#"import { version } from "./lib/version.mjs""#);
    env.write("hook.js", &script);
    env.write("lib/version.mjs", r#"export const version = "1";"#);
    env.add_rule(env.rule("all").plugin("hook.js"));
    let host = env.start();
    wait_for_version(&env, "1");

    env.write("lib/version.mjs", "\u{feff}// \r\nexport const version = '2';\r\n");
    wait_for_version(&env, "2");

    env.write("lib/version.mjs", "\nexport const version = ;");
    assert!(host.wait_for_state("all", "Degraded").contains("(lib/version.mjs:2:24)"));
    wait_for_version(&env, "2");

    let alone = echo("const version = '3'");
    env.write("hook.js", &alone);
    host.wait_for_plugin("all", alone.as_bytes());
}

#[test]
fn an_inline_script_is_a_filter_and_an_async_trigger_with_queries_and_config() {
    let env = TestEnv::new();
    env.api.create(service_account("robot"));
    let trigger = r#"
        import { query } from "kreflex-sdk";
        const kind = await Promise.resolve("ServiceAccount");
        export async function trigger(event) {
            const names = await Promise.all(query.list({ apiVersion: "v1", kind }).map(async (it) => it.metadata.name));
            console.log(`${event.config.greeting} ${names}`);
            return [{ http: { endpoint: "sink", body: event } }];
        }"#;
    let rule = env.rule("all").spec(json!({"triggers": [{"script": trigger, "config": {"greeting": "hello"}}]}));
    let filter = json!({"script": "export const filter = async ({ object }) => object.metadata.name !== 'skip'"});
    env.add_rule(
        rule.filter(filter).allow(json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [env.namespace]})),
    );
    let host = env.start();

    for name in ["skip", "a"] {
        env.api.create(config_map(name));
    }

    env.expect(&host, "all", &["Added a"]);
    host.wait_for_log("hello robot");
}

#[test]
fn rules_that_share_a_script_share_no_state() {
    let home =
        home_with(r#"globalThis.calls ??= 0; export const trigger = () => [{setState: {key: "k", value: ++calls}}];"#);
    home.add_rule(Rule::new("other").plugin("hook.js").spec(json!({"limits": {"timeout": "1m"}})));

    assert_eq!(values(&home.replay(&[added("a"), added("b")]).succeeds()), [1, 1, 2, 2]);
}

#[test]
fn the_engine_is_compiled_once_and_only_for_a_script() {
    let home = HomeDir::default();
    let compiled = || {
        Process::run(home.command(&["check", "--offline", "rules"]).env("KREFLEX_CACHE_DIR", home.path("cache")), "")
            .succeeds();
        let files = std::fs::read_dir(home.path("cache")).into_iter().flatten();
        files.filter(|file| file.as_ref().unwrap().path().extension().unwrap() == "cwasm").count()
    };
    home.add_rule(Rule::new("plain"));
    assert_eq!(compiled(), 0);

    for name in ["a", "b"] {
        home.add_rule(Rule::new(name).then(json!({"script": format!("export const trigger = () => '{name}'")})));
    }
    assert_eq!(compiled(), 1);
}
