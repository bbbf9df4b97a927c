//! The chart with `nats.url`.

use super::*;

fn add_secret(world: &World, name: &str, entries: Value) {
    world.api.create(object("v1", "Secret", name).with(json!({"stringData": entries})));
}

fn budgets(world: &World) -> Vec<Value> {
    world.api.list("policy/v1", "PodDisruptionBudget")
}

#[test]
fn replicas_share_the_shards_over_mutual_tls_and_need_no_claim() {
    let world = restricted_world();
    let certificates = Certificates::default();
    let read = |file: &str| fs::read_to_string(certificates.path(file)).unwrap();
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|file| certificates.path(file));
    let nats = Nats::with(json!({
        "tls": {"ca_file": ca, "cert_file": cert, "key_file": key, "verify": true},
        "authorization": {"user": "host", "password": "hunter2"},
    }));
    add_secret(&world, "login", json!({"username": "host", "password": "hunter2"}));
    add_secret(&world, "authority", json!({"ca.crt": read("ca.crt")}));
    add_secret(&world, "client", json!({"tls.crt": read("client.crt"), "tls.key": read("client.key")}));
    let tls = json!({"caSecret": "authority", "clientSecret": "client"});
    let settings = json!({"url": nats.url(), "streamReplicas": 1, "auth": {"secret": "login"}, "tls": tls});

    let deployment = install(&world, json!({"replicas": 2, "instanceId": "blue", "nats": settings}));

    let spec = &deployment["spec"];
    assert_eq!((&spec["replicas"], spec.text("/strategy/type")), (&json!(2), "RollingUpdate"));
    assert_eq!(spec["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"], spec["selector"]);
    assert_eq!(budgets(&world)[0]["spec"], json!({"maxUnavailable": 1, "selector": spec["selector"]}));
    assert_eq!(world.api.list("v1", "PersistentVolumeClaim"), [] as [Value; 0]);

    let kubelet = Kubelet::admit(&world, &deployment);
    let first = kubelet.start();
    let second = kubelet.start();
    for name in ["a", "b"] {
        world.add_rule(
            world.rule(name).watch(json!({"names": ["x"]})).shard(name).label("kreflex.dev/instance", "blue"),
        );
    }
    grant_rights(&world);
    send_rules(&world);
    wait_for_spread([&first, &second], 2);
    Process::run(&mut kubelet.exec(&["status"]), "").succeeds().says(&[&first.replica(), &second.replica()]);
    first.stop();
    world.api.create(config_map("x"));
    for rule in ["a", "b"] {
        world.expect(&second, rule, &["Added x"]);
    }
}

#[test]
fn the_other_kinds_of_credentials_reach_the_host() {
    let key = KeyPair::new_user();
    let operator = Operator::default();
    for (auth, entries, config) in [
        (json!({"type": "token"}), json!({"token": "hunter2"}), json!({"authorization": {"token": "hunter2"}})),
        (
            json!({"type": "nkey"}),
            json!({"nkey": key.seed().unwrap()}),
            json!({"authorization": {"users": [{"nkey": key.public_key()}]}}),
        ),
        (json!({"type": "creds", "key": "a.creds"}), json!({"a.creds": operator.credentials()}), operator.config()),
    ] {
        let world = restricted_world();
        let nats = Nats::with(config);
        add_secret(&world, "login", entries);
        world.add_rule(world.rule("all"));

        let deployment =
            install(&world, json!({"nats": {"url": nats.url(), "auth": auth.with(json!({"secret": "login"}))}}));

        grant_rights(&world);
        send_rules(&world);
        Kubelet::admit(&world, &deployment).start().wait_for_state("all", "Running");
        assert_eq!(budgets(&world), [] as [Value; 0]);
    }
}

#[test]
fn a_release_moves_from_its_volume_to_nats_and_keeps_the_claim() {
    let world = restricted_world();
    let nats = Nats::single();
    let old = Kubelet::admit(&world, &install(&world, json!({})));
    world.add_rule(world.rule("all").watch(json!({"names": ["x"]})));
    grant_rights(&world);
    send_rules(&world);
    let host = old.start();
    host.wait_for_state("all", "Running");

    let backup = world.path("backup").display().to_string();
    Process::run(&mut old.exec(&["state", "export", "--output", &backup]), "").succeeds();
    Process::run(&mut old.exec(&["state", "import", &backup, "--state", &nats.url()]), "").succeeds();
    let url = format!("nats.url={}", nats.url());
    helm(&world, &["upgrade", "kreflex", CHART, "--set", &url, "--set", "replicas=2"]).succeeds();
    host.stop();
    world.api.delete(&object("v1", "Pod", "kreflex"));
    world.api.create(config_map("x"));

    world.expect(&Kubelet::admit(&world, &deployment(&world, "kreflex")).start(), "all", &["Added x"]);
    assert_eq!(world.api.list("v1", "PersistentVolumeClaim")[0]["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn every_value_for_replicas_installs() {
    let world = restricted_world();

    helm(&world, &["install", "kreflex", CHART, "--values", "deploy/tests/replicas.yaml"]).succeeds();

    let pod = &deployment(&world, "kreflex")["spec"]["template"]["spec"];
    let spread = items(&pod["topologySpreadConstraints"]).iter().map(|constraint| constraint.text("/topologyKey"));
    assert_eq!(Vec::from_iter(spread), ["topology.kubernetes.io/zone"]);
    assert!(items(&pod["containers"][0]["env"]).contains(&json!({"name": "KREFLEX_NATS_REPLICAS", "value": "3"})));
    assert_eq!(budgets(&world)[0]["spec"]["maxUnavailable"], "50%");
}
