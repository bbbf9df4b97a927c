//! With every default, a rule writes to no wrong object, loses nothing and leaks nothing.

mod absent_rules;
mod creates;
mod dry_runs;
mod files;
mod own_object;
mod own_sets;
mod restrictions;
mod rule_config_maps;
mod secret_values;
mod source_edits;

use kreflex_e2e::*;

const NAME: &str = "${object.metadata.name}";

fn allow(env: &TestEnv, kind: &str, verbs: &[&str]) -> Value {
    json!({"kind": kind, "verbs": verbs, "namespaces": [env.namespace]})
}

fn target(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "name": name})
}

fn uid(object: &Value) -> String {
    object.text("/metadata/uid").to_owned()
}

/// Waits for a rule's only dead letter, and returns its error.
#[track_caller]
fn error_of(env: &TestEnv, rule: &str) -> String {
    env.wait_for_dead_letters(rule, 1)[0].text("/error").to_owned()
}

/// Waits until a rule has forwarded this many events and has no more queued, and asserts that none has failed.
#[track_caller]
fn settle(env: &TestEnv, host: &Host, rule: &str, events: usize) {
    wait_until(&format!("{events} events from {rule}"), || env.endpoint.events(rule).len() >= events);
    host.wait_for_queued(rule, 0);
    assert_eq!(env.dead_letters(rule), Vec::<Value>::new());
}
