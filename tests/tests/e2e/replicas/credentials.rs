//! Credentials and TLS for NATS, and the permissions on Leases.

use super::*;

/// Asserts that a host and `status` both get in with these flags, and that neither shows `secret`.
#[track_caller]
fn assert_admitted(env: &TestEnv, flags: &[&str], secret: &str) {
    let host = env.launch().args(flags).args(&["--log-level", "debug"]).start();
    let name = format!("c{}", env.endpoint.accepted());
    env.api.create(config_map(&name));
    env.endpoint.wait_for("all", &format!("Added {name}"));
    let status = env.control(&[&["status"], flags].concat()).succeeds().prints(&["Running"]);
    for text in [status.text(), host.get("/status").1, host.stop().text()] {
        assert!(!text.contains(secret), "{text}");
    }
}

/// Asserts that a host and `status` both fail with these flags, name `fix` and do not show `hunter`.
#[track_caller]
fn assert_refused(env: &TestEnv, flags: &[&str], fix: &str) {
    for finished in [env.launch().args(flags).finish(), env.control(&[&["status"], flags].concat())] {
        let text = finished.fails_with_line(&[fix]).text();
        assert!(!text.contains("hunter"), "{text}");
    }
}

fn env_with_a_rule(nats: &Nats) -> TestEnv {
    let env = env_on(nats);
    env.add_rule(env.rule("all"));
    env
}

fn file(env: &TestEnv, name: &str, content: String) -> String {
    env.write_home(name, content).display().to_string()
}

#[test]
fn a_password_comes_by_flag_or_in_the_url() {
    // The subjects that the docs say are enough.
    let subjects = ["kreflex.default.>", "$JS.API.>", "_INBOX.>"];
    let user =
        json!({"user": "host", "password": "hunter2/@", "permissions": {"publish": subjects, "subscribe": subjects}});
    let nats = Nats::with(json!({"authorization": {"users": [user]}}));
    let env = env_with_a_rule(&nats);
    let with_login = |login: &str| env.use_state(&nats.url().replace("://", &format!("://{login}@")));

    assert_refused(&env, &[], "--nats-user");
    assert_refused(&env, &["--nats-user", "host", "--nats-password", "hunter3"], "--nats-password");
    assert_admitted(&env, &["--nats-user", "host", "--nats-password", "hunter2/@"], "hunter");
    with_login("host:hunter3");
    assert_refused(&env, &[], "NATS");
    with_login("host:hunter2%2F%40");
    assert_admitted(&env, &[], "hunter");

    nats.kill(0);
    let host = env.launch().spawn();
    assert!(!host.wait_for_state("all", "Waiting").contains("hunter"));
    assert!(!env.control(&["status"]).exits(1).text().contains("hunter"));
    assert!(!host.stop().text().contains("hunter"));
}

#[test]
fn a_token_comes_by_flag_or_in_the_url() {
    let nats = Nats::with(json!({"authorization": {"token": "hunter2"}}));
    let env = env_with_a_rule(&nats);

    assert_refused(&env, &["--nats-token", "hunter3"], "--nats-token");
    assert_admitted(&env, &["--nats-token", "hunter2"], "hunter");
    env.use_state(&nats.url().replace("://", "://hunter2@"));
    assert_admitted(&env, &[], "hunter");

    let mut help = env.command(&["run", "--help"]);
    help.env("KREFLEX_STATE", env.state()).env("KREFLEX_NATS_TOKEN", "hunter2").env("KREFLEX_NATS_PASSWORD", "hunter2");
    let help = Process::run(&mut help, "").succeeds().prints(&["KREFLEX_NATS_TOKEN"]).text();
    assert!(!help.contains("hunter"), "{help}");
}

#[test]
fn an_nkey_comes_in_a_file() {
    let key = KeyPair::new_user();
    let nats = Nats::with(json!({"authorization": {"users": [{"nkey": key.public_key()}]}}));
    let env = env_with_a_rule(&nats);

    assert_refused(&env, &["--nats-nkey", "absent.nk"], "absent.nk");
    assert_refused(&env, &["--nats-nkey", &file(&env, "garbled.nk", "hunter2".into())], "--nats-nkey");
    assert_refused(&env, &["--nats-nkey", &file(&env, "other.nk", KeyPair::new_user().seed().unwrap())], "--nats-nkey");
    assert_admitted(&env, &["--nats-nkey", &file(&env, "user.nk", key.seed().unwrap() + "\n")], &key.seed().unwrap());
}

#[test]
fn a_users_jwt_comes_in_a_creds_file() {
    let operator = Operator::default();
    let nats = Nats::with(operator.config());
    let env = env_with_a_rule(&nats);

    assert_refused(&env, &["--nats-creds", &file(&env, "garbled.creds", "hunter2".into())], "--nats-creds");
    assert_refused(
        &env,
        &["--nats-creds", &file(&env, "other.creds", Operator::default().credentials())],
        "--nats-creds",
    );
    assert_admitted(&env, &["--nats-creds", &file(&env, "user.creds", operator.credentials())], "NKEY SEED");
}

#[test]
fn tls_checks_the_server_and_can_prove_the_client() {
    let ours = Certificates::default();
    let theirs = Certificates::default();
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|file| ours.path(file));
    let tls = json!({"cert_file": ours.path("server.crt"), "key_file": ours.path("server.key")});
    let nats = Nats::with(json!({"tls": tls}));
    let env = env_with_a_rule(&nats);

    assert_refused(&env, &[], "--nats-ca");
    assert_refused(&env, &["--nats-ca", &theirs.path("ca.crt")], "--nats-ca");
    assert_admitted(&env, &["--nats-ca", &ca], "PRIVATE KEY");

    let mutual = Nats::with(json!({"tls": tls.with(json!({"ca_file": ca, "verify": true}))}));
    env.use_nats(&mutual);
    assert_refused(&env, &["--nats-ca", &ca], "--nats-cert");
    let [other_cert, other_key] = ["client.crt", "client.key"].map(|file| theirs.path(file));
    assert_refused(&env, &["--nats-ca", &ca, "--nats-cert", &other_cert, "--nats-key", &other_key], "--nats-cert");
    assert_admitted(&env, &["--nats-ca", &ca, "--nats-cert", &cert, "--nats-key", &key], "PRIVATE KEY");

    let plain = Nats::single();
    env.use_state(&plain.url().replace("nats://", "tls://"));
    assert_refused(&env, &["--nats-ca", &ca], "TLS");
    assert_eq!(plain.streams(), [] as [String; 0]);
}

#[test]
fn a_server_without_jetstream_is_named_as_the_cause() {
    let nats = Nats::with(json!({"jetstream": null}));
    let env = env_with_a_rule(&nats);

    let host = env.launch().spawn();

    wait_until("a warning about JetStream", || !host.warnings_with("JetStream").is_empty());
}

#[test]
fn a_host_waits_for_its_permissions_on_leases_and_rbac_prints_them() {
    let nats = Nats::single();
    let env = env_with_a_rule(&nats);
    let user = env.use_service_account();
    env.use_kubeconfig(&env.with_own_namespace(env.cluster.kubeconfig_with(&user.token())));
    let lease_verbs = |objects: &[Value]| -> Vec<String> {
        let entries = objects.iter().filter_map(|object| object["rules"].as_array()).flatten();
        let on_leases = entries.filter(|entry| entry["resources"] == json!(["leases"]));
        let mut verbs: Vec<_> =
            on_leases.flat_map(|entry| serde_json::from_value::<Vec<_>>(entry["verbs"].clone()).unwrap()).collect();
        verbs.sort();
        verbs
    };
    assert_eq!(lease_verbs(&env.apply_printed_roles("rules")), [] as [&str; 0]);

    let host = env.launch().spawn();
    wait_until("the status to name the permission", || {
        let rule = host.rule("all");
        rule["state"] == "Waiting" && ["leases", "--leases"].iter().all(|word| rule.text("/message").contains(word))
    });
    let printed = env.kreflex(&["rbac", "rules", "--service-account", &env.account(), "--leases"]).succeeds();
    let objects = env.apply(&printed.stdout);

    assert_eq!(lease_verbs(&objects), ["create", "get", "update"]);
    assert!(objects.iter().all(|object| object["kind"] != "ClusterRole" || !object.to_string().contains("leases")));
    host.wait_for_state("all", "Running");
    let successor = env.start();
    host.stop();
    env.api.create(config_map("a"));
    env.expect(&successor, "all", &["Added a"]);
}
