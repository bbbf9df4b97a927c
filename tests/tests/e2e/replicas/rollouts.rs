//! Replicas whose rules differ, and rules that change.

use super::load::{Load, receipts};
use super::*;

#[test]
fn a_shard_passes_between_versions_of_its_rules_and_loses_nothing() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let version = |name: &str| receipts(&env, "changed").endpoint("sink", json!({"headers": {"x-version": name}}));
    env.write_home("old/changed.yaml", version("old").to_string());
    env.write_home("new/changed.yaml", version("new").cel("has(object.data)").to_string());
    env.write_home("new/added.yaml", receipts(&env, "added").to_string());
    let new = replica_of(&env, "new", "new").start();
    let old = replica_of(&env, "old", "old").start();
    let load = Load::start(&env, &["changed", "added"]);
    let reports_of_old =
        || env.endpoint.requests().iter().filter(|request| request.header("x-version") == "old").count();
    assert_eq!(reports_of_old(), 0);

    new.stop();
    wait_until("the old version to work", || reports_of_old() > 10);
    let new = replica_of(&env, "new", "new").ready();
    old.stop();

    load.wait_for_progress();
    load.verify(&new);
    for request in env.endpoint.requests().iter().filter(|request| request.json()["rule"] == "changed") {
        assert_eq!(request.header("x-version"), request.header("x-replica"));
    }
}

#[test]
fn a_leader_with_other_selectors_delivers_what_was_missed_and_matches_both() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let proxy = use_proxy(&env);
    env.add_rule(env.rule("all").watch(json!({"names": ["both-*", "old-*"]})));
    env.start().stop();
    for name in ["old-1", "new-1", "both-1"] {
        env.api.create(config_map(name));
    }

    env.add_rule(env.rule("all").watch(json!({"names": ["both-*", "new-*"]})));
    let failure = proxy.inject(1, Request::is_watch, Fault::status(500, "InternalError"));
    let host = env.start();

    env.expect(&host, "all", &["Added both-1"]);
    assert_eq!(failure.hits(), 1);
    env.api.create(config_map("old-2"));
    env.api.create(config_map("new-2"));
    env.expect(&host, "all", &["Added both-1", "Added new-2"]);
}

#[test]
fn a_rule_that_its_leader_lacks_or_cannot_load_collects_events_past_the_servers_history() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let proxy = use_proxy(&env);
    for name in ["both", "missing", "broken"] {
        env.add_rule(env.rule(name));
    }
    env.write_home("old/both.yaml", env.rule("both").to_string());
    env.write_home("old/broken.yaml", env.rule("broken").plugin("absent.wasm").to_string());
    env.start().stop();

    let old = replica_of(&env, "old", "old").ready();
    old.wait_for_state("both", "Running");
    env.api.delete(&env.api.create(config_map("brief")));
    env.expect(&old, "both", &["Added brief", "Deleted brief"]);
    old.wait_for_queued("broken", 2);
    old.stop();
    proxy.expire_history();

    let new = env.start();
    for rule in ["missing", "broken"] {
        env.expect(&new, rule, &["Added brief", "Deleted brief"]);
    }
}

#[test]
fn a_rule_whose_shard_label_changes_stays_with_its_state_and_says_so() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(env.rule("mover").shard("a"));
    env.add_rule(env.rule("other").shard("b"));
    let first = env.start();
    let second = env.start();
    wait_for_spread([&first, &second], 2);
    env.endpoint.respond_with(|_| Response::status(503));
    let object = env.api.create(config_map("x"));
    first.wait_for_queued("mover", 1);

    env.add_rule(env.rule("mover").shard("b"));
    wait_until("a warning", || {
        let warnings = [&first, &second].map(|host| host.warnings_with("mover")).concat();
        warnings.iter().any(|line| line.text("/message").contains("shard"))
    });
    first.stop();
    second.stop();
    env.api.patch(&object, data(1));
    env.endpoint.accept_all();

    let hosts = [env.start(), env.start()];
    wait_for_spread(&hosts, 2);
    env.api.delete(&object);
    env.expect(&hosts[0], "mover", &["Added x", "Modified x", "Deleted x"]);
    assert_eq!(hosts[1].rule("mover")["shard"], "a");
}

#[test]
fn rules_from_config_maps_reach_every_replica_and_may_bring_new_shards() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let config_map_with = |name: &str, plugin: &Plugin| {
        let rule = env.rule(name).shard(name).watch(json!({"kind": "ServiceAccount"})).plugin("p.wat");
        let files = json!({"data": {"rule.yaml": rule.to_string(), "p.wat": plugin.wat()}});
        config_map(name).with(label("kreflex.dev/rules", "true")).with(files)
    };
    let v1 = Plugin::echo("v1");
    let v2 = Plugin::echo("v2");
    let start = || env.launch_with(&["--configmaps", "kreflex.dev/rules=true", "--state", &env.state()]).ready();
    let first = start();
    let second = start();

    for name in ["a", "b"] {
        env.api.create(config_map_with(name, &v1));
    }
    wait_for_spread([&first, &second], 2);
    for name in ["a", "b"] {
        first.wait_for_plugin(name, v1.wat().as_bytes());
        env.api.patch(&config_map(name), config_map_with(name, &v2));
        first.wait_for_plugin(name, v2.wat().as_bytes());
    }
    first.stop();
    env.api.create(service_account("x"));

    for rule in ["a", "b"] {
        env.expect(&second, rule, &["Added x"]);
    }
    assert!(env.endpoint.requests().iter().all(|request| request.path() == "/v2"));
    env.api.delete(&config_map("a"));
    wait_until("the rule to vanish", || second.rule("a").is_null());
}
