//! `kreflex check`, and that what `kreflex rbac` prints is enough and no more.

use std::fs;

use kreflex_e2e::*;

use super::*;

/// Removes one verb at a time from each role, and expects `check` to name that verb and no other.
fn assert_every_verb_is_missed(env: &TestEnv, dir: &str, roles: &[Value]) {
    assert!(!roles.is_empty());
    for role in roles {
        for (index, entry) in role["rules"].as_array().unwrap().iter().enumerate() {
            let verbs = entry["verbs"].as_array().unwrap();
            for verb in verbs {
                let mut rules = role["rules"].clone();
                rules[index]["verbs"] = verbs.iter().filter(|other| *other != verb).cloned().collect();
                rules.as_array_mut().unwrap().retain(|entry| entry["verbs"] != json!([]));
                env.api.patch(role, json!({"rules": rules}));

                let plural = entry.text("/resources/0").split('/').next().unwrap();
                let wanted = format!("{} {plural}", verb.text(""));
                let lead = format!("system:serviceaccount:{} may not ", env.account());
                let names_it_alone = |text: &str| {
                    text.split_once(&lead)
                        .is_some_and(|(_, list)| list.split(", nor ").all(|part| part.starts_with(&wanted)))
                };
                let checked = wait_for(&format!("{wanted:?} for {dir}"), || {
                    Some(env.kreflex(&["check", dir])).filter(|checked| names_it_alone(&checked.stdout))
                });
                checked.exits(1);
            }
        }
        env.api.patch(role, json!({"rules": role["rules"]}));
    }
}

/// The tests in `examples` show that the printed permissions are also enough.
#[test]
fn every_example_needs_each_verb_that_it_is_given() {
    let cluster = Cluster::private();
    let dirs = fs::read_dir(repository().join("plugins")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = dirs.filter(|dir| dir.join("rule.yaml").exists()).collect();
    assert!(examples.len() >= 3, "{examples:?}");
    let definitions = examples.iter().map(|dir| dir.join("crd.yaml")).filter(|file| file.exists());
    for file in definitions.chain([repository().join("tests/tests/e2e/argo.yaml")]) {
        Process::run(cluster.kubectl().args(["create", "--filename"]).arg(file), "").succeeds();
    }

    for dir in examples.iter().map(|dir| dir.to_str().unwrap()) {
        let env = TestEnv::on(cluster.clone());
        wait_until("its kinds to be served", || {
            let checked = env.kreflex(&["check", dir]);
            !checked.stdout.contains("has no kind") && checked.succeeds().stdout.contains("ok: ")
        });
        let printed = env.kreflex(&["rbac", dir, "--service-account", &env.account()]).succeeds().stdout;
        assert!(printed.lines().all(|line| line.starts_with('#') || !line.contains('*')), "{printed}");
        let named = printed.lines().filter_map(|line| line.strip_prefix("  namespace: "));
        for target_namespace in named.map(|name| namespace(name.trim_matches('"'))) {
            if env.api.get(&target_namespace).is_none() {
                env.api.create(target_namespace);
            }
        }
        env.use_service_account();
        assert_every_verb_is_missed(&env, dir, &env.apply_printed_roles(dir));
    }
}

#[test]
fn the_printed_permissions_are_enough_for_every_action_and_query() {
    let env = TestEnv::new();
    let target = |kind, name| json!({"apiVersion": "v1", "kind": kind, "name": name});
    let doomed = env.api.create(object("v1", "LimitRange", "doomed"));
    let web = env.api.create(pod("web"));
    env.api.create(secret("key", "x"));
    let applied = service_account("applied");
    env.write("get.wasm", Plugin::acting(json!([])).querying(json!({"get": target("Secret", "key")})).wasm());
    let list = json!({"list": {"apiVersion": "v1", "kind": "Service"}});
    env.write("list.wasm", Plugin::acting(json!([])).querying(list).wasm());
    let entries = [
        json!({"kind": "Secret", "verbs": ["get", "create"], "names": ["key", "made"]}),
        json!({"kind": "Service", "verbs": ["list"]}),
        json!({"kind": "ServiceAccount", "verbs": ["apply"], "names": ["applied"]}),
        json!({"kind": "Pod", "verbs": ["patch"], "names": ["web"], "subresources": ["status"]}),
        json!({"kind": "LimitRange", "verbs": ["delete"], "names": ["doomed"]}),
    ];
    let rule = env
        .rule("all")
        .every_event()
        .watch(json!({"fieldSelector": "metadata.name=a", "labelSelector": "!gone"}))
        .actions(json!([
            {"create": {"object": secret("made", "x"), "ifExists": "skip"}},
            {"apply": {"object": applied}},
            {"patch": {"target": target("Pod", "web"), "subresource": "status", "patch": {"status": {"reason": "Seen"}}}},
            {"delete": {"target": target("LimitRange", "doomed")}},
            {"kubeEvent": {"reason": "Seen", "message": "seen"}},
            forward_event(),
        ]))
        .then(json!({"plugin": "get.wasm"}))
        .then(json!({"plugin": "list.wasm"}));
    env.add_rule(
        entries.map(|entry| entry.with(json!({"namespaces": [env.namespace]}))).into_iter().fold(rule, Rule::allow),
    );
    env.use_service_account();
    let roles = env.apply_printed_roles("rules");
    assert_eq!(roles.iter().map(|role| role.text("/kind")).collect::<Vec<_>>(), ["Role"]);
    let host = env.start();

    env.api.patch(&env.api.create(config_map("a")), label("gone", "yes"));

    env.expect(&host, "all", &["Added a", "Left a"]);
    assert_eq!((host.logs_with("WARN"), host.logs_with("ERROR")), (vec![], vec![]));
    assert!(env.api.get(&applied).is_some() && env.api.get(&doomed).is_none());
    assert_eq!(env.api.get(&web).unwrap()["status"]["reason"], "Seen");
    assert_eq!(env.api.list("v1", "Event").len(), 2);
    host.stop();
    assert_every_verb_is_missed(&env, "rules", &roles);
}

#[test]
fn the_printed_permissions_are_enough_to_own_and_to_finalize() {
    let env = TestEnv::new();
    let child = secret("child", "x");
    let allow = json!({"kind": "Secret", "verbs": ["own"], "names": ["child"], "namespaces": [env.namespace]});
    let rule = env.rule("owner").allow(allow).actions(json!([{"own": {"objects": [child]}}]));
    env.add_rule(rule.spec(json!({"finalizer": true, "reconcile": true})));
    env.use_service_account();
    let roles = env.apply_printed_roles("rules");
    let host = env.start();

    let parent = env.api.create(config_map("a"));
    env.api.delete(&env.api.wait_for(&child));
    env.api.wait_for(&child);
    assert_eq!(env.api.get(&parent).unwrap()["metadata"]["finalizers"], json!(["kreflex.dev/owner"]));
    env.api.delete(&parent);

    wait_until("both to go", || env.api.get(&parent).or(env.api.get(&child)).is_none());
    assert_eq!((host.logs_with("may not"), host.logs_with("forbidden")), (vec![], vec![]));
    host.stop();
    assert_every_verb_is_missed(&env, "rules", &roles);
}

#[test]
fn check_names_what_is_missing_and_prints_the_fix() {
    let env = TestEnv::new();
    let user = env.use_service_account();
    user.grant(&["list"], "configmaps");
    user.grant(&["list", "watch"], "pods");
    env.add_rule(maker(&env));
    env.add_rule(env.rule("fine").watch(json!({"kind": "Pod"})));
    env.add_rule(Rule::new("wide").watch(json!({"kind": "Pod"})));

    let who = format!("system:serviceaccount:{}", env.account());
    let here = &env.namespace;
    let checked = env.kreflex(&["check", "rules"]).exits(1).prints(&[
        &format!("rule `maker`: {who} may not watch configmaps in the namespace {here}, nor create secrets in the namespace {here}\n"),
        &format!("rule `wide`: {who} may not list or watch pods in all namespaces; all namespaces take a ClusterRole"),
        "ok: fine",
        "3 rules checked, 2 with errors",
    ]);
    env.check().succeeds();

    env.apply(manifest_in(&checked.stdout));
    wait_until("the fix to work", || env.kreflex(&["check", "rules"]).code == Some(0));
}

#[test]
fn an_administrator_can_check_for_the_hosts_account() {
    let env = TestEnv::new();
    env.add_rule(maker(&env));
    let check = || env.kreflex(&["check", "rules", "--service-account", &env.account()]);
    env.kreflex(&["check", "rules"]).succeeds();

    env.apply(manifest_in(&check().exits(1).prints(&[":host may not list or watch configmaps"]).stdout));
    wait_until("the fix to work", || check().code == Some(0));

    env.use_service_account();
    check().fails_with_line(&["cannot review permissions", "subjectaccessreviews"]);
}

#[test]
fn a_kind_that_is_not_installed_does_not_hide_a_missing_permission() {
    let env = TestEnv::new();
    env.use_service_account();
    let widgets = json!({"apiVersion": format!("{}/v1", env.group()), "kind": "Widget", "verbs": ["create"]});
    env.add_rule(env.rule("all").allow(widgets));

    env.kreflex(&["check", "rules"]).exits(1).prints(&["has no kind `Widget`", "may not list or watch configmaps"]);
}
