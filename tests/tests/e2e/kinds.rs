//! Finding kinds by discovery, and waiting for those that cannot be watched yet.

use kreflex_e2e::*;

fn widget(world: &World, name: &str) -> Value {
    object(&format!("{}/v1", world.group()), "Widget", name)
}

fn widget_rule(world: &World) -> Rule {
    let watch = json!({"apiVersion": format!("{}/v1", world.group()), "kind": "Widget"});
    world.rule("widgets").watch(watch)
}

#[test]
fn a_kind_goes_by_its_name_plural_or_short_name_in_any_case() {
    let world = World::new();
    let spellings = ["configmap", "ConfigMaps", "CM"];
    for kind in spellings {
        world.add_rule(world.rule(&kind.to_lowercase()).watch(json!({"kind": kind, "apiVersion": ""})));
    }
    let host = world.start();

    world.api.create(config_map("a"));

    for kind in spellings {
        let events = world.expect(&host, &kind.to_lowercase(), &["Added a"]);
        assert_eq!(events[0]["object"]["kind"], "ConfigMap");
    }
}

#[test]
fn a_cluster_scoped_kind_is_watched_though_the_rule_names_a_namespace() {
    let world = World::new();
    let watch = json!({"kind": "Namespace", "names": [format!("{}-*", world.namespace)]});
    world.add_rule(world.rule("namespaces").watch(watch));
    let host = world.start();

    let new = world.other_namespace("new");

    world.expect(&host, "namespaces", &[format!("Added {}", new.namespace())]);
    assert_eq!(host.wait_for_log("cluster-scoped")["rule"], "namespaces");
}

#[test]
fn the_plural_and_scope_of_a_custom_kind_come_from_discovery() {
    let world = World::new();
    let api_version = format!("{}/v1", world.group());
    let kind = "Goose";
    world.api.install(crd(&world.group(), kind, "geese").with(json!({"spec": {"scope": "Cluster"}})));
    let goose = object(&api_version, kind, "${object.metadata.name}");
    let maker = world.rule("maker").actions(json!([{"create": {"object": goose}}]));
    world.add_rule(maker.allow(json!({"apiVersion": api_version, "kind": kind, "verbs": ["create"]})));
    world.add_rule(world.rule("geese").watch(json!({"kind": "geese"})));
    let host = world.start();

    world.api.create(config_map("a"));

    let events = world.expect(&host, "geese", &["Added a"]);
    assert_eq!(events[0]["object"]["apiVersion"], api_version);
    assert_eq!(events[0]["object"]["metadata"].get("namespace"), None);
}

#[test]
fn the_core_group_wins_and_other_ambiguity_is_an_error() {
    let world = World::new();
    let groups = ["one", "two"].map(|prefix| format!("{prefix}.{}", world.group()));
    for group in &groups {
        world.api.install(crd(group, "Twin", "twins"));
    }
    world.add_rule(world.rule("twins").watch(json!({"kind": "Twin"})));
    world.add_rule(world.rule("events").watch(json!({"kind": "Event"})));
    let host = world.launch().ready();
    host.wait_for_state("events", "Running");

    let involved = json!({"involvedObject": {"namespace": world.namespace}});
    world.api.create(object("v1", "Event", "a").with(involved));

    assert_eq!(world.expect(&host, "events", &["Added a"])[0]["object"]["apiVersion"], "v1");
    let twins = host.rule("twins");
    assert_ne!(twins["state"], "Running");
    for word in [&groups[0], &groups[1], "apiVersion"] {
        assert!(twins.text("/message").contains(word), "{twins}");
    }
}

#[test]
fn only_the_groups_that_rules_need_are_discovered() {
    let world = World::new();
    let proxy = world.proxy();
    world.add_rule(world.rule("core"));
    world.add_rule(world.rule("apps").watch(json!({"apiVersion": "apps/v1", "kind": "Deployment"})));

    world.start().stop();

    for request in proxy.requests() {
        let needed = ["/api/v1", "/apis/apps/v1", "/apis/authorization.k8s.io/v1/selfsubject", "/version"];
        assert!(needed.iter().any(|root| request.path().starts_with(root)), "{request:?}");
    }
}

#[test]
fn a_group_that_is_down_does_not_hide_the_others() {
    let world = World::on(Cluster::private());
    let down = world.api.create(object("apiregistration.k8s.io/v1", "APIService", "v1.down.example.com").with(
        json!({"spec": {
            "group": "down.example.com",
            "version": "v1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
            "service": {"namespace": world.namespace, "name": "absent"},
        }}),
    ));
    wait_until("the group to be down", || world.api.wait_for(&down)["status"]["conditions"][0]["status"] == "False");
    world.add_rule(world.rule("leases").watch(json!({"kind": "Lease"})));
    let host = world.start();

    world.api.create(object("coordination.k8s.io/v1", "Lease", "a"));

    world.expect(&host, "leases", &["Added a"]);
}

#[test]
fn a_crd_may_be_installed_late_removed_and_installed_again() {
    let world = World::new();
    let definition = crd(&world.group(), "Widget", "widgets");
    world.add_rule(widget_rule(&world));
    world.add_rule(world.rule("bystander"));
    let host = world.launch().ready();
    assert!(host.wait_for_state("widgets", "Waiting").contains("Widget"));
    host.wait_for_state("bystander", "Running");
    world.api.create(config_map("before"));

    world.api.install(definition.clone());
    world.api.create(widget(&world, "a"));
    host.wait_for_state("widgets", "Running");
    world.expect(&host, "widgets", &["Added a"]);

    world.api.delete(&definition);
    host.wait_for_state("widgets", "Waiting");
    world.api.wait_until_gone(&definition);
    world.api.create(config_map("between"));
    world.expect(&host, "bystander", &["Added before", "Added between"]);

    world.api.install(definition);
    world.api.create(widget(&world, "b"));
    host.wait_for_state("widgets", "Running");
    world.expect(&host, "widgets", &["Added a", "Deleted a", "Added b"]);
}

#[test]
fn a_missing_permission_is_named_and_waited_for() {
    let world = World::new();
    let user = world.become_account();
    user.grant(&["list", "watch"], "secrets");
    user.grant(&["list"], "configmaps");
    world.add_rule(world.rule("blocked"));
    world.add_rule(world.rule("bystander").watch(json!({"kind": "Secret"})));
    let host = world.launch().ready();
    host.wait_for_state("bystander", "Running");

    wait_until("the cause to be shown", || {
        let message = host.wait_for_state("blocked", "Waiting");
        message.contains("watch") && message.contains("configmaps")
    });
    world.api.create(secret("s", "x"));
    world.expect(&host, "bystander", &["Added s"]);

    user.grant(&["watch"], "configmaps");
    host.wait_for_state("blocked", "Running");
    world.api.create(config_map("a"));
    world.expect(&host, "blocked", &["Added a"]);
}

#[test]
fn numbers_pass_through_unchanged() {
    let world = World::new();
    world.api.install(crd(&world.group(), "Widget", "widgets"));
    world.write("echo.wasm", Plugin::echo("plugin").wasm());
    world.add_rule(widget_rule(&world).then(json!({"plugin": "echo.wasm"})));
    let host = world.start();

    let spec = json!({"big": 9_007_199_254_740_993_i64, "low": i64::MIN, "part": 0.1, "whole": 3});
    world.api.create(widget(&world, "a").with(json!({"spec": spec})));

    for event in world.expect(&host, "widgets", &["Added a", "Added a"]) {
        assert_eq!(event["object"]["spec"], spec);
    }
}

#[test]
fn one_object_that_cannot_be_handled_is_named_and_the_others_go_on() {
    let world = World::new();
    world.api.install(crd(&world.group(), "Widget", "widgets"));
    // Deeper than JSON parsers go by default, yet the API server stores it.
    let deep = format!("{}1{}", "[".repeat(2000), "]".repeat(2000));
    let create = |name, size: &str| {
        let manifest = widget(&world, name).with(json!({"spec": {"size": "SIZE"}}));
        let mut kubectl = world.cluster.kubectl();
        let path = format!("/apis/{}/v1/namespaces/{}/widgets", world.group(), world.namespace);
        kubectl.args(["create", "--raw", &path, "-f", "-"]);
        Process::run(&mut kubectl, &manifest.to_string().replace("\"SIZE\"", size)).succeeds();
    };
    create("deep-listed", &deep);
    create("listed", "1");
    world.add_rule(widget_rule(&world).every_event().cel("object.spec.size > 0"));
    let host = world.start();

    create("deep-watched", &deep);
    create("watched", "1");

    world.expect(&host, "widgets", &["Existing listed", "Added watched"]);
    for name in ["deep-listed", "deep-watched"] {
        host.wait_for_log(&format!("Widget {}/{name}", world.namespace));
    }
    world.wait_for_dead_letters("widgets", 2);
}
