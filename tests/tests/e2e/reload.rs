//! Changing rules and plugins while the host runs.

use std::fs;
use std::thread;

use kreflex_e2e::*;

fn echo(version: &str) -> Vec<u8> {
    Plugin::echo(version).wasm()
}

/// Starts a host whose rule `echo` runs version `v1` of `echo.wasm`.
fn start_echo(world: &World) -> Host {
    world.write("echo.wasm", echo("v1"));
    world.add_rule(world.rule("echo").plugin("echo.wasm"));
    world.start()
}

#[test]
fn a_plugin_is_reloaded_whether_it_is_renamed_into_place_or_overwritten() {
    let world = World::new();
    let host = start_echo(&world);
    assert_eq!(world.echo_version("ConfigMap"), "v1");

    let component = Plugin::echo("v2").form(Form::Component).wasm();
    world.write("echo.wasm", &component);
    host.wait_for_plugin("echo", &component);
    assert_eq!(world.echo_version("ConfigMap"), "v2");

    // The same size and time as the version before it: only the content tells them apart.
    let path = world.path("rules/echo.wasm");
    let time = fs::metadata(&path).unwrap().modified().unwrap();
    let component = Plugin::echo("v3").form(Form::Component).wasm();
    fs::write(&path, &component).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
    host.wait_for_plugin("echo", &component);
    assert_eq!(world.echo_version("ConfigMap"), "v3");
}

#[test]
fn a_plugin_outside_the_rules_folder_is_reloaded_too() {
    let world = World::new();
    world.write_home("build/echo.wasm", echo("v1"));
    world.add_rule(world.rule("echo").plugin("../build/echo.wasm"));
    let host = world.start();

    world.write_home("build/echo.wasm", echo("v2"));

    host.wait_for_plugin("echo", &echo("v2"));
    assert_eq!(world.echo_version("ConfigMap"), "v2");
}

#[test]
fn a_half_written_or_missing_plugin_leaves_the_last_good_one_running() {
    let world = World::new();
    let host = start_echo(&world);
    let next = echo("v2");

    fs::write(world.path("rules/echo.wasm"), &next[..next.len() / 2]).unwrap();
    assert!(host.wait_for_state("echo", "Degraded").contains("echo.wasm"));
    assert_eq!(host.rule("echo")["plugins"][0]["sha256"], sha256(&echo("v1")));
    assert_eq!(world.echo_version("ConfigMap"), "v1");
    assert_eq!(host.get("/readyz").0, 200);

    fs::write(world.path("rules/echo.wasm"), &next).unwrap();
    host.wait_for_plugin("echo", &next);
    assert_eq!(host.rule("echo")["message"], "");

    world.remove("echo.wasm");
    host.wait_for_state("echo", "Degraded");
    assert_eq!(world.echo_version("ConfigMap"), "v2");
}

#[test]
fn a_broken_rule_file_leaves_the_last_good_version_running() {
    let world = World::new();
    let host = start_echo(&world);
    let good = world.rule("echo").plugin("echo.wasm").to_string();

    for broken in [&good[..good.len() / 2], &good.replace("triggers", "trigers")] {
        world.write("echo.yaml", broken);
        assert!(host.wait_for_state("echo", "Degraded").contains("echo.yaml"));
        assert_eq!(world.echo_version("ConfigMap"), "v1");
        world.write("echo.yaml", &good);
        host.wait_for_state("echo", "Running");
    }
}

#[test]
fn a_reload_takes_effect_whole_or_not_at_all() {
    let world = World::new();
    let host = start_echo(&world);
    world.write("v2.wasm", echo("v2"));

    world.add_rule(world.rule("echo").filter(json!({"plugin": "late.wasm"})).plugin("v2.wasm"));
    host.wait_for_state("echo", "Degraded");
    assert_eq!(world.echo_version("ConfigMap"), "v1");

    world.write("late.wasm", echo("filter"));
    host.wait_for_state("echo", "Running");
    assert_eq!(world.echo_version("ConfigMap"), "v2");
}

#[test]
fn rules_come_change_and_go_without_restarting_a_watch() {
    let world = World::new();
    let proxy = world.proxy();
    world.write("echo.wasm", echo("v1"));
    world.add_rule(world.rule("echo").plugin("echo.wasm"));
    let host = world.launch().args(&["--watch-timeout", "10m"]).start();
    proxy.wait_for_open_watches(1);
    let calls = || proxy.count(|request| request.path().ends_with("/configmaps"));
    let calls_at_start = calls();

    world.write("v2.wasm", echo("v2"));
    world.add_rule(world.rule("echo").cel("object.metadata.name != 'a'").plugin("v2.wasm"));
    host.wait_for_plugin("echo", &echo("v2"));
    world.write("new/folder/added.yaml", world.rule("added").to_string());
    host.wait_for_state("added", "Running");
    world.api.create(config_map("a"));
    world.expect(&host, "added", &["Added a"]);

    world.remove("new/folder/added.yaml");
    wait_until("the rule to go", || host.rule("added").is_null());
    world.api.create(config_map("b"));
    world.expect(&host, "echo", &["Added b"]);
    assert_eq!(world.sink.events("added").len(), 1);
    assert_eq!(calls(), calls_at_start);
}

#[test]
fn a_rule_that_moves_or_vanishes_briefly_misses_nothing() {
    let world = World::new();
    world.add_rule(world.rule("moves"));
    let host = world.start();

    world.remove("moves.yaml");
    wait_until("the rule to go", || host.rule("moves").is_null());
    world.api.delete(&world.api.create(config_map("a")));
    world.write("elsewhere.yaml", world.rule("moves").to_string());
    world.expect(&host, "moves", &["Added a", "Deleted a"]);

    fs::rename(world.path("rules/elsewhere.yaml"), world.path("rules/third.yaml")).unwrap();
    world.api.create(config_map("b"));
    world.expect(&host, "moves", &["Added a", "Deleted a", "Added b"]);
}

#[test]
fn a_rule_that_stays_away_is_forgotten_but_its_dead_letters_are_not() {
    let world = World::new();
    let proxy = world.proxy();
    world.sink.answer_in_turn([Reply::status(400)]);
    world.add_rule(world.rule("leaves"));
    let host = world.launch().args(&["--forget-after", "1s"]).start();
    world.api.create(config_map("refused"));
    world.wait_for_dead_letters("leaves", 1);

    world.remove("leaves.yaml");
    proxy.wait_for_open_watches(0);
    world.api.create(config_map("unseen"));
    world.wait_for_dead_letters("leaves", 1);

    world.add_rule(world.rule("leaves"));
    host.wait_for_state("leaves", "Running");
    world.api.create(config_map("sentinel"));
    world.expect(&host, "leaves", &["Added sentinel"]);
}

/// Updates the rules folder as the kubelet updates a mounted ConfigMap.
fn mount(world: &World, version: &str) {
    let plugin = format!("{version}.wasm");
    let rule = world.rule("echo").plugin(&plugin).to_string();
    update_volume(&world.path("rules"), &[("echo.yaml".into(), rule.into()), (plugin, echo(version))]);
}

#[test]
fn a_mounted_config_map_is_swapped_through_its_data_link() {
    let world = World::new();
    mount(&world, "v1");
    let host = world.start();

    for version in ["v2", "v3", "v4"] {
        mount(&world, version);
        host.wait_for_plugin("echo", &echo(version));
        assert_eq!(world.echo_version("ConfigMap"), version);
    }
    assert_eq!(host.rules().len(), 1);
}

#[test]
fn twenty_reloads_under_load_lose_and_double_nothing() {
    let world = World::new();
    let objects = ["a", "b", "c", "d"].map(|name| world.api.create(config_map(name)));
    let host = start_echo(&world);

    let reload = || {
        for number in 2..=21 {
            let version = format!("v{number}");
            let plugin = Plugin::echo(&version).form(Form::ALL[number % 3]).wasm();
            world.write("echo.wasm", &plugin);
            let rule = world.rule("echo").cel(&format!("{number} > 0"));
            world.add_rule(rule.filter(json!({"plugin": "echo.wasm"})).plugin("echo.wasm"));
            host.wait_for_plugin("echo", &plugin);
            wait_until("the new version to act", || {
                world.sink.requests().iter().any(|request| request.path()[1..] == version)
            });
        }
    };
    let rounds = thread::scope(|scope| {
        let reloader = scope.spawn(reload);
        let mut rounds = 0;
        while !reloader.is_finished() {
            for object in &objects {
                world.api.patch(object, data(rounds));
            }
            rounds += 1;
            wait_until("the host to keep up", || world.sink.accepted() + 100 > rounds * objects.len());
        }
        rounds
    });

    let wanted: Vec<_> =
        objects.iter().flat_map(|object| vec![format!("Modified {}", object.name()); rounds]).collect();
    for (number, event) in world.expect(&host, "echo", &wanted).iter().enumerate() {
        assert_eq!(event["object"]["data"]["value"], (number % rounds).to_string());
    }
}
