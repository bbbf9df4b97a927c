//! Which filters and triggers receive `oldObject`, which the host reads from the store only when it must.

use kreflex_e2e::*;

#[test]
fn a_filter_can_do_without_the_old_object_and_the_trigger_still_has_it() {
    let env = TestEnv::new();
    env.write("pick.wasm", Plugin::echo("v1").matching("wanted").wasm());
    let rule = |name| env.rule(name).watch(json!({"events": ["Modified"]}));
    env.add_rule(rule("with").filter(json!({"plugin": "pick.wasm"})));
    env.add_rule(rule("without").filter(json!({"plugin": "pick.wasm", "oldObject": false})));
    env.add_rule(rule("cel-with").cel("oldObject.data.value == 'wanted'"));
    env.add_rule(rule("cel-without").cel("object.data.value == 'wanted'"));
    let a = env.api.create(config_map("a").with(data("first")));
    let host = env.start();

    for value in ["second", "wanted", "third", "fourth", "wanted", "last"] {
        env.api.patch(&a, data(value));
    }

    for (rule, old_values) in [
        ("with", &["second", "wanted", "fourth", "wanted"][..]),
        ("without", &["second", "fourth"]),
        ("cel-with", &["wanted", "wanted"]),
        ("cel-without", &["second", "fourth"]),
    ] {
        let events = env.expect(&host, rule, &vec!["Modified a"; old_values.len()]);
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| event.text("/oldObject/data/value"))),
            old_values,
            "{rule}"
        );
    }
}

#[test]
fn changes_that_were_filtered_out_unread_leave_the_correct_old_object_after_a_crash() {
    let env = TestEnv::new();
    env.add_rule(env.rule("last").cel("object.data.value == 'last'"));
    let a = env.api.create(config_map("a").with(data("first")));
    let host = env.start();

    env.api.patch(&a, data("second"));
    env.api.patch(&a, json!({"metadata": {"managedFields": [{}]}}));
    env.api.patch(&a, data("third"));
    env.api.create(config_map("sentinel").with(data("last")));
    env.expect(&host, "last", &["Added sentinel"]);
    assert_eq!(host.metric(r#"kreflex_events_filtered_total{rule="last"}"#), Some(2.0));
    host.kill();
    env.api.patch(&a, data("last"));

    let _host = env.start();
    assert_eq!(env.endpoint.wait_for("last", "Modified a")["oldObject"]["data"]["value"], "third");
}

#[test]
fn the_setting_is_refused_on_cel() {
    let home = HomeDir::default();
    let rule = Rule::new("wrong").filter(json!({"cel": "true", "oldObject": false}));
    home.add_rule(rule.actions(json!([{"log": {"message": "hello"}}])));

    home.kreflex(&["check", "rules", "--offline"]).exits(1).prints(&["`oldObject` is for plugins", "remove it"]);
}
