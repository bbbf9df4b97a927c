//! Ordinary change loses nothing: edits of rules, upgrades of CRDs, deletions of namespaces, and new certificates.

mod clocks;
mod clusters;
mod crds;
mod model;
mod namespaces;
mod rules;

use kreflex_e2e::*;

/// Saves a rule over its earlier version, and waits until the host runs it.
#[track_caller]
fn reload(env: &TestEnv, host: &Host, rule: Rule) {
    let reloads = || host.logs_with("rule reloaded").len();
    let before = reloads();
    env.add_rule(rule);
    wait_until("the reload", || reloads() > before);
}

/// The action that posts the object's name to `path`.
fn call(path: &str) -> Value {
    json!({"http": {"endpoint": "sink", "path": path, "body": "${object.metadata.name}"}})
}

fn calls(env: &TestEnv, path: &str) -> Vec<Request> {
    env.endpoint.requests().into_iter().filter(|request| request.path() == path).collect()
}

fn refuse(env: &TestEnv, path: &'static str, status: u16) {
    env.endpoint.respond_with(move |request| Response::status(if request.path() == path { status } else { 200 }));
}

/// The action that owns a ServiceAccount named after the event's object.
fn own_account() -> Value {
    json!({"own": {"objects": [service_account("${object.metadata.name}")]}})
}

fn allow(env: &TestEnv, kind: &str, verb: &str) -> Value {
    json!({"kind": kind, "verbs": [verb], "namespaces": [env.namespace]})
}

fn names(objects: Vec<Value>) -> Vec<String> {
    objects.iter().map(|object| object.name().to_owned()).collect()
}
