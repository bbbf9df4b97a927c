//! A CRD gains a version and retires the old one, or is deleted and comes back.

use super::*;

const OLD: &str = "v1beta1";
const NEW: &str = "v1";

fn api_version(env: &TestEnv, version: &str) -> String {
    format!("{}/{version}", env.group())
}

fn widget(env: &TestEnv, version: &str, name: &str) -> Value {
    object(&api_version(env, version), "Widget", name).with(label("on", ""))
}

fn definition(env: &TestEnv, served: &[&str]) -> Value {
    let definition = crd(&env.group(), "Widget", "widgets");
    let version = |name| {
        let fields = json!({"name": name, "served": served.contains(&name), "storage": name == OLD});
        definition["spec"]["versions"][0].clone().with(fields)
    };
    let versions = [OLD, NEW].map(version);
    definition.with(json!({"spec": {"versions": versions}}))
}

fn serve(env: &TestEnv, served: &[&str]) {
    let definition = definition(env, served);
    env.api.patch(&definition, json!({"spec": definition["spec"]}));
    for version in [OLD, NEW] {
        for path in ["", "/widgets"].map(|rest| format!("/apis/{}{rest}", api_version(env, version))) {
            let is_served = || env.api.send("GET", &path, None).is_ok_and(|(status, _)| status == 200);
            wait_until("the versions to change", || is_served() == served.contains(&version));
        }
    }
}

fn env_with_widgets() -> TestEnv {
    let env = TestEnv::new();
    env.api.install(definition(&env, &[OLD]));
    env
}

fn watching(env: &TestEnv, name: &str, version: &str) -> Rule {
    env.rule(name).watch(json!({"apiVersion": api_version(env, version), "kind": "Widget", "labelSelector": "on"}))
}

fn allow_widgets(env: &TestEnv, verb: &str) -> Value {
    allow(env, "Widget", verb).with(json!({"apiVersion": api_version(env, OLD)}))
}

#[test]
fn the_changes_of_a_downtime_are_reported_in_the_new_version() {
    let env = env_with_widgets();
    for name in ["edited", "deleted", "replaced", "left", "untouched"] {
        env.api.create(widget(&env, OLD, name));
    }
    // The second rule keeps the old version's informer, and the new one's, in use by more than one source.
    let events = json!({"events": ["Added", "Modified", "Deleted", "Left"]});
    let add_rules =
        |version| ["one", "two"].map(|name| env.add_rule(watching(&env, name, version).watch(events.clone())));
    add_rules(OLD);
    env.start().stop();

    serve(&env, &[NEW]);
    let at = |name| widget(&env, NEW, name);
    env.api.patch(&at("edited"), data(1));
    env.api.patch(&at("left"), label("on", ()));
    env.api.delete(&at("deleted"));
    env.api.delete(&at("replaced"));
    env.api.create(at("replaced"));
    env.api.create(at("added"));
    let host = env.launch().ready();
    wait_until("the fix to be named", || {
        host.rule("one").text("/message").contains(&format!("to {}", api_version(&env, NEW)))
    });
    add_rules(NEW);

    for rule in ["one", "two"] {
        let wanted =
            ["Modified edited", "Left left", "Deleted deleted", "Deleted replaced", "Added replaced", "Added added"];
        let events = env.expect(&host, rule, &wanted);
        assert_eq!(events[0]["object"]["apiVersion"], api_version(&env, NEW));
        assert!(events.iter().all(|event| event["recovered"] == true), "{events:?}");
    }
    assert!(!env.control(&["state", "export"]).stdout.contains("\"handover/"));
}

#[test]
fn parents_keep_their_children_and_their_finalizers_still_work() {
    let env = env_with_widgets();
    let rule = |version| {
        let owner = watching(&env, "owner", version).actions(json!([own_account(), forward_event()]));
        owner.allow(allow(&env, "ServiceAccount", "own")).spec(json!({"reconcile": true, "finalizer": true}))
    };
    env.add_rule(rule(OLD));
    let host = env.start();
    let children = ["a", "b"].map(|name| {
        env.api.create(widget(&env, OLD, name));
        env.api.wait_for(&service_account(name))
    });

    serve(&env, &[NEW]);
    env.add_rule(rule(NEW));
    wait_until("the reload's resync", || {
        env.endpoint.events("owner").iter().any(|event| event["data"]["reason"] == "reload")
    });
    host.wait_for_queued("owner", 0);
    assert_eq!(env.api.list("v1", "ServiceAccount"), children);

    env.api.delete(&widget(&env, NEW, "a"));
    env.endpoint.wait_for("owner", "Deleting a");
    env.api.wait_until_gone(&children[0]);
    env.api.delete(&children[1]);
    env.api.wait_for(&children[1]);
}

#[test]
fn no_served_version_is_no_reason_to_prune() {
    let env = env_with_widgets();
    let rule = watching(&env, "owner", OLD).actions(json!([own_account()])).allow(allow(&env, "ServiceAccount", "own"));
    env.add_rule(rule.clone());
    let host = env.start();
    env.api.create(widget(&env, OLD, "a"));
    let child = env.api.wait_for(&service_account("a"));

    serve(&env, &[]);
    env.add_rule(rule.watch(json!({"labelSelector": "on,!off"})));
    host.wait_for_log("serves no version");
    serve(&env, &[OLD]);

    host.wait_for_queued("owner", 0);
    assert_eq!(env.api.get(&child), Some(child));
}

#[test]
fn pending_actions_and_children_follow_their_kind() {
    let env = env_with_widgets();
    let [_, _] = ["patched", "deleted"].map(|name| env.api.create(widget(&env, OLD, name)));
    let target = |name| json!({"apiVersion": api_version(&env, OLD), "kind": "Widget", "name": name});
    let actions = json!([
        {"own": {"objects": [widget(&env, OLD, "child")]}},
        call("/flaky"),
        {"patch": {"target": target("patched"), "patch": data(1)}},
        {"delete": {"target": target("deleted")}},
        {"create": {"object": widget(&env, OLD, "created")}},
    ]);
    let rule = env.rule("writer").watch(json!({"events": ["Added"]})).actions(actions);
    env.add_rule(
        ["own", "patch", "delete", "create"].iter().fold(rule, |rule, verb| rule.allow(allow_widgets(&env, verb))),
    );
    refuse(&env, "/flaky", 503);
    let host = env.start();
    let parent = env.api.create(config_map("parent"));
    env.endpoint.wait_for_requests(1);

    serve(&env, &[NEW]);
    env.endpoint.accept_all();
    host.wait_for_queued("writer", 0);
    env.api.delete(&parent);

    env.api.wait_until_gone(&widget(&env, NEW, "child"));
    assert_eq!(names(env.api.list(&api_version(&env, NEW), "Widget")), ["created", "patched"]);
    assert_eq!(env.api.wait_for(&widget(&env, NEW, "patched"))["data"]["value"], "1");
    assert_eq!(env.dead_letters("writer"), Vec::<Value>::new());
}

#[test]
fn a_read_of_a_retired_version_fails_and_names_the_new_one() {
    let env = env_with_widgets();
    env.api.create(widget(&env, OLD, "input"));
    let write_plugin = |version| {
        let query = json!({"list": {"apiVersion": api_version(&env, version), "kind": "Widget"}});
        let report = json!([{"http": {"endpoint": "sink", "body": QUERY_RESPONSE}}]);
        env.write("p.wasm", Plugin::acting(report).querying(query).wasm());
    };
    write_plugin(OLD);
    env.add_rule(
        env.rule("reader").plugin("p.wasm").allow(allow_widgets(&env, "list")).spec(json!({"reconcile": true})),
    );
    let host = env.start();
    env.api.create(config_map("a"));
    env.endpoint.wait_for_requests(1);

    serve(&env, &[NEW]);
    host.wait_for_log(&format!("change the `apiVersion` to {}", api_version(&env, NEW)));
    write_plugin(NEW);
    env.api.patch(&widget(&env, NEW, "input"), data(1));

    wait_until("the change to be read", || env.endpoint.bodies().pop().unwrap()[0]["data"]["value"] == "1");
    assert!(env.endpoint.bodies().iter().all(|found| found[0].name() == "input"));
}

#[test]
fn a_crd_that_comes_back_in_another_shape_reports_the_old_objects_as_deleted() {
    let env = env_with_widgets();
    let own = json!({"own": {"objects": [service_account("${object.metadata.name}").with(json!({"metadata": {"namespace": env.namespace}}))]}});
    let rule = watching(&env, "all", OLD).watch(json!({"namespaces": null})).actions(json!([own, forward_event()]));
    env.add_rule(rule.allow(allow(&env, "ServiceAccount", "own")));
    let host = env.start();
    env.api.create(widget(&env, OLD, "old"));
    env.expect(&host, "all", &["Added old"]);
    host.stop();

    let old = definition(&env, &[OLD]);
    env.api.delete(&old);
    env.api.wait_until_gone(&old);
    let api = env.cluster.api();
    let shape = json!({"scope": "Cluster", "names": {"plural": "widgetries"}});
    api.install(old.with(json!({"metadata": {"name": format!("widgetries.{}", env.group())}, "spec": shape})));
    api.create(widget(&env, OLD, "new"));

    env.expect(&env.start(), "all", &["Added old", "Deleted old", "Added new"]);
    assert_eq!(names(env.api.list("v1", "ServiceAccount")), ["new"]);
}
