//! `reconcile: true`: a trigger runs again when an object that it has read changes.

use kreflex_e2e::*;

fn get(name: &str) -> Value {
    json!({"get": {"apiVersion": "v1", "kind": "ServiceAccount", "name": name}})
}

/// Posts each event with the response to a query.
fn reporter(query: Value) -> Plugin {
    let body = json!({"rule": "keeper", "event": EVENT, "response": QUERY_RESPONSE});
    Plugin::acting(json!([{"http": {"endpoint": "sink", "body": body}}])).querying(query)
}

fn keeper(env: &TestEnv, query: Value) -> Rule {
    env.write("p.wasm", reporter(query).wasm());
    let allow = json!({"kind": "ServiceAccount", "verbs": ["get", "list"], "namespaces": [env.namespace]});
    env.rule("keeper").plugin("p.wasm").allow(allow).spec(json!({"reconcile": true}))
}

/// The event's type or reason, its object, and the `v` labels of what was read: `dependency a 1`.
fn run(report: &Value) -> String {
    let event = &report["event"];
    let cause = event["data"]["reason"].as_str().unwrap_or(event.text("/type"));
    let read = report["response"].as_array().cloned().unwrap_or_else(|| vec![report["response"].clone()]);
    let versions = read.iter().filter_map(|object| object["metadata"]["labels"]["v"].as_str());
    [cause, event["object"].name()].into_iter().chain(versions).collect::<Vec<_>>().join(" ")
}

fn runs(env: &TestEnv) -> Vec<String> {
    env.endpoint.events("keeper").iter().map(run).collect()
}

#[track_caller]
fn wait_for_run(env: &TestEnv, host: &Host, wanted: &str) {
    wait_until(&format!("the run {wanted:?}"), || runs(env).iter().any(|run| run == wanted));
    host.wait_for_queued("keeper", 0);
}

#[test]
fn a_trigger_runs_again_when_what_it_got_appears_changes_or_goes() {
    let env = TestEnv::new();
    env.api.create(config_map("a").with(data(1)));
    env.add_rule(keeper(&env, get("needed")));
    let host = env.start();
    wait_for_run(&env, &host, "Existing a");

    env.api.create(service_account("unrelated"));
    let needed = env.api.create(service_account("needed").with(label("v", "1")));
    wait_for_run(&env, &host, "dependency a 1");
    env.api.patch(&needed, label("v", "2"));
    wait_for_run(&env, &host, "dependency a 2");
    env.api.delete(&needed);
    wait_for_run(&env, &host, "dependency a");

    assert_eq!(runs(&env), ["Existing a", "dependency a 1", "dependency a 2", "dependency a"]);
    let last = env.endpoint.events("keeper").pop().unwrap();
    assert_eq!((last.text("/event/type"), last.text("/event/object/data/value")), ("Resync", "1"));
}

#[test]
fn a_list_depends_on_what_enters_or_leaves_its_selector() {
    let env = TestEnv::new();
    env.api.create(config_map("a"));
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount", "labelSelector": "v"}});
    env.add_rule(keeper(&env, list));
    let host = env.start();
    wait_for_run(&env, &host, "Existing a");

    let member = env.api.create(service_account("member"));
    env.api.patch(&member, label("v", "1"));
    wait_for_run(&env, &host, "dependency a 1");
    env.api.patch(&member, label("v", ()));
    wait_for_run(&env, &host, "dependency a");

    assert_eq!(runs(&env), ["Existing a", "dependency a 1", "dependency a"]);
}

#[test]
fn changes_that_come_while_a_resync_waits_are_merged_into_it() {
    let env = TestEnv::new();
    let gate = Gate::default();
    let needed = env.api.create(service_account("needed").with(label("v", "0")));
    env.add_rule(keeper(&env, get("needed")));
    // This rule shares the informer, so its events show how far the informer has got.
    env.add_rule(env.rule("observer").watch(json!({"kind": "ServiceAccount"})));
    env.endpoint.block_until(&gate, |request| request.json()["rule"] == "keeper");
    let host = env.start();
    env.api.create(config_map("a"));
    gate.wait_until_reached();

    for version in 1..=10 {
        env.api.patch(&needed, label("v", version.to_string()));
    }
    env.expect(&host, "observer", &["Modified needed"; 10]);
    gate.open();

    wait_for_run(&env, &host, "dependency a 10");
    assert_eq!(runs(&env), ["Added a 0", "dependency a 10"]);
}

#[test]
fn only_the_trigger_that_read_runs_again_and_no_filter_runs() {
    let env = TestEnv::new();
    let other = json!({"actions": [{"http": {"endpoint": "sink", "path": "/other"}}]});
    let rule = keeper(&env, get("needed")).spec(json!({"triggers": [other, {"plugin": "p.wasm"}, other]}));
    env.add_rule(rule.cel("event.type == 'Added'"));
    let host = env.start();
    env.api.create(config_map("a"));
    wait_for_run(&env, &host, "Added a");

    env.api.create(service_account("needed").with(label("v", "1")));

    wait_for_run(&env, &host, "dependency a 1");
    assert_eq!(env.endpoint.requests().iter().filter(|request| request.path() == "/other").count(), 2);
}

#[test]
fn an_object_that_has_gone_or_left_depends_on_nothing() {
    let env = TestEnv::new();
    let rule = keeper(&env, get("needed")).watch(json!({"labelSelector": "on", "events": ["Added"]}));
    env.add_rule(rule.delivery(json!({"concurrency": 1})));
    let host = env.start();
    let [gone, left, _] = ["gone", "left", "kept"].map(|name| env.api.create(config_map(name).with(label("on", ""))));
    wait_for_run(&env, &host, "Added kept");
    env.api.delete(&gone);
    env.api.patch(&left, label("on", ()));

    env.api.create(service_account("needed").with(label("v", "1")));

    wait_for_run(&env, &host, "dependency kept 1");
    assert_eq!(runs(&env)[3..], ["dependency kept 1"]);
}

#[test]
fn dependencies_outlast_a_restart_and_lost_history() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.api.create(config_map("a"));
    let needed = env.api.create(service_account("needed").with(label("v", "1")));
    env.add_rule(keeper(&env, get("needed")));
    let host = env.start();
    wait_for_run(&env, &host, "Existing a 1");

    host.stop();
    env.api.patch(&needed, label("v", "2"));
    let host = env.start();
    wait_for_run(&env, &host, "dependency a 2");
    host.stop();
    env.api.delete(&needed);
    proxy.expire_history();
    let host = env.start();
    wait_for_run(&env, &host, "dependency a");

    assert_eq!(runs(&env), ["Existing a 1", "dependency a 2", "dependency a"]);
}

#[test]
fn a_reload_shows_each_object_to_the_new_version() {
    let env = TestEnv::new();
    env.api.create(config_map("a"));
    env.api.create(service_account("second").with(label("v", "2")));
    env.api.create(service_account("third").with(label("v", "3")));
    env.add_rule(keeper(&env, get("first")));
    let host = env.start();
    wait_for_run(&env, &host, "Existing a");

    env.write("p.wasm", reporter(get("second")).wasm());
    wait_for_run(&env, &host, "reload a 2");
    // The old version's read no longer counts.
    env.api.create(service_account("first"));
    env.api.patch(&service_account("second"), label("v", "two"));
    wait_for_run(&env, &host, "dependency a two");
    host.stop();
    env.write("p.wasm", reporter(get("third")).wasm());
    wait_for_run(&env, &env.start(), "reload a 3");

    assert_eq!(runs(&env), ["Existing a", "reload a 2", "dependency a two", "reload a 3"]);
}

#[test]
fn a_rule_that_only_reacts_has_no_dependencies() {
    let env = TestEnv::new();
    env.add_rule(keeper(&env, get("needed")).spec(json!({"reconcile": false})));
    env.add_rule(env.rule("observer").watch(json!({"kind": "ServiceAccount"})));
    let host = env.start();
    let a = env.api.create(config_map("a"));
    wait_for_run(&env, &host, "Added a");

    env.api.create(service_account("needed").with(label("v", "1")));
    env.expect(&host, "observer", &["Added needed"]);
    env.api.patch(&a, data(1));

    wait_for_run(&env, &host, "Modified a 1");
    assert_eq!(runs(&env), ["Added a", "Modified a 1"]);
}

#[test]
fn a_dependency_ends_the_wait_of_a_failed_trigger() {
    let env = TestEnv::new();
    env.add_rule(keeper(&env, get("needed")).delivery(json!({"backoff": "1h", "maxBackoff": "1h"})));
    env.write("p.wasm", reporter(get("needed")).on_poison(Misbehaviour::Error).wasm());
    let host = env.start();
    let a = env.api.create(config_map("a"));
    wait_for_run(&env, &host, "Added a");
    env.api.patch(&a, data(POISON));
    host.wait_for_log("tried again");

    env.api.create(service_account("needed"));

    wait_until("a second attempt", || host.logs_with("tried again").len() == 2);
}
