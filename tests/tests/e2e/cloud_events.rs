//! `cloudEvent` on the `http` action.

use kreflex_e2e::*;

fn exporter(world: &World, http: Value) -> Rule {
    world.rule("export").actions(json!([{"http": http.with(json!({"endpoint": "sink"}))}]))
}

#[test]
fn an_event_is_sent_in_structured_mode_and_is_the_same_on_a_retry() {
    let world = World::new();
    world.sink.answer_in_turn([Reply::status(503)]);
    world.add_rule(exporter(&world, json!({"cloudEvent": true})));
    let _host = world.start();

    let a = world.api.create(config_map("a").with(data(1)));
    world.api.delete(&a);

    let requests = world.sink.wait_for_requests(3);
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
        "subject": format!("ConfigMap {}/a", world.namespace),
        "datacontenttype": "application/json",
    });
    assert_eq!(first.with(json!({"id": null, "time": null, "data": null})), attributes);
}

#[test]
fn attributes_and_data_can_be_chosen() {
    let world = World::new();
    let attributes = json!({"type": "com.example.seen", "subject": "${object.metadata.name}", "tier": 2});
    let rule = exporter(&world, json!({"cloudEvent": attributes, "body": {"n": 1}}));
    world.add_rule(rule.then(json!({"actions": [{"http": {"endpoint": "sink", "cloudEvent": true, "text": "hi"}}]})));
    let _host = world.start();

    world.api.create(config_map("a"));

    let requests = world.sink.wait_for_requests(2);
    let chosen = requests[0].json();
    let text = requests[1].json();
    let wanted = json!({"type": "com.example.seen", "subject": "a", "tier": 2});
    assert_eq!(chosen, chosen.clone().with(wanted));
    assert_eq!(chosen["data"], json!({"n": 1}));
    assert_eq!((text.text("/datacontenttype"), text.text("/data")), ("text/plain", "hi"));
    assert_ne!(chosen["id"], text["id"]);
}

#[test]
fn an_attribute_that_would_spoil_the_event_is_refused() {
    let world = World::new();
    world.add_rule(exporter(&world, json!({"cloudEvent": "${object.data}"})));
    let _host = world.start();
    let cases = [("specversion", "0.3"), ("Upper-Case", "x"), ("type", "")];

    for (number, (name, value)) in cases.iter().enumerate() {
        world.api.create(config_map(&format!("case-{number}")).with(json!({"data": {*name: value}})));
    }

    let letters = world.wait_for_dead_letters("export", cases.len());
    for (name, _) in cases {
        assert!(letters.iter().any(|letter| letter.text("/error").contains(&format!("`{name}`"))), "{letters:?}");
    }
    assert_eq!(world.sink.accepted(), 0);
}
