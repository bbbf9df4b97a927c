//! The state directory: who may use it, how large it gets, and what happens when it fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use kreflex_e2e::*;

/// A test environment whose host has stopped, with the object `old` in its store.
fn env_with_state() -> TestEnv {
    let env = TestEnv::new();
    env.api.create(config_map("old"));
    env.add_rule(env.rule("all"));
    env.start().stop();
    env
}

/// Leaves the store as one file with no write-ahead log to override it, and returns that file.
fn bare_database(env: &TestEnv) -> PathBuf {
    for side_file in ["state/state.db-wal", "state/state.db-shm"] {
        let _ = fs::remove_file(env.path(side_file));
    }
    env.path("state/state.db")
}

/// A patch of 100 KB that will not compress.
fn bulk(seed: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    data(String::from_iter((0..100_000).map(|_| random.alphanumeric())))
}

/// Creates objects of 100 KB, and returns the events to expect.
fn create_bulky(env: &TestEnv, count: usize) -> Vec<String> {
    let create = |number| env.api.create(config_map(&format!("bulky-{number}")).with(bulk(number)));
    (0..count).map(|number| format!("Added {}", create(number).name())).collect()
}

fn brief_rule(env: &TestEnv) -> Rule {
    let brief = json!({"rule": "all", "id": "${event.id}", "type": "${event.type}", "object": {"metadata": "${object.metadata}"}});
    env.rule("all").actions(json!([{"http": {"endpoint": "sink", "body": brief}}]))
}

#[test]
fn the_state_is_private_to_its_user() {
    let env = env_with_state();
    let _host = env.start();

    let files = fs::read_dir(env.path("state")).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([env.path("state")]).filter(|path| path.is_file() || path.is_dir()) {
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    }
}

#[test]
fn a_second_process_is_refused_and_the_first_goes_on() {
    let env = env_with_state();
    let host = env.start();

    env.launch().finish().fails_with_line(&["state", "in use"]);

    env.control(&["status"]).succeeds();
    env.api.create(config_map("a"));
    env.expect(&host, "all", &["Added a"]);
}

#[test]
fn a_state_directory_may_have_a_path_too_long_for_a_socket() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let state = env.path(&"long/".repeat(30));
    let state = state.to_str().unwrap();

    let _host = Process::spawn(&mut env.command(&["run", "rules", "--state", state]));

    wait_until("the host to respond", || env.kreflex(&["status", "--state", state]).stdout.contains("Running"));
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let env = env_with_state();
    let file = bare_database(&env);
    let mut bytes = fs::read(&file).unwrap();
    // SQLite keeps `user_version` at this offset.
    bytes[60..64].copy_from_slice(&9999_u32.to_be_bytes());
    fs::write(&file, &bytes).unwrap();

    env.launch().finish().fails_with_line(&["newer", "9999"]);

    assert!(fs::read(&file).unwrap() == bytes);
}

#[test]
fn a_damaged_store_is_refused_and_moving_it_away_starts_afresh() {
    let env = env_with_state();
    let file = bare_database(&env);
    let whole = fs::read(&file).unwrap();
    let mut corrupted = whole.clone();
    corrupted[whole.len() / 2..].fill(0xa5);

    for damaged in [b"not a database ".repeat(500), whole[..whole.len() / 2].to_vec(), corrupted] {
        fs::write(&file, damaged).unwrap();
        env.launch().finish().fails_with_line(&["damaged", "state"]);
    }

    fs::rename(env.path("state"), env.path("state.damaged")).unwrap();
    let host = env.start();
    env.api.create(config_map("sentinel"));
    env.expect(&host, "all", &["Added sentinel"]);
}

#[test]
fn only_an_external_action_waits_for_a_commit() {
    const ACTIONS: usize = 100;
    let env = TestEnv::new();
    let local = |n: usize| match n % 3 {
        0 => json!({"log": {"message": format!("line {n}")}}),
        1 => json!({"metric": {"name": format!("seen_{n}"), "value": 1}}),
        _ => json!({"setState": {"key": format!("key-{n}"), "value": 1}}),
    };
    let call = |n: usize| json!({"http": {"endpoint": "sink", "body": n}});
    for (rule, action) in [("local", local as fn(usize) -> Value), ("calls", call)] {
        env.add_rule(
            env.rule(rule)
                .cel(&format!("object.metadata.name == '{rule}'"))
                .actions((0..ACTIONS).map(action).collect()),
        );
    }
    let host = env.start();
    let commits_for = |rule: &str| {
        let commits = || host.metric("kreflex_store_commits_total").unwrap() as usize;
        let before = commits();
        env.api.create(config_map(rule));
        let delivered = format!(r#"kreflex_events_delivered_total{{rule="{rule}"}}"#);
        wait_until("the delivery", || host.metric(&delivered) == Some(1.0));
        commits() - before
    };

    let (local, calls) = (commits_for("local"), commits_for("calls"));

    assert!(local < ACTIONS / 5 && calls >= ACTIONS, "{local} and {calls}");
    host.wait_for_log("line 99");
}

#[test]
fn the_store_does_not_keep_what_has_been_delivered() {
    let env = TestEnv::new();
    env.add_rule(brief_rule(&env));
    let a = env.api.create(config_map("a"));
    let host = env.start();

    for round in 1..=100 {
        env.api.patch(&a, bulk(round));
        wait_until("the event", || env.endpoint.accepted() == round);
    }
    host.stop();

    let files = fs::read_dir(env.path("state")).unwrap().flatten();
    let size: u64 = files.map(|file| file.metadata().unwrap().len()).sum();
    assert!(size < 10_000_000, "{size} bytes remain of the 20 MB that passed through");
}

/// Starts a host and fills its disk. Returns the host and the events that it must deliver.
fn fill_the_disk(env: &TestEnv) -> (Host, Vec<String>) {
    env.add_rule(brief_rule(env));
    let host = env.launch().file_size_limit(1 << 20).start();
    let wanted_events = create_bulky(env, 30);
    let error = host.wait_for_log("cannot save state");
    assert_eq!(error.text("/level").to_lowercase(), "error");
    (host, wanted_events)
}

#[test]
fn a_host_that_dies_on_a_full_disk_has_claimed_no_false_progress() {
    let env = TestEnv::new();
    let (host, wanted_events) = fill_the_disk(&env);
    assert!(env.endpoint.accepted() < wanted_events.len(), "the host acted on what it could not have saved");
    host.kill();

    let host = env.start();
    env.api.create(config_map("sentinel"));
    env.endpoint.wait_for("all", "Added sentinel");
    host.wait_for_queued("all", 0);

    let events = env.endpoint.events("all");
    for wanted in wanted_events {
        let ids: std::collections::HashSet<_> =
            events.iter().filter(|e| summary(e) == wanted).map(|e| e.text("/id")).collect();
        assert_eq!(ids.len(), 1, "{wanted} came under the ids {ids:?}");
    }
}

/// Only Linux can lift the limit of a process that is running.
#[cfg(target_os = "linux")]
#[test]
fn a_host_recovers_by_itself_once_the_disk_has_free_space() {
    use rustix::process::{Resource, getrlimit, prlimit};
    let env = TestEnv::new();
    let (host, wanted_events) = fill_the_disk(&env);

    prlimit(Some(host.process.pid()), Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();

    env.expect(&host, "all", &wanted_events);
}

#[test]
fn state_from_another_cluster_is_refused_until_a_new_baseline_is_asked_for() {
    let env = env_with_state();
    let other = Cluster::private();
    let api = other.api().within(&env.namespace);
    api.create(namespace(&env.namespace));
    api.create(config_map("theirs"));
    env.use_kubeconfig(&other.kubeconfig());

    env.launch().finish().fails_with_line(&["another cluster", "--rebaseline"]);

    let host = env.launch().args(&["--rebaseline"]).start();
    api.create(config_map("sentinel"));
    env.expect(&host, "all", &["Added sentinel"]);
    host.stop();

    // A flag that stays on the command line must not cost the events of every later restart.
    api.create(config_map("later"));
    let host = env.launch().args(&["--rebaseline"]).start();
    env.expect(&host, "all", &["Added sentinel", "Added later"]);
    host.stop();

    // A user who may not read kube-system is stopped all the same.
    let user = User::new(&env.api, "host");
    user.grant(&["list", "watch"], "configmaps");
    env.use_kubeconfig(&env.cluster.kubeconfig_with(&user.token()));
    env.launch().finish().fails_with_line(&["another cluster"]);
}

#[test]
fn a_restored_etcd_gives_the_real_differences() {
    let env = TestEnv::on(Cluster::private());
    let api = || env.cluster.api().within(&env.namespace);
    let [_, older, _] = ["same", "older", "back"].map(|name| env.api.create(config_map(name).with(data(0))));
    let backup = env.cluster.back_up();
    env.add_rule(env.rule("all"));
    let mut host = env.start();
    let mut wanted = Vec::new();

    for while_running in [true, false] {
        // Far enough ahead that the restored server's own writes do not catch up.
        let client = api();
        for number in 0..200 {
            client.create(service_account(&format!("filler-{number}")));
        }
        client.patch(&older, data(1));
        client.delete(&config_map("back"));
        client.create(config_map("lost"));
        wanted.extend(["Modified older", "Deleted back", "Added lost"]);
        env.expect(&host, "all", &wanted);

        if while_running {
            env.cluster.restore(&backup);
        } else {
            host.stop();
            env.cluster.restore(&backup);
            host = env.start();
        }

        assert_eq!(host.wait_for_log("restored").text("/level").to_lowercase(), "warn");
        wanted.extend(["Modified older", "Added back", "Deleted lost"]);
        let events = env.expect(&host, "all", &wanted);
        let undone = &events[wanted.len() - 3];
        assert_eq!((undone.text("/oldObject/data/value"), undone.text("/object/data/value")), ("1", "0"));
        assert_eq!(undone["recovered"], true);
    }
    let ids: std::collections::HashSet<_> =
        env.endpoint.events("all").iter().map(|event| event["id"].clone()).collect();
    assert_eq!(ids.len(), wanted.len(), "a receiver that ignores a repeated id would miss an event");
}

#[test]
fn no_event_of_one_cluster_is_delivered_to_the_next() {
    let env = TestEnv::on(Cluster::private());
    let sources = json!([{"watch": {"kind": "ConfigMap", "namespaces": [env.namespace]}}, {"startup": {}}]);
    env.add_rule(env.rule("all").spec(json!({"sources": sources})));
    let is_dead = |request: &Request| request.json()["object"]["metadata"]["name"] == "dead";
    env.endpoint.respond_with(move |request| Response::status(if is_dead(request) { 400 } else { 503 }));
    let host = env.start();
    env.api.create(config_map("dead"));
    env.api.create(config_map("pending"));
    env.wait_for_dead_letters("all", 1);
    host.wait_for_queued("all", 2);
    host.stop();
    env.cluster.wipe();
    let api = env.cluster.api().within(&env.namespace);
    api.create(namespace(&env.namespace));
    env.endpoint.accept_all();

    let host = env.launch().args(&["--rebaseline"]).start();

    env.wait_for_dead_letters("all", 3);
    wait_until("this start's event", || env.endpoint.accepted() == 1);
    host.stop();
    let host = env.start();
    env.control(&["dead", "retry", "--all"]).exits(1).prints(&["2 events not retried", "another cluster"]);
    api.create(config_map("new"));
    wait_until("the events", || env.endpoint.accepted() == 4);
    host.wait_for_queued("all", 0);
    let mut types: Vec<_> = env.endpoint.bodies().iter().map(|event| event.text("/type").to_owned()).collect();
    types.sort();
    assert_eq!(types, ["Added", "Startup", "Startup", "Startup"]);
    assert_eq!(env.dead_letters("all").len(), 2);
}
