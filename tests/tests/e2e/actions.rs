//! The actions that write to Kubernetes. Creating a Secret sets each rule off.

use kreflex_e2e::*;

/// Runs the actions, and then forwards the event to show that they all succeeded.
fn acting(world: &World, name: &str, actions: Value) -> Rule {
    let verbs = ["create", "apply", "patch", "delete"];
    world
        .rule(name)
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
    let world = World::new();
    let other = world.other_namespace("other");
    let elsewhere = config_map("far").with(json!({"metadata": {"namespace": other.namespace()}}));
    world.add_rule(acting(
        &world,
        "maker",
        json!([
            {"create": {"object": config_map("for-${object.metadata.name}").with(data("${event.type}"))}},
            {"create": {"object": elsewhere}},
        ]),
    ));
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "maker", &["Added go"]);
    assert_eq!(world.api.get(&config_map("for-go")).unwrap()["data"]["value"], "Added");
    assert!(other.get(&config_map("far")).is_some());
}

#[test]
fn create_for_a_namespace_puts_the_object_inside_it() {
    let world = World::new();
    let watch = json!({"kind": "Namespace", "names": [format!("{}-*", world.namespace)]});
    let create = json!([{"create": {"object": config_map("welcome")}}]);
    world.add_rule(acting(&world, "maker", create).watch(watch));
    let _host = world.start();

    world.other_namespace("new").wait_for(&config_map("welcome"));
}

#[test]
fn create_fails_on_a_taken_name_unless_told_to_skip() {
    let world = World::new();
    let taken = world.api.create(config_map("taken").with(data("theirs")));
    let ours = config_map("taken").with(data("ours"));
    world.add_rule(acting(&world, "fails", json!([{"create": {"object": ours}}])));
    world.add_rule(acting(&world, "skips", json!([{"create": {"object": ours, "ifExists": "skip"}}])));
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "skips", &["Added go"]);
    let letter = &world.wait_for_dead_letters("fails", 1)[0];
    assert!(letter.text("/error").contains("exists"), "{letter}");
    assert_eq!(world.api.get(&taken), Some(taken));
}

#[test]
fn generate_name_gives_each_action_its_own_name_within_the_length_limit() {
    let world = World::new();
    let named = |kind, prefix: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"generateName": prefix}});
    let job = json!({"create": {"object": named("ConfigMap", "job-")}});
    let headless = json!({"spec": {"clusterIP": "None"}});
    let long = json!({"create": {"object": named("Service", &"s".repeat(60)).with(headless)}});
    let rule = acting(&world, "maker", json!([job, job, long]));
    world.add_rule(rule.allow(json!({"kind": "Service", "verbs": ["create"]})));
    let host = world.start();

    world.api.create(secret("one", "x"));
    world.api.create(secret("two", "x"));

    world.expect(&host, "maker", &["Added one", "Added two"]);
    let jobs = world.api.list("v1", "ConfigMap");
    let suffixes: Vec<_> = jobs.iter().map(|job| job.name().strip_prefix("job-").map(str::len)).collect();
    assert_eq!(suffixes, [Some(12); 4]);
    assert_eq!(world.api.list("v1", "Service").len(), 2);
}

#[test]
fn apply_keeps_the_fields_of_others_and_drops_its_own_stale_ones() {
    let world = World::new();
    let apply = |data: Value| json!([{"apply": {"object": config_map("shared").with(json!({"data": data}))}}]);
    world.add_rule(acting(&world, "latest", apply(json!("${{object.metadata.name: 'x'}}"))));
    world.add_rule(acting(&world, "fixed", apply(json!({"fixed": "x"}))));
    let host = world.start();

    world.api.create(secret("one", "x"));
    world.expect(&host, "latest", &["Added one"]);
    world.api.create(secret("two", "x"));

    world.expect(&host, "latest", &["Added one", "Added two"]);
    world.expect(&host, "fixed", &["Added one", "Added two"]);
    let shared = world.api.get(&config_map("shared")).unwrap();
    assert_eq!(shared["data"], json!({"fixed": "x", "two": "x"}));
}

#[test]
fn apply_takes_over_a_field_only_by_force() {
    let world = World::new();
    for (name, force) in [("gentle", false), ("forced", true)] {
        world.api.create(config_map(name).with(data("theirs")));
        let apply = json!([{"apply": {"object": config_map(name).with(data("ours")), "force": force}}]);
        world.add_rule(acting(&world, name, apply).delivery(json!({"attempts": 2})));
    }
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "forced", &["Added go"]);
    let letter = &world.wait_for_dead_letters("gentle", 1)[0];
    assert!(letter.text("/error").contains("conflict"), "{letter}");
    assert_eq!(world.api.get(&config_map("forced")).unwrap()["data"]["value"], "ours");
    assert_eq!(world.api.get(&config_map("gentle")).unwrap()["data"]["value"], "theirs");
}

#[test]
fn patch_speaks_merge_json_and_strategic() {
    let world = World::new();
    let finalizers = |name| json!({"metadata": {"finalizers": [name]}});
    let a = world.api.create(config_map("a").with(data(0)).with(finalizers("example.com/a")));
    let target = target("ConfigMap", "a");
    world.add_rule(acting(&world, "patcher", json!([
        {"patch": {"target": target, "patch": {"data": {"merged": "1", "value": null}}}},
        {"patch": {"target": target, "type": "json", "patch": [{"op": "copy", "from": "/data/merged", "path": "/data/copied"}]}},
        {"patch": {"target": target, "type": "strategic", "patch": finalizers("example.com/b")}},
    ])));
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "patcher", &["Added go"]);
    let patched = world.api.get(&a).unwrap();
    assert_eq!(patched["data"], json!({"merged": "1", "copied": "1"}));
    assert_eq!(patched["metadata"]["finalizers"].as_array().unwrap().len(), 2);
}

#[test]
fn patch_reaches_only_the_subresources_that_are_allowed() {
    let world = World::new();
    let job = world.api.create(pod("job"));
    let status_only = json!({"kind": "Pod", "verbs": ["patch"], "subresources": ["status"]});
    let target = target("Pod", "job");
    let status = json!({"target": target, "subresource": "status", "patch": {"status": {"message": "hello"}}});
    let labels = json!({"target": target, "patch": label("touched", "yes")});
    world.add_rule(acting(&world, "status", json!([{"patch": status}])).allow(status_only.clone()));
    world.add_rule(acting(&world, "labels", json!([{"patch": labels}])).allow(status_only));
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "status", &["Added go"]);
    world.wait_for_dead_letters("labels", 1);
    let patched = world.api.get(&job).unwrap();
    assert_eq!(patched["status"]["message"], "hello");
    assert_eq!(patched["metadata"].get("labels"), None);
}

#[test]
fn delete_passes_on_its_propagation_and_is_content_with_gone() {
    let world = World::new();
    let [plain, parent] = ["plain", "parent"].map(|name| world.api.create(config_map(name)));
    world.add_rule(acting(
        &world,
        "cleaner",
        json!([
            {"delete": {"target": target("ConfigMap", "never-there")}},
            {"delete": {"target": target("ConfigMap", "plain")}},
            {"delete": {"target": target("ConfigMap", "parent"), "propagation": "Orphan"}},
        ]),
    ));
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "cleaner", &["Added go"]);
    assert_eq!(world.api.get(&plain), None);
    assert_eq!(world.api.get(&parent).unwrap()["metadata"]["finalizers"], json!(["orphan"]));
}

#[test]
fn a_uid_spares_a_later_object_of_the_same_name() {
    let world = World::new();
    let earlier = world.api.create(config_map("a"));
    world.api.delete(&earlier);
    let later = world.api.create(config_map("a"));
    let target = target("ConfigMap", "a").with(json!({"uid": earlier["metadata"]["uid"]}));
    let patch = json!([{"patch": {"target": target, "patch": data(1)}}]);
    world.add_rule(acting(&world, "deletes", json!([{"delete": {"target": target}}])));
    world.add_rule(acting(&world, "patches", patch).delivery(json!({"attempts": 2})));
    let host = world.start();

    world.api.create(secret("go", "x"));

    world.expect(&host, "deletes", &["Added go"]);
    world.wait_for_dead_letters("patches", 1);
    assert_eq!(world.api.get(&later), Some(later));
}

#[test]
fn kube_event_is_recorded_on_the_object_and_needs_no_allow() {
    let world = World::new();
    let event = json!({"reason": "Seen", "message": "saw ${object.metadata.name}", "type": "Warning"});
    world.add_rule(world.rule("notes").actions(json!([{"kubeEvent": event}])));
    let _host = world.start();

    let a = world.api.create(config_map("a"));

    let recorded = wait_for("the Event", || world.api.list("v1", "Event").pop());
    assert_eq!(recorded["reason"], "Seen");
    assert_eq!(recorded["message"], "saw a");
    assert_eq!(recorded["type"], "Warning");
    assert_eq!(recorded["involvedObject"]["kind"], "ConfigMap");
    assert_eq!(recorded["involvedObject"]["uid"], a["metadata"]["uid"]);
}

#[test]
fn a_dry_run_prints_actions_performs_none_and_leaves_the_state_alone() {
    let world = World::new();
    let create = json!({"create": {"object": config_map("made")}});
    world.add_rule(acting(&world, "maker", json!([create])));
    world.start().stop();

    let dry = world.launch().args(&["--dry-run"]).start();
    world.api.create(secret("go", "x"));
    wait_until("both actions to be printed", || dry.process.stdout().len() == 2);
    let printed = dry.stop().json_lines();

    assert_eq!(printed[0]["rule"], "maker");
    assert_eq!(printed[0]["type"], "Added");
    assert_eq!(printed[0]["object"], format!("Secret {}/go", world.namespace));
    assert_eq!(printed[0]["action"]["create"]["object"].name(), "made");
    assert_eq!(printed[1]["action"]["http"]["endpoint"], "sink");
    assert_eq!(world.api.get(&config_map("made")), None);
    assert!(world.sink.requests().is_empty());

    let host = world.start();
    world.expect(&host, "maker", &["Added go"]);
}
