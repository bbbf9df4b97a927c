//! An object stays until its cleanup has succeeded.

use super::*;

#[test]
fn the_finalizer_is_on_before_the_first_trigger_and_until_the_last() {
    let world = World::new();
    let api = world.api.clone();
    world.sink.answer(move |_| {
        let is_held = api.get(&config_map("a")).is_some_and(|a| a["metadata"]["finalizers"] == json!([FINALIZER]));
        Reply::status(if is_held { 200 } else { 400 })
    });
    let again = json!({"actions": [forward_event()]});
    // No filter is asked about `Deleting`.
    world.add_rule(guard(&world).then(again).cel("event.type == 'Added' && object.metadata.name == 'a'"));
    let host = world.start();
    let filtered = world.api.create(selected("filtered"));
    let a = held(&world, &host, selected("a").with(data(1)));

    world.api.delete(&a);

    world.api.wait_until_gone(&a);
    let events = world.expect(&host, "guard", &["Added a", "Added a", "Deleting a", "Deleting a"]);
    assert_eq!(world.sink.requests().len(), 4);
    assert!(events[2]["object"]["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(events[2].text("/object/data/value"), "1");
    assert_eq!(finalizers(&world, &filtered), Value::Null);
}

#[test]
fn the_finalizers_of_others_are_kept() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let theirs = json!(["example.com/theirs"]);
    let a = held(&world, &host, selected("a").with(json!({"metadata": {"finalizers": theirs}})));

    world.api.delete(&a);

    world.expect(&host, "guard", &["Added a", "Deleting a"]);
    assert_eq!(finalizers(&world, &a), theirs);
}

#[test]
fn cleanup_is_retried_without_end() {
    let world = World::new();
    fail_cleanup(&world, 400);
    world.add_rule(guard(&world).delivery(json!({"attempts": 1, "retryFor": "1ms", "maxBackoff": "50ms"})));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    world.api.delete(&a);
    wait_for_cleanups(&world, 5);
    host.kill();
    let host = world.start();
    wait_for_cleanups(&world, world.sink.requests().len() + 1);
    assert_eq!(finalizers(&world, &a), json!([FINALIZER]));
    world.sink.accept_all();

    world.api.wait_until_gone(&a);
    assert_eq!(host.rule("guard")["deadLetters"], 0);
}

#[test]
fn requeue_after_keeps_the_finalizer_on() {
    let world = World::new();
    let actions = json!([{"http": {"endpoint": "sink", "body": EVENT}}]);
    world.write("p.wasm", Plugin::returning(json!({"actions": actions, "requeueAfter": "100ms"})).wasm());
    world.add_rule(guard(&world).plugin("p.wasm"));
    let _host = world.start();
    let a = world.api.create(selected("a"));
    world.sink.wait_for("guard", "Added a");

    world.api.delete(&a);
    wait_for_cleanups(&world, 3);
    assert_eq!(finalizers(&world, &a), json!([FINALIZER]));
    world.write("p.wasm", Plugin::acting(actions).wasm());

    world.api.wait_until_gone(&a);
}

#[test]
fn a_deletion_while_the_host_is_down_is_cleaned_up_whatever_else_has_changed() {
    for change in ["nothing", "history", "selectors"] {
        let world = World::new();
        let proxy = world.proxy();
        world.add_rule(guard(&world));
        let host = world.start();
        let a = held(&world, &host, selected("a"));

        host.stop();
        world.api.delete(&a);
        match change {
            "history" => {
                proxy.expire_history();
            }
            "selectors" => world.add_rule(guard(&world).watch(json!({"labelSelector": "on,!off"}))),
            _ => {}
        }
        let host = world.start();

        world.api.wait_until_gone(&a);
        world.expect(&host, "guard", &["Added a", "Deleting a"]);
    }
}

#[test]
fn no_trigger_runs_for_an_object_that_went_before_it_could_be_held() {
    let world = World::new();
    world.add_rule(guard(&world));
    world.start().stop();
    world.api.delete(&world.api.create(selected("brief")));
    world.api.create(selected("a"));

    world.expect(&world.start(), "guard", &["Added a"]);
}

#[test]
fn an_object_that_left_and_came_back_is_still_held() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    host.stop();
    world.api.patch(&a, label("on", ()));
    world.api.patch(&a, label("on", ""));
    let host = world.start();

    world.expect(&host, "guard", &["Added a", "Added a"]);
    assert_eq!(finalizers(&world, &a), json!([FINALIZER]));
}

#[test]
fn an_object_that_left_and_came_back_to_be_deleted_is_cleaned_up() {
    let world = World::new();
    world.add_rule(guard(&world));
    let host = world.start();
    let a = held(&world, &host, selected("a"));

    host.stop();
    world.api.patch(&a, label("on", ()));
    world.api.patch(&a, label("on", ""));
    world.api.delete(&a);
    let _host = world.start();

    world.api.wait_until_gone(&a);
    assert_eq!(world.sink.events("guard").pop().unwrap()["type"], "Deleting");
}
