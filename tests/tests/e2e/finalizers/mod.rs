//! `finalizer: true` and the `Deleting` event.

mod cleanup;
mod release;

use kreflex_e2e::*;

const FINALIZER: &str = "kreflex.dev/guard";

/// Hears only of new objects and of `Deleting`, so that no `Modified` mends a lost finalizer.
fn guard(world: &World) -> Rule {
    world.rule("guard").watch(json!({"labelSelector": "on", "events": ["Added"]})).spec(json!({"finalizer": true}))
}

fn selected(name: &str) -> Value {
    config_map(name).with(label("on", ""))
}

fn finalizers(world: &World, object: &Value) -> Value {
    world.api.get(object).expect("it is gone")["metadata"]["finalizers"].take()
}

/// Creates an object, and waits until the rule has dealt with it.
#[track_caller]
fn held(world: &World, host: &Host, object: Value) -> Value {
    let object = world.api.create(object);
    world.sink.wait_for("guard", &format!("Added {}", object.name()));
    host.wait_for_queued("guard", 0);
    assert!(finalizers(world, &object).as_array().unwrap().contains(&json!(FINALIZER)));
    object
}

#[track_caller]
fn wait_until_free(world: &World, object: &Value) {
    wait_until(&format!("{} to lose its finalizer", object.name()), || finalizers(world, object).is_null());
}

fn fail_cleanup(world: &World, status: u16) {
    world.sink.answer(move |request| Reply::status(if request.json()["type"] == "Deleting" { status } else { 200 }));
}

#[track_caller]
fn wait_for_cleanups(world: &World, count: usize) {
    let tries = || world.sink.requests().iter().filter(|request| request.json()["type"] == "Deleting").count();
    wait_until(&format!("{count} tries at cleaning up"), || tries() >= count);
}
