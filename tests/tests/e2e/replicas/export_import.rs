//! `kreflex state export` and `import`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use super::*;

#[track_caller]
fn export(env: &TestEnv, file: &str) {
    env.control(&["state", "export", "--output", file]).succeeds();
}

#[track_caller]
fn import(env: &TestEnv, arguments: &[&str]) -> Finished {
    env.control(&[&["state", "import"], arguments].concat())
}

/// Leaves the rule `all` with a dead letter, a pending event and two known objects, and `keeper` with a value.
fn fill_state(env: &TestEnv) -> Host {
    let remember = json!([{"setState": {"key": "${object.metadata.name}", "value": "${object.data.value}"}}]);
    let report = json!([{"http": {"endpoint": "sink", "body": {"rule": "keeper", "state": QUERY_RESPONSE}}}]);
    env.write("p.wasm", Plugin::acting(report).querying(json!({"state": {"key": "changed"}})).wasm());
    let keeper = env.rule("keeper").watch(json!({"events": ["Added"], "names": ["changed", "new"]}));
    env.add_rule(keeper.actions(remember).then(json!({"plugin": "p.wasm"})).shard("b"));
    env.add_rule(env.rule("all").shard("a"));
    env.endpoint.respond_with(|request| match request.json()["object"]["metadata"]["name"].as_str() {
        Some("dead") => Response::status(400),
        Some("pending") => Response::status(503),
        _ => Response::status(200),
    });
    let host = env.start();
    for name in ["dead", "pending", "changed", "deleted"] {
        env.api.create(config_map(name).with(data("before")));
    }
    wait_until("three deliveries", || env.endpoint.accepted() == 3);
    env.wait_for_dead_letters("all", 1);
    host.wait_for_queued("all", 1);
    host.wait_for_queued("keeper", 0);
    // A running host saves its latest deliveries a moment later, so an export taken now might repeat them.
    host.stop();
    env.start()
}

/// Changes the cluster, starts a host, and asserts that it has all that [`fill_state`] left.
#[track_caller]
fn expect_state(env: &TestEnv) -> Host {
    env.api.patch(&config_map("changed"), data("after"));
    env.api.delete(&config_map("deleted"));
    env.api.create(config_map("new").with(data("after")));
    env.endpoint.accept_all();

    let host = env.start();

    assert!(env.wait_for_dead_letters("all", 1)[0].text("/object").ends_with("/dead"));
    env.control(&["dead", "retry", "--all"]).succeeds();
    let added = ["changed", "deleted", "pending", "dead", "new"].map(|name| format!("Added {name}"));
    let events =
        env.expect(&host, "all", &[&added[..], &["Modified changed".into(), "Deleted deleted".into()]].concat());
    assert_eq!(events[5]["oldObject"]["data"]["value"], "before");
    let of_pending = |request: &&Request| request.json()["object"]["metadata"]["name"] == "pending";
    assert_eq!(first_arrivals(env).iter().filter(of_pending).count(), 1, "the pending event's Idempotency-Key changed");
    wait_until("the keeper's report", || env.endpoint.events("keeper").len() == 2);
    assert_eq!(env.endpoint.events("keeper")[1]["state"], "before");
    host
}

#[test]
fn a_state_directory_moves_to_nats_with_everything_in_it() {
    let env = TestEnv::new();
    fill_state(&env).stop();
    export(&env, "backup");
    assert_eq!(fs::metadata(env.path("backup")).unwrap().permissions().mode() & 0o077, 0);

    let nats = Nats::single();
    env.use_nats(&nats);
    import(&env, &["backup"]).succeeds();

    let host = expect_state(&env);
    assert_eq!([&host.rule("all")["shard"], &host.rule("keeper")["shard"]], ["a", "b"]);
}

#[test]
fn a_backup_of_running_replicas_is_piped_into_a_new_nats() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let host = fill_state(&env);
    let exported = env.command(&["state", "export", "--state", &nats.url()]).output().unwrap();
    assert!(exported.status.success(), "{}", String::from_utf8_lossy(&exported.stderr));
    host.stop();
    drop(nats);

    let nats = Nats::single();
    env.use_nats(&nats);
    let mut import = env.command(&["state", "import", "-", "--state", &nats.url()]);
    let imported = import.stdin(File::open(env.write_home("backup", exported.stdout)).unwrap()).output().unwrap();
    assert!(imported.status.success(), "{}", String::from_utf8_lossy(&imported.stderr));

    expect_state(&env);
}

#[test]
fn shards_merge_into_a_state_directory_whose_running_host_can_be_backed_up() {
    let nats = Nats::single();
    let env = env_on(&nats);
    fill_state(&env).stop();
    export(&env, "from-nats");
    drop(nats);

    env.use_state("first");
    import(&env, &["from-nats"]).succeeds();
    let host = env.start();
    export(&env, "from-directory");
    host.kill();
    env.use_state("second");
    import(&env, &["from-directory"]).succeeds();

    expect_state(&env);
}

#[test]
fn export_and_import_move_a_rule_to_the_shard_that_its_label_names() {
    let nats = Nats::single();
    let env = env_on(&nats);
    let host = fill_state(&env);
    env.add_rule(env.rule("all").shard("b"));
    wait_until("a warning", || !host.warnings_with("`all` goes on running in the shard a").is_empty());
    host.stop();

    export(&env, "backup");
    import(&env, &["backup", "--replace"]).succeeds();

    let host = expect_state(&env);
    assert_eq!(host.rule("all")["shard"], "b");
    assert_eq!(host.warnings_with("goes on running"), [] as [Value; 0]);
}

#[test]
fn an_import_that_is_refused_changes_nothing() {
    let nats = Nats::single();
    for state in [nats.url(), "state".into()] {
        let env = env_on(&nats);
        env.use_state(&state);
        env.control(&["state", "export", "--output", "nothing"]).exits(1);
        assert!(!env.path("nothing").exists());
        env.add_rule(env.rule("all").shard("a"));
        env.start().stop();
        export(&env, "early");
        let host = fill_state(&env);

        import(&env, &["early", "--replace"]).fails_with_line(&["stop"]);
        host.stop();
        import(&env, &["early"]).fails_with_line(&["--replace"]);
        let whole = fs::read(env.path("early")).unwrap();
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        let half = &whole[..whole.len() / 2];
        let nearly = &whole[..whole.len() - 8];
        for bad in [half, nearly, &altered, b"", b"kind: Rule\n"] {
            env.write_home("bad-file", bad);
            import(&env, &["bad-file", "--replace"]).fails_with_line(&["export"]);
        }
        import(&env, &["absent", "--replace"]).fails_with_line(&["absent"]);

        expect_state(&env);
    }
}
