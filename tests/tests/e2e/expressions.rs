//! CEL in filters and in literal actions.

use kreflex_e2e::*;

#[test]
fn cel_sees_the_event_the_object_and_the_old_object() {
    let env = TestEnv::new();
    let grew = "event.type == 'Modified' && int(object.data.value) > int(oldObject.data.value)";
    env.add_rule(env.rule("grew").cel(grew));
    env.add_rule(env.rule("new").cel("oldObject == null"));
    let host = env.start();

    let a = env.api.create(config_map("a").with(data(5)));
    env.api.patch(&a, data(3));
    env.api.patch(&a, data(4));
    env.api.create(config_map("sentinel"));

    assert_eq!(env.expect(&host, "grew", &["Modified a"])[0]["object"]["data"]["value"], "4");
    env.expect(&host, "new", &["Added a", "Added sentinel"]);
}

#[test]
fn optional_fields_match_objects_with_no_labels_or_status() {
    let env = TestEnv::new();
    let rule = env.rule("optional").cel("object.?status.?phase.orValue('none') == 'none'");
    env.add_rule(rule.cel("object.metadata.?labels.?team.orValue('') != 'sandbox'"));
    let host = env.start();

    env.api.create(config_map("sandbox").with(label("team", "sandbox")));
    env.api.create(config_map("bare"));

    env.expect(&host, "optional", &["Added bare"]);
    env.wait_for_dead_letters("optional", 0);
}

#[test]
fn filters_run_in_order_and_stop_at_the_first_that_fails() {
    let env = TestEnv::new();
    env.add_rule(env.rule("guarded").cel("has(object.data)").cel("object.data.value == '1'"));
    let host = env.start();

    env.api.create(config_map("empty"));
    env.api.create(config_map("two").with(data(2)));
    env.api.create(config_map("one").with(data(1)));

    env.expect(&host, "guarded", &["Added one"]);
    env.wait_for_dead_letters("guarded", 0);
}

#[test]
fn a_cel_error_gets_three_attempts_and_is_kept_as_a_dead_letter() {
    let env = TestEnv::new();
    env.add_rule(env.rule("filter").cel("object.data.value == '1'"));
    let message = json!([{"log": {"message": "${object.data.value}"}}]);
    env.add_rule(env.rule("literal").actions(message));
    let host = env.start();

    let a = env.api.create(config_map("a"));
    env.api.patch(&a, data(1));

    env.expect(&host, "filter", &["Modified a"]);
    for rule in ["filter", "literal"] {
        let letter = &env.wait_for_dead_letters(rule, 1)[0];
        assert_eq!(letter["attempts"], 3);
        assert!(letter.text("/error").contains("data"), "{letter}");
    }
}

/// The body that a literal `http` action sends for a ConfigMap with this `data.value`.
fn rendered(body: Value, value: &str) -> Value {
    let home = HomeDir::default();
    let rule = Rule::new("render").endpoint("sink", json!({"url": "http://sink.invalid"}));
    home.add_rule(rule.actions(json!([{"http": {"endpoint": "sink", "body": body}}])));
    let event = json!({"type": "Added", "object": config_map("a").with(data(value))});
    home.replay(&[event]).succeeds().json()["action"]["http"]["body"].take()
}

#[test]
fn a_whole_expression_keeps_its_type_and_a_part_becomes_text() {
    let body = json!({
        "number": "${int(object.data.value) + 1}",
        "flag": "${has(object.data)}",
        "map": "${object.data}",
        "list": ["${[1, 'two']}"],
        "text": "${event.type} ${object.metadata.name} x${int(object.data.value)}",
        "braces": "${{'a': '}'}['a']}!",
        "escaped": "$${object.kind} costs $5",
    });
    let wanted = json!({
        "number": 42,
        "flag": true,
        "map": {"value": "41"},
        "list": [[1, "two"]],
        "text": "Added a x41",
        "braces": "}!",
        "escaped": "${object.kind} costs $5",
    });
    assert_eq!(rendered(body, "41"), wanted);
}

#[test]
fn an_objects_text_stays_text() {
    let body = json!({"whole": "${object.data.value}", "part": "<${object.data.value}>"});
    for text in ["\"}, \"extra\": {\"", "a\nextra: [b", "${event.rule}", "$${x}", "true", "*a \\ é\u{0}"] {
        assert_eq!(rendered(body.clone(), text), json!({"whole": text, "part": format!("<{text}>")}));
    }
}

#[test]
fn what_a_plugin_returns_is_never_interpolated() {
    let home = HomeDir::default();
    let action = json!({"log": {"message": "${object.kind} $${"}});
    home.write("p.wasm", Plugin::acting(json!([action])).wasm());
    home.add_rule(Rule::new("plain").plugin("p.wasm"));

    let output = home.replay(&[json!({"type": "Added", "object": config_map("a")})]);

    assert_eq!(output.succeeds().json()["action"], action);
}
