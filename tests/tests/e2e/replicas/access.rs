//! Credentials and TLS for NATS, and the rights on Leases.

use super::*;

/// Asserts that a host and `status` both get in with these flags, and that neither shows `secret`.
#[track_caller]
fn admitted(world: &World, flags: &[&str], secret: &str) {
    let host = world.launch().args(flags).args(&["--log-level", "debug"]).start();
    let name = format!("c{}", world.sink.accepted());
    world.api.create(config_map(&name));
    world.sink.wait_for("all", &format!("Added {name}"));
    let status = world.control(&[&["status"], flags].concat()).succeeds().says(&["Running"]);
    for text in [status.text(), host.get("/status").1, host.stop().text()] {
        assert!(!text.contains(secret), "{text}");
    }
}

/// Asserts that a host and `status` both fail with these flags, name `fix` and do not show `hunter`.
#[track_caller]
fn refused(world: &World, flags: &[&str], fix: &str) {
    for finished in [world.launch().args(flags).finish(), world.control(&[&["status"], flags].concat())] {
        let text = finished.fails_with_line(&[fix]).text();
        assert!(!text.contains("hunter"), "{text}");
    }
}

fn world_with_a_rule(nats: &Nats) -> World {
    let world = world_on(nats);
    world.add_rule(world.rule("all"));
    world
}

fn file(world: &World, name: &str, content: String) -> String {
    world.write_home(name, content).display().to_string()
}

#[test]
fn a_password_comes_by_flag_or_in_the_url() {
    // The subjects that the docs say are enough.
    let subjects = ["kreflex.default.>", "$JS.API.>", "_INBOX.>"];
    let user =
        json!({"user": "host", "password": "hunter2/@", "permissions": {"publish": subjects, "subscribe": subjects}});
    let nats = Nats::with(json!({"authorization": {"users": [user]}}));
    let world = world_with_a_rule(&nats);
    let with_login = |login: &str| world.use_state(&nats.url().replace("://", &format!("://{login}@")));

    refused(&world, &[], "--nats-user");
    refused(&world, &["--nats-user", "host", "--nats-password", "hunter3"], "--nats-password");
    admitted(&world, &["--nats-user", "host", "--nats-password", "hunter2/@"], "hunter");
    with_login("host:hunter3");
    refused(&world, &[], "NATS");
    with_login("host:hunter2%2F%40");
    admitted(&world, &[], "hunter");

    nats.kill(0);
    let host = world.launch().spawn();
    assert!(!host.wait_for_state("all", "Waiting").contains("hunter"));
    assert!(!world.control(&["status"]).exits(1).text().contains("hunter"));
    assert!(!host.stop().text().contains("hunter"));
}

#[test]
fn a_token_comes_by_flag_or_in_the_url() {
    let nats = Nats::with(json!({"authorization": {"token": "hunter2"}}));
    let world = world_with_a_rule(&nats);

    refused(&world, &["--nats-token", "hunter3"], "--nats-token");
    admitted(&world, &["--nats-token", "hunter2"], "hunter");
    world.use_state(&nats.url().replace("://", "://hunter2@"));
    admitted(&world, &[], "hunter");

    let mut help = world.command(&["run", "--help"]);
    help.env("KREFLEX_STATE", world.state())
        .env("KREFLEX_NATS_TOKEN", "hunter2")
        .env("KREFLEX_NATS_PASSWORD", "hunter2");
    let help = Process::run(&mut help, "").succeeds().says(&["KREFLEX_NATS_TOKEN"]).text();
    assert!(!help.contains("hunter"), "{help}");
}

#[test]
fn an_nkey_comes_in_a_file() {
    let key = KeyPair::new_user();
    let nats = Nats::with(json!({"authorization": {"users": [{"nkey": key.public_key()}]}}));
    let world = world_with_a_rule(&nats);

    refused(&world, &["--nats-nkey", "absent.nk"], "absent.nk");
    refused(&world, &["--nats-nkey", &file(&world, "garbled.nk", "hunter2".into())], "--nats-nkey");
    refused(&world, &["--nats-nkey", &file(&world, "other.nk", KeyPair::new_user().seed().unwrap())], "--nats-nkey");
    admitted(&world, &["--nats-nkey", &file(&world, "user.nk", key.seed().unwrap() + "\n")], &key.seed().unwrap());
}

#[test]
fn a_users_jwt_comes_in_a_creds_file() {
    let operator = Operator::default();
    let nats = Nats::with(operator.config());
    let world = world_with_a_rule(&nats);

    refused(&world, &["--nats-creds", &file(&world, "garbled.creds", "hunter2".into())], "--nats-creds");
    refused(&world, &["--nats-creds", &file(&world, "other.creds", Operator::default().credentials())], "--nats-creds");
    admitted(&world, &["--nats-creds", &file(&world, "user.creds", operator.credentials())], "NKEY SEED");
}

#[test]
fn tls_checks_the_server_and_can_prove_the_client() {
    let ours = Certificates::default();
    let theirs = Certificates::default();
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|file| ours.path(file));
    let tls = json!({"cert_file": ours.path("server.crt"), "key_file": ours.path("server.key")});
    let nats = Nats::with(json!({"tls": tls}));
    let world = world_with_a_rule(&nats);

    refused(&world, &[], "--nats-ca");
    refused(&world, &["--nats-ca", &theirs.path("ca.crt")], "--nats-ca");
    admitted(&world, &["--nats-ca", &ca], "PRIVATE KEY");

    let mutual = Nats::with(json!({"tls": tls.with(json!({"ca_file": ca, "verify": true}))}));
    world.use_nats(&mutual);
    refused(&world, &["--nats-ca", &ca], "--nats-cert");
    let [other_cert, other_key] = ["client.crt", "client.key"].map(|file| theirs.path(file));
    refused(&world, &["--nats-ca", &ca, "--nats-cert", &other_cert, "--nats-key", &other_key], "--nats-cert");
    admitted(&world, &["--nats-ca", &ca, "--nats-cert", &cert, "--nats-key", &key], "PRIVATE KEY");

    let plain = Nats::single();
    world.use_state(&plain.url().replace("nats://", "tls://"));
    refused(&world, &["--nats-ca", &ca], "TLS");
    assert_eq!(plain.streams(), [] as [String; 0]);
}

#[test]
fn a_server_without_jetstream_is_named_as_the_cause() {
    let nats = Nats::with(json!({"jetstream": null}));
    let world = world_with_a_rule(&nats);

    let host = world.launch().spawn();

    wait_until("JetStream to be blamed", || !host.warnings_with("JetStream").is_empty());
}

#[test]
fn a_host_waits_for_its_rights_on_leases_and_rbac_prints_them() {
    let nats = Nats::single();
    let world = world_with_a_rule(&nats);
    let user = world.become_account();
    world.use_kubeconfig(&world.at_home(world.cluster.kubeconfig_with(&user.token())));
    let lease_verbs = |objects: &[Value]| -> Vec<String> {
        let entries = objects.iter().filter_map(|object| object["rules"].as_array()).flatten();
        let on_leases = entries.filter(|entry| entry["resources"] == json!(["leases"]));
        let mut verbs: Vec<_> =
            on_leases.flat_map(|entry| serde_json::from_value::<Vec<_>>(entry["verbs"].clone()).unwrap()).collect();
        verbs.sort();
        verbs
    };
    assert_eq!(lease_verbs(&world.grant_least("rules")), [] as [&str; 0]);

    let host = world.launch().spawn();
    wait_until("the status to name the right", || {
        let rule = host.rule("all");
        rule["state"] == "Waiting" && ["leases", "--leases"].iter().all(|word| rule.text("/message").contains(word))
    });
    let printed = world.kreflex(&["rbac", "rules", "--service-account", &world.account(), "--leases"]).succeeds();
    let objects = world.apply(&printed.stdout);

    assert_eq!(lease_verbs(&objects), ["create", "get", "update"]);
    assert!(objects.iter().all(|object| object["kind"] != "ClusterRole" || !object.to_string().contains("leases")));
    host.wait_for_state("all", "Running");
    let heir = world.start();
    host.stop();
    world.api.create(config_map("a"));
    world.expect(&heir, "all", &["Added a"]);
}
