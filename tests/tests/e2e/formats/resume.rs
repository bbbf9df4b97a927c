//! A host carries on from the state in `1-full` as if the release had stopped two days ago on this cluster.
//!
//! The recorded objects are created again, and the state gets their new UIDs, a cursor from this API server and
//! shifted times. Every other byte is the release's, and so is every digest.

use std::collections::BTreeMap;

use kreflex_e2e::*;

use super::fixture::{self, Setup, call_webhook, export, records, state_files, unix_seconds};

/// Longer than the rules' delays of 24h, and shorter than those of 168h and than the memory of webhook ids.
const DOWNTIME_SECONDS: i64 = 48 * 3600;

#[test]
fn a_host_carries_on_from_the_database() {
    let setup = Setup::with_empty_namespaces();
    restore(&setup);
    carry_on(&setup);
}

#[test]
fn a_host_carries_on_from_the_export_in_a_directory() {
    let setup = Setup::with_empty_namespaces();
    restore(&setup);
    setup.env.use_state("imported");
    setup.env.control(&["state", "import", "export.jsonl"]).succeeds();
    carry_on(&setup);
}

#[test]
fn a_host_carries_on_from_the_export_in_nats() {
    let nats = Nats::single();
    let setup = Setup::with_empty_namespaces();
    restore(&setup);
    setup.env.use_nats(&nats);
    setup.env.control(&["state", "import", "export.jsonl"]).succeeds();
    carry_on(&setup);
}

#[test]
fn the_unchanged_files_pass_their_checksums_and_belong_to_another_cluster() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    write_state_files(&env, &Value::Null);

    assert_eq!(export(&env), fixture::read("export.jsonl"));
    env.launch().finish().exits(1).prints(&["--rebaseline"]);

    env.use_state("imported");
    env.control(&["state", "import", "export.jsonl"]).succeeds();
    env.launch().finish().exits(1).prints(&["--rebaseline"]);
}

fn recording() -> Value {
    serde_json::from_str(&fixture::read("recording.json")).unwrap()
}

fn write_state_files(env: &TestEnv, substitution: &Value) {
    state_files(env, &["restore", fixture::path("").to_str().unwrap()], substitution);
}

/// Creates the recorded objects, and writes `state` and `export.jsonl` to match them.
fn restore(setup: &Setup) {
    let recording = recording();
    let mut uids = BTreeMap::new();
    for (name, uid) in setup.namespace_uids() {
        uids.insert(recording["namespaceUids"][name].as_str().unwrap(), uid);
    }
    let mut resource_version = String::new();
    for recorded in recording["objects"].as_array().unwrap() {
        let created = setup.api.create(recorded.clone().with(json!({"metadata": {"uid": null}})));
        uids.insert(recorded.text("/metadata/uid"), created.text("/metadata/uid").to_owned());
        resource_version = created.text("/metadata/resourceVersion").to_owned();
    }
    let shift_seconds = unix_seconds() - DOWNTIME_SECONDS - recording["unixSeconds"].as_i64().unwrap();
    let substitution = json!({"uids": uids, "resource_version": resource_version, "shift_seconds": shift_seconds});
    write_state_files(&setup.env, &substitution);
    setup.env.remove("removed.yaml");
}

fn carry_on(setup: &Setup) {
    let unchanged_child = setup.api.wait_for(&config_map("child-of-parent-same"));
    change_objects_during_downtime(setup);

    let host = setup.launch().args(&["--forget-after", "1h"]).ready();

    check_informers(setup, &host);
    check_secrets(setup, &host);
    check_queued_events(setup, &host);
    check_half_done_deliveries(setup, &host);
    check_dead_letter(setup, &host);
    check_timers(setup, &host);
    check_finalizers(setup, &host);
    check_rule_state(setup, &host);
    check_webhook_and_schedule(setup, &host);
    check_dependencies_and_inventories(setup, &host);
    assert_eq!(setup.api.get(&unchanged_child), Some(unchanged_child), "a child without drift is not written");
    check_trash(setup);
    host.stop();
}

fn change_objects_during_downtime(Setup { api, team, .. }: &Setup) {
    for name in ["known-edited", "requeue-later", "state", "parent-same", "child-of-parent-drifted"] {
        api.patch(&config_map(name), data("changed"));
    }
    api.patch(&config_map("known-edited"), data("changed again"));
    for name in ["known-deleted", "finalized", "parent-deleted", "parent-left"] {
        api.delete(&config_map(name));
    }
    for name in ["redacted", "revealed"] {
        api.patch(&object("v1", "Secret", name), label("changed", "yes"));
    }
    team.patch(&config_map("input"), data("changed"));
    team.patch(&config_map("selected"), label("stage", "changed"));
}

fn check_informers(Setup { env, .. }: &Setup, host: &Host) {
    // Only a watch from the saved cursor shows both edits. A list would show their sum.
    let changes = ["Modified known-edited", "Modified known-edited", "Deleted known-deleted"];
    let events = env.expect(host, "changes", &changes);
    assert_eq!(events[0]["oldObject"]["data"]["value"], "saved");
    assert_eq!(events[1]["object"]["data"]["value"], "changed again");
    assert!(events.iter().all(|event| event["recovered"] == false), "{events:?}");

    // A new baseline would give `Existing` instead.
    let events = env.expect(host, "selected", &["Modified selected"]);
    assert_eq!(events[0]["oldObject"]["metadata"]["labels"], json!({"format": "1"}));

    assert_eq!(env.expect(host, "resync", &["Resync known-same"])[0]["data"]["reason"], "period");
}

fn check_secrets(Setup { env, .. }: &Setup, host: &Host) {
    let events = env.expect(host, "secrets", &["Modified redacted", "Modified revealed"]);
    // The digests are equal only if the host still has the recorded redaction key.
    let digest = events[0].text("/oldObject/data/password");
    assert!(digest.starts_with("redacted:"), "{digest}");
    assert_eq!(events[0].text("/object/data/password"), digest);
    assert_eq!(events[1].text("/oldObject/data/password"), "c2F2ZWQ=");
}

fn check_queued_events(Setup { env, .. }: &Setup, host: &Host) {
    env.expect(host, "existing", &["Existing existing"]);
    env.expect(host, "unfiltered", &["Added wanted", "Left left"]);
    assert_eq!(env.expect(host, "debounced", &["Added debounced"])[0]["object"]["data"]["value"], "edited");
}

/// Returns the requests that a rule's literal actions made for the object of this name.
fn requests_for(env: &TestEnv, name: &str) -> Vec<Request> {
    let mut requests = env.endpoint.requests();
    requests.retain(|request| !request.body.is_empty() && request.json()["name"] == name);
    requests
}

/// Asserts that the only request for an object went to `path`, and returns it.
#[track_caller]
fn only_request(env: &TestEnv, name: &str, path: &str) -> Request {
    let mut requests = requests_for(env, name);
    assert_eq!(requests.iter().map(Request::path).collect::<Vec<_>>(), [path], "the requests for {name}");
    requests.remove(0)
}

fn check_half_done_deliveries(Setup { env, api, .. }: &Setup, host: &Host) {
    let names = ["half-called", "half-generated", "half-in-doubt", "half-crashed"];
    wait_until("the deliveries to resume", || names.iter().any(|name| !requests_for(env, name).is_empty()));
    host.wait_for_queued("half-done", 0);
    // A create that is not known to be in doubt fails on the object that it made before.
    assert_eq!(env.dead_letters("half-done"), Vec::<Value>::new());
    let objects = api.list("v1", "ConfigMap");
    for name in names {
        let request = only_request(env, name, "/last");
        assert_eq!(request.json()["attempt"], 1, "the outcome for {name} is the saved one");
        let prefix = format!("generated-{name}-");
        assert_eq!(objects.iter().filter(|object| object.name().starts_with(&prefix)).count(), 1, "{prefix}");
        assert!(api.get(&config_map(&format!("copy-of-{name}"))).is_some(), "{name}");
    }
    let repeated = only_request(env, "half-called", "/last");
    assert_eq!(repeated.header("idempotency-key"), recording().text("/idempotencyKeys/half-called"));
}

fn check_dead_letter(Setup { env, .. }: &Setup, host: &Host) {
    let letter = env.wait_for_dead_letters("dead", 1).remove(0);
    assert_eq!(letter["object"], "ConfigMap format-1/dead");
    assert!(letter.text("/error").contains("400"), "{letter}");

    env.control(&["dead", "retry", letter.text("/id")]).succeeds();

    wait_until("the retry", || !requests_for(env, "dead").is_empty());
    host.wait_for_queued("dead", 0);
    let repeated = only_request(env, "dead", "/rejected");
    assert_eq!(repeated.header("idempotency-key"), recording().text("/idempotencyKeys/dead"));
    assert_eq!(env.dead_letters("dead"), Vec::<Value>::new());
}

fn check_timers(Setup { env, .. }: &Setup, host: &Host) {
    let events = env.expect(host, "requeue-due", &["Resync requeue-due"]);
    assert_eq!(events[0]["data"]["reason"], "requeue");
    assert_eq!(events[0]["object"]["data"]["value"], "saved");

    let event = env.expect(host, "requeue-later", &["Modified requeue-later"]).remove(0);
    // A timer contains its object's metadata, so the resource version tells the new timer from the recorded timer.
    let changed = format!(r#""resourceVersion":{}"#, event["object"]["metadata"]["resourceVersion"]);
    wait_until("the new timer to replace the recorded timer", || {
        let mut timers = records(&export(env));
        timers.retain(|key, _| key.starts_with("tie/requeue-later/timer/"));
        timers.len() == 1 && timers.values().all(|entry| entry.contains(&changed))
    });
}

fn check_finalizers(Setup { env, api, .. }: &Setup, host: &Host) {
    env.expect(host, "finalizer", &["Deleting finalized"]);
    wait_until("the deletion to finish", || api.get(&config_map("finalized")).is_none());

    // The cleanup after `left` was queued, and the rule that `orphan` matched is now due for removal.
    for name in ["left", "orphan"] {
        wait_until(&format!("{name} to lose its finalizer"), || {
            api.wait_for(&config_map(name))["metadata"]["finalizers"].is_null()
        });
    }
    assert_eq!(env.wait_for_dead_letters("removed", 1)[0]["object"], "ConfigMap format-1/orphan");
    assert_eq!(env.endpoint.events("removed"), Vec::<Value>::new());
}

fn check_rule_state(Setup { env, .. }: &Setup, host: &Host) {
    wait_until("three reports of state", || env.endpoint.events("state").len() >= 3);
    host.wait_for_queued("state", 0);
    let reports = env.endpoint.events("state");
    let values: Value = reports.iter().map(|report| (report.text("/key"), report["value"].clone())).collect();
    assert_eq!(values, json!({"forever": {"value": "saved"}, "lasting": {"value": "saved"}, "expired": null}));
}

fn check_webhook_and_schedule(Setup { env, .. }: &Setup, host: &Host) {
    assert_eq!(call_webhook(host, "first"), 200);
    assert_eq!(call_webhook(host, "second"), 202);
    wait_until("two webhook events", || env.endpoint.events("webhook").len() >= 2);
    host.wait_for_queued("webhook", 0);
    let bodies: Value = env.endpoint.events("webhook").iter().map(|event| event["data"]["body"].clone()).collect();
    assert_eq!(bodies, json!(["first", "second"]));

    // Without the mark, the host would not know that it has missed a run.
    assert_eq!(wait_for("the missed run", || env.endpoint.events("schedule").pop())["type"], "Schedule");
}

fn check_dependencies_and_inventories(Setup { env, api, .. }: &Setup, host: &Host) {
    wait_until("the reader to run again", || env.endpoint.requests().iter().any(|request| request.path() == "/read"));
    // The first child changed during the downtime. The second changed before, and its `Resync` was queued.
    for child in ["child-of-parent-drifted", "child-of-dependent"] {
        wait_until(&format!("{child} to be applied again"), || {
            api.wait_for(&config_map(child))["data"]["value"] == "owned"
        });
    }
    // No watch sees `parent-left` any more, so only the cleanup timer can prune its child.
    for child in ["child-of-parent-deleted", "child-of-parent-left"] {
        wait_until(&format!("{child} to be pruned"), || api.get(&config_map(child)).is_none());
    }

    // Had their fingerprints changed, these rules would have a `Resync` for every object.
    env.expect(host, "reader", &[] as &[&str]);
    env.expect(host, "owner", &["Modified parent-same"]);
    assert_eq!(env.dead_letters("owner"), Vec::<Value>::new());
}

fn check_trash(Setup { env, .. }: &Setup) {
    let recorded = records(&fixture::read("export.jsonl"));
    let prefix = recorded.keys().find_map(|key| key.strip_prefix("trash/")).expect("the recording has no trash");
    wait_until("the discarded objects to be deleted", || !records(&export(env)).keys().any(|key| key.contains(prefix)));
}
