//! Replicas whose rules differ, and rules that change.

use super::load::{Load, receipts};
use super::*;

#[test]
fn a_shard_passes_between_versions_of_its_rules_and_loses_nothing() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let version = |name: &str| receipts(&world, "changed").endpoint("sink", json!({"headers": {"x-version": name}}));
    world.write_home("old/changed.yaml", version("old").to_string());
    world.write_home("new/changed.yaml", version("new").cel("has(object.data)").to_string());
    world.write_home("new/added.yaml", receipts(&world, "added").to_string());
    let new = replica_of(&world, "new", "new").start();
    let old = replica_of(&world, "old", "old").start();
    let load = Load::start(&world, &["changed", "added"]);
    let reports_of_old = || world.sink.requests().iter().filter(|request| request.header("x-version") == "old").count();
    assert_eq!(reports_of_old(), 0);

    new.stop();
    wait_until("the old version to work", || reports_of_old() > 10);
    let new = replica_of(&world, "new", "new").ready();
    old.stop();

    load.wait_for_progress();
    load.verify(&new);
    for request in world.sink.requests().iter().filter(|request| request.json()["rule"] == "changed") {
        assert_eq!(request.header("x-version"), request.header("x-replica"));
    }
}

#[test]
fn a_holder_with_other_selectors_delivers_what_was_missed_and_suits_both() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let proxy = use_proxy(&world);
    world.add_rule(world.rule("all").watch(json!({"names": ["both-*", "old-*"]})));
    world.start().stop();
    for name in ["old-1", "new-1", "both-1"] {
        world.api.create(config_map(name));
    }

    world.add_rule(world.rule("all").watch(json!({"names": ["both-*", "new-*"]})));
    let failure = proxy.inject(1, Request::is_watch, Fault::status(500, "InternalError"));
    let host = world.start();

    world.expect(&host, "all", &["Added both-1"]);
    assert_eq!(failure.hits(), 1);
    world.api.create(config_map("old-2"));
    world.api.create(config_map("new-2"));
    world.expect(&host, "all", &["Added both-1", "Added new-2"]);
}

#[test]
fn a_rule_that_its_holder_lacks_or_cannot_load_collects_events_past_the_servers_history() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let proxy = use_proxy(&world);
    for name in ["both", "missing", "broken"] {
        world.add_rule(world.rule(name));
    }
    world.write_home("old/both.yaml", world.rule("both").to_string());
    world.write_home("old/broken.yaml", world.rule("broken").plugin("absent.wasm").to_string());
    world.start().stop();

    let old = replica_of(&world, "old", "old").ready();
    old.wait_for_state("both", "Running");
    world.api.delete(&world.api.create(config_map("brief")));
    world.expect(&old, "both", &["Added brief", "Deleted brief"]);
    old.wait_for_queued("broken", 2);
    old.stop();
    proxy.expire_history();

    let new = world.start();
    for rule in ["missing", "broken"] {
        world.expect(&new, rule, &["Added brief", "Deleted brief"]);
    }
}

#[test]
fn a_rule_whose_shard_label_changes_stays_with_its_state_and_says_so() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(world.rule("mover").shard("a"));
    world.add_rule(world.rule("other").shard("b"));
    let first = world.start();
    let second = world.start();
    wait_for_spread([&first, &second], 2);
    world.sink.answer(|_| Reply::status(503));
    let object = world.api.create(config_map("x"));
    first.wait_for_queued("mover", 1);

    world.add_rule(world.rule("mover").shard("b"));
    wait_until("a warning", || {
        let warnings = [&first, &second].map(|host| host.warnings_with("mover")).concat();
        warnings.iter().any(|line| line.text("/message").contains("shard"))
    });
    first.stop();
    second.stop();
    world.api.patch(&object, data(1));
    world.sink.accept_all();

    let hosts = [world.start(), world.start()];
    wait_for_spread(&hosts, 2);
    world.api.delete(&object);
    world.expect(&hosts[0], "mover", &["Added x", "Modified x", "Deleted x"]);
    assert_eq!(hosts[1].rule("mover")["shard"], "a");
}

#[test]
fn rules_from_config_maps_reach_every_replica_and_may_bring_new_shards() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let holding = |name: &str, plugin: &Plugin| {
        let rule = world.rule(name).shard(name).watch(json!({"kind": "ServiceAccount"})).plugin("p.wat");
        let files = json!({"data": {"rule.yaml": rule.to_string(), "p.wat": plugin.wat()}});
        config_map(name).with(label("kreflex.dev/rules", "true")).with(files)
    };
    let v1 = Plugin::echo("v1");
    let v2 = Plugin::echo("v2");
    let start = || world.launch_with(&["--configmaps", "kreflex.dev/rules=true", "--state", &world.state()]).ready();
    let first = start();
    let second = start();

    for name in ["a", "b"] {
        world.api.create(holding(name, &v1));
    }
    wait_for_spread([&first, &second], 2);
    for name in ["a", "b"] {
        first.wait_for_plugin(name, v1.wat().as_bytes());
        world.api.patch(&config_map(name), holding(name, &v2));
        first.wait_for_plugin(name, v2.wat().as_bytes());
    }
    first.stop();
    world.api.create(service_account("x"));

    for rule in ["a", "b"] {
        world.expect(&second, rule, &["Added x"]);
    }
    assert!(world.sink.requests().iter().all(|request| request.path() == "/v2"));
    world.api.delete(&config_map("a"));
    wait_until("the rule to vanish", || second.rule("a").is_null());
}
