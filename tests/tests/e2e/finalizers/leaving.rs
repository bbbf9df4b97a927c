//! An object that leaves the watch keeps the finalizer until the rule has had its `Left` or its `Deleting`.

use super::*;

fn taking_left(env: &TestEnv) -> Rule {
    finalizing_rule(env).watch(json!({"events": ["Added", "Left"]}))
}

fn wait_until_followed(env: &TestEnv, object: &Value) {
    let key = format!("/followed/{}", object.text("/metadata/uid"));
    wait_until("the host to follow it", || env.control(&["state", "export"]).succeeds().stdout.contains(&key));
}

#[track_caller]
fn assert_cleaned_up_on_deletion(env: &TestEnv, object: &Value) {
    env.api.delete(object);
    env.endpoint.wait_for("guard", &format!("Deleting {}", object.name()));
    env.api.wait_until_gone(object);
}

#[test]
fn an_object_that_has_left_is_cleaned_up_when_it_is_deleted() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let [live, later, missed] =
        ["live", "later", "missed"].map(|name| create_with_finalizer(&env, &host, selected(name).with(data(1))));

    for object in [&live, &later] {
        env.api.patch(object, label("on", ()));
        wait_until_followed(&env, object);
    }
    assert_cleaned_up_on_deletion(&env, &live);
    host.stop();
    env.api.patch(&missed, label("on", ()));
    env.api.delete(&missed);
    let _host = env.start();

    assert_eq!(env.endpoint.wait_for("guard", "Deleting missed")["object"]["data"]["value"], "1");
    env.api.wait_until_gone(&missed);
    assert_cleaned_up_on_deletion(&env, &later);
}

#[test]
fn no_edit_of_the_source_skips_the_cleanup() {
    for edit in [
        json!({"labelSelector": "on,off"}),
        json!({"names": ["other"]}),
        json!({"namespaceSelector": "stage=nowhere"}),
        json!({"fieldSelector": "metadata.name!=a", "metadataOnly": true}),
        json!({"kind": "ServiceAccount"}),
    ] {
        let env = TestEnv::new();
        env.add_rule(finalizing_rule(&env));
        let host = env.start();
        let a = create_with_finalizer(&env, &host, selected("a"));

        env.add_rule(finalizing_rule(&env).watch(edit));

        wait_until_followed(&env, &a);
        assert_cleaned_up_on_deletion(&env, &a);
    }
}

#[test]
fn a_namespace_that_stops_matching_skips_no_cleanup() {
    let env = TestEnv::new();
    let own_namespace = env.api.patch(&namespace(&env.namespace), label("stage", "prod"));
    env.add_rule(finalizing_rule(&env).watch(json!({"namespaceSelector": "stage=prod"})));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));

    env.api.patch(&own_namespace, label("stage", ()));

    wait_until_followed(&env, &a);
    assert_cleaned_up_on_deletion(&env, &a);
}

#[test]
fn a_cleanup_that_waits_is_requeued_outside_the_watch() {
    let env = TestEnv::new();
    env.add_rule(finalizing_rule(&env));
    let host = env.start();
    let a = create_with_finalizer(&env, &host, selected("a"));
    env.api.patch(&a, label("on", ()));
    let report = json!({"http": {"endpoint": "sink", "body": EVENT}});
    let waiting = Plugin::returning(json!({"actions": [report], "requeueAfter": "100ms"})).wasm();
    env.write("p.wasm", &waiting);
    env.add_rule(finalizing_rule(&env).plugin("p.wasm"));
    host.wait_for_plugin("guard", &waiting);

    env.api.delete(&a);

    wait_for_cleanups(&env, 5);
    env.write("p.wasm", Plugin::acting(json!([])).wasm());
    env.api.wait_until_gone(&a);
}

#[test]
fn a_delivered_left_removes_the_finalizer() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let missing = json!({"watch": {"apiVersion": format!("{}/v1", env.group()), "kind": "Missing"}});
    let watch = json!({"kind": "ConfigMap", "namespaces": [env.namespace], "labelSelector": "on", "events": ["Existing", "Left"]});
    let a = env.api.create(selected("a"));
    env.add_rule(finalizing_rule(&env).spec(json!({"sources": [{"watch": watch}, missing]})));
    let host = env.launch().ready();
    env.endpoint.wait_for("guard", "Existing a");

    proxy.inject(2, |request| request.method == "PATCH", Fault::status(500, "InternalError"));
    env.api.patch(&a, label("on", ()));

    wait_for_finalizer_removal(&env, &a);
    env.expect(&host, "guard", &["Existing a", "Left a"]);
}

#[test]
fn a_left_that_fails_or_is_filtered_keeps_the_finalizer() {
    let env = TestEnv::new();
    env.add_rule(taking_left(&env).cel("event.type != 'Left' || object.metadata.name != 'filtered'"));
    let host = env.start();
    let [dead, filtered] = ["dead", "filtered"].map(|name| create_with_finalizer(&env, &host, selected(name)));

    env.endpoint.respond_in_order([Response::status(400)]);
    for object in [&dead, &filtered] {
        env.api.patch(object, label("on", ()));
        wait_until_followed(&env, object);
    }

    assert_cleaned_up_on_deletion(&env, &filtered);
    assert_eq!(finalizers(&env, &dead), json!([FINALIZER]));
    env.control(&["dead", "retry", "--all"]).succeeds();
    wait_for_finalizer_removal(&env, &dead);
}
