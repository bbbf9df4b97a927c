//! `finalizer: true` and the `Deleting` event.

mod cleanup;
mod leaving;
mod removal;

use kreflex_e2e::*;

const FINALIZER: &str = "kreflex.dev/guard";

/// A rule that receives only `Added` and `Deleting`, so that no `Modified` can restore a lost finalizer.
fn finalizing_rule(env: &TestEnv) -> Rule {
    env.rule("guard").watch(json!({"labelSelector": "on", "events": ["Added"]})).spec(json!({"finalizer": true}))
}

fn selected(name: &str) -> Value {
    config_map(name).with(label("on", ""))
}

fn finalizers(env: &TestEnv, object: &Value) -> Value {
    env.api.get(object).expect("the object is gone")["metadata"]["finalizers"].take()
}

/// Creates an object, and waits until the rule has handled it and added the finalizer.
#[track_caller]
fn create_with_finalizer(env: &TestEnv, host: &Host, object: Value) -> Value {
    let object = env.api.create(object);
    env.endpoint.wait_for("guard", &format!("Added {}", object.name()));
    host.wait_for_queued("guard", 0);
    assert!(finalizers(env, &object).as_array().unwrap().contains(&json!(FINALIZER)));
    object
}

#[track_caller]
fn wait_for_finalizer_removal(env: &TestEnv, object: &Value) {
    wait_until(&format!("{} to lose its finalizer", object.name()), || finalizers(env, object).is_null());
}

fn fail_cleanup(env: &TestEnv, status: u16) {
    env.endpoint
        .respond_with(move |request| Response::status(if request.json()["type"] == "Deleting" { status } else { 200 }));
}

#[track_caller]
fn wait_for_cleanups(env: &TestEnv, count: usize) {
    let attempts = || env.endpoint.requests().iter().filter(|request| request.json()["type"] == "Deleting").count();
    wait_until(&format!("{count} cleanup attempts"), || attempts() >= count);
}
