//! Replicas and NATS servers that fail or restart under load.

use rustix::process::Signal;

use super::load::{Load, number, receipts};
use super::*;

const SHARDS: &[&str] = &["a", "b"];

fn two_shards(nats: &Nats) -> World {
    let world = world_on(nats);
    for shard in SHARDS {
        world.add_rule(receipts(&world, shard).shard(shard));
    }
    world
}

/// Keeps the default Lease duration, which also leaves time to observe the shard without a leader.
#[test]
fn a_killed_holders_shard_goes_on_from_the_action_that_was_under_way() {
    let nats = Nats::single();
    let world = two_shards(&nats);
    let doomed = replica(&world, "doomed").start();
    let survivor = replica(&world, "survivor").start();
    let orphan = wait_for_spread([&doomed, &survivor], 2)[0][0].clone();
    let load = Load::start(&world, SHARDS);
    let gate = Gate::default();
    world.sink.hold(&gate, |request| request.header("x-replica") == "doomed");
    gate.wait_until_reached();
    let cut_short = world.sink.requests().into_iter().rfind(|request| request.header("x-replica") == "doomed").unwrap();

    doomed.kill();
    gate.open();

    wait_until("the rule to have no replica", || {
        let rule = survivor.rule(&orphan);
        rule["state"] == "Waiting" && rule.get("replica").is_none()
    });
    load.wait_for_progress();
    assert_eq!(world.lease(&orphan)["holderIdentity"], survivor.replica());
    load.verify(&survivor);
    let mut tries = world.sink.requests();
    tries.retain(|request| request.header("idempotency-key") == cut_short.header("idempotency-key"));
    assert_eq!(Vec::from_iter(tries.iter().map(|request| request.header("x-replica"))), ["doomed", "survivor"]);
}

#[test]
fn a_holder_paused_past_its_lease_is_fenced_though_it_cannot_read_the_lease() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(receipts(&world, "all"));
    world.add_rule(hook(&world, "hook"));
    let proxy = Proxy::new(&world.api);
    let kubeconfig = world.write_home("by-proxy", world.at_home(proxy.kubeconfig()).to_string());
    let sleeper = with_short_lease(replica(&world, "sleeper")).env("KUBECONFIG", kubeconfig).start();
    let heir = with_short_lease(replica(&world, "heir")).start();
    assert_eq!(wait_for_spread([&sleeper, &heir], 1)[0], ["default"]);
    let load = Load::start(&world, &["all"]);

    sleeper.process.signal(Signal::STOP);
    let blindfold = proxy.inject(ALWAYS, |request| request.path().contains("/leases"), Fault::status(503, "Away"));
    wait_until("the heir to take over", || heir.shards() == ["default"]);
    let first_of_the_heir = load.next();
    load.wait_for_progress();
    let waiting = Call::send(&sleeper, "/hook", "sesame", "sent during the pause");
    sleeper.process.signal(Signal::CONT);

    wait_until("the sleeper to give up", || sleeper.shards().is_empty());
    let accepted = waiting.status();
    assert!([202, 503].contains(&accepted), "{accepted}");
    assert_eq!(call(&sleeper, "/hook", "sent after it"), 202);
    load.wait_for_progress();
    wait_until_idle(&heir, "hook");
    for request in world.sink.requests().iter().filter(|request| request.header("x-replica") == "sleeper") {
        assert!(number(request).is_some_and(|number| number < first_of_the_heir), "the sleeper sent {request:?}");
    }

    // What it takes back must be the heir's state, with nothing of its own stale copy.
    blindfold.lift();
    heir.stop();
    load.wait_for_progress();
    load.verify(&sleeper);
    let bodies: Vec<_> = world.sink.events("hook").iter().map(|event| event.text("/data/body").to_owned()).collect();
    assert!(bodies == ["sent during the pause", "sent after it"] || accepted == 503 && bodies == ["sent after it"]);
}

#[test]
fn the_nats_server_that_leads_a_log_is_killed() {
    let nats = Nats::cluster_of_three();
    let world = two_shards(&nats);
    let first = replica(&world, "first").start();
    let second = replica(&world, "second").start();
    wait_for_spread([&first, &second], 2);
    for stream in ["kreflex_default", "kreflex_default_a", "kreflex_default_b"] {
        assert_eq!(nats.stream(stream)["config"]["num_replicas"], 3, "{stream}");
    }
    let load = Load::start(&world, SHARDS);

    let leader = nats.leader("kreflex_default_a");
    nats.kill(leader);
    load.wait_for_progress();

    // A newcomer has only what the two other servers kept.
    first.stop();
    second.stop();
    let third = replica(&world, "third").start();
    load.wait_for_progress();
    nats.start(leader);
    load.wait_for_progress();
    load.verify(&third);
}

#[test]
fn all_replicas_restart_in_turn() {
    let nats = Nats::single();
    let world = two_shards(&nats);
    let mut hosts = Vec::from([(); 3].map(|()| replica(&world, "old").start()));
    wait_for_spread(&hosts, 2);
    let load = Load::start(&world, SHARDS);

    for _ in 0..hosts.len() {
        let old = hosts.remove(0);
        let name = old.replica();
        old.stop();
        for shard in SHARDS {
            assert_ne!(world.lease(shard)["holderIdentity"], name, "the Lease was left to expire");
        }
        hosts.push(replica(&world, "new").ready());
        load.wait_for_progress();
    }

    wait_for_spread(&hosts, 2);
    load.verify(&hosts[0]);
}
