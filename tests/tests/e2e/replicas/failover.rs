//! Replicas and NATS servers that fail or restart under load.

use rustix::process::Signal;

use super::load::{Load, number, receipts};
use super::*;

const SHARDS: &[&str] = &["a", "b"];

fn two_shards(nats: &Nats) -> TestEnv {
    let env = env_on(nats);
    for shard in SHARDS {
        env.add_rule(receipts(&env, shard).shard(shard));
    }
    env
}

/// Keeps the default Lease duration, which also leaves time to observe the shard without a leader.
#[test]
fn a_killed_leaders_shard_goes_on_from_the_action_that_was_under_way() {
    let nats = Nats::single();
    let env = two_shards(&nats);
    let killed = replica(&env, "killed").start();
    let survivor = replica(&env, "survivor").start();
    let shard = wait_for_spread([&killed, &survivor], 2)[0][0].clone();
    let load = Load::start(&env, SHARDS);
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |request| request.header("x-replica") == "killed");
    gate.wait_until_reached();
    let cut_short =
        env.endpoint.requests().into_iter().rfind(|request| request.header("x-replica") == "killed").unwrap();

    killed.kill();
    gate.open();

    wait_until("the rule to have no replica", || {
        let rule = survivor.rule(&shard);
        rule["state"] == "Waiting" && rule.get("replica").is_none()
    });
    load.wait_for_progress();
    assert_eq!(env.lease(&shard)["holderIdentity"], survivor.replica());
    load.verify(&survivor);
    let mut attempts = env.endpoint.requests();
    attempts.retain(|request| request.header("idempotency-key") == cut_short.header("idempotency-key"));
    assert_eq!(Vec::from_iter(attempts.iter().map(|request| request.header("x-replica"))), ["killed", "survivor"]);
}

#[test]
fn a_leader_paused_past_its_lease_is_fenced_though_it_cannot_read_the_lease() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(receipts(&env, "all"));
    env.add_rule(hook(&env, "hook"));
    let proxy = ApiProxy::new(&env.api);
    let kubeconfig = env.write_home("by-proxy", env.with_own_namespace(proxy.kubeconfig()).to_string());
    let paused = with_short_lease(replica(&env, "paused")).env("KUBECONFIG", kubeconfig).start();
    let successor = with_short_lease(replica(&env, "standby")).start();
    assert_eq!(wait_for_spread([&paused, &successor], 1)[0], ["default"]);
    let load = Load::start(&env, &["all"]);

    paused.process.signal(Signal::STOP);
    let lease_outage = proxy.inject(ALWAYS, |request| request.path().contains("/leases"), Fault::status(503, "Away"));
    wait_until("the standby to take over", || successor.shards() == ["default"]);
    let first_after_failover = load.next();
    load.wait_for_progress();
    let waiting = Call::send(&paused, "/hook", "sesame", "sent during the pause");
    paused.process.signal(Signal::CONT);

    wait_until("the paused replica to give up the shard", || paused.shards().is_empty());
    let accepted = waiting.status();
    assert!([202, 503].contains(&accepted), "{accepted}");
    assert_eq!(call(&paused, "/hook", "sent after it"), 202);
    load.wait_for_progress();
    wait_until_idle(&successor, "hook");
    for request in env.endpoint.requests().iter().filter(|request| request.header("x-replica") == "paused") {
        assert!(
            number(request).is_some_and(|number| number < first_after_failover),
            "the paused replica sent {request:?}"
        );
    }

    // When the paused replica leads again, it must use its successor's state and none of its own stale copy.
    lease_outage.remove();
    successor.stop();
    load.wait_for_progress();
    load.verify(&paused);
    let bodies: Vec<_> = env.endpoint.events("hook").iter().map(|event| event.text("/data/body").to_owned()).collect();
    assert!(bodies == ["sent during the pause", "sent after it"] || accepted == 503 && bodies == ["sent after it"]);
}

#[test]
fn the_nats_server_that_leads_a_log_is_killed() {
    let nats = Nats::cluster_of_three();
    let env = two_shards(&nats);
    let first = replica(&env, "first").start();
    let second = replica(&env, "second").start();
    wait_for_spread([&first, &second], 2);
    for stream in ["kreflex_default", "kreflex_default_a", "kreflex_default_b"] {
        assert_eq!(nats.stream(stream)["config"]["num_replicas"], 3, "{stream}");
    }
    let load = Load::start(&env, SHARDS);

    let leader = nats.leader("kreflex_default_a");
    nats.kill(leader);
    load.wait_for_progress();

    // A new replica has only what the two other servers kept.
    first.stop();
    second.stop();
    let third = replica(&env, "third").start();
    load.wait_for_progress();
    nats.start(leader);
    load.wait_for_progress();
    load.verify(&third);
}

#[test]
fn all_replicas_restart_one_at_a_time() {
    let nats = Nats::single();
    let env = two_shards(&nats);
    let mut hosts = Vec::from([(); 3].map(|()| replica(&env, "old").start()));
    wait_for_spread(&hosts, 2);
    let load = Load::start(&env, SHARDS);

    for _ in 0..hosts.len() {
        let old = hosts.remove(0);
        let name = old.replica();
        old.stop();
        for shard in SHARDS {
            assert_ne!(env.lease(shard)["holderIdentity"], name, "the Lease was left to expire");
        }
        hosts.push(replica(&env, "new").ready());
        load.wait_for_progress();
    }

    wait_for_spread(&hosts, 2);
    load.verify(&hosts[0]);
}
