//! NATS or the API server is unreachable.

use std::thread::sleep;

use super::load::{Load, receipts};
use super::*;

#[track_caller]
fn wait_for_nats_error(host: &Host, rule: &str) {
    wait_until("the status to report the NATS error", || {
        let status = host.rule(rule);
        status["state"] == "Waiting" && status.text("/message").contains("NATS")
    });
    wait_until("the log to report the NATS error", || !host.warnings_with("NATS").is_empty());
    wait_until("the metric to report the NATS error", || host.metric("kreflex_nats_connected") == Some(0.0));
    assert_eq!(host.get("/healthz").0, 200);
}

#[test]
fn while_nats_is_down_the_host_says_so_acts_on_nothing_and_loses_nothing() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(receipts(&env, "all"));
    env.add_rule(hook(&env, "hook"));
    let host = replica(&env, "single").start();
    let load = Load::start(&env, &["all"]);

    nats.kill(0);
    let first_unsaved = load.next();
    wait_for_nats_error(&host, "all");
    assert_eq!(call(&host, "/hook", "unsaved"), 503);
    env.control(&["status"]).fails_with_line(&["NATS"]);

    for secret in env.api.list("v1", "Secret") {
        assert!(secret.text("/metadata/labels/number").parse::<usize>().unwrap() < first_unsaved, "{secret}");
    }
    assert_eq!(env.endpoint.events("hook"), [] as [Value; 0]);
    nats.start(0);
    load.wait_for_progress();
    load.verify(&host);
    assert_eq!(host.metric("kreflex_nats_connected"), Some(1.0));
}

#[test]
fn a_host_stops_and_another_starts_while_nats_is_down() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(env.rule("all"));
    let host = env.start();
    nats.kill(0);
    let a = env.api.create(config_map("a"));
    wait_for_nats_error(&host, "all");
    host.terminate();
    assert!(host.finish().code.is_some());

    let host = env.launch().spawn();
    wait_for_nats_error(&host, "all");
    env.api.patch(&a, data(1));
    assert_eq!(env.endpoint.accepted(), 0);
    nats.start(0);

    env.expect(&host, "all", &["Added a", "Modified a"]);
}

#[test]
fn a_leader_that_alone_is_cut_off_from_nats_lets_a_standby_take_over() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(receipts(&env, "all"));
    let tcp_proxy = TcpProxy::to(&nats.url());
    let isolated =
        with_short_lease(env.launch_with(&["rules", "--state", tcp_proxy.url()])).env("TAG", "isolated").start();
    let successor = with_short_lease(replica(&env, "standby")).start();
    assert_eq!(wait_for_spread([&isolated, &successor], 1)[0], ["default"]);
    let load = Load::start(&env, &["all"]);

    tcp_proxy.drop_traffic();
    wait_for_nats_error(&isolated, "all");
    wait_until("the standby to take over", || successor.shards() == ["default"]);

    load.wait_for_progress();
    tcp_proxy.resume_traffic();
    wait_for_spread([&isolated, &successor], 1);
    load.verify(&successor);
}

#[test]
fn a_leader_that_alone_is_cut_off_from_the_api_server_is_not_handed_shards_back() {
    let nats = Nats::single();
    let env = env_on(&nats);
    add_rule_per_shard(&env, &["a", "b"]);
    let proxy = ApiProxy::new(&env.api);
    let kubeconfig = env.write_home("by-proxy", env.with_own_namespace(proxy.kubeconfig()).to_string());
    let isolated = with_short_lease(env.launch()).env("KUBECONFIG", kubeconfig).start();
    let successor = with_short_lease(env.launch()).start();
    wait_for_spread([&isolated, &successor], 2);

    let outage = proxy.inject(ALWAYS, |_| true, Fault::Instead(Response::Disconnect));
    proxy.close_watches();
    env.api.create(config_map("x"));

    for rule in ["a", "b"] {
        env.expect(&successor, rule, &["Added x"]);
    }
    let leases = || ["a", "b"].map(|shard| env.lease(shard).with(json!({"renewTime": null})));
    let before = leases();
    // The isolated replica asks for a Lease once in each round of spreading, so its requests count the rounds.
    let lease_requests = || proxy.count(|request| request.path().ends_with("/leases/kreflex.default.a"));
    let requests_before = lease_requests();
    wait_until("five whole rounds of spreading", || lease_requests() > requests_before + 5);
    assert_eq!((leases(), successor.shards().len()), (before, 2));
    outage.remove();
    wait_for_spread([&isolated, &successor], 2);
}

#[test]
fn a_single_replica_keeps_working_while_it_cannot_renew_its_lease() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let proxy = use_proxy(&env);
    env.add_rule(env.rule("all"));
    let host = with_short_lease(env.launch()).start();

    let gate = Gate::default();
    let blocked = proxy.inject(ALWAYS, |request| !request.is_watch(), Fault::Block(gate.clone()));
    gate.wait_until_reached();
    let before = env.lease("default");
    // Nothing outside the host changes when its Lease expires and no standby is there to take over.
    let lease_duration = Duration::from_secs(before["leaseDurationSeconds"].as_u64().unwrap());
    sleep(lease_duration + Duration::from_secs(2));
    env.api.create(config_map("late"));

    env.expect(&host, "all", &["Added late"]);
    assert_eq!(host.shards(), ["default"]);
    blocked.remove();
    gate.open();
    wait_until("a renewal", || env.lease("default")["renewTime"] != before["renewTime"]);
    env.api.create(config_map("later"));
    env.expect(&host, "all", &["Added late", "Added later"]);
    for field in ["holderIdentity", "acquireTime", "leaseTransitions"] {
        assert_eq!(env.lease("default")[field], before[field]);
    }
}
