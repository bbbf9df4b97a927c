//! Instances that share a NATS.

use super::*;

fn start_instance(env: &TestEnv, id: &str, rule: &str) -> Host {
    env.add_rule(env.rule(rule).label("kreflex.dev/instance", id));
    env.launch().args(&["--instance-id", id]).start()
}

#[test]
fn instance_ids_keep_streams_leases_and_commands_apart() {
    let nats = Nats::single();
    let env = env_on(&nats);
    env.add_rule(env.rule("plain"));
    let plain = env.start();
    let blue = start_instance(&env, "blue", "blue");

    assert_eq!(
        nats.state_streams(),
        ["kreflex_blue", "kreflex_blue_default", "kreflex_default", "kreflex_default_default"]
    );
    let leases = env.api.list("coordination.k8s.io/v1", "Lease");
    let leaders = leases.iter().map(|lease| (lease.name(), lease.text("/spec/holderIdentity").to_owned()));
    let wanted = [("kreflex.blue.default", blue.replica()), ("kreflex.default.default", plain.replica())];
    assert_eq!(Vec::from_iter(leaders), wanted);

    // Neither a stream nor a Lease can have this id in its name as it is, and it must not pass for blue's shard.
    let odd = ["blue_default", "Blue.default"].map(|id| start_instance(&env, id, &format!("odd{}", id.as_bytes()[0])));
    env.api.create(config_map("a"));
    for (host, flags) in [
        (&plain, &[][..]),
        (&blue, &["--instance-id", "blue"]),
        (&odd[0], &["--instance-id", "blue_default"]),
        (&odd[1], &["--instance-id", "Blue.default"]),
    ] {
        let status = env.control(&[&["status", "--json"], flags].concat()).succeeds().json();
        assert_eq!(status["rules"].as_array().unwrap().len(), 1, "{status}");
        assert_eq!(status["rules"][0]["replica"], host.replica());
        env.expect(host, status.text("/rules/0/name"), &["Added a"]);
    }
}

#[test]
fn a_replica_from_another_namespace_is_refused_unless_told_to_take_the_state() {
    let nats = Nats::single();
    let original = env_on(&nats);
    let other = env_on(&nats);
    original.add_rule(original.rule("all"));
    other.add_rule(other.rule("all"));
    let host = original.start();

    other.launch().finish().fails_with_line(&[&original.namespace, "--instance-id", "--rebaseline"]);

    assert_eq!(other.api.list("coordination.k8s.io/v1", "Lease"), [] as [Value; 0]);
    original.api.create(config_map("a"));
    original.expect(&host, "all", &["Added a"]);
    host.stop();
    let host = other.launch().args(&["--rebaseline"]).start();
    other.api.create(config_map("b"));
    other.expect(&host, "all", &["Added b"]);
    original.launch().finish().fails_with_line(&[&other.namespace]);
}
