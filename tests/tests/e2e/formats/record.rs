//! Makes a host write every kind of record, and kills it.
//!
//! To save the state as a fixture, run this test with a released binary and name the directory. Check that the
//! export has a `trash/` record, which the host deletes every 30 seconds.
//!
//! ```sh
//! KREFLEX_BIN=/path/to/released/kreflex KREFLEX_E2E_SAVE_FIXTURE=$PWD/tests/tests/e2e/formats/1-full \
//!     make test-e2e ONLY=formats::record
//! ```

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use kreflex_e2e::*;

use super::fixture::{self, Setup, call_webhook, export, records, state_files, unix_seconds};

#[test]
fn this_build_writes_the_informer_ids_and_fields_of_format_1() {
    let setup = Setup::with_empty_namespaces();
    record(&setup);
    if let Some(directory) = env::var_os("KREFLEX_E2E_SAVE_FIXTURE") {
        save(&setup, Path::new(&directory));
    }

    let (released, written) = (outline(&fixture::read("export.jsonl")), outline(&export(&setup.env)));

    let is_migrated = |field: &&String| {
        field.contains("progress") && (field.ends_with(" trigger") || field.ends_with(" actionsDone"))
    };
    let missing: Vec<_> = released.difference(&written).filter(|field| !is_migrated(field)).collect();
    assert!(missing.is_empty(), "this build does not write {missing:#?}");
}

fn record(setup: &Setup) {
    let Setup { env, api, .. } = setup;
    let proxy = env.proxy();
    inject_failures(env, &proxy);
    let moved = fixture::read("rules/moved.yaml");
    env.write("moved.yaml", moved.replace("moved=to", "moved=from"));
    api.create(config_map("existing"));
    let host = setup.launch().start();

    create_objects(setup);
    assert_eq!(call_webhook(&host, "first"), 202);
    // `left` and `parent-left` must be delivered while they still match their selectors.
    env.endpoint.wait_for("unfiltered", "Added left");
    env.endpoint.wait_for("owner", "Added parent-left");
    host.wait_for_queued("unfiltered", 0);
    api.patch(&config_map("parent-left"), label("parent", ()));
    api.patch(&config_map("debounced"), data("edited"));
    for (prefix, text, count) in [
        ("progress/half-done/", r#""failures":1"#, 3),
        ("progress/existing/", r#""failures":1"#, 1),
        ("progress/removed/", r#""failures":1"#, 1),
        ("progress/webhook/", r#""failures":1"#, 1),
        ("dead/dead/", "", 1),
        ("journal/debounced/", "", 2),
        ("owned/owner/", r#""uid":""#, 4),
        ("tie/owner/timer/", "", 1),
        ("tie/requeue-due/timer/", "", 1),
        ("tie/requeue-later/timer/", "", 1),
        ("tie/reader/read/", "", 1),
        ("held/finalizer/", "", 1),
        ("state/state/", "", 3),
        ("object/", r#""name":"child-of-dependent""#, 1),
        ("journal/dependent/", "", 0),
    ] {
        wait_for_records(env, prefix, text, count);
    }
    for (rule, count) in [("changes", 3), ("selected", 1), ("secrets", 2), ("reader", 1), ("finalizer", 1)] {
        wait_until(&format!("the events of {rule}"), || env.endpoint.events(rule).len() >= count);
        host.wait_for_queued(rule, 0);
    }
    host.wait_for_queued("owner", 0);

    env.remove("removed.yaml");
    env.remove("unfiltered.yaml");
    env.write("moved.yaml", moved);
    wait_for_records(env, "rule/", r#""vanished":null"#, 17);
    wait_for_records(env, "source/moved/", "moved=to", 1);
    wait_for_records(env, "feed/", r#""cursor""#, 9);
    api.patch(&config_map("child-of-dependent"), data("edited"));
    wait_for_records(env, "journal/dependent/", "", 1);
    api.create(config_map("wanted").with(label("unfiltered", "yes")));
    api.create(config_map("unwanted").with(label("unfiltered", "yes")));
    api.patch(&config_map("left"), label("unfiltered", ()));
    // The fourth entry is the cleanup after `left`.
    wait_for_records(env, "journal/unfiltered/", "", 4);

    api.create(config_map("half-crashed"));
    wait_for_records(env, "object/", r#""name":"copy-of-half-crashed""#, 1);
    host.kill();
}

fn inject_failures(env: &TestEnv, proxy: &ApiProxy) {
    env.endpoint.respond_with(|request| match request.path() {
        "/rejected" => Response::status(400),
        "/last" => Response::status(503),
        "/" if ["existing", "removed", "webhook"].contains(&request.json().text("/rule")) => Response::status(503),
        _ => Response::status(200),
    });
    // The API server creates each of these, but the host gets no response.
    for (name, response) in [
        ("generated-half-generated", Response::Disconnect),
        ("copy-of-half-in-doubt", Response::Disconnect),
        ("copy-of-half-crashed", Response::Stall),
    ] {
        let creates_object = move |request: &Request| request.method == "POST" && request.body.contains(name);
        proxy.inject(ALWAYS, creates_object, Fault::Afterwards(response));
    }
}

fn create_objects(Setup { api, team, .. }: &Setup) {
    team.create(config_map("input").with(label("input", "yes")));
    team.create(config_map("selected").with(label("format", "1")));
    api.create(secret("redacted", "saved"));
    api.create(secret("revealed", "saved"));
    api.create(config_map("left").with(label("unfiltered", "yes")));
    api.create(config_map("dependent"));
    api.create(config_map("moved").with(label("moved", "from")));
    for name in ["parent-same", "parent-drifted", "parent-deleted", "parent-left"] {
        api.create(config_map(name).with(label("parent", "yes")));
    }
    let known = ["known-same", "known-edited", "known-deleted"];
    let half_done = ["half-called", "half-generated", "half-in-doubt"];
    let others = ["dead", "debounced", "requeue-due", "requeue-later", "reader", "finalized", "orphan", "state"];
    for name in known.into_iter().chain(half_done).chain(others) {
        api.create(config_map(name).with(data("saved")));
    }
}

/// Waits until exactly `count` records on disk have this key prefix, and this text in their value.
#[track_caller]
fn wait_for_records(env: &TestEnv, prefix: &str, text: &str, count: usize) {
    wait_until(&format!("{count} records under {prefix} with {text:?}"), || {
        let records = records(&export(env));
        records.iter().filter(|(key, value)| key.starts_with(prefix) && value.contains(text)).count() == count
    });
}

fn save(setup: &Setup, directory: &Path) {
    let env = &setup.env;
    let mut keys = json!({});
    for request in env.endpoint.requests() {
        if ["/last", "/rejected"].contains(&request.path()) {
            keys[request.json().text("/name")] = request.header("idempotency-key").into();
        }
    }
    let set_by_server =
        json!({"metadata": {"creationTimestamp": null, "managedFields": null, "resourceVersion": null}});
    let objects: Vec<_> = setup.objects().into_iter().map(|object| object.with(set_by_server.clone())).collect();
    let recording = json!({
        "unixSeconds": unix_seconds(),
        "idempotencyKeys": keys,
        "namespaceUids": setup.namespace_uids(),
        "objects": objects,
    });
    fs::write(directory.join("recording.json"), format!("{recording:#}\n")).unwrap();
    fs::write(directory.join("export.jsonl"), export(env)).unwrap();
    let sql = state_files(env, &["dump", "state/state.db"], &Value::Null);
    fs::write(directory.join("state.sql"), sql + "\n").unwrap();
}

/// Returns what every recording has in common: the informer ids, and the fields of each kind of record.
fn outline(export: &str) -> BTreeSet<String> {
    let mut outline = BTreeSet::new();
    for (key, value) in records(export) {
        let kind = match key.split('/').collect::<Vec<_>>()[..] {
            // The API server decides which fields an object has, and trash can be deleted at any time.
            ["object" | "trash", ..] => continue,
            ["feed" | "meta" | "subscription", ..] => key.clone(),
            ["tie", rule, kind, ..] => format!("tie/{rule}/{kind}"),
            [kind, rule, ..] => format!("{kind}/{rule}"),
            _ => panic!("an unknown kind of record: {key}"),
        };
        // An entry's objects and its data each follow a NUL, and a dead letter has two lines of JSON.
        if let Some(data) = value.split('\0').nth(3) {
            add_fields(&mut outline, &format!("{kind} arrival event data"), &serde_json::from_str(data).unwrap());
        }
        for line in value.split('\0').next().unwrap().lines() {
            add_fields(&mut outline, &kind, &serde_json::from_str(line).unwrap());
        }
        outline.insert(kind);
    }
    outline
}

fn add_fields(outline: &mut BTreeSet<String>, parent: &str, value: &Value) {
    for (name, field) in value.as_object().into_iter().flatten() {
        let path = format!("{parent} {name}");
        add_fields(outline, &path, field);
        outline.insert(path);
    }
}
