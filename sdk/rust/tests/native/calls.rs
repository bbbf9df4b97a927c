use std::panic::{AssertUnwindSafe, catch_unwind};

use kreflex_sdk::prelude::*;
use kreflex_sdk::testing::{TestHost, added, event, modified};
use serde::Deserialize;

#[derive(Deserialize)]
struct Config {
    labels: Vec<String>,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

/// Passes when one of the configured labels changed.
fn filter(event: Event<Object, Config>) -> Result<bool> {
    let old = event.old_object.context("no old object").context("cannot compare")?;
    let (old, new) = (old.metadata.labels, event.object.metadata.labels);
    Ok(event.config.labels.iter().any(|label| old.get(label) != new.get(label)))
}

export!(filter);

fn check(config: Value, event: Event) -> Result<bool, String> {
    TestHost::new().filter(filter, &Event { config, ..event })
}

fn team(name: &str) -> Value {
    json!({"metadata": {"name": "a", "labels": {"team": name}}, "spec": {"unread": true}})
}

#[test]
fn objects_and_config_arrive_typed() {
    let moved = || modified(team("blå"), team("grøn"));
    assert_eq!(check(json!({"labels": ["team"]}), moved()), Ok(true));
    assert_eq!(check(json!({"labels": ["stage"]}), moved()), Ok(false));
}

#[test]
fn a_wrong_config_is_named_by_its_path() {
    assert_eq!(
        check(json!({"labels": ["a", 7]}), added(team("a"))).unwrap_err(),
        "cannot read the event: config.labels[1]: invalid type: integer `7`, expected a string"
    );
    assert_eq!(
        check(json!({}), added(team("a"))).unwrap_err(),
        "cannot read the event: config: missing field `labels`"
    );
}

#[test]
fn an_error_carries_all_its_causes() {
    assert_eq!(check(json!({"labels": []}), added(team("a"))).unwrap_err(), "cannot compare: no old object");
}

#[test]
fn an_event_without_an_object_has_no_name() {
    let nameless = |event: Event| Ok(event.name().is_empty() && event.namespace().is_none());
    let schedule = event(EventType::Schedule, Value::Null);
    assert_eq!(TestHost::new().filter(nameless, &schedule), Ok(true));
}

#[test]
fn a_partial_object_has_a_name_and_gives_a_target() {
    let delete = |event: Event<PartialObject>| {
        assert_eq!((event.name(), event.namespace()), ("n", event.data.as_str()));
        Ok(Delete::new(Target::of(&event.object)?))
    };
    let node = Target::new("v1", "Node", "n");
    for (metadata, target) in [
        (json!({"name": "n"}), node.clone()),
        (json!({"name": "n", "namespace": "shop", "uid": "u"}), node.namespace("shop").uid("u")),
    ] {
        let mut event = added(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"a": [1]}}));
        event.data = metadata["namespace"].clone();
        assert_eq!(TestHost::new().trigger(delete, &event), Ok(Delete::new(target).into()));
    }
}

#[test]
fn numbers_pass_through_unchanged() {
    let numbers = json!({"max": u64::MAX, "min": i64::MIN, "float": 0.1 + 0.2});
    let echo = |event: Event| Ok(Apply::new(event.object));
    let outcome = TestHost::new().trigger(echo, &added(numbers.clone()));
    assert_eq!(outcome, Ok(Apply::new(numbers).into()));
}

#[test]
fn logs_are_kept_with_their_levels_even_after_a_panic() {
    let noisy = |_: Event| -> Result<bool> {
        debug!("a");
        info!("b{}", 1);
        warn!("c");
        error!("d");
        panic!("on purpose")
    };
    let mut host = TestHost::new();
    catch_unwind(AssertUnwindSafe(|| host.filter(noisy, &added(json!({}))))).unwrap_err();
    let expected = [
        Log::new("a").level(Level::Debug),
        Log::new("b1"),
        Log::new("c").level(Level::Warn),
        Log::new("d").level(Level::Error),
    ];
    assert_eq!(host.logs(), expected);
}
