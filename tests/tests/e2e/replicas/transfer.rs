//! `kreflex state export` and `import`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use super::*;

#[track_caller]
fn export(world: &World, file: &str) {
    world.control(&["state", "export", "--output", file]).succeeds();
}

#[track_caller]
fn import(world: &World, arguments: &[&str]) -> Finished {
    world.control(&[&["state", "import"], arguments].concat())
}

/// Leaves the rule `all` with a dead letter, a pending event and two known objects, and `keeper` with a value.
fn fill_state(world: &World) -> Host {
    let remember = json!([{"setState": {"key": "${object.metadata.name}", "value": "${object.data.value}"}}]);
    let report = json!([{"http": {"endpoint": "sink", "body": {"rule": "keeper", "state": ANSWER}}}]);
    world.write("p.wasm", Plugin::acting(report).asking(json!({"state": {"key": "changed"}})).wasm());
    let keeper = world.rule("keeper").watch(json!({"events": ["Added"], "names": ["changed", "new"]}));
    world.add_rule(keeper.actions(remember).then(json!({"plugin": "p.wasm"})).shard("b"));
    world.add_rule(world.rule("all").shard("a"));
    world.sink.answer(|request| match request.json()["object"]["metadata"]["name"].as_str() {
        Some("dead") => Reply::status(400),
        Some("pending") => Reply::status(503),
        _ => Reply::status(200),
    });
    let host = world.start();
    for name in ["dead", "pending", "changed", "deleted"] {
        world.api.create(config_map(name).with(data("before")));
    }
    wait_until("three deliveries", || world.sink.accepted() == 3);
    world.wait_for_dead_letters("all", 1);
    host.wait_for_queued("all", 1);
    host.wait_for_queued("keeper", 0);
    // A running host saves its latest deliveries a moment later, so an export of this one might repeat them.
    host.stop();
    world.start()
}

/// Changes the cluster, starts a host, and asserts that it has all that [`fill_state`] left.
#[track_caller]
fn expect_state(world: &World) -> Host {
    world.api.patch(&config_map("changed"), data("after"));
    world.api.delete(&config_map("deleted"));
    world.api.create(config_map("new").with(data("after")));
    world.sink.accept_all();

    let host = world.start();

    assert!(world.wait_for_dead_letters("all", 1)[0].text("/object").ends_with("/dead"));
    world.control(&["dead", "retry", "--all"]).succeeds();
    let added = ["changed", "deleted", "pending", "dead", "new"].map(|name| format!("Added {name}"));
    let events =
        world.expect(&host, "all", &[&added[..], &["Modified changed".into(), "Deleted deleted".into()]].concat());
    assert_eq!(events[5]["oldObject"]["data"]["value"], "before");
    let of_pending = |request: &&Request| request.json()["object"]["metadata"]["name"] == "pending";
    assert_eq!(first_arrivals(world).iter().filter(of_pending).count(), 1, "its Idempotency-Key changed");
    wait_until("the keeper's report", || world.sink.events("keeper").len() == 2);
    assert_eq!(world.sink.events("keeper")[1]["state"], "before");
    host
}

#[test]
fn a_folder_moves_to_nats_with_everything_in_it() {
    let world = World::new();
    fill_state(&world).stop();
    export(&world, "backup");
    assert_eq!(fs::metadata(world.path("backup")).unwrap().permissions().mode() & 0o077, 0);

    let nats = Nats::single();
    world.use_nats(&nats);
    import(&world, &["backup"]).succeeds();

    let host = expect_state(&world);
    assert_eq!([&host.rule("all")["shard"], &host.rule("keeper")["shard"]], ["a", "b"]);
}

#[test]
fn a_backup_of_running_replicas_is_piped_into_a_new_nats() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let host = fill_state(&world);
    let exported = world.command(&["state", "export", "--state", &nats.url()]).output().unwrap();
    assert!(exported.status.success(), "{}", String::from_utf8_lossy(&exported.stderr));
    host.stop();
    drop(nats);

    let nats = Nats::single();
    world.use_nats(&nats);
    let mut import = world.command(&["state", "import", "-", "--state", &nats.url()]);
    let imported = import.stdin(File::open(world.write_home("backup", exported.stdout)).unwrap()).output().unwrap();
    assert!(imported.status.success(), "{}", String::from_utf8_lossy(&imported.stderr));

    expect_state(&world);
}

#[test]
fn shards_merge_into_a_folder_whose_running_host_can_be_backed_up() {
    let nats = Nats::single();
    let world = world_on(&nats);
    fill_state(&world).stop();
    export(&world, "from-nats");
    drop(nats);

    world.use_state("first");
    import(&world, &["from-nats"]).succeeds();
    let host = world.start();
    export(&world, "from-folder");
    host.kill();
    world.use_state("second");
    import(&world, &["from-folder"]).succeeds();

    expect_state(&world);
}

#[test]
fn export_and_import_move_a_rule_to_the_shard_that_its_label_names() {
    let nats = Nats::single();
    let world = world_on(&nats);
    let host = fill_state(&world);
    world.add_rule(world.rule("all").shard("b"));
    wait_until("a warning", || !host.warnings_with("`all` goes on running in the shard a").is_empty());
    host.stop();

    export(&world, "backup");
    import(&world, &["backup", "--replace"]).succeeds();

    let host = expect_state(&world);
    assert_eq!(host.rule("all")["shard"], "b");
    assert_eq!(host.warnings_with("goes on running"), [] as [Value; 0]);
}

#[test]
fn an_import_that_is_refused_changes_nothing() {
    let nats = Nats::single();
    for state in [nats.url(), "state".into()] {
        let world = world_on(&nats);
        world.use_state(&state);
        world.control(&["state", "export", "--output", "nothing"]).exits(1);
        assert!(!world.path("nothing").exists());
        world.add_rule(world.rule("all").shard("a"));
        world.start().stop();
        export(&world, "early");
        let host = fill_state(&world);

        import(&world, &["early", "--replace"]).fails_with_line(&["stop"]);
        host.stop();
        import(&world, &["early"]).fails_with_line(&["--replace"]);
        let whole = fs::read(world.path("early")).unwrap();
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        let half = &whole[..whole.len() / 2];
        let nearly = &whole[..whole.len() - 8];
        for bad in [half, nearly, &altered, b"", b"kind: Rule\n"] {
            world.write_home("bad-file", bad);
            import(&world, &["bad-file", "--replace"]).fails_with_line(&["export"]);
        }
        import(&world, &["absent", "--replace"]).fails_with_line(&["absent"]);

        expect_state(&world);
    }
}
