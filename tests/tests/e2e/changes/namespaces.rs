//! A namespace is deleted, and takes the host's Roles and the rule's children along.

use super::*;

fn start_deleting(api: &Api) {
    api.delete(&namespace(api.namespace()));
}

/// Takes the namespace controller's last step.
fn finish_deleting(api: &Api) {
    let terminating = api.wait_for(&namespace(api.namespace()));
    let path = format!("{}/finalize", api.path(&terminating));
    api.request("PUT", &path, Some(&terminating.clone().with(json!({"spec": {"finalizers": []}}))));
    api.wait_until_gone(&terminating);
}

#[test]
fn the_other_namespaces_are_served_and_the_status_says_what_holds_the_deletion() {
    let env = TestEnv::on(Cluster::private());
    let _controller = env.cluster.run_controllers("namespace");
    let doomed = env.other_namespace("doomed");
    let rule = |namespaces: Value| {
        env.rule("guard").watch(json!({"namespaces": namespaces, "events": ["Added"]})).spec(json!({"finalizer": true}))
    };
    env.add_rule(rule(json!([env.namespace, doomed.namespace()])));
    env.use_service_account();
    env.apply_printed_roles("rules");
    let host = env.launch().args(&["--watch-timeout", "3s"]).start();
    doomed.create(config_map("held"));
    env.expect(&host, "guard", &["Added held"]);

    // The cleanup cannot finish before the namespace controller has deleted the Role.
    env.endpoint.respond_with(|request| Response::status(if request.json()["type"] == "Deleting" { 503 } else { 200 }));
    start_deleting(&doomed);
    let message = wait_for("the advice", || {
        Some(host.rule("guard").text("/message").to_owned()).filter(|text| text.contains("release"))
    });
    env.api.create(config_map("served"));
    env.endpoint.wait_for("guard", "Added served");

    env.use_kubeconfig(&env.cluster.kubeconfig());
    let command = message.split('`').find_map(|part| part.strip_prefix("kreflex release")).unwrap();
    env.kreflex(&["release"].into_iter().chain(command.split_whitespace()).collect::<Vec<_>>()).succeeds();
    env.api.wait_until_gone(&namespace(doomed.namespace()));
    env.add_rule(rule(json!([env.namespace])));
    host.wait_for_state("guard", "Running");
    host.wait_for_queued("guard", 0);
    assert_eq!(env.dead_letters("guard"), Vec::<Value>::new());
}

#[test]
fn a_permission_that_one_namespace_lacks_holds_only_its_events_and_hides_no_other_failure() {
    let env = TestEnv::new();
    let other = env.other_namespace("other");
    let user = env.use_service_account();
    let made = json!({"create": {"object": object("v1", "Secret", "${object.metadata.name}")}});
    let rule = env.rule("maker").watch(json!({"namespaces": [env.namespace, other.namespace()]}));
    let rule = rule.allow(json!({"kind": "Secret", "verbs": ["create"]})).actions(json!([made, call("/made")]));
    env.add_rule(rule.delivery(json!({"attempts": 1})));
    user.grant(&["list", "watch"], "configmaps");
    let roles = env.apply_printed_roles("rules");
    let role = roles.iter().find(|role| role["metadata"]["namespace"] == other.namespace()).unwrap();
    other.patch(role, json!({"rules": [role["rules"][0]]}));
    wait_until("the permission to go", || env.kreflex(&["check", "rules"]).code == Some(1));
    let host = env.launch().ready();
    assert!(host.wait_for_state("maker", "Waiting").contains("other namespaces are still served"));
    wait_until("both watches", || host.logs_with("watching").len() == 2);

    refuse(&env, "/made", 503);
    other.create(config_map("held"));
    env.api.create(config_map("failing"));
    env.wait_for_dead_letters("maker", 1);
    host.wait_for_queued("maker", 1);

    env.endpoint.accept_all();
    other.patch(role, json!({"rules": role["rules"]}));
    other.wait_for(&object("v1", "Secret", "held"));
}

#[test]
fn writes_to_a_namespace_that_is_going_leave_no_dead_letter_and_children_come_back_with_it() {
    let env = TestEnv::new();
    let doomed = env.other_namespace("doomed");
    let copies =
        json!({"own": {"objects": [service_account("copy")], "namespaces": [doomed.namespace(), env.namespace]}});
    let owner = env.rule("owner").actions(json!([copies, forward_event()])).spec(json!({"reconcile": true}));
    env.add_rule(owner.allow(json!({"kind": "ServiceAccount", "verbs": ["own"]})));
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "${object.metadata.name}"});
    let receipt = object("v1", "Secret", "receipt");
    let writes = json!([{"create": {"object": receipt}}, {"apply": {"object": receipt}}, {"patch": {"target": target, "patch": data(1)}}, forward_event()]);
    let writer =
        env.rule("writer").watch(json!({"namespaces": [doomed.namespace()], "events": ["Deleted"]})).actions(writes);
    env.add_rule(
        writer
            .allow(json!({"kind": "Secret", "verbs": ["create", "apply"]}))
            .allow(json!({"kind": "ConfigMap", "verbs": ["patch"]})),
    );
    let host = env.start();
    let parent = env.api.create(config_map("parent"));
    let inhabitant = doomed.create(config_map("inhabitant"));
    let copy = doomed.wait_for(&service_account("copy"));

    start_deleting(&doomed);
    doomed.delete(&copy);
    doomed.delete(&inhabitant);
    env.expect(&host, "writer", &["Deleted inhabitant"]);
    host.wait_for_log("terminating or gone");
    finish_deleting(&doomed);
    env.api.patch(&parent, data(1));
    env.endpoint.wait_for("owner", "Modified parent");
    host.wait_for_queued("owner", 0);
    assert_eq!(env.dead_letters("owner"), Vec::<Value>::new());

    env.other_namespace("doomed").wait_for(&service_account("copy"));
}
