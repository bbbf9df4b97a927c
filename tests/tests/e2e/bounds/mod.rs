//! No rule, object or caller stalls the rest.

mod disk;
mod memory;
mod saved_entries;
mod time;

use kreflex_e2e::*;

/// A patch of 100 KB that will not compress, which also sets the label `round`.
fn bulk(round: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(round as u64);
    data(String::from_iter((0..100_000).map(|_| random.alphanumeric()))).with(label("round", round.to_string()))
}

/// Forwards events without their objects' data.
fn brief(env: &TestEnv, name: &str) -> Rule {
    let body = json!({"rule": name, "type": "${event.type}", "recovered": "${event.recovered}",
        "object": {"metadata": "${object.metadata}"}, "oldLabels": "${oldObject.?metadata.labels}"});
    env.rule(name).actions(json!([{"http": {"endpoint": "sink", "body": body}}]))
}

/// A rule on ServiceAccounts, which no neighbour may hold up.
fn plain(env: &TestEnv) -> Rule {
    env.rule("plain").watch(json!({"kind": "ServiceAccount"}))
}

fn probe_plain(env: &TestEnv, name: &str) {
    env.api.create(service_account(name));
    let event = env.endpoint.wait_for("plain", &format!("Added {name}"));
    assert_eq!(event["recovered"], false);
}
