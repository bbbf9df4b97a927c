//! Who is given `oldObject`, which the host reads from the store only when it must.

use kreflex_e2e::*;

#[test]
fn a_filter_can_do_without_it_and_the_trigger_still_has_it() {
    let world = World::new();
    world.write("pick.wasm", Plugin::echo("v1").passing("wanted").wasm());
    let rule = |name| world.rule(name).watch(json!({"events": ["Modified"]}));
    world.add_rule(rule("with").filter(json!({"plugin": "pick.wasm"})));
    world.add_rule(rule("without").filter(json!({"plugin": "pick.wasm", "oldObject": false})));
    world.add_rule(rule("cel-with").cel("oldObject.data.value == 'wanted'"));
    world.add_rule(rule("cel-without").cel("object.data.value == 'wanted'"));
    let a = world.api.create(config_map("a").with(data("first")));
    let host = world.start();

    for value in ["second", "wanted", "third", "fourth", "wanted", "last"] {
        world.api.patch(&a, data(value));
    }

    for (rule, old_values) in [
        ("with", &["second", "wanted", "fourth", "wanted"][..]),
        ("without", &["second", "fourth"]),
        ("cel-with", &["wanted", "wanted"]),
        ("cel-without", &["second", "fourth"]),
    ] {
        let events = world.expect(&host, rule, &vec!["Modified a"; old_values.len()]);
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| event.text("/oldObject/data/value"))),
            old_values,
            "{rule}"
        );
    }
}

#[test]
fn changes_that_were_filtered_out_unread_leave_the_right_one_for_after_a_crash() {
    let world = World::new();
    world.add_rule(world.rule("last").cel("object.data.value == 'last'"));
    let a = world.api.create(config_map("a").with(data("first")));
    let host = world.start();

    world.api.patch(&a, data("second"));
    world.api.patch(&a, json!({"metadata": {"managedFields": [{}]}}));
    world.api.patch(&a, data("third"));
    world.api.create(config_map("sentinel").with(data("last")));
    world.expect(&host, "last", &["Added sentinel"]);
    assert_eq!(host.metric(r#"kreflex_events_filtered_total{rule="last"}"#), Some(2.0));
    host.kill();
    world.api.patch(&a, data("last"));

    let _host = world.start();
    assert_eq!(world.sink.wait_for("last", "Modified a")["oldObject"]["data"]["value"], "third");
}

#[test]
fn the_setting_is_refused_on_cel() {
    let site = Site::default();
    let rule = Rule::new("wrong").filter(json!({"cel": "true", "oldObject": false}));
    site.add_rule(rule.actions(json!([{"log": {"message": "hello"}}])));

    site.kreflex(&["check", "rules", "--offline"]).exits(1).says(&["`oldObject` is for plugins", "remove it"]);
}
