//! The `evict` action, against disruption budgets whose status the test keeps.

use kreflex_e2e::*;

/// Names the Pods that it lists, with no UID.
const EVICT_ALL: &str = r#"import { query } from "kreflex-sdk";
    export function trigger({ object }) {
      const listed = query.list({ apiVersion: "v1", kind: "Pod", namespace: object.metadata.namespace });
      const names = ["never-there", ...listed.map((pod) => pod.metadata.name)];
      return [{ evict: { targets: names.map((name) => ({ apiVersion: "v1", kind: "Pod", name })) } }];
    }"#;

/// The server evicts any other Pod whatever its budget says.
pub fn ready_pod(api: &Api, pod: Value) -> Value {
    api.set_status(&api.create(pod), json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))
}

pub fn allow_disruptions(api: &Api, app: &str, count: u8) {
    let spec = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}});
    let budget = object("policy/v1", "PodDisruptionBudget", app).with(spec);
    let budget = api.get(&budget).unwrap_or_else(|| api.create(budget));
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 2});
    api.set_status(&budget, status);
}

fn start(env: &TestEnv) -> Host {
    let allow = json!({"kind": "Pod", "verbs": ["list", "evict"], "namespaces": [env.namespace]});
    env.add_rule(env.rule("drain").allow(allow).spec(json!({"triggers": [{"script": EVICT_ALL}]})));
    env.use_service_account();
    env.apply_printed_roles("rules");
    env.start()
}

#[test]
fn a_pod_that_its_budget_protects_is_retried_alone_across_a_restart() {
    let env = TestEnv::new();
    allow_disruptions(&env.api, "db", 0);
    let [db, web] = ["db", "web"].map(|name| ready_pod(&env.api, pod(name).with(label("app", name))));
    let host = start(&env);

    env.api.create(config_map("go"));

    env.api.wait_until_gone(&web);
    assert!(host.wait_for_log("disruption budget").to_string().contains("/db"));
    let successors = [env.api.create(pod("web")), env.api.create(pod("never-there"))];
    host.kill();
    let host = env.start();
    assert!(env.api.get(&db).is_some());
    allow_disruptions(&env.api, "db", 1);
    env.api.wait_until_gone(&db);
    host.wait_for_queued("drain", 0);
    assert!(successors.iter().all(|pod| env.api.get(pod).is_some()) && env.dead_letters("drain").is_empty());
}

#[test]
fn the_successor_of_a_refused_pod_is_not_evicted_whatever_its_budget_allows() {
    for allowed in [0, 1] {
        let env = TestEnv::new();
        allow_disruptions(&env.api, "db", 0);
        let db = pod("db").with(label("app", "db"));
        ready_pod(&env.api, db.clone());
        let host = start(&env);
        env.api.create(config_map("go"));
        host.wait_for_log("disruption budget");
        host.stop();

        env.api.delete(&db);
        ready_pod(&env.api, db.clone());
        allow_disruptions(&env.api, "db", allowed);

        let host = env.start();
        host.wait_for_queued("drain", 0);
        assert!(env.api.get(&db).is_some() && env.dead_letters("drain").is_empty());
    }
}
