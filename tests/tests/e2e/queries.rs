//! The queries `get`, `list` and `http`, and the read cache that serves them.

use std::thread::sleep;
use std::time::Duration;

use kreflex_e2e::*;

/// A rule that makes the query and posts the response.
pub fn querying_rule(env: &TestEnv, name: &str, query: Value) -> Rule {
    let file = format!("{name}.wasm");
    let report =
        json!({"http": {"endpoint": "sink", "body": {"rule": name, "event": EVENT, "response": QUERY_RESPONSE}}});
    env.write(&file, Plugin::acting(json!([report])).querying(query).wasm());
    env.rule(name).plugin(&file)
}

pub fn query_response(env: &TestEnv, rule: &str, trigger: &str) -> Value {
    wait_for(&format!("{rule} to report on {trigger}"), || {
        let mut reports = env.endpoint.events(rule).into_iter();
        Some(reports.find(|report| report["event"]["object"].name() == trigger)?["response"].take())
    })
}

pub fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(Json::name).collect()
}

#[test]
fn one_read_cache_starts_on_demand_and_serves_every_rule() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let about_accounts = |request: &Request| request.path().contains("/serviceaccounts");
    env.api.create(service_account("red").with(label("colour", "red")));
    env.api.create(service_account("plain"));
    let allow = json!({"kind": "ServiceAccount", "verbs": ["get", "list"], "namespaces": [env.namespace]});
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount", "labelSelector": "colour=red"}});
    let get = json!({"get": {"apiVersion": "v1", "kind": "ServiceAccount", "name": "plain"}});
    env.add_rule(querying_rule(&env, "lister", list).allow(allow.clone()));
    env.add_rule(querying_rule(&env, "getter", get).allow(allow));
    let _host = env.start();
    assert_eq!(proxy.count(about_accounts), 0);

    let run_queries = |trigger: &str| {
        env.api.create(config_map(trigger));
        assert_eq!(names(&query_response(&env, "lister", trigger)), ["red"]);
        assert_eq!(query_response(&env, "getter", trigger).name(), "plain");
    };
    let reads = || proxy.count(|request| about_accounts(request) && !request.is_watch());
    let mut round = 0;
    // Queries go to the API server until the read cache has synced.
    wait_until("the read cache alone to serve the queries", || {
        let before = reads();
        round += 1;
        run_queries(&format!("round-{round}"));
        reads() == before
    });

    proxy.wait_for_open_watches(2);
}

#[test]
fn a_rule_sees_its_own_writes_before_the_watch_does() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let gate = Gate::default();
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount"}});
    let verbs = ["list", "create", "patch", "delete"];
    let allow = json!({"kind": "ServiceAccount", "verbs": verbs, "namespaces": [env.namespace]});
    let target = |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": name});
    let query_trigger = json!({"plugin": "writer.wasm"});
    env.api.create(service_account("old"));
    let rule = querying_rule(&env, "writer", list)
        .allow(allow)
        .then(json!({"actions": [{"http": {"endpoint": "sink", "path": "/pause"}}]}))
        .then(json!({"actions": [{"delete": {"target": target("old")}}]}))
        .then(query_trigger.clone())
        .then(json!({"actions": [{"create": {"object": service_account("new")}}]}))
        .then(query_trigger.clone())
        .then(json!({"actions": [{"patch": {"target": target("new"), "patch": label("seen", "yes")}}]}))
        .then(query_trigger);
    env.add_rule(rule);
    env.endpoint.block_until(&gate, |request| request.path() == "/pause");
    let host = env.start();
    env.api.create(config_map("a"));
    gate.wait_until_reached();
    proxy.wait_for_open_watches(2);

    proxy.stall_watches();
    gate.open();

    host.wait_for_queued("writer", 0);
    let reports = env.endpoint.events("writer");
    let seen: Vec<_> = reports.iter().map(|report| names(&report["response"])).collect();
    assert_eq!(seen, [&["old"][..], &[], &["new"], &["new"]]);
    assert_eq!(reports[3]["response"][0]["metadata"]["labels"]["seen"], "yes");
}

#[test]
fn one_named_secret_needs_get_on_it_and_no_more() {
    let env = TestEnv::new();
    env.api.create(secret("key", "hunter2"));
    let user = User::new(&env.api, "host");
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "one-secret");
    let permission = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["key"], "verbs": ["get"]});
    env.api.create(rbac("Role").with(json!({"rules": [permission]})));
    env.api.create(rbac("RoleBinding").with(json!({
        "roleRef": {"kind": "Role", "name": "one-secret"},
        "subjects": [{"kind": "ServiceAccount", "name": "host", "namespace": env.namespace}],
    })));
    user.grant(&["list", "watch"], "configmaps");
    let proxy = ApiProxy::new(&env.api);
    env.use_kubeconfig(&proxy.kubeconfig_for(json!({"token": user.token()})));
    let get = json!({"get": {"apiVersion": "v1", "kind": "Secret", "name": "key"}});
    let allow = json!({"kind": "Secret", "verbs": ["get"], "names": ["key"], "secretData": true});
    env.add_rule(querying_rule(&env, "reader", get).allow(allow.with(json!({"namespaces": [env.namespace]}))));
    let _host = env.start();

    env.api.create(config_map("a"));

    assert_eq!(query_response(&env, "reader", "a")["data"]["password"], "aHVudGVyMg==");
    assert_eq!(proxy.count(|request| request.path().ends_with("/secrets")), 0);
}

#[test]
fn a_list_covers_what_is_allowed_in_a_cluster_as_in_a_test() {
    let env = TestEnv::new();
    let ns = &env.namespace;
    let mut objects = vec![env.api.create(service_account("home"))];
    for suffix in ["in-1", "in-2", "out"] {
        let api = env.other_namespace(suffix);
        objects.push(api.create(service_account(suffix)));
        objects.push(env.api.get(&namespace(api.namespace())).unwrap());
    }
    let first = format!("{ns}-in-1");
    let second = format!("{ns}-in-2");
    let accounts = json!({"apiVersion": "v1", "kind": "ServiceAccount"});
    let within = |namespaces| json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": namespaces});
    let glob = json!([format!("{ns}-in-*")]);
    let cases = [
        ("glob", accounts.clone(), within(glob.clone()), vec!["in-1", "in-2"]),
        ("named", accounts.clone(), within(json!([ns, second])), vec!["home", "in-2"]),
        ("one", accounts.clone().with(json!({"namespace": first})), within(glob.clone()), vec!["in-1"]),
        ("field", accounts.with(json!({"fieldSelector": "metadata.name!=in-1"})), within(glob.clone()), vec!["in-2"]),
        (
            "cluster",
            json!({"apiVersion": "v1", "kind": "Namespace", "namespace": "ignored"}),
            json!({"kind": "Namespace", "verbs": ["list"], "names": glob}),
            vec![&first, &second],
        ),
    ];
    for (name, query, allow, _) in &cases {
        env.add_rule(querying_rule(&env, name, json!({"list": query})).allow(allow.clone()));
    }
    let host = env.start();

    let trigger = env.api.create(config_map("a"));

    let mut files = Vec::new();
    for (name, query, _, wanted) in &cases {
        let found = query_response(&env, name, "a");
        assert_eq!(names(&found), *wanted, "{name}");
        let actions = json!([{"setState": {"key": "found", "value": found}}]);
        files.push((name, query, actions));
    }
    host.stop();
    for object in &mut objects {
        *object = object.take().with(json!({"metadata": {"managedFields": null}}));
    }
    for (name, query, actions) in files {
        let plugin = Plugin::acting(json!([{"setState": {"key": "found", "value": QUERY_RESPONSE}}]));
        env.write(&format!("{name}.wasm"), plugin.querying(json!({"list": query})).wasm());
        let case = json!({"name": name, "object": trigger, "objects": objects, "expect": {"actions": actions}});
        env.write(&format!("{name}.test.yaml"), json!({"rule": name, "cases": [case]}).to_string());
    }
    env.kreflex(&["test", "rules"]).succeeds().prints(&["5 passed"]);
}

#[test]
fn a_list_outside_the_allowed_namespaces_is_denied() {
    let env = TestEnv::new();
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount", "namespace": "default"}});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [env.namespace]});
    env.add_rule(querying_rule(&env, "out-of-bounds", list).allow(allow).delivery(json!({"attempts": 1})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let letters = env.wait_for_dead_letters("out-of-bounds", 1);
    assert!(letters[0].text("/error").contains("denied:"), "{letters:?}");
}

#[test]
fn a_read_that_the_cluster_forbids_waits_until_it_is_granted() {
    let env = TestEnv::new();
    let user = env.use_service_account();
    user.grant(&["list", "watch"], "configmaps");
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount"}});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [env.namespace]});
    env.add_rule(querying_rule(&env, "early", list).allow(allow));
    let host = env.launch().ready();
    host.wait_for_log("watching configmaps");
    env.api.create(config_map("a"));
    host.wait_for_log("may not list or watch serviceaccounts");

    user.grant(&["list", "watch"], "serviceaccounts");

    assert_eq!(names(&query_response(&env, "early", "a")), ["host"]);
}

#[test]
fn waiting_for_a_query_does_not_use_up_the_time_limit() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|request| {
        if request.path() == "/slow" {
            sleep(Duration::from_millis(1200));
        }
        Response::status(200).json(json!({"worth": "the wait"}))
    });
    let rule = querying_rule(&env, "slow-query", json!({"http": {"endpoint": "sink", "path": "/slow"}}));
    env.add_rule(rule.spec(json!({"limits": {"timeout": "400ms"}})).delivery(json!({"attempts": 1})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let response = query_response(&env, "slow-query", "a");
    assert_eq!((&response["status"], &response["body"]), (&json!(200), &json!({"worth": "the wait"})));
    assert_eq!(env.endpoint.requests()[0].method, "GET");
}

#[test]
fn a_query_that_gets_no_response_times_out() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|_| Response::Stall);
    let rule = querying_rule(&env, "stuck", json!({"http": {"endpoint": "sink"}}));
    env.add_rule(rule.endpoint("sink", json!({"timeout": "300ms"})).delivery(json!({"attempts": 1})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let letters = env.wait_for_dead_letters("stuck", 1);
    assert!(letters[0].text("/error").contains("unavailable:"), "{letters:?}");
}
