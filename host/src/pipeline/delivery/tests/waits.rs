use std::time::Duration;

use serde_json::{Value, json};

use super::simulation::{Simulation, failing, outcome, seconds};
use crate::model::contract::EventType::{self, Added, Deleted, Deleting, Modified};
use crate::model::failure::Failure;
use crate::pipeline::testing;

/// The filters stop the versions from 100 on. An action is named after its event, or after the events of its batch.
async fn host_with(delivery: Value, seed: u64) -> Simulation {
    let mut host = Simulation::new(json!({"delivery": delivery}), seed).await;
    host.filter = Box::new(|event| Ok(event.object.as_ref().unwrap().resource_version_number() < 100));
    host.trigger = Box::new(|event, _| {
        let members = event.data.field::<Vec<Value>>(&["events"]).unwrap_or_else(|| vec![json!(event)]);
        Ok(outcome(&[members.iter().map(|member| member["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")]))
    });
    host
}

/// Each change is followed by that many seconds.
async fn play(host: &mut Simulation, changes: &[(EventType, &str, u32, u64)]) {
    for (type_, name, version, pause) in changes {
        host.change(*type_, name, *version);
        host.run_for(seconds(*pause)).await;
    }
}

fn calls(host: &Simulation) -> Vec<(&str, u64)> {
    host.calls.iter().map(|call| (call.name.as_str(), call.at.as_secs())).collect()
}

fn is_empty(host: &Simulation) -> bool {
    host.pending() == 0 && host.disk.timers.is_empty() && host.disk.records.under("").next().is_none()
}

#[tokio::test(start_paused = true)]
async fn for_delivers_the_newest_event_once_in_each_episode() {
    let mut host = host_with(json!({"for": "1m"}), 1).await;
    let first = [(Added, "a", 1, 50), (Modified, "a", 2, 20), (Modified, "a", 3, 130)];
    play(&mut host, &first).await;
    play(&mut host, &[(Modified, "a", 100, 0), (Modified, "a", 4, 100), (Deleted, "a", 5, 100)]).await;
    assert_eq!(calls(&host), [("a@2", 60), ("a@4", 260)]);
    assert!(is_empty(&host));
}

#[tokio::test(start_paused = true)]
async fn a_recovery_or_a_deletion_ends_the_wait_of_that_object_alone() {
    let mut host = host_with(json!({"for": "1m", "key": "'shared'"}), 1).await;
    play(&mut host, &[(Added, "a", 1, 0), (Added, "b", 1, 0), (Added, "c", 1, 59)]).await;
    play(&mut host, &[(Modified, "a", 100, 0), (Deleted, "b", 2, 1), (Modified, "a", 2, 600)]).await;
    assert_eq!(calls(&host), [("c@1", 60), ("a@2", 120)]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_waits_for_the_finalizer_is_neither_held_back_nor_dropped() {
    let delivery = json!({"for": "1m", "dedupe": {"key": "event.rule", "within": "1h"}});
    let mut host = Simulation::with_spec(json!({"finalizer": true, "delivery": delivery})).await;
    play(&mut host, &[(Added, "a", 1, 70), (Deleting, "a", 2, 0)]).await;
    assert_eq!((calls(&host), host.cluster.len()), (vec![("act", 60), ("act", 70)], 0));
}

#[tokio::test(start_paused = true)]
async fn a_wait_follows_an_edit_that_makes_it_longer() {
    let mut host = host_with(json!({"for": "1m"}), 1).await;
    play(&mut host, &[(Added, "a", 1, 30)]).await;
    host.reload(testing::rule(json!({"delivery": {"for": "2m"}})).await);
    host.run_for(seconds(600)).await;
    assert_eq!(calls(&host), [("a@1", 120)]);
}

#[tokio::test(start_paused = true)]
async fn dedupe_drops_a_value_until_its_time_is_up_but_not_a_retry() {
    let mut host = host_with(json!({"dedupe": {"key": "object.metadata.name", "within": "1m"}}), 1).await;
    host.target = failing("a@1", [Failure::unavailable("")]);
    play(&mut host, &[(Added, "a", 1, 30), (Added, "b", 1, 29), (Modified, "a", 2, 1), (Modified, "a", 3, 1)]).await;
    assert_eq!(calls(&host), [("a@1", 0), ("a@1", 0), ("b@1", 30), ("a@3", 60)]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_delivered_when_it_is_full_or_its_window_ends() {
    let mut host = host_with(json!({"key": "'shared'", "batch": {"window": "1m", "size": 3}}), 1).await;
    play(&mut host, &[(Added, "a", 1, 10), (Added, "b", 100, 0), (Added, "c", 1, 10), (Added, "d", 1, 10)]).await;
    play(&mut host, &[(Added, "e", 1, 59), (Deleted, "a", 2, 600)]).await;
    assert_eq!(calls(&host), [("a@1 c@1 d@1", 20), ("e@1 a@2", 90)]);
    let batch = &host.calls[1].event;
    let (key, count) = (batch.data.field::<String>(&["key"]).unwrap(), batch.data.field::<u8>(&["count"]).unwrap());
    assert_eq!((batch.type_, batch.object.is_none(), key.as_str(), count), (EventType::Batch, true, "shared", 2));
    assert!(is_empty(&host));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_makes_the_batches_that_there_would_have_been() {
    let mut host = host_with(json!({"batch": {"window": "1m"}}), 1).await;
    host.target = failing("a@1", [Failure { retry_after: Some(Duration::from_secs(600)), ..Failure::unavailable("") }]);
    play(&mut host, &[(Added, "a", 1, 100), (Modified, "a", 2, 50), (Modified, "a", 3, 50), (Modified, "a", 4, 900)])
        .await;
    assert_eq!(host.call_names(), ["a@1", "a@1", "a@2 a@3", "a@4"]);
}

#[tokio::test(start_paused = true)]
async fn an_open_batch_is_delivered_as_the_edited_rule_expects() {
    for (delivery, expected) in
        [(json!({}), &["a@1", "a@2", "a@3"][..]), (json!({"batch": {"window": "1m", "size": 2}}), &["a@1 a@2", "a@3"])]
    {
        let mut host = host_with(json!({"batch": {"window": "1m"}}), 1).await;
        play(&mut host, &[(Added, "a", 1, 0), (Modified, "a", 2, 0), (Modified, "a", 3, 0)]).await;
        host.reload(testing::rule(json!({"delivery": delivery})).await);
        host.run_for(seconds(600)).await;
        assert_eq!(host.call_names(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_step_of_all_three_loses_and_doubles_nothing() {
    let delivery = json!({
        "key": "'shared'",
        "for": "1m",
        "dedupe": {"key": "object.metadata.resourceVersion", "within": "1h"},
        "batch": {"window": "30s", "size": 2},
    });
    for crash_at in 0..90 {
        let mut host = host_with(delivery.clone(), crash_at as u64).await;
        host.steps_until_crash = Some(crash_at);
        play(&mut host, &[(Added, "a", 1, 1), (Added, "b", 1, 1), (Added, "c", 2, 1), (Added, "d", 3, 1)]).await;
        play(&mut host, &[(Added, "e", 4, 1), (Modified, "e", 100, 1), (Modified, "d", 5, 600)]).await;
        // The call that was under way at the crash is made again, with the same idempotency key.
        host.calls.dedup_by_key(|call| call.key.clone());
        assert_eq!(host.call_names(), ["a@1 c@2", "d@5"], "{crash_at}: {:?}", host.log);
    }
}
