//! The `own` action. A parent is a ConfigMap, and each of its keys names a child.

mod adoption;
mod convergence;
mod fields;
mod parents;
mod refusals;
mod sets;
mod unowned;

use kreflex_e2e::*;

const CHILDREN: &str = "${object.?data.orValue({}).map(name, {'apiVersion': 'v1', 'kind': 'ServiceAccount', \
                        'metadata': {'name': name, 'labels': {'v': object.data[name]}}})}";

fn parent(children: Value) -> Value {
    config_map("parent").with(label("on", "")).with(json!({"data": children}))
}

fn child(name: &str) -> Value {
    service_account(name)
}

fn own() -> Value {
    json!({"own": {"objects": CHILDREN}})
}

/// Owns the children, and then forwards the event.
fn owner(env: &TestEnv) -> Rule {
    let allow = json!({"kind": "ServiceAccount", "verbs": ["own"], "namespaces": [env.namespace]});
    env.rule("owner").watch(json!({"labelSelector": "on"})).allow(allow).actions(json!([own(), forward_event()]))
}

fn reconciling(rule: Rule) -> Rule {
    rule.spec(json!({"reconcile": true}))
}

/// Returns each child as `name=label`.
fn children(api: &Api) -> Vec<String> {
    let describe =
        |child: &Value| format!("{}={}", child.name(), child["metadata"]["labels"]["v"].as_str().unwrap_or_default());
    api.list("v1", "ServiceAccount").iter().map(describe).collect()
}

#[track_caller]
fn wait_for_children(env: &TestEnv, host: &Host, wanted: &[&str]) {
    wait_until(&format!("the children {wanted:?}"), || children(&env.api) == wanted);
    host.wait_for_queued("owner", 0);
}

/// Starts a host on the rule and creates a parent with the child `a`. Returns the host and the parent.
fn start_with_one_child(env: &TestEnv, rule: Rule) -> (Host, Value) {
    env.add_rule(rule);
    let host = env.start();
    let parent = env.api.create(parent(json!({"a": "1"})));
    wait_for_children(env, &host, &["a=1"]);
    (host, parent)
}

fn writes_a_child(request: &Request) -> bool {
    request.method != "GET" && request.path().contains("/serviceaccounts")
}
