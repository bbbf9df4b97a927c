//! `kreflex check`, and that what `kreflex rbac` prints is enough and no more.

use std::fs;

use kreflex_e2e::*;

use super::*;

/// Takes each verb out of each role in turn, and expects `check` to name it and no other.
fn assert_every_verb_is_missed(world: &World, folder: &str, roles: &[Value]) {
    assert!(!roles.is_empty());
    for role in roles {
        for (index, entry) in role["rules"].as_array().unwrap().iter().enumerate() {
            let verbs = entry["verbs"].as_array().unwrap();
            for verb in verbs {
                let mut rules = role["rules"].clone();
                rules[index]["verbs"] = verbs.iter().filter(|other| *other != verb).cloned().collect();
                rules.as_array_mut().unwrap().retain(|entry| entry["verbs"] != json!([]));
                world.api.patch(role, json!({"rules": rules}));

                let plural = entry.text("/resources/0").split('/').next().unwrap();
                let wanted = format!("{} {plural}", verb.text(""));
                let lead = format!("system:serviceaccount:{} may not ", world.account());
                let names_it_alone = |text: &str| {
                    text.split_once(&lead)
                        .is_some_and(|(_, list)| list.split(", nor ").all(|part| part.starts_with(&wanted)))
                };
                let checked = wait_for(&format!("{wanted:?} for {folder}"), || {
                    Some(world.kreflex(&["check", folder])).filter(|checked| names_it_alone(&checked.stdout))
                });
                checked.exits(1);
            }
        }
        world.api.patch(role, json!({"rules": role["rules"]}));
    }
}

/// That the rights are enough to do each example's work is shown where the examples run.
#[test]
fn every_example_needs_each_verb_that_it_is_given() {
    let cluster = Cluster::private();
    let folders = fs::read_dir(repository().join("plugins")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = folders.filter(|folder| folder.join("rule.yaml").exists()).collect();
    assert!(examples.len() >= 3, "{examples:?}");
    let definitions = examples.iter().map(|folder| folder.join("crd.yaml")).filter(|file| file.exists());
    for file in definitions.chain([repository().join("demo/argo.yaml")]) {
        Process::run(cluster.kubectl().args(["create", "--filename"]).arg(file), "").succeeds();
    }

    for folder in examples.iter().map(|folder| folder.to_str().unwrap()) {
        let world = World::on(cluster.clone());
        wait_until("its kinds to be served", || {
            let checked = world.kreflex(&["check", folder]);
            !checked.stdout.contains("has no kind") && checked.succeeds().stdout.contains("ok: ")
        });
        let printed = world.kreflex(&["rbac", folder, "--service-account", &world.account()]).succeeds().stdout;
        assert!(!printed.contains('*'), "{printed}");
        let named = printed.lines().filter_map(|line| line.strip_prefix("  namespace: "));
        for place in named.map(|name| namespace(name.trim_matches('"'))) {
            if world.api.get(&place).is_none() {
                world.api.create(place);
            }
        }
        world.become_account();
        assert_every_verb_is_missed(&world, folder, &world.grant_least(folder));
    }
}

#[test]
fn the_least_rights_are_enough_for_every_action_and_query() {
    let world = World::new();
    let target = |kind, name| json!({"apiVersion": "v1", "kind": kind, "name": name});
    let doomed = world.api.create(object("v1", "LimitRange", "doomed"));
    let web = world.api.create(pod("web"));
    world.api.create(secret("key", "x"));
    let applied = service_account("applied");
    world.write("get.wasm", Plugin::acting(json!([])).asking(json!({"get": target("Secret", "key")})).wasm());
    let list = json!({"list": {"apiVersion": "v1", "kind": "Service"}});
    world.write("list.wasm", Plugin::acting(json!([])).asking(list).wasm());
    let entries = [
        json!({"kind": "Secret", "verbs": ["get", "create"], "names": ["key", "made"]}),
        json!({"kind": "Service", "verbs": ["list"]}),
        json!({"kind": "ServiceAccount", "verbs": ["apply"], "names": ["applied"]}),
        json!({"kind": "Pod", "verbs": ["patch"], "names": ["web"], "subresources": ["status"]}),
        json!({"kind": "LimitRange", "verbs": ["delete"], "names": ["doomed"]}),
    ];
    let rule = world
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
    world.add_rule(
        entries.map(|entry| entry.with(json!({"namespaces": [world.namespace]}))).into_iter().fold(rule, Rule::allow),
    );
    world.become_account();
    let roles = world.grant_least("rules");
    assert_eq!(roles.iter().map(|role| role.text("/kind")).collect::<Vec<_>>(), ["Role"]);
    let host = world.start();

    world.api.patch(&world.api.create(config_map("a")), label("gone", "yes"));

    world.expect(&host, "all", &["Added a", "Left a"]);
    assert_eq!((host.logs_with("WARN"), host.logs_with("ERROR")), (vec![], vec![]));
    assert!(world.api.get(&applied).is_some() && world.api.get(&doomed).is_none());
    assert_eq!(world.api.get(&web).unwrap()["status"]["reason"], "Seen");
    assert_eq!(world.api.list("v1", "Event").len(), 2);
    host.stop();
    assert_every_verb_is_missed(&world, "rules", &roles);
}

#[test]
fn the_least_rights_are_enough_to_own_and_to_finalize() {
    let world = World::new();
    let child = secret("child", "x");
    let allow = json!({"kind": "Secret", "verbs": ["own"], "names": ["child"], "namespaces": [world.namespace]});
    let rule = world.rule("owner").allow(allow).actions(json!([{"own": {"objects": [child]}}]));
    world.add_rule(rule.spec(json!({"finalizer": true, "reconcile": true})));
    world.become_account();
    let roles = world.grant_least("rules");
    let host = world.start();

    let parent = world.api.create(config_map("a"));
    world.api.delete(&world.api.wait_for(&child));
    world.api.wait_for(&child);
    assert_eq!(world.api.get(&parent).unwrap()["metadata"]["finalizers"], json!(["kreflex.dev/owner"]));
    world.api.delete(&parent);

    wait_until("both to go", || world.api.get(&parent).or(world.api.get(&child)).is_none());
    assert_eq!((host.logs_with("may not"), host.logs_with("forbidden")), (vec![], vec![]));
    host.stop();
    assert_every_verb_is_missed(&world, "rules", &roles);
}

#[test]
fn check_names_what_is_missing_and_prints_the_fix() {
    let world = World::new();
    let user = world.become_account();
    user.grant(&["list"], "configmaps");
    user.grant(&["list", "watch"], "pods");
    world.add_rule(maker(&world));
    world.add_rule(world.rule("fine").watch(json!({"kind": "Pod"})));
    world.add_rule(Rule::new("wide").watch(json!({"kind": "Pod"})));

    let who = format!("system:serviceaccount:{}", world.account());
    let here = &world.namespace;
    let checked = world.kreflex(&["check", "rules"]).exits(1).says(&[
        &format!("rule `maker`: {who} may not watch configmaps in the namespace {here}, nor create secrets in the namespace {here}\n"),
        &format!("rule `wide`: {who} may not list or watch pods in all namespaces; all namespaces take a ClusterRole"),
        "ok: fine",
        "3 rules checked, 2 with errors",
    ]);
    world.check().succeeds();

    world.apply(manifest_in(&checked.stdout));
    wait_until("the fix to work", || world.kreflex(&["check", "rules"]).code == Some(0));
}

#[test]
fn an_administrator_can_check_for_the_hosts_account() {
    let world = World::new();
    world.add_rule(maker(&world));
    let check = || world.kreflex(&["check", "rules", "--service-account", &world.account()]);
    world.kreflex(&["check", "rules"]).succeeds();

    world.apply(manifest_in(&check().exits(1).says(&[":host may not list or watch configmaps"]).stdout));
    wait_until("the fix to work", || check().code == Some(0));

    world.become_account();
    check().fails_with_line(&["cannot review rights", "subjectaccessreviews"]);
}

#[test]
fn a_kind_that_is_not_installed_does_not_hide_a_missing_right() {
    let world = World::new();
    world.become_account();
    let widgets = json!({"apiVersion": format!("{}/v1", world.group()), "kind": "Widget", "verbs": ["create"]});
    world.add_rule(world.rule("all").allow(widgets));

    world.kreflex(&["check", "rules"]).exits(1).says(&["has no kind `Widget`", "may not list or watch configmaps"]);
}
