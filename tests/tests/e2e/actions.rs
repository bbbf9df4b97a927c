//! The actions that write to Kubernetes. Creating a Secret triggers each rule.

use kreflex_e2e::*;

/// Runs the actions, and then forwards the event to show that they all succeeded.
fn acting(env: &TestEnv, name: &str, actions: Value) -> Rule {
    let verbs = ["create", "apply", "patch", "delete"];
    env.rule(name)
        .watch(json!({"kind": "Secret", "events": ["Added"]}))
        .allow(json!({"kind": "ConfigMap", "verbs": verbs}))
        .actions(actions)
        .then(json!({"actions": [forward_event()]}))
}

fn target(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "name": name})
}

#[test]
fn create_puts_the_object_in_the_events_namespace_unless_it_names_one() {
    let env = TestEnv::new();
    let other = env.other_namespace("other");
    let elsewhere = config_map("far").with(json!({"metadata": {"namespace": other.namespace()}}));
    env.add_rule(acting(
        &env,
        "maker",
        json!([
            {"create": {"object": config_map("for-${object.metadata.name}").with(data("${event.type}"))}},
            {"create": {"object": elsewhere}},
        ]),
    ));
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "maker", &["Added go"]);
    assert_eq!(env.api.get(&config_map("for-go")).unwrap()["data"]["value"], "Added");
    assert!(other.get(&config_map("far")).is_some());
}

#[test]
fn create_for_a_namespace_puts_the_object_inside_it() {
    let env = TestEnv::new();
    let watch = json!({"kind": "Namespace", "namespaces": null, "names": [format!("{}-*", env.namespace)]});
    let create = json!([{"create": {"object": config_map("welcome")}}]);
    env.add_rule(acting(&env, "maker", create).watch(watch));
    let _host = env.start();

    env.other_namespace("new").wait_for(&config_map("welcome"));
}

#[test]
fn create_fails_on_a_taken_name_unless_told_to_skip() {
    let env = TestEnv::new();
    let taken = env.api.create(config_map("taken").with(data("theirs")));
    let ours = config_map("taken").with(data("ours"));
    env.add_rule(acting(&env, "fails", json!([{"create": {"object": ours}}])));
    env.add_rule(acting(&env, "skips", json!([{"create": {"object": ours, "ifExists": "skip"}}])));
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "skips", &["Added go"]);
    let letter = &env.wait_for_dead_letters("fails", 1)[0];
    assert!(letter.text("/error").contains("exists"), "{letter}");
    assert_eq!(env.api.get(&taken), Some(taken));
}

#[test]
fn generate_name_gives_each_action_its_own_name_within_the_length_limit() {
    let env = TestEnv::new();
    let named = |kind, prefix: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"generateName": prefix}});
    let job = json!({"create": {"object": named("ConfigMap", "job-")}});
    let headless = json!({"spec": {"clusterIP": "None"}});
    let long = json!({"create": {"object": named("Service", &"s".repeat(60)).with(headless)}});
    let rule = acting(&env, "maker", json!([job, job, long]));
    env.add_rule(rule.allow(json!({"kind": "Service", "verbs": ["create"]})));
    let host = env.start();

    env.api.create(secret("one", "x"));
    env.api.create(secret("two", "x"));

    env.expect(&host, "maker", &["Added one", "Added two"]);
    let jobs = env.api.list("v1", "ConfigMap");
    let suffixes: Vec<_> = jobs.iter().map(|job| job.name().strip_prefix("job-").map(str::len)).collect();
    assert_eq!(suffixes, [Some(12); 4]);
    assert_eq!(env.api.list("v1", "Service").len(), 2);
}

#[test]
fn apply_keeps_the_fields_of_others_and_drops_its_own_stale_ones() {
    let env = TestEnv::new();
    let apply = |data: Value| json!([{"apply": {"object": config_map("shared").with(json!({"data": data}))}}]);
    env.add_rule(acting(&env, "latest", apply(json!("${{object.metadata.name: 'x'}}"))));
    env.add_rule(acting(&env, "fixed", apply(json!({"fixed": "x"}))));
    let host = env.start();

    env.api.create(secret("one", "x"));
    env.expect(&host, "latest", &["Added one"]);
    env.api.create(secret("two", "x"));

    env.expect(&host, "latest", &["Added one", "Added two"]);
    env.expect(&host, "fixed", &["Added one", "Added two"]);
    let shared = env.api.get(&config_map("shared")).unwrap();
    assert_eq!(shared["data"], json!({"fixed": "x", "two": "x"}));
}

#[test]
fn apply_takes_over_a_field_only_by_force() {
    let env = TestEnv::new();
    for (name, force) in [("gentle", false), ("forced", true)] {
        env.api.create(config_map(name).with(data("theirs")));
        let apply = json!([{"apply": {"object": config_map(name).with(data("ours")), "force": force}}]);
        env.add_rule(acting(&env, name, apply).delivery(json!({"attempts": 2})));
    }
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "forced", &["Added go"]);
    let letter = &env.wait_for_dead_letters("gentle", 1)[0];
    assert!(letter.text("/error").contains("conflict"), "{letter}");
    assert_eq!(env.api.get(&config_map("forced")).unwrap()["data"]["value"], "ours");
    assert_eq!(env.api.get(&config_map("gentle")).unwrap()["data"]["value"], "theirs");
}

#[test]
fn patch_supports_merge_json_and_strategic() {
    let env = TestEnv::new();
    let finalizers = |name| json!({"metadata": {"finalizers": [name]}});
    let a = env.api.create(config_map("a").with(data(0)).with(finalizers("example.com/a")));
    let target = target("ConfigMap", "a");
    env.add_rule(acting(&env, "patcher", json!([
        {"patch": {"target": target, "patch": {"data": {"merged": "1", "value": null}}}},
        {"patch": {"target": target, "type": "json", "patch": [{"op": "copy", "from": "/data/merged", "path": "/data/copied"}]}},
        {"patch": {"target": target, "type": "strategic", "patch": finalizers("example.com/b")}},
    ])));
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "patcher", &["Added go"]);
    let patched = env.api.get(&a).unwrap();
    assert_eq!(patched["data"], json!({"merged": "1", "copied": "1"}));
    assert_eq!(patched["metadata"]["finalizers"].as_array().unwrap().len(), 2);
}

#[test]
fn patch_reaches_only_the_subresources_that_are_allowed() {
    let env = TestEnv::new();
    let job = env.api.create(pod("job"));
    let status_only = json!({"kind": "Pod", "verbs": ["patch"], "subresources": ["status"]});
    let target = target("Pod", "job");
    let status = json!({"target": target, "subresource": "status", "patch": {"status": {"message": "hello"}}});
    let labels = json!({"target": target, "subresource": "${null}", "patch": label("touched", "yes")});
    env.add_rule(acting(&env, "status", json!([{"patch": status}])).allow(status_only.clone()));
    env.add_rule(acting(&env, "labels", json!([{"patch": labels}])).allow(status_only));
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "status", &["Added go"]);
    env.wait_for_dead_letters("labels", 1);
    let patched = env.api.get(&job).unwrap();
    assert_eq!(patched["status"]["message"], "hello");
    assert_eq!(patched["metadata"].get("labels"), None);
}

#[test]
fn delete_passes_on_its_propagation_and_succeeds_on_a_missing_object() {
    let env = TestEnv::new();
    let [plain, parent] = ["plain", "parent"].map(|name| env.api.create(config_map(name)));
    env.add_rule(acting(
        &env,
        "cleaner",
        json!([
            {"delete": {"target": target("ConfigMap", "never-there")}},
            {"delete": {"target": target("ConfigMap", "plain")}},
            {"delete": {"target": target("ConfigMap", "parent"), "propagation": "Orphan"}},
        ]),
    ));
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "cleaner", &["Added go"]);
    assert_eq!(env.api.get(&plain), None);
    assert_eq!(env.api.get(&parent).unwrap()["metadata"]["finalizers"], json!(["orphan"]));
}

#[test]
fn a_uid_protects_a_later_object_of_the_same_name() {
    let env = TestEnv::new();
    let earlier = env.api.create(config_map("a"));
    env.api.delete(&earlier);
    let later = env.api.create(config_map("a"));
    let target = target("ConfigMap", "a").with(json!({"uid": earlier["metadata"]["uid"]}));
    let patch = json!([{"patch": {"target": target, "patch": data(1)}}]);
    env.add_rule(acting(&env, "deletes", json!([{"delete": {"target": target}}])));
    env.add_rule(acting(&env, "patches", patch).delivery(json!({"attempts": 2})));
    let host = env.start();

    env.api.create(secret("go", "x"));

    env.expect(&host, "deletes", &["Added go"]);
    env.wait_for_dead_letters("patches", 1);
    assert_eq!(env.api.get(&later), Some(later));
}

#[test]
fn kube_event_is_recorded_on_the_object_and_needs_no_allow() {
    let env = TestEnv::new();
    let event = json!({"reason": "Seen", "message": "saw ${object.metadata.name}", "type": "Warning"});
    env.add_rule(env.rule("notes").actions(json!([{"kubeEvent": event}])));
    let _host = env.start();

    let a = env.api.create(config_map("a"));

    let recorded = wait_for("the Event", || env.api.list("v1", "Event").pop());
    assert_eq!(recorded["reason"], "Seen");
    assert_eq!(recorded["message"], "saw a");
    assert_eq!(recorded["type"], "Warning");
    assert_eq!(recorded["involvedObject"]["kind"], "ConfigMap");
    assert_eq!(recorded["involvedObject"]["uid"], a["metadata"]["uid"]);
}

#[test]
fn a_dry_run_prints_actions_performs_none_and_leaves_the_state_alone() {
    let env = TestEnv::new();
    let create = json!({"create": {"object": config_map("made")}});
    env.add_rule(acting(&env, "maker", json!([create])));
    env.start().stop();

    let dry = env.launch().args(&["--dry-run"]).start();
    env.api.create(secret("go", "x"));
    wait_until("both actions to be printed", || dry.process.stdout().len() == 2);
    let printed = dry.stop().json_lines();

    assert_eq!(printed[0]["rule"], "maker");
    assert_eq!(printed[0]["type"], "Added");
    assert_eq!(printed[0]["object"], format!("Secret {}/go", env.namespace));
    assert_eq!(printed[0]["action"]["create"]["object"].name(), "made");
    assert_eq!(printed[1]["action"]["http"]["endpoint"], "sink");
    assert_eq!(env.api.get(&config_map("made")), None);
    assert!(env.endpoint.requests().is_empty());

    let host = env.start();
    env.expect(&host, "maker", &["Added go"]);
}
