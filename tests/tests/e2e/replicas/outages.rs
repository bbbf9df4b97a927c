//! NATS or the API server is away.

use std::thread::sleep;

use super::load::{Load, receipts};
use super::*;

#[track_caller]
fn wait_for_complaint(host: &Host, rule: &str) {
    wait_until("the status to blame NATS", || {
        let status = host.rule(rule);
        status["state"] == "Waiting" && status.text("/message").contains("NATS")
    });
    wait_until("the log to blame NATS", || !host.warnings_with("NATS").is_empty());
    wait_until("the metric to blame NATS", || host.metric("kreflex_nats_connected") == Some(0.0));
    assert_eq!(host.get("/healthz").0, 200);
}

#[test]
fn while_nats_is_away_the_host_says_so_acts_on_nothing_and_loses_nothing() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(receipts(&world, "all"));
    world.add_rule(hook(&world, "hook"));
    let host = replica(&world, "lone").start();
    let load = Load::start(&world, &["all"]);

    nats.kill(0);
    let first_unsaved = load.next();
    wait_for_complaint(&host, "all");
    assert_eq!(call(&host, "/hook", "unsaved"), 503);
    world.control(&["status"]).fails_with_line(&["NATS"]);

    for secret in world.api.list("v1", "Secret") {
        assert!(secret.text("/metadata/labels/number").parse::<usize>().unwrap() < first_unsaved, "{secret}");
    }
    assert_eq!(world.sink.events("hook"), [] as [Value; 0]);
    nats.start(0);
    load.wait_for_progress();
    load.verify(&host);
    assert_eq!(host.metric("kreflex_nats_connected"), Some(1.0));
}

#[test]
fn a_host_stops_and_another_starts_while_nats_is_away() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(world.rule("all"));
    let host = world.start();
    nats.kill(0);
    let a = world.api.create(config_map("a"));
    wait_for_complaint(&host, "all");
    host.terminate();
    assert!(host.finish().code.is_some());

    let host = world.launch().spawn();
    wait_for_complaint(&host, "all");
    world.api.patch(&a, data(1));
    assert_eq!(world.sink.accepted(), 0);
    nats.start(0);

    world.expect(&host, "all", &["Added a", "Modified a"]);
}

#[test]
fn a_holder_that_alone_is_cut_off_from_nats_lets_another_take_over() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(receipts(&world, "all"));
    let cable = Cable::to(&nats.url());
    let stranded =
        with_short_lease(world.launch_with(&["rules", "--state", cable.url()])).env("TAG", "stranded").start();
    let heir = with_short_lease(replica(&world, "heir")).start();
    assert_eq!(wait_for_spread([&stranded, &heir], 1)[0], ["default"]);
    let load = Load::start(&world, &["all"]);

    cable.unplug();
    wait_for_complaint(&stranded, "all");
    wait_until("the heir to take over", || heir.shards() == ["default"]);

    load.wait_for_progress();
    cable.plug_in();
    wait_for_spread([&stranded, &heir], 1);
    load.verify(&heir);
}

#[test]
fn a_holder_that_alone_is_cut_off_from_the_api_server_is_not_handed_shards_back() {
    let nats = Nats::single();
    let world = world_on(&nats);
    add_rule_per_shard(&world, &["a", "b"]);
    let proxy = Proxy::new(&world.api);
    let kubeconfig = world.write_home("by-proxy", world.at_home(proxy.kubeconfig()).to_string());
    let stranded = with_short_lease(world.launch()).env("KUBECONFIG", kubeconfig).start();
    let heir = with_short_lease(world.launch()).start();
    wait_for_spread([&stranded, &heir], 2);

    let outage = proxy.inject(ALWAYS, |_| true, Fault::Instead(Reply::HangUp));
    proxy.cut_watches();
    world.api.create(config_map("x"));

    for rule in ["a", "b"] {
        world.expect(&heir, rule, &["Added x"]);
    }
    let tenures = || ["a", "b"].map(|shard| world.lease(shard).with(json!({"renewTime": null})));
    let before = tenures();
    // The isolated replica asks for a Lease once in each round of spreading, so its requests count the rounds.
    let lease_requests = || proxy.count(|request| request.path().ends_with("/leases/kreflex.default.a"));
    let requests_before = lease_requests();
    wait_until("five whole rounds of spreading", || lease_requests() > requests_before + 5);
    assert_eq!((tenures(), heir.shards().len()), (before, 2));
    outage.lift();
    wait_for_spread([&stranded, &heir], 2);
}

#[test]
fn a_lone_replica_works_on_while_it_cannot_renew_its_lease() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let proxy = use_proxy(&world);
    world.add_rule(world.rule("all"));
    let host = with_short_lease(world.launch()).start();

    let gate = Gate::default();
    let slowness = proxy.inject(ALWAYS, |request| !request.is_watch(), Fault::Hold(gate.clone()));
    gate.wait_until_reached();
    let before = world.lease("default");
    // Nothing outside the host changes when its Lease expires and no standby is there to take over.
    let lease_duration = Duration::from_secs(before["leaseDurationSeconds"].as_u64().unwrap());
    sleep(lease_duration + Duration::from_secs(2));
    world.api.create(config_map("late"));

    world.expect(&host, "all", &["Added late"]);
    assert_eq!(host.shards(), ["default"]);
    slowness.lift();
    gate.open();
    wait_until("a renewal", || world.lease("default")["renewTime"] != before["renewTime"]);
    world.api.create(config_map("later"));
    world.expect(&host, "all", &["Added late", "Added later"]);
    for field in ["holderIdentity", "acquireTime", "leaseTransitions"] {
        assert_eq!(world.lease("default")[field], before[field]);
    }
}
