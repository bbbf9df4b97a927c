//! Finding kinds by discovery, and waiting for those that cannot be watched yet.

use kreflex_e2e::*;

fn widget(env: &TestEnv, name: &str) -> Value {
    object(&format!("{}/v1", env.group()), "Widget", name)
}

fn widget_rule(env: &TestEnv) -> Rule {
    let watch = json!({"apiVersion": format!("{}/v1", env.group()), "kind": "Widget"});
    env.rule("widgets").watch(watch)
}

#[test]
fn a_kind_goes_by_its_name_plural_or_short_name_in_any_case() {
    let env = TestEnv::new();
    let spellings = ["configmap", "ConfigMaps", "CM"];
    for kind in spellings {
        env.add_rule(env.rule(&kind.to_lowercase()).watch(json!({"kind": kind, "apiVersion": ""})));
    }
    let host = env.start();

    env.api.create(config_map("a"));

    for kind in spellings {
        let events = env.expect(&host, &kind.to_lowercase(), &["Added a"]);
        assert_eq!(events[0]["object"]["kind"], "ConfigMap");
    }
}

#[test]
fn a_cluster_scoped_kind_is_restricted_by_names() {
    let env = TestEnv::new();
    let watch = json!({"kind": "Namespace", "namespaces": null, "names": [format!("{}-*", env.namespace)]});
    env.add_rule(env.rule("namespaces").watch(watch));
    let host = env.start();

    let new = env.other_namespace("new");

    env.expect(&host, "namespaces", &[format!("Added {}", new.namespace())]);
}

#[test]
fn the_plural_and_scope_of_a_custom_kind_come_from_discovery() {
    let env = TestEnv::new();
    let api_version = format!("{}/v1", env.group());
    let kind = "Goose";
    env.api.install(crd(&env.group(), kind, "geese").with(json!({"spec": {"scope": "Cluster"}})));
    let goose = object(&api_version, kind, "${object.metadata.name}");
    let maker = env.rule("maker").actions(json!([{"create": {"object": goose}}]));
    env.add_rule(maker.allow(json!({"apiVersion": api_version, "kind": kind, "verbs": ["create"]})));
    env.add_rule(env.rule("geese").watch(json!({"kind": "geese", "namespaces": null})));
    let host = env.start();

    env.api.create(config_map("a"));

    let events = env.expect(&host, "geese", &["Added a"]);
    assert_eq!(events[0]["object"]["apiVersion"], api_version);
    assert_eq!(events[0]["object"]["metadata"].get("namespace"), None);
}

#[test]
fn the_core_group_wins_and_other_ambiguity_is_an_error() {
    let env = TestEnv::new();
    let groups = ["one", "two"].map(|prefix| format!("{prefix}.{}", env.group()));
    for group in &groups {
        env.api.install(crd(group, "Twin", "twins"));
    }
    env.add_rule(env.rule("twins").watch(json!({"kind": "Twin"})));
    env.add_rule(env.rule("events").watch(json!({"kind": "Event"})));
    let host = env.launch().ready();
    host.wait_for_state("events", "Running");

    let involved = json!({"involvedObject": {"namespace": env.namespace}});
    env.api.create(object("v1", "Event", "a").with(involved));

    assert_eq!(env.expect(&host, "events", &["Added a"])[0]["object"]["apiVersion"], "v1");
    let twins = host.rule("twins");
    assert_ne!(twins["state"], "Running");
    for word in [&groups[0], &groups[1], "apiVersion"] {
        assert!(twins.text("/message").contains(word), "{twins}");
    }
}

#[test]
fn only_the_groups_that_rules_need_are_discovered() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(env.rule("core"));
    env.add_rule(env.rule("apps").watch(json!({"apiVersion": "apps/v1", "kind": "Deployment"})));

    env.start().stop();

    for request in proxy.requests() {
        let needed = ["/api/v1", "/apis/apps/v1", "/apis/authorization.k8s.io/v1/selfsubject", "/version"];
        assert!(needed.iter().any(|root| request.path().starts_with(root)), "{request:?}");
    }
}

#[test]
fn a_group_that_is_down_does_not_hide_the_others() {
    let env = TestEnv::on(Cluster::private());
    let down =
        env.api.create(object("apiregistration.k8s.io/v1", "APIService", "v1.down.example.com").with(json!({"spec": {
            "group": "down.example.com",
            "version": "v1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
            "service": {"namespace": env.namespace, "name": "absent"},
        }})));
    wait_until("the group to be down", || env.api.wait_for(&down)["status"]["conditions"][0]["status"] == "False");
    env.add_rule(env.rule("leases").watch(json!({"kind": "Lease"})));
    let host = env.start();

    env.api.create(object("coordination.k8s.io/v1", "Lease", "a"));

    env.expect(&host, "leases", &["Added a"]);
}

#[test]
fn a_crd_may_be_installed_late_removed_and_installed_again() {
    let env = TestEnv::new();
    let definition = crd(&env.group(), "Widget", "widgets");
    env.add_rule(widget_rule(&env));
    env.add_rule(env.rule("bystander"));
    let host = env.launch().ready();
    assert!(host.wait_for_state("widgets", "Waiting").contains("Widget"));
    host.wait_for_state("bystander", "Running");
    env.api.create(config_map("before"));

    env.api.install(definition.clone());
    env.api.create(widget(&env, "a"));
    host.wait_for_state("widgets", "Running");
    env.expect(&host, "widgets", &["Added a"]);

    env.api.delete(&definition);
    host.wait_for_state("widgets", "Waiting");
    env.api.wait_until_gone(&definition);
    env.api.create(config_map("between"));
    env.expect(&host, "bystander", &["Added before", "Added between"]);

    env.api.install(definition);
    env.api.create(widget(&env, "b"));
    host.wait_for_state("widgets", "Running");
    env.expect(&host, "widgets", &["Added a", "Deleted a", "Added b"]);
}

#[test]
fn a_missing_permission_is_named_and_waited_for() {
    let env = TestEnv::new();
    let user = env.use_service_account();
    user.grant(&["list", "watch"], "secrets");
    user.grant(&["list"], "configmaps");
    env.add_rule(env.rule("blocked"));
    env.add_rule(env.rule("bystander").watch(json!({"kind": "Secret"})));
    let host = env.launch().ready();
    host.wait_for_state("bystander", "Running");

    wait_until("the cause to be shown", || {
        let message = host.wait_for_state("blocked", "Waiting");
        message.contains("watch") && message.contains("configmaps")
    });
    env.api.create(secret("s", "x"));
    env.expect(&host, "bystander", &["Added s"]);

    user.grant(&["watch"], "configmaps");
    host.wait_for_state("blocked", "Running");
    env.api.create(config_map("a"));
    env.expect(&host, "blocked", &["Added a"]);
}

#[test]
fn numbers_pass_through_unchanged() {
    let env = TestEnv::new();
    env.api.install(crd(&env.group(), "Widget", "widgets"));
    env.write("echo.wasm", Plugin::echo("plugin").wasm());
    env.add_rule(widget_rule(&env).then(json!({"plugin": "echo.wasm"})));
    let host = env.start();

    let spec = json!({"big": 9_007_199_254_740_993_i64, "low": i64::MIN, "part": 0.1, "whole": 3});
    env.api.create(widget(&env, "a").with(json!({"spec": spec})));

    for event in env.expect(&host, "widgets", &["Added a", "Added a"]) {
        assert_eq!(event["object"]["spec"], spec);
    }
}

#[test]
fn one_object_that_cannot_be_handled_is_named_and_the_others_go_on() {
    let env = TestEnv::new();
    env.api.install(crd(&env.group(), "Widget", "widgets"));
    // Deeper than JSON parsers go by default, yet the API server stores it.
    let deep = format!("{}1{}", "[".repeat(2000), "]".repeat(2000));
    let create = |name, size: &str| {
        let manifest = widget(&env, name).with(json!({"spec": {"size": "SIZE"}}));
        let mut kubectl = env.cluster.kubectl();
        let path = format!("/apis/{}/v1/namespaces/{}/widgets", env.group(), env.namespace);
        kubectl.args(["create", "--raw", &path, "-f", "-"]);
        Process::run(&mut kubectl, &manifest.to_string().replace("\"SIZE\"", size)).succeeds();
    };
    create("deep-listed", &deep);
    create("listed", "1");
    env.add_rule(widget_rule(&env).every_event().cel("object.spec.size > 0"));
    let host = env.start();

    create("deep-watched", &deep);
    create("watched", "1");

    env.expect(&host, "widgets", &["Existing listed", "Added watched"]);
    for name in ["deep-listed", "deep-watched"] {
        host.wait_for_log(&format!("Widget {}/{name}", env.namespace));
    }
    env.wait_for_dead_letters("widgets", 2);
}
