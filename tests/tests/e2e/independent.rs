//! A trigger's `when` and `independent`.

use kreflex_e2e::*;

fn post(path: &str) -> Value {
    json!({"name": path, "actions": [{"http": {"endpoint": "sink", "path": path, "body": "${event}"}}]})
}

fn independent(path: &str) -> Value {
    post(path).with(json!({"independent": true}))
}

fn sent_to(env: &TestEnv, path: &str) -> Vec<String> {
    let requests = env.endpoint.requests();
    requests.iter().filter(|request| request.path()[1..] == *path).map(|request| summary(&request.json())).collect()
}

#[test]
fn an_endpoint_that_hangs_holds_up_only_its_trigger_and_the_finalizer() {
    let env = TestEnv::new();
    let rule = env.rule("both").watch(json!({"events": ["Added"]})).delivery(json!({"concurrency": 1}));
    env.add_rule(rule.spec(json!({"finalizer": true, "triggers": [independent("slack"), post("pager")]})));
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |request| request.path() == "/slack");
    let host = env.start();

    let [a, _] = ["a", "b"].map(|name| env.api.create(config_map(name)));
    wait_until("both pages", || sent_to(&env, "pager").len() == 2);
    env.api.delete(&a);
    wait_until("the third", || sent_to(&env, "pager").len() == 3);
    host.kill();
    let host = env.start();
    assert!(env.api.get(&a).is_some());

    gate.open();
    env.api.wait_until_gone(&a);
    host.wait_for_queued("both", 0);
    let mut to_slack = sent_to(&env, "slack");
    to_slack.dedup();
    assert_eq!(to_slack, ["Added a", "Added b", "Deleting a"]);
}

#[test]
fn each_trigger_has_its_own_dead_letter() {
    let env = TestEnv::new();
    env.add_rule(
        env.rule("all").spec(json!({"triggers": [post("first"), independent("slack"), independent("pager")]})),
    );
    env.endpoint.respond_with(|request| Response::status(if request.path() == "/pager" { 200 } else { 400 }));
    let host = env.start();
    env.api.create(config_map("a"));
    let mut ids: Vec<_> =
        env.wait_for_dead_letters("all", 2).iter().map(|letter| letter.text("/id").to_owned()).collect();
    ids.sort();
    assert_eq!(ids[1], format!("{}@slack", ids[0]));

    env.endpoint.accept_all();
    env.control(&["dead", "retry", &ids[0]]).succeeds();

    host.wait_for_queued("all", 0);
    assert_eq!(["first", "slack", "pager"].map(|path| sent_to(&env, path).len()), [2, 1, 1]);
    assert_eq!(env.dead_letters("all").len(), 1);
}

#[test]
fn resyncs_do_not_pile_up_in_a_lane() {
    let env = TestEnv::new();
    let rule = env.rule("all").watch(json!({"resync": "1s"}));
    env.add_rule(rule.spec(json!({"triggers": [independent("slack"), post("pager")]})));
    env.endpoint.respond_with(|request| Response::status(if request.path() == "/pager" { 200 } else { 503 }));
    let host = env.start();

    env.api.create(config_map("a"));

    wait_until("four resyncs", || sent_to(&env, "pager").len() > 4);
    host.wait_for_queued("all", 2);
}

#[test]
fn a_skipped_trigger_keeps_its_children_until_their_parent_goes() {
    let env = TestEnv::new();
    let child = service_account("child").with(label("of", "${object.data.value}"));
    let owner =
        json!({"when": "object.data.value != 'off'", "independent": true, "actions": [{"own": {"objects": [child]}}]});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [env.namespace]});
    env.add_rule(env.rule("own").allow(allow).spec(json!({"reconcile": true, "triggers": [owner, post("pager")]})));
    let host = env.start();
    let parent = env.api.create(config_map("a").with(data("on")));
    let child = env.api.wait_for(&child);

    env.api.patch(&parent, data("off"));
    wait_until("the second event", || sent_to(&env, "pager").len() == 2);
    host.wait_for_queued("own", 0);
    assert_eq!(env.api.get(&child).as_ref(), Some(&child));

    env.api.delete(&parent);
    env.api.wait_until_gone(&child);
}
