//! `reconcile: true`: what a trigger has read runs it again.

use kreflex_e2e::*;

fn get(name: &str) -> Value {
    json!({"get": {"apiVersion": "v1", "kind": "ServiceAccount", "name": name}})
}

/// Posts each event with the answer to a query.
fn reporter(query: Value) -> Plugin {
    let body = json!({"rule": "keeper", "event": EVENT, "answer": ANSWER});
    Plugin::acting(json!([{"http": {"endpoint": "sink", "body": body}}])).asking(query)
}

fn keeper(world: &World, query: Value) -> Rule {
    world.write("p.wasm", reporter(query).wasm());
    let allow = json!({"kind": "ServiceAccount", "verbs": ["get", "list"], "namespaces": [world.namespace]});
    world.rule("keeper").plugin("p.wasm").allow(allow).spec(json!({"reconcile": true}))
}

/// The event's type or reason, its object, and the `v` labels of what was read: `dependency a 1`.
fn run(report: &Value) -> String {
    let event = &report["event"];
    let cause = event["data"]["reason"].as_str().unwrap_or(event.text("/type"));
    let read = report["answer"].as_array().cloned().unwrap_or_else(|| vec![report["answer"].clone()]);
    let versions = read.iter().filter_map(|object| object["metadata"]["labels"]["v"].as_str());
    [cause, event["object"].name()].into_iter().chain(versions).collect::<Vec<_>>().join(" ")
}

fn runs(world: &World) -> Vec<String> {
    world.sink.events("keeper").iter().map(run).collect()
}

#[track_caller]
fn wait_for_run(world: &World, host: &Host, wanted: &str) {
    wait_until(&format!("the run {wanted:?}"), || runs(world).iter().any(|run| run == wanted));
    host.wait_for_queued("keeper", 0);
}

#[test]
fn a_trigger_runs_again_when_what_it_got_appears_changes_or_goes() {
    let world = World::new();
    world.api.create(config_map("a").with(data(1)));
    world.add_rule(keeper(&world, get("needed")));
    let host = world.start();
    wait_for_run(&world, &host, "Existing a");

    world.api.create(service_account("unrelated"));
    let needed = world.api.create(service_account("needed").with(label("v", "1")));
    wait_for_run(&world, &host, "dependency a 1");
    world.api.patch(&needed, label("v", "2"));
    wait_for_run(&world, &host, "dependency a 2");
    world.api.delete(&needed);
    wait_for_run(&world, &host, "dependency a");

    assert_eq!(runs(&world), ["Existing a", "dependency a 1", "dependency a 2", "dependency a"]);
    let last = world.sink.events("keeper").pop().unwrap();
    assert_eq!((last.text("/event/type"), last.text("/event/object/data/value")), ("Resync", "1"));
}

#[test]
fn a_list_depends_on_what_enters_or_leaves_its_selector() {
    let world = World::new();
    world.api.create(config_map("a"));
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount", "labelSelector": "v"}});
    world.add_rule(keeper(&world, list));
    let host = world.start();
    wait_for_run(&world, &host, "Existing a");

    let member = world.api.create(service_account("member"));
    world.api.patch(&member, label("v", "1"));
    wait_for_run(&world, &host, "dependency a 1");
    world.api.patch(&member, label("v", ()));
    wait_for_run(&world, &host, "dependency a");

    assert_eq!(runs(&world), ["Existing a", "dependency a 1", "dependency a"]);
}

#[test]
fn changes_that_come_while_a_resync_waits_are_merged_into_it() {
    let world = World::new();
    let gate = Gate::default();
    let needed = world.api.create(service_account("needed").with(label("v", "0")));
    world.add_rule(keeper(&world, get("needed")));
    // It shares the watch, so it shows how far that has got.
    world.add_rule(world.rule("witness").watch(json!({"kind": "ServiceAccount"})));
    world.sink.hold(&gate, |request| request.json()["rule"] == "keeper");
    let host = world.start();
    world.api.create(config_map("a"));
    gate.wait_until_reached();

    for version in 1..=10 {
        world.api.patch(&needed, label("v", version.to_string()));
    }
    world.expect(&host, "witness", &["Modified needed"; 10]);
    gate.open();

    wait_for_run(&world, &host, "dependency a 10");
    assert_eq!(runs(&world), ["Added a 0", "dependency a 10"]);
}

#[test]
fn only_the_trigger_that_read_runs_again_and_no_filter_is_asked() {
    let world = World::new();
    let other = json!({"actions": [{"http": {"endpoint": "sink", "path": "/other"}}]});
    let rule = keeper(&world, get("needed")).spec(json!({"triggers": [other, {"plugin": "p.wasm"}, other]}));
    world.add_rule(rule.cel("event.type == 'Added'"));
    let host = world.start();
    world.api.create(config_map("a"));
    wait_for_run(&world, &host, "Added a");

    world.api.create(service_account("needed").with(label("v", "1")));

    wait_for_run(&world, &host, "dependency a 1");
    assert_eq!(world.sink.requests().iter().filter(|request| request.path() == "/other").count(), 2);
}

#[test]
fn an_object_that_has_gone_or_left_depends_on_nothing() {
    let world = World::new();
    let rule = keeper(&world, get("needed")).watch(json!({"labelSelector": "on", "events": ["Added"]}));
    world.add_rule(rule.delivery(json!({"concurrency": 1})));
    let host = world.start();
    let [gone, left, _] = ["gone", "left", "kept"].map(|name| world.api.create(config_map(name).with(label("on", ""))));
    wait_for_run(&world, &host, "Added kept");
    world.api.delete(&gone);
    world.api.patch(&left, label("on", ()));

    world.api.create(service_account("needed").with(label("v", "1")));

    wait_for_run(&world, &host, "dependency kept 1");
    assert_eq!(runs(&world)[3..], ["dependency kept 1"]);
}

#[test]
fn dependencies_outlast_a_restart_and_lost_history() {
    let world = World::new();
    let proxy = world.proxy();
    world.api.create(config_map("a"));
    let needed = world.api.create(service_account("needed").with(label("v", "1")));
    world.add_rule(keeper(&world, get("needed")));
    let host = world.start();
    wait_for_run(&world, &host, "Existing a 1");

    host.stop();
    world.api.patch(&needed, label("v", "2"));
    let host = world.start();
    wait_for_run(&world, &host, "dependency a 2");
    host.stop();
    world.api.delete(&needed);
    proxy.expire_history();
    let host = world.start();
    wait_for_run(&world, &host, "dependency a");

    assert_eq!(runs(&world), ["Existing a 1", "dependency a 2", "dependency a"]);
}

#[test]
fn a_reload_shows_each_object_to_the_new_version() {
    let world = World::new();
    world.api.create(config_map("a"));
    world.api.create(service_account("second").with(label("v", "2")));
    world.api.create(service_account("third").with(label("v", "3")));
    world.add_rule(keeper(&world, get("first")));
    let host = world.start();
    wait_for_run(&world, &host, "Existing a");

    world.write("p.wasm", reporter(get("second")).wasm());
    wait_for_run(&world, &host, "reload a 2");
    // The old version's read no longer counts.
    world.api.create(service_account("first"));
    world.api.patch(&service_account("second"), label("v", "two"));
    wait_for_run(&world, &host, "dependency a two");
    host.stop();
    world.write("p.wasm", reporter(get("third")).wasm());
    wait_for_run(&world, &world.start(), "reload a 3");

    assert_eq!(runs(&world), ["Existing a", "reload a 2", "dependency a two", "reload a 3"]);
}

#[test]
fn a_rule_that_only_reacts_has_no_dependencies() {
    let world = World::new();
    world.add_rule(keeper(&world, get("needed")).spec(json!({"reconcile": false})));
    world.add_rule(world.rule("witness").watch(json!({"kind": "ServiceAccount"})));
    let host = world.start();
    let a = world.api.create(config_map("a"));
    wait_for_run(&world, &host, "Added a");

    world.api.create(service_account("needed").with(label("v", "1")));
    world.expect(&host, "witness", &["Added needed"]);
    world.api.patch(&a, data(1));

    wait_for_run(&world, &host, "Modified a 1");
    assert_eq!(runs(&world), ["Added a", "Modified a 1"]);
}

#[test]
fn a_dependency_ends_the_wait_of_a_failed_trigger() {
    let world = World::new();
    world.add_rule(keeper(&world, get("needed")).delivery(json!({"backoff": "1h", "maxBackoff": "1h"})));
    world.write("p.wasm", reporter(get("needed")).on_poison(Misdeed::Error).wasm());
    let host = world.start();
    let a = world.api.create(config_map("a"));
    wait_for_run(&world, &host, "Added a");
    world.api.patch(&a, data(POISON));
    host.wait_for_log("tried again");

    world.api.create(service_account("needed"));

    wait_until("a second try", || host.logs_with("tried again").len() == 2);
}
