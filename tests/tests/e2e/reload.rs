//! Changing rules and plugins while the host runs.

use std::fs;
use std::thread;

use kreflex_e2e::*;

fn echo(version: &str) -> Vec<u8> {
    Plugin::echo(version).wasm()
}

/// Starts a host whose rule `echo` runs version `v1` of `echo.wasm`.
fn start_echo(env: &TestEnv) -> Host {
    env.write("echo.wasm", echo("v1"));
    env.add_rule(env.rule("echo").plugin("echo.wasm"));
    env.start()
}

#[test]
fn a_plugin_is_reloaded_whether_it_is_replaced_by_a_rename_or_overwritten() {
    let env = TestEnv::new();
    let host = start_echo(&env);
    assert_eq!(env.echo_version("ConfigMap"), "v1");

    let component = Plugin::echo("v2").form(Form::Component).wasm();
    env.write("echo.wasm", &component);
    host.wait_for_plugin("echo", &component);
    assert_eq!(env.echo_version("ConfigMap"), "v2");

    // The same size and time as the version before it: only the content tells them apart.
    let path = env.path("rules/echo.wasm");
    let time = fs::metadata(&path).unwrap().modified().unwrap();
    let component = Plugin::echo("v3").form(Form::Component).wasm();
    fs::write(&path, &component).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
    host.wait_for_plugin("echo", &component);
    assert_eq!(env.echo_version("ConfigMap"), "v3");
}

#[test]
fn a_plugin_outside_the_rules_directory_is_reloaded_too() {
    let env = TestEnv::new();
    env.write_home("build/echo.wasm", echo("v1"));
    env.add_rule(env.rule("echo").plugin("../build/echo.wasm"));
    let host = env.start();

    env.write_home("build/echo.wasm", echo("v2"));

    host.wait_for_plugin("echo", &echo("v2"));
    assert_eq!(env.echo_version("ConfigMap"), "v2");
}

#[test]
fn a_half_written_or_missing_plugin_leaves_the_last_good_one_running() {
    let env = TestEnv::new();
    let host = start_echo(&env);
    let next = echo("v2");

    fs::write(env.path("rules/echo.wasm"), &next[..next.len() / 2]).unwrap();
    assert!(host.wait_for_state("echo", "Degraded").contains("echo.wasm"));
    assert_eq!(host.rule("echo")["plugins"][0]["sha256"], sha256(&echo("v1")));
    assert_eq!(env.echo_version("ConfigMap"), "v1");
    assert_eq!(host.get("/readyz").0, 200);

    fs::write(env.path("rules/echo.wasm"), &next).unwrap();
    host.wait_for_plugin("echo", &next);
    assert_eq!(host.rule("echo")["message"], "");

    env.remove("echo.wasm");
    host.wait_for_state("echo", "Degraded");
    assert_eq!(env.echo_version("ConfigMap"), "v2");
}

#[test]
fn a_broken_rule_file_leaves_the_last_good_version_running() {
    let env = TestEnv::new();
    let host = start_echo(&env);
    let good = env.rule("echo").plugin("echo.wasm").to_string();

    for broken in [&good[..good.len() / 2], &good.replace("triggers", "trigers")] {
        env.write("echo.yaml", broken);
        assert!(host.wait_for_state("echo", "Degraded").contains("echo.yaml"));
        assert_eq!(env.echo_version("ConfigMap"), "v1");
        env.write("echo.yaml", &good);
        host.wait_for_state("echo", "Running");
    }
}

#[test]
fn a_reload_takes_effect_whole_or_not_at_all() {
    let env = TestEnv::new();
    let host = start_echo(&env);
    env.write("v2.wasm", echo("v2"));

    env.add_rule(env.rule("echo").filter(json!({"plugin": "late.wasm"})).plugin("v2.wasm"));
    host.wait_for_state("echo", "Degraded");
    assert_eq!(env.echo_version("ConfigMap"), "v1");

    env.write("late.wasm", echo("filter"));
    host.wait_for_state("echo", "Running");
    assert_eq!(env.echo_version("ConfigMap"), "v2");
}

#[test]
fn rules_come_change_and_go_without_restarting_a_watch() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.write("echo.wasm", echo("v1"));
    env.add_rule(env.rule("echo").plugin("echo.wasm"));
    let host = env.launch().args(&["--watch-timeout", "10m"]).start();
    proxy.wait_for_open_watches(1);
    let calls = || proxy.count(|request| request.path().ends_with("/configmaps"));
    let calls_at_start = calls();

    env.write("v2.wasm", echo("v2"));
    env.add_rule(env.rule("echo").cel("object.metadata.name != 'a'").plugin("v2.wasm"));
    host.wait_for_plugin("echo", &echo("v2"));
    env.write("new/dir/added.yaml", env.rule("added").to_string());
    host.wait_for_state("added", "Running");
    env.api.create(config_map("a"));
    env.expect(&host, "added", &["Added a"]);

    env.remove("new/dir/added.yaml");
    wait_until("the rule to go", || host.rule("added").is_null());
    env.api.create(config_map("b"));
    env.expect(&host, "echo", &["Added b"]);
    assert_eq!(env.endpoint.events("added").len(), 1);
    assert_eq!(calls(), calls_at_start);
}

#[test]
fn a_rule_that_moves_or_vanishes_briefly_misses_nothing() {
    let env = TestEnv::new();
    env.add_rule(env.rule("moves"));
    let host = env.start();

    env.remove("moves.yaml");
    wait_until("the rule to go", || host.rule("moves").is_null());
    env.api.delete(&env.api.create(config_map("a")));
    env.write("elsewhere.yaml", env.rule("moves").to_string());
    env.expect(&host, "moves", &["Added a", "Deleted a"]);

    fs::rename(env.path("rules/elsewhere.yaml"), env.path("rules/third.yaml")).unwrap();
    env.api.create(config_map("b"));
    env.expect(&host, "moves", &["Added a", "Deleted a", "Added b"]);
}

#[test]
fn a_rule_that_stays_away_is_forgotten_but_its_dead_letters_are_not() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.endpoint.respond_in_order([Response::status(400)]);
    env.add_rule(env.rule("leaves"));
    let host = env.launch().args(&["--forget-after", "1s"]).start();
    env.api.create(config_map("refused"));
    env.wait_for_dead_letters("leaves", 1);

    env.remove("leaves.yaml");
    proxy.wait_for_open_watches(0);
    env.api.create(config_map("unseen"));
    env.wait_for_dead_letters("leaves", 1);

    env.add_rule(env.rule("leaves"));
    host.wait_for_state("leaves", "Running");
    env.api.create(config_map("sentinel"));
    env.expect(&host, "leaves", &["Added sentinel"]);
}

/// Updates the rules directory as the kubelet updates a mounted ConfigMap.
fn mount(env: &TestEnv, version: &str) {
    let plugin = format!("{version}.wasm");
    let rule = env.rule("echo").plugin(&plugin).to_string();
    update_volume(&env.path("rules"), &[("echo.yaml".into(), rule.into()), (plugin, echo(version))]);
}

#[test]
fn a_mounted_config_map_is_swapped_through_its_data_link() {
    let env = TestEnv::new();
    mount(&env, "v1");
    let host = env.start();

    for version in ["v2", "v3", "v4"] {
        mount(&env, version);
        host.wait_for_plugin("echo", &echo(version));
        assert_eq!(env.echo_version("ConfigMap"), version);
    }
    assert_eq!(host.rules().len(), 1);
}

#[test]
fn twenty_reloads_under_load_lose_and_double_nothing() {
    let env = TestEnv::new();
    let objects = ["a", "b", "c", "d"].map(|name| env.api.create(config_map(name)));
    let host = start_echo(&env);

    let reload = || {
        for number in 2..=21 {
            let version = format!("v{number}");
            let plugin = Plugin::echo(&version).form(Form::ALL[number % 3]).wasm();
            env.write("echo.wasm", &plugin);
            let rule = env.rule("echo").cel(&format!("{number} > 0"));
            env.add_rule(rule.filter(json!({"plugin": "echo.wasm"})).plugin("echo.wasm"));
            host.wait_for_plugin("echo", &plugin);
            wait_until("the new version to act", || {
                env.endpoint.requests().iter().any(|request| request.path()[1..] == version)
            });
        }
    };
    let rounds = thread::scope(|scope| {
        let reloader = scope.spawn(reload);
        let mut rounds = 0;
        while !reloader.is_finished() {
            for object in &objects {
                env.api.patch(object, data(rounds));
            }
            rounds += 1;
            wait_until("the host to keep up", || env.endpoint.accepted() + 100 > rounds * objects.len());
        }
        rounds
    });

    let wanted: Vec<_> =
        objects.iter().flat_map(|object| vec![format!("Modified {}", object.name()); rounds]).collect();
    for (number, event) in env.expect(&host, "echo", &wanted).iter().enumerate() {
        assert_eq!(event["object"]["data"]["value"], (number % rounds).to_string());
    }
}
