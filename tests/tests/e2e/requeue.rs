//! `requeueAfter`.

use std::time::Duration;

use kreflex_e2e::*;

/// Forwards each event, and asks for another after `wait`.
fn repeater(wait: Option<&str>) -> Vec<u8> {
    let actions = json!([{"http": {"endpoint": "sink", "body": EVENT}}]);
    Plugin::returning(json!({"actions": actions}).with(json!({"requeueAfter": wait}))).wasm()
}

fn resyncs(world: &World, name: &str) -> usize {
    world.sink.events("again").iter().filter(|event| summary(event) == format!("Resync {name}")).count()
}

/// Waits for a new object's timer to fire three times, so that any other as short has fired too.
fn outwait_timers(world: &World, host: &Host) {
    world.api.create(config_map("clock"));
    wait_until("the clock to tick", || resyncs(world, "clock") >= 3);
    assert_eq!(host.rule("again")["deadLetters"], 0);
}

#[test]
fn the_trigger_alone_runs_again_later_with_the_current_object() {
    let world = World::new();
    world.write("p.wasm", repeater(Some("300ms")));
    let rule = world.rule("again").plugin("p.wasm").cel("event.type == 'Added'");
    world.add_rule(rule.then(json!({"actions": [{"log": {"message": "the other trigger"}}]})));
    let host = world.start();

    let a = world.api.create(config_map("a"));
    let requests = world.sink.wait_for_requests(2);
    world.api.patch(&a, data(1));

    wait_until("the change to show", || world.sink.events("again").pop().unwrap()["object"]["data"]["value"] == "1");
    assert!(requests[1].arrived - requests[0].arrived >= Duration::from_millis(290));
    let added = requests[0].json();
    let resync = requests[1].json();
    assert_eq!((resync.text("/type"), resync.text("/data/reason")), ("Resync", "requeue"));
    assert_ne!(added["id"], resync["id"]);
    assert_eq!(host.logs_with("the other trigger").len(), 1);
}

#[test]
fn a_timer_outlasts_a_restart() {
    let world = World::new();
    world.write("p.wasm", repeater(Some("1s")));
    world.add_rule(world.rule("again").plugin("p.wasm"));
    let host = world.start();
    world.api.create(config_map("a"));
    world.sink.wait_for("again", "Added a");

    host.stop();
    let before = resyncs(&world, "a");
    let _host = world.start();

    wait_until("the timer to fire", || resyncs(&world, "a") > before);
}

#[test]
fn each_result_replaces_or_cancels_the_timer() {
    for later in [Some("1h"), None] {
        let world = World::new();
        world.write("p.wasm", repeater(Some("1h")));
        world.add_rule(world.rule("again").plugin("p.wasm"));
        let host = world.start();
        let a = world.api.create(config_map("a"));
        world.expect(&host, "again", &["Added a"]);
        let swap = |plugin: Vec<u8>| {
            world.write("p.wasm", &plugin);
            host.wait_for_plugin("again", &plugin);
        };

        swap(repeater(Some("200ms")));
        world.api.patch(&a, data(1));
        world.sink.wait_for("again", "Resync a");
        swap(repeater(later));
        world.api.patch(&a, data(2));
        let modified = || world.sink.events("again").iter().filter(|event| event["type"] == "Modified").count();
        wait_until("the second change", || modified() == 2);
        host.wait_for_queued("again", 0);
        let before = resyncs(&world, "a");

        swap(repeater(Some("200ms")));
        outwait_timers(&world, &host);
        assert_eq!(resyncs(&world, "a"), before);
    }
}

#[test]
fn a_timer_ends_with_its_object_or_when_that_leaves() {
    let world = World::new();
    world.write("p.wasm", repeater(Some("100ms")));
    world.add_rule(world.rule("again").plugin("p.wasm").watch(json!({"labelSelector": "!off", "events": ["Added"]})));
    let host = world.start();
    let [gone, left] = ["gone", "left"].map(|name| world.api.create(config_map(name)));
    wait_until("both timers to fire", || resyncs(&world, "gone").min(resyncs(&world, "left")) > 0);

    world.api.delete(&gone);
    world.api.patch(&left, label("off", ""));
    let before = ["gone", "left"].map(|name| resyncs(&world, name));

    outwait_timers(&world, &host);
    // One run may have been under way.
    assert!(resyncs(&world, "gone") <= before[0] + 1 && resyncs(&world, "left") <= before[1] + 1);
}

#[test]
fn a_wait_that_is_no_duration_is_refused_before_any_action() {
    let world = World::new();
    world.write("p.wasm", repeater(Some("soon")));
    world.add_rule(world.rule("again").plugin("p.wasm"));
    let _host = world.start();

    world.api.create(config_map("a"));

    let letters = world.wait_for_dead_letters("again", 1);
    assert!(letters[0].text("/error").contains("requeueAfter"), "{letters:?}");
    assert_eq!(world.sink.accepted(), 0);
}
