//! Which replica runs which shard.

use super::*;

#[test]
fn shards_spread_as_replicas_join_and_leave() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let rules = ["a", "b", "c", "unlabelled"];
    add_rule_per_shard(&env, &rules[..3]);
    env.add_rule(env.rule("unlabelled"));
    let mut hosts = Vec::new();
    let mut wanted = Vec::new();

    for count in [1, 2, 3, 5, 2, 1] {
        while hosts.len() < count {
            hosts.push(env.launch().ready());
        }
        for host in hosts.drain(..hosts.len() - count) {
            host.stop();
        }
        let led = wait_for_spread(&hosts, 4);

        for (host, shards) in hosts.iter().zip(led) {
            for shard in &shards {
                assert_eq!(env.lease(shard)["holderIdentity"], host.replica());
            }
            wait_until("the count of replicas", || host.metric("kreflex_replicas") == Some(count as f64));
        }
        wanted.push(format!("Added {}", env.api.create(config_map(&format!("c{}", wanted.len()))).name()));
        for rule in rules {
            env.expect(&hosts[0], rule, &wanted);
        }
    }
    assert_eq!(hosts[0].rule("unlabelled")["shard"], "default");
    assert_eq!(env.lease("a")["leaseDurationSeconds"], DEFAULT_LEASE_DURATION.as_secs());
}

#[test]
fn replicas_that_start_together_on_an_empty_nats_share_the_shards() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let rules = ["a", "b", "c", "d"];
    add_rule_per_shard(&env, &rules);

    let hosts = rules.map(|_| env.launch().spawn());

    wait_for_spread(&hosts, 4);
    env.api.create(config_map("first"));
    for rule in rules {
        env.expect(&hosts[0], rule, &["Added first"]);
    }
}

#[test]
fn a_standby_is_ready_and_raises_no_alert() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.write("p.wasm", Plugin::echo("v1").wasm());
    env.add_rule(env.rule("all").plugin("p.wasm"));
    let leader = env.start();

    let standby = env.launch().ready();

    assert_eq!(wait_for_spread([&leader, &standby], 1), [vec!["default"], vec![]]);
    assert_eq!(standby.metric(r#"kreflex_shard_held{shard="default"}"#), Some(0.0));
    for state in ["Waiting", "Degraded", "Failed"] {
        assert_ne!(standby.metric(&format!(r#"kreflex_rule_state{{rule="all",state="{state}"}}"#)), Some(1.0));
    }
}

#[test]
fn a_shard_goes_only_to_a_replica_that_has_rules_for_it() {
    let nats = Nats::single();
    let env = env_on(&nats);
    add_rule_per_shard(&env, &["a", "b", "c"]);
    env.write_home("few/c.yaml", env.rule("c").shard("c").to_string());
    env.write_home("other/d.yaml", env.rule("d").shard("d").to_string());
    let full = env.start();

    let few = replica_of(&env, "few", "few").start();
    wait_until("the one shard that can move to move", || full.shards().len() == 2 && few.shards() == ["c"]);
    let other = replica_of(&env, "other", "other").start();

    assert_eq!(wait_for_spread([&full, &few, &other], 4)[1..], [["c"], ["d"]]);
    env.api.create(config_map("x"));
    for rule in ["a", "b", "c", "d"] {
        env.expect(&few, rule, &["Added x"]);
    }
}

#[test]
fn a_wrong_shard_name_harms_no_other_rule_and_loses_no_event() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let longest = "x".repeat(31);
    env.add_rule(env.rule("good").shard(&longest));
    env.add_rule(env.rule("edited").shard("a"));
    let host = env.start();
    let mut wanted = Vec::new();

    for wrong in [format!("{longest}x"), "A.b".into()] {
        env.add_rule(env.rule("edited").shard(&wrong));
        let error = format!("`{wrong}` is not a shard name");
        wait_until("an error", || host.rules().iter().any(|rule| rule.text("/message").contains(&error)));
        env.check().exits(1).prints(&[&error]);
        wanted.push(format!("Added {}", env.api.create(config_map(&format!("c{}", wanted.len()))).name()));
        env.expect(&host, "good", &wanted);
    }

    env.add_rule(env.rule("edited").shard("a"));
    env.expect(&host, "edited", &wanted);
}
