//! `cloudEvent` on the `http` action.

use kreflex_e2e::*;

fn exporter(env: &TestEnv, http: Value) -> Rule {
    env.rule("export").actions(json!([{"http": http.with(json!({"endpoint": "sink"}))}]))
}

#[test]
fn an_event_is_sent_in_structured_mode_and_is_the_same_on_a_retry() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([Response::status(503)]);
    env.add_rule(exporter(&env, json!({"cloudEvent": true})));
    let _host = env.start();

    let a = env.api.create(config_map("a").with(data(1)));
    env.api.delete(&a);

    let requests = env.endpoint.wait_for_requests(3);
    let [first, retry, next] = [0, 1, 2].map(|at| requests[at].json());
    assert_eq!(requests[0].header("content-type"), "application/cloudevents+json");
    assert_eq!(first, retry);
    assert_ne!(first.text("/id"), next.text("/id"));
    assert!(first.text("/time").ends_with('Z'));
    assert_eq!(first.text("/data/data/value"), "1");
    let attributes = json!({
        "specversion": "1.0",
        "source": "/kreflex/export",
        "type": "dev.kreflex.configmap.added",
        "subject": format!("ConfigMap {}/a", env.namespace),
        "datacontenttype": "application/json",
    });
    assert_eq!(first.with(json!({"id": null, "time": null, "data": null})), attributes);
}

#[test]
fn attributes_and_data_can_be_chosen() {
    let env = TestEnv::new();
    let attributes = json!({"type": "com.example.seen", "subject": "${object.metadata.name}", "tier": 2});
    let rule = exporter(&env, json!({"cloudEvent": attributes, "body": {"n": 1}}));
    env.add_rule(rule.then(json!({"actions": [{"http": {"endpoint": "sink", "cloudEvent": true, "text": "hi"}}]})));
    let _host = env.start();

    env.api.create(config_map("a"));

    let requests = env.endpoint.wait_for_requests(2);
    let chosen = requests[0].json();
    let text = requests[1].json();
    let wanted = json!({"type": "com.example.seen", "subject": "a", "tier": 2});
    assert_eq!(chosen, chosen.clone().with(wanted));
    assert_eq!(chosen["data"], json!({"n": 1}));
    assert_eq!((text.text("/datacontenttype"), text.text("/data")), ("text/plain", "hi"));
    assert_ne!(chosen["id"], text["id"]);
}

#[test]
fn an_attribute_that_would_make_the_event_invalid_is_refused() {
    let env = TestEnv::new();
    env.add_rule(exporter(&env, json!({"cloudEvent": "${object.data}"})));
    let _host = env.start();
    let cases = [("specversion", "0.3"), ("Upper-Case", "x"), ("type", "")];

    for (number, (name, value)) in cases.iter().enumerate() {
        env.api.create(config_map(&format!("case-{number}")).with(json!({"data": {*name: value}})));
    }

    let letters = env.wait_for_dead_letters("export", cases.len());
    for (name, _) in cases {
        assert!(letters.iter().any(|letter| letter.text("/error").contains(&format!("`{name}`"))), "{letters:?}");
    }
    assert_eq!(env.endpoint.accepted(), 0);
}
