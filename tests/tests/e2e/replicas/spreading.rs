//! Which replica runs which shard.

use super::*;

#[test]
fn shards_spread_as_replicas_join_and_leave() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let rules = ["a", "b", "c", "unlabelled"];
    add_rule_per_shard(&world, &rules[..3]);
    world.add_rule(world.rule("unlabelled"));
    let mut hosts = Vec::new();
    let mut wanted = Vec::new();

    for count in [1, 2, 3, 5, 2, 1] {
        while hosts.len() < count {
            hosts.push(world.launch().ready());
        }
        for host in hosts.drain(..hosts.len() - count) {
            host.stop();
        }
        let held = wait_for_spread(&hosts, 4);

        for (host, shards) in hosts.iter().zip(held) {
            for shard in &shards {
                assert_eq!(world.lease(shard)["holderIdentity"], host.replica());
            }
            wait_until("the count of replicas", || host.metric("kreflex_replicas") == Some(count as f64));
        }
        wanted.push(format!("Added {}", world.api.create(config_map(&format!("c{}", wanted.len()))).name()));
        for rule in rules {
            world.expect(&hosts[0], rule, &wanted);
        }
    }
    assert_eq!(hosts[0].rule("unlabelled")["shard"], "default");
    assert_eq!(world.lease("a")["leaseDurationSeconds"], DEFAULT_LEASE_DURATION.as_secs());
}

#[test]
fn replicas_that_start_together_on_an_empty_nats_share_the_shards() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let rules = ["a", "b", "c", "d"];
    add_rule_per_shard(&world, &rules);

    let hosts = rules.map(|_| world.launch().spawn());

    wait_for_spread(&hosts, 4);
    world.api.create(config_map("first"));
    for rule in rules {
        world.expect(&hosts[0], rule, &["Added first"]);
    }
}

#[test]
fn a_standby_is_ready_and_raises_no_alert() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.write("p.wasm", Plugin::echo("v1").wasm());
    world.add_rule(world.rule("all").plugin("p.wasm"));
    let holder = world.start();

    let standby = world.launch().ready();

    assert_eq!(wait_for_spread([&holder, &standby], 1), [vec!["default"], vec![]]);
    assert_eq!(standby.metric(r#"kreflex_shard_held{shard="default"}"#), Some(0.0));
    for state in ["Waiting", "Degraded", "Failed"] {
        assert_ne!(standby.metric(&format!(r#"kreflex_rule_state{{rule="all",state="{state}"}}"#)), Some(1.0));
    }
}

#[test]
fn a_shard_goes_only_to_a_replica_that_has_rules_for_it() {
    let nats = Nats::single();
    let world = world_on(&nats);
    add_rule_per_shard(&world, &["a", "b", "c"]);
    world.write_home("few/c.yaml", world.rule("c").shard("c").to_string());
    world.write_home("other/d.yaml", world.rule("d").shard("d").to_string());
    let full = world.start();

    let few = replica_of(&world, "few", "few").start();
    wait_until("the one shard that can move to move", || full.shards().len() == 2 && few.shards() == ["c"]);
    let other = replica_of(&world, "other", "other").start();

    assert_eq!(wait_for_spread([&full, &few, &other], 4)[1..], [["c"], ["d"]]);
    world.api.create(config_map("x"));
    for rule in ["a", "b", "c", "d"] {
        world.expect(&few, rule, &["Added x"]);
    }
}

#[test]
fn a_wrong_shard_name_harms_no_other_rule_and_loses_no_event() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let longest = "x".repeat(31);
    world.add_rule(world.rule("good").shard(&longest));
    world.add_rule(world.rule("edited").shard("a"));
    let host = world.start();
    let mut wanted = Vec::new();

    for wrong in [format!("{longest}x"), "A.b".into()] {
        world.add_rule(world.rule("edited").shard(&wrong));
        let complaint = format!("`{wrong}` is not a shard name");
        wait_until("a complaint", || host.rules().iter().any(|rule| rule.text("/message").contains(&complaint)));
        world.check().exits(1).says(&[&complaint]);
        wanted.push(format!("Added {}", world.api.create(config_map(&format!("c{}", wanted.len()))).name()));
        world.expect(&host, "good", &wanted);
    }

    world.add_rule(world.rule("edited").shard("a"));
    world.expect(&host, "edited", &wanted);
}
