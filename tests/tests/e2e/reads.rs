//! The queries `get`, `list` and `http`, and the watches that serve them.

use std::thread::sleep;
use std::time::Duration;

use kreflex_e2e::*;

/// A rule that makes the query and posts the answer.
fn asker(world: &World, name: &str, query: Value) -> Rule {
    let file = format!("{name}.wasm");
    let report = json!({"http": {"endpoint": "sink", "body": {"rule": name, "event": EVENT, "answer": ANSWER}}});
    world.write(&file, Plugin::acting(json!([report])).asking(query).wasm());
    world.rule(name).plugin(&file)
}

fn answer(world: &World, rule: &str, trigger: &str) -> Value {
    wait_for(&format!("{rule} to answer {trigger}"), || {
        let mut reports = world.sink.events(rule).into_iter();
        Some(reports.find(|report| report["event"]["object"].name() == trigger)?["answer"].take())
    })
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(Json::name).collect()
}

#[test]
fn one_watch_starts_on_demand_and_serves_every_rule() {
    let world = World::new();
    let proxy = world.proxy();
    let about_accounts = |request: &Request| request.path().contains("/serviceaccounts");
    world.api.create(service_account("red").with(label("colour", "red")));
    world.api.create(service_account("plain"));
    let allow = json!({"kind": "ServiceAccount", "verbs": ["get", "list"], "namespaces": [world.namespace]});
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount", "labelSelector": "colour=red"}});
    let get = json!({"get": {"apiVersion": "v1", "kind": "ServiceAccount", "name": "plain"}});
    world.add_rule(asker(&world, "lister", list).allow(allow.clone()));
    world.add_rule(asker(&world, "getter", get).allow(allow));
    let _host = world.start();
    assert_eq!(proxy.count(about_accounts), 0);

    let ask = |trigger: &str| {
        world.api.create(config_map(trigger));
        assert_eq!(names(&answer(&world, "lister", trigger)), ["red"]);
        assert_eq!(answer(&world, "getter", trigger).name(), "plain");
    };
    let reads = || proxy.count(|request| about_accounts(request) && !request.is_watch());
    let mut round = 0;
    // Until the watch has connected, the server is asked.
    wait_until("the watch alone to answer", || {
        let before = reads();
        round += 1;
        ask(&format!("round-{round}"));
        reads() == before
    });

    proxy.wait_for_open_watches(2);
}

#[test]
fn a_rule_sees_its_own_writes_before_the_watch_does() {
    let world = World::new();
    let proxy = world.proxy();
    let gate = Gate::default();
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount"}});
    let verbs = ["list", "create", "patch", "delete"];
    let allow = json!({"kind": "ServiceAccount", "verbs": verbs, "namespaces": [world.namespace]});
    let target = |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": name});
    let look = json!({"plugin": "writer.wasm"});
    world.api.create(service_account("old"));
    let rule = asker(&world, "writer", list)
        .allow(allow)
        .then(json!({"actions": [{"http": {"endpoint": "sink", "path": "/pause"}}]}))
        .then(json!({"actions": [{"delete": {"target": target("old")}}]}))
        .then(look.clone())
        .then(json!({"actions": [{"create": {"object": service_account("new")}}]}))
        .then(look.clone())
        .then(json!({"actions": [{"patch": {"target": target("new"), "patch": label("seen", "yes")}}]}))
        .then(look);
    world.add_rule(rule);
    world.sink.hold(&gate, |request| request.path() == "/pause");
    let host = world.start();
    world.api.create(config_map("a"));
    gate.wait_until_reached();
    proxy.wait_for_open_watches(2);

    proxy.silence_watches();
    gate.open();

    host.wait_for_queued("writer", 0);
    let reports = world.sink.events("writer");
    let seen: Vec<_> = reports.iter().map(|report| names(&report["answer"])).collect();
    assert_eq!(seen, [&["old"][..], &[], &["new"], &["new"]]);
    assert_eq!(reports[3]["answer"][0]["metadata"]["labels"]["seen"], "yes");
}

#[test]
fn one_named_secret_needs_get_on_it_and_no_more() {
    let world = World::new();
    world.api.create(secret("key", "hunter2"));
    let user = User::new(&world.api, "host");
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "one-secret");
    let right = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["key"], "verbs": ["get"]});
    world.api.create(rbac("Role").with(json!({"rules": [right]})));
    world.api.create(rbac("RoleBinding").with(json!({
        "roleRef": {"kind": "Role", "name": "one-secret"},
        "subjects": [{"kind": "ServiceAccount", "name": "host", "namespace": world.namespace}],
    })));
    user.grant(&["list", "watch"], "configmaps");
    let proxy = Proxy::new(&world.api);
    world.use_kubeconfig(&proxy.kubeconfig_for(json!({"token": user.token()})));
    let get = json!({"get": {"apiVersion": "v1", "kind": "Secret", "name": "key"}});
    let allow = json!({"kind": "Secret", "verbs": ["get"], "names": ["key"], "secretData": true});
    world.add_rule(asker(&world, "reader", get).allow(allow.with(json!({"namespaces": [world.namespace]}))));
    let _host = world.start();

    world.api.create(config_map("a"));

    assert_eq!(answer(&world, "reader", "a")["data"]["password"], "aHVudGVyMg==");
    assert_eq!(proxy.count(|request| request.path().ends_with("/secrets")), 0);
}

#[test]
fn a_list_covers_what_is_allowed_in_a_cluster_as_in_a_test() {
    let world = World::new();
    let ns = &world.namespace;
    let mut objects = vec![world.api.create(service_account("home"))];
    for suffix in ["in-1", "in-2", "out"] {
        let api = world.other_namespace(suffix);
        objects.push(api.create(service_account(suffix)));
        objects.push(world.api.get(&namespace(api.namespace())).unwrap());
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
        world.add_rule(asker(&world, name, json!({"list": query})).allow(allow.clone()));
    }
    let host = world.start();

    let trigger = world.api.create(config_map("a"));

    let mut files = Vec::new();
    for (name, query, _, wanted) in &cases {
        let found = answer(&world, name, "a");
        assert_eq!(names(&found), *wanted, "{name}");
        let actions = json!([{"setState": {"key": "found", "value": found}}]);
        files.push((name, query, actions));
    }
    host.stop();
    for object in &mut objects {
        *object = object.take().with(json!({"metadata": {"managedFields": null}}));
    }
    for (name, query, actions) in files {
        let plugin = Plugin::acting(json!([{"setState": {"key": "found", "value": ANSWER}}]));
        world.write(&format!("{name}.wasm"), plugin.asking(json!({"list": query})).wasm());
        let case = json!({"name": name, "object": trigger, "objects": objects, "expect": {"actions": actions}});
        world.write(&format!("{name}.test.yaml"), json!({"rule": name, "cases": [case]}).to_string());
    }
    world.kreflex(&["test", "rules"]).succeeds().says(&["5 passed"]);
}

#[test]
fn a_list_outside_the_allowed_namespaces_is_denied() {
    let world = World::new();
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount", "namespace": "default"}});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [world.namespace]});
    world.add_rule(asker(&world, "nosy", list).allow(allow).delivery(json!({"attempts": 1})));
    let _host = world.start();

    world.api.create(config_map("a"));

    let letters = world.wait_for_dead_letters("nosy", 1);
    assert!(letters[0].text("/error").contains("denied:"), "{letters:?}");
}

#[test]
fn a_read_that_the_cluster_forbids_waits_until_it_is_granted() {
    let world = World::new();
    let user = world.become_account();
    user.grant(&["list", "watch"], "configmaps");
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount"}});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [world.namespace]});
    world.add_rule(asker(&world, "early", list).allow(allow));
    let host = world.launch().ready();
    host.wait_for_log("watching configmaps");
    world.api.create(config_map("a"));
    host.wait_for_log("may not list or watch serviceaccounts");

    user.grant(&["list", "watch"], "serviceaccounts");

    assert_eq!(names(&answer(&world, "early", "a")), ["host"]);
}

#[test]
fn waiting_for_a_query_does_not_use_up_the_time_limit() {
    let world = World::new();
    world.sink.answer(|request| {
        if request.path() == "/slow" {
            sleep(Duration::from_millis(1200));
        }
        Reply::status(200).json(json!({"worth": "the wait"}))
    });
    let rule = asker(&world, "patient", json!({"http": {"endpoint": "sink", "path": "/slow"}}));
    world.add_rule(rule.spec(json!({"limits": {"timeout": "400ms"}})).delivery(json!({"attempts": 1})));
    let _host = world.start();

    world.api.create(config_map("a"));

    let response = answer(&world, "patient", "a");
    assert_eq!((&response["status"], &response["body"]), (&json!(200), &json!({"worth": "the wait"})));
    assert_eq!(world.sink.requests()[0].method, "GET");
}

#[test]
fn a_query_that_gets_no_answer_times_out() {
    let world = World::new();
    world.sink.answer(|_| Reply::Silence);
    let rule = asker(&world, "stuck", json!({"http": {"endpoint": "sink"}}));
    world.add_rule(rule.endpoint("sink", json!({"timeout": "300ms"})).delivery(json!({"attempts": 1})));
    let _host = world.start();

    world.api.create(config_map("a"));

    let letters = world.wait_for_dead_letters("stuck", 1);
    assert!(letters[0].text("/error").contains("unavailable:"), "{letters:?}");
}
