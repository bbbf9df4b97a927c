//! The events that a host derives for the time when it was not watching.

use kreflex_e2e::*;

/// Starts a host on a baseline of four objects, each with the value `before`.
fn start_on_baseline(env: &TestEnv) -> Host {
    for name in ["edited", "deleted", "replaced", "untouched"] {
        env.api.create(config_map(name).with(data("before")));
    }
    env.add_rule(env.rule("all"));
    env.start()
}

fn change_things(api: &Api) {
    api.create(config_map("created"));
    api.patch(&config_map("edited"), data("after"));
    api.delete(&config_map("deleted"));
    api.delete(&config_map("replaced"));
    api.create(config_map("replaced"));
}

#[track_caller]
fn expect_the_changes(env: &TestEnv, host: &Host, recovered: bool) {
    let wanted = ["Added created", "Modified edited", "Deleted deleted", "Deleted replaced", "Added replaced"];
    let events = env.expect(host, "all", &wanted);
    assert_eq!(events[1]["oldObject"]["data"]["value"], "before");
    assert_eq!(events[1]["object"]["data"]["value"], "after");
    assert_eq!(events[2]["object"]["data"]["value"], "before");
    assert_eq!(events[2]["object"]["kind"], "ConfigMap");
    assert_ne!(events[3]["object"]["metadata"]["uid"], events[4]["object"]["metadata"]["uid"]);
    for event in events {
        assert_eq!(event["recovered"], recovered, "{event}");
    }

    env.cluster.api().within(&env.namespace).create(config_map("sentinel"));
    env.expect(host, "all", &[&wanted[..], &["Added sentinel"]].concat());
}

#[test]
fn a_restart_or_a_410_with_no_changes_yields_no_events() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.api.create(config_map("old"));
    env.add_rule(env.rule("all").every_event());
    let host = env.start();
    env.api.create(config_map("new"));
    env.expect(&host, "all", &["Existing old", "Added new"]);
    host.stop();
    env.start().kill();

    let host = env.start();
    proxy.wait_for_open_watches(1);
    let expiry = proxy.without_watches(|| proxy.expire_history());
    expiry.wait_for_hits(1);
    env.api.create(config_map("sentinel"));

    env.expect(&host, "all", &["Existing old", "Added new", "Added sentinel"]);
}

#[test]
fn changes_while_stopped_arrive_once_when_history_is_kept() {
    let env = TestEnv::new();
    start_on_baseline(&env).stop();

    change_things(&env.api);

    expect_the_changes(&env, &env.start(), false);
}

#[test]
fn changes_while_stopped_arrive_once_when_history_is_gone() {
    let env = TestEnv::on(Cluster::private());
    start_on_baseline(&env).stop();

    change_things(&env.api);
    env.api.delete(&env.api.create(config_map("fleeting")));
    env.cluster.stop_api_server();
    env.cluster.start_api_server();

    let host = env.start();
    expect_the_changes(&env, &host, true);

    // The host also survives a restart of the server while it runs.
    env.cluster.stop_api_server();
    host.wait_for_state("all", "Waiting");
    env.cluster.start_api_server();
    env.cluster.api().within(&env.namespace).create(config_map("last"));
    env.endpoint.wait_for("all", "Added last");
    host.wait_for_queued("all", 0);
    assert_eq!(env.endpoint.accepted(), 7);
}

#[test]
fn changes_during_a_gap_in_a_running_watch_arrive_once() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let host = start_on_baseline(&env);

    proxy.without_watches(|| {
        change_things(&env.api);
        proxy.expire_history();
    });

    expect_the_changes(&env, &host, true);
}

#[test]
fn kept_history_yields_every_step_not_just_the_difference() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    env.start().kill();

    let a = env.api.create(config_map("a"));
    env.api.patch(&a, data(1));
    env.api.patch(&a, data(2));
    env.api.delete(&a);

    env.expect(&env.start(), "all", &["Added a", "Modified a", "Modified a", "Deleted a"]);
}

#[test]
fn left_and_deleted_are_told_apart_without_history() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let [leaves, dies] = ["leaves", "dies"].map(|name| env.api.create(config_map(name).with(label("team", "red"))));
    let watch = json!({"labelSelector": "team", "events": ["Deleted", "Left"]});
    env.add_rule(env.rule("teams").watch(watch));
    env.start().stop();

    env.api.patch(&leaves, label("team", ()));
    env.api.delete(&dies);
    proxy.expire_history();

    env.expect(&env.start(), "teams", &["Left leaves", "Deleted dies"]);
}

#[test]
fn a_rule_that_is_broken_at_start_gets_what_it_missed_once_fixed() {
    let env = TestEnv::new();
    let old = env.api.create(config_map("old"));
    let plugin = Plugin::echo("v1").wasm();
    env.write("echo.wasm", &plugin);
    env.add_rule(env.rule("bad-plugin").plugin("echo.wasm"));
    let [bad_field, bad_yaml] =
        ["bad-field", "bad-yaml"].map(|name| env.rule(name).cel("object.metadata.name != 'no'"));
    for rule in [bad_field.clone(), bad_yaml.clone(), env.rule("sound")] {
        env.add_rule(rule);
    }
    env.start().stop();

    env.write("echo.wasm", "");
    env.add_rule(bad_field.clone().spec(json!({"oops": 1})));
    env.write("bad-yaml.yaml", &bad_yaml.to_string()[..60]);
    env.api.create(config_map("a"));
    let host = env.launch().ready();
    host.wait_for_state("bad-plugin", "Failed");
    env.api.create(config_map("no"));
    env.api.delete(&old);
    env.expect(&host, "sound", &["Added a", "Added no", "Deleted old"]);
    host.stop();

    let host = env.launch().ready();
    env.write("echo.wasm", &plugin);
    env.add_rule(bad_field);
    env.add_rule(bad_yaml);
    env.expect(&host, "bad-plugin", &["Added a", "Added no", "Deleted old"]);
    env.expect(&host, "bad-field", &["Added a", "Deleted old"]);
    env.expect(&host, "bad-yaml", &["Added a", "Deleted old"]);
}

#[test]
fn a_rules_own_state_is_seen_by_the_next_event_and_after_a_restart() {
    let env = TestEnv::new();
    let plugin = Plugin::acting(json!([
        {"http": {"endpoint": "sink", "body": {"previous": QUERY_RESPONSE}}},
        {"setState": {"key": "last", "value": EVENT}},
    ]));
    env.write("p.wasm", plugin.querying(json!({"state": {"key": "last"}})).wasm());
    env.add_rule(env.rule("remembers").plugin("p.wasm"));
    let host = env.start();

    let a = env.api.create(config_map("a"));
    env.api.patch(&a, data(1));
    env.endpoint.wait_for_requests(2);
    host.wait_for_queued("remembers", 0);
    host.stop();
    env.api.delete(&a);
    let _host = env.start();

    let previous =
        env.endpoint.wait_for_requests(3).into_iter().map(|request| request.json()["previous"]["type"].take());
    assert_eq!(Value::from_iter(previous), json!([null, "Added", "Modified"]));
}
