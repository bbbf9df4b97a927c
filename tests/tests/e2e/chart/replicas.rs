//! The chart with `nats.url`.

use super::*;

fn add_secret(env: &TestEnv, name: &str, entries: Value) {
    env.api.create(object("v1", "Secret", name).with(json!({"stringData": entries})));
}

fn budgets(env: &TestEnv) -> Vec<Value> {
    env.api.list("policy/v1", "PodDisruptionBudget")
}

#[test]
fn replicas_share_the_shards_over_mutual_tls_and_need_no_claim() {
    let env = restricted_env();
    let certificates = Certificates::default();
    let read = |file: &str| fs::read_to_string(certificates.path(file)).unwrap();
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|file| certificates.path(file));
    let nats = Nats::with(json!({
        "tls": {"ca_file": ca, "cert_file": cert, "key_file": key, "verify": true},
        "authorization": {"user": "host", "password": "hunter2"},
    }));
    add_secret(&env, "login", json!({"username": "host", "password": "hunter2"}));
    add_secret(&env, "authority", json!({"ca.crt": read("ca.crt")}));
    add_secret(&env, "client", json!({"tls.crt": read("client.crt"), "tls.key": read("client.key")}));
    let tls = json!({"caSecret": "authority", "clientSecret": "client"});
    let settings = json!({"url": nats.url(), "streamReplicas": 1, "auth": {"secret": "login"}, "tls": tls});

    let deployment = install(&env, json!({"replicas": 2, "instanceId": "blue", "nats": settings}));

    let spec = &deployment["spec"];
    assert_eq!((&spec["replicas"], spec.text("/strategy/type")), (&json!(2), "RollingUpdate"));
    assert_eq!(spec["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"], spec["selector"]);
    assert_eq!(budgets(&env)[0]["spec"], json!({"maxUnavailable": 1, "selector": spec["selector"]}));
    assert_eq!(env.api.list("v1", "PersistentVolumeClaim"), [] as [Value; 0]);

    let kubelet = Kubelet::admit(&env, &deployment);
    let first = kubelet.start();
    let second = kubelet.start();
    for name in ["a", "b"] {
        env.add_rule(env.rule(name).watch(json!({"names": ["x"]})).shard(name).label("kreflex.dev/instance", "blue"));
    }
    grant_permissions(&env);
    send_rules(&env);
    wait_for_spread([&first, &second], 2);
    Process::run(&mut kubelet.exec(&["status"]), "").succeeds().prints(&[&first.replica(), &second.replica()]);
    first.stop();
    env.api.create(config_map("x"));
    for rule in ["a", "b"] {
        env.expect(&second, rule, &["Added x"]);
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
        let env = restricted_env();
        let nats = Nats::with(config);
        add_secret(&env, "login", entries);
        env.add_rule(env.rule("all"));

        let deployment =
            install(&env, json!({"nats": {"url": nats.url(), "auth": auth.with(json!({"secret": "login"}))}}));

        grant_permissions(&env);
        send_rules(&env);
        Kubelet::admit(&env, &deployment).start().wait_for_state("all", "Running");
        assert_eq!(budgets(&env), [] as [Value; 0]);
    }
}

#[test]
fn a_release_moves_from_its_volume_to_nats_and_keeps_the_claim() {
    let env = restricted_env();
    let nats = Nats::single();
    let old = Kubelet::admit(&env, &install(&env, json!({})));
    env.add_rule(env.rule("all").watch(json!({"names": ["x"]})));
    grant_permissions(&env);
    send_rules(&env);
    let host = old.start();
    host.wait_for_state("all", "Running");

    let backup = env.path("backup").display().to_string();
    Process::run(&mut old.exec(&["state", "export", "--output", &backup]), "").succeeds();
    Process::run(&mut old.exec(&["state", "import", &backup, "--state", &nats.url()]), "").succeeds();
    let url = format!("nats.url={}", nats.url());
    helm(&env, &["upgrade", "kreflex", CHART, "--set", &url, "--set", "replicas=2"]).succeeds();
    host.stop();
    env.api.delete(&object("v1", "Pod", "kreflex"));
    env.api.create(config_map("x"));

    env.expect(&Kubelet::admit(&env, &deployment(&env, "kreflex")).start(), "all", &["Added x"]);
    assert_eq!(env.api.list("v1", "PersistentVolumeClaim")[0]["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn every_value_for_replicas_installs() {
    let env = restricted_env();

    helm(&env, &["install", "kreflex", CHART, "--values", "deploy/tests/replicas.yaml"]).succeeds();

    let pod = &deployment(&env, "kreflex")["spec"]["template"]["spec"];
    let spread = items(&pod["topologySpreadConstraints"]).iter().map(|constraint| constraint.text("/topologyKey"));
    assert_eq!(Vec::from_iter(spread), ["topology.kubernetes.io/zone"]);
    assert!(items(&pod["containers"][0]["env"]).contains(&json!({"name": "KREFLEX_NATS_REPLICAS", "value": "3"})));
    assert_eq!(budgets(&env)[0]["spec"]["maxUnavailable"], "50%");
}
