//! An endpoint that is down for a very long time.

use kreflex_e2e::*;

const RULES: usize = 100;
const OBJECTS: usize = 10;
const EDITS: usize = 100;

#[test]
fn an_endpoint_that_is_down_for_100_000_events_gets_them_all_in_order() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|_| Response::Disconnect);
    let objects = Vec::from_iter((0..OBJECTS).map(|number| env.api.create(config_map(&format!("n{number}")))));
    for rule in 0..RULES {
        let body = json!([rule, "${int(object.data.value)}"]);
        let rule = env.rule(&format!("r{rule}")).actions(json!([{"http": {"endpoint": "sink", "body": body}}]));
        env.add_rule(rule.delivery(json!({"backoff": "2s", "maxBackoff": "10s", "concurrency": 2})));
    }
    let host = env.start();
    let total = |field: &str| host.rules().iter().map(|rule| rule[field].as_u64().unwrap() as usize).sum::<usize>();

    for change in 0..OBJECTS * EDITS {
        env.api.patch(&objects[change % OBJECTS], data(change));
    }
    wait_while_growing("the backlog", RULES * OBJECTS * EDITS, || total("queued"));
    env.endpoint.accept_all();
    wait_while_growing("deliveries", RULES * OBJECTS * EDITS, || env.endpoint.accepted());
    wait_until("the queues to empty", || total("queued") == 0);

    let mut next = vec![Vec::from_iter(0..OBJECTS); RULES];
    for body in env.endpoint.bodies() {
        let (rule, change): (usize, usize) = serde_json::from_value(body).unwrap();
        let due = &mut next[rule][change % OBJECTS];
        assert_eq!(change, *due, "rule r{rule} skipped or repeated a change");
        *due += OBJECTS;
    }
    assert_eq!(env.endpoint.accepted(), RULES * OBJECTS * EDITS);
    assert_eq!(total("deadLetters"), 0);
}
