//! Installations that share a NATS.

use super::*;

fn start_instance(world: &World, id: &str, rule: &str) -> Host {
    world.add_rule(world.rule(rule).label("kreflex.dev/instance", id));
    world.launch().args(&["--instance-id", id]).start()
}

#[test]
fn instance_ids_keep_streams_leases_and_commands_apart() {
    let nats = Nats::single();
    let world = world_on(&nats);
    world.add_rule(world.rule("plain"));
    let plain = world.start();
    let blue = start_instance(&world, "blue", "blue");

    assert_eq!(nats.streams(), ["kreflex_blue", "kreflex_blue_default", "kreflex_default", "kreflex_default_default"]);
    let leases = world.api.list("coordination.k8s.io/v1", "Lease");
    let holders = leases.iter().map(|lease| (lease.name(), lease.text("/spec/holderIdentity").to_owned()));
    let wanted = [("kreflex.blue.default", blue.replica()), ("kreflex.default.default", plain.replica())];
    assert_eq!(Vec::from_iter(holders), wanted);

    // Neither a stream nor a Lease can have this id in its name as it is, and it must not pass for blue's shard.
    let odd =
        ["blue_default", "Blue.default"].map(|id| start_instance(&world, id, &format!("odd{}", id.as_bytes()[0])));
    world.api.create(config_map("a"));
    for (host, flags) in [
        (&plain, &[][..]),
        (&blue, &["--instance-id", "blue"]),
        (&odd[0], &["--instance-id", "blue_default"]),
        (&odd[1], &["--instance-id", "Blue.default"]),
    ] {
        let status = world.control(&[&["status", "--json"], flags].concat()).succeeds().json();
        assert_eq!(status["rules"].as_array().unwrap().len(), 1, "{status}");
        assert_eq!(status["rules"][0]["replica"], host.replica());
        world.expect(host, status.text("/rules/0/name"), &["Added a"]);
    }
}

#[test]
fn a_replica_from_another_namespace_is_refused_unless_told_to_take_the_state() {
    let nats = Nats::single();
    let home = world_on(&nats);
    let away = world_on(&nats);
    home.add_rule(home.rule("all"));
    away.add_rule(away.rule("all"));
    let host = home.start();

    away.launch().finish().fails_with_line(&[&home.namespace, "--instance-id", "--rebaseline"]);

    assert_eq!(away.api.list("coordination.k8s.io/v1", "Lease"), [] as [Value; 0]);
    home.api.create(config_map("a"));
    home.expect(&host, "all", &["Added a"]);
    host.stop();
    let host = away.launch().args(&["--rebaseline"]).start();
    away.api.create(config_map("b"));
    away.expect(&host, "all", &["Added b"]);
    home.launch().finish().fails_with_line(&[&away.namespace]);
}
