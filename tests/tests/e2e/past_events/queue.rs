//! `kreflex queue`

use super::*;

fn of<'a>(events: &'a [Value], type_: &str, name: &str) -> &'a Value {
    events.iter().find(|event| event["type"] == type_ && name_in(event) == name).unwrap()
}

#[test]
fn a_backlog_is_listed_retried_and_dropped() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    env.endpoint.respond_with(|_| Response::status(503).header("Retry-After", "3600"));
    let host = env.start();
    env.api.patch(&env.api.create(config_map("a")), data("second"));
    env.api.create(config_map("b"));
    wait_for_queue(&env, |events| {
        events.len() == 3 && events.iter().filter(|event| event["attempts"] == 1).count() == 2
    });
    host.stop();
    let host = env.start();

    let events =
        wait_for_queue(&env, |events| events.iter().filter(|event| event["nextAttempt"].is_string()).count() == 2);
    let (first, second) = (of(&events, "Added", "a"), of(&events, "Modified", "a"));
    assert_eq!((first.text("/phase"), second.text("/waitsFor")), ("acting", "an earlier event of its key"));
    assert!(first.text("/error").contains("503") && first.text("/nextAttempt") > first.text("/time"));
    env.control(&["queue", "list"]).succeeds().prints(&[&first.text("/id")[..12], "1 attempt failed", "503"]);
    let shown = env.control(&["queue", "show", &second.text("/id")[..8]]).succeeds().json();
    assert_eq!(shown["event"]["object"]["data"]["value"], "second");

    env.control(&["queue", "drop", first.text("/id"), "zzz"]).fails_with_line(&["no pending event has the id zzz"]);
    env.control(&["queue", "drop", "--all", "--rule", "al"]).fails_with_line(&["did you mean `all`"]);
    env.endpoint.accept_all();
    env.control(&["queue", "drop", first.text("/id")]).succeeds().prints(&["dropped 1 pending event"]);
    host.wait_for_queued("all", 1);
    env.control(&["queue", "retry", "--all"]).succeeds().prints(&["retrying 1 pending event"]);

    let mut ended = outcomes(&wait_for_history(&env, &[], 3));
    ended.sort();
    assert_eq!(ended, ["Added a dropped", "Added b delivered", "Modified a delivered"]);
    env.control(&["queue", "list"]).succeeds().prints(&["no pending events"]);
}

#[test]
fn a_drop_waits_for_the_attempt_that_is_under_way_and_no_other_begins() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all"));
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |_| true);
    let host = env.start();
    let object = env.api.create(config_map("a"));
    (0..5).for_each(|n| drop(env.api.patch(&object, data(n))));
    gate.wait_until_reached();
    host.wait_for_queued("all", 6);

    let dropping = Process::spawn(&mut env.command(&["queue", "drop", "--all", "--state", "state"]));
    wait_for_queue(&env, |events| events[0].text("/waitsFor").contains("paused"));
    gate.open();

    dropping.finish().succeeds().prints(&["dropped 5 pending events", "no longer pending"]);
    env.api.delete(&object);
    env.expect(&host, "all", &["Added a", "Deleted a"]);
}

#[test]
fn an_event_that_is_held_back_is_listed_and_a_deleting_is_never_dropped() {
    let env = TestEnv::new();
    env.add_rule(env.rule("for").watch(json!({"names": ["a"]})).delivery(json!({"for": "1h"})));
    env.add_rule(env.rule("batch").watch(json!({"names": ["b"]})).delivery(json!({"batch": {"window": "1h"}})));
    env.add_rule(
        env.rule("last").watch(json!({"names": ["c"], "events": ["Deleting"]})).spec(json!({"finalizer": true})),
    );
    env.endpoint.respond_with(|_| Response::status(503).header("Retry-After", "3600"));
    let host = env.start();
    let [a, _, c] = ["a", "b", "c"].map(|name| env.api.create(config_map(name)));
    wait_until("the finalizer", || env.api.get(&c).unwrap()["metadata"]["finalizers"].is_array());
    env.api.delete(&c);
    let events =
        wait_for_queue(&env, |events| events.len() == 3 && events.iter().all(|event| event["nextAttempt"].is_string()));
    assert_eq!([of(&events, "Added", "a").text("/phase"), of(&events, "Added", "b").text("/phase")], ["for", "batch"]);

    env.control(&["queue", "drop", of(&events, "Deleting", "c").text("/id")]).exits(1).prints(&["kreflex release"]);
    env.control(&["queue", "drop", "--all"]).succeeds().prints(&["dropped 1 pending event", "open batch", "finalizer"]);

    env.api.patch(&a, data("still failing"));
    let records = wait_for_history(&env, &["--rule", "for"], 2);
    assert_eq!(outcomes(&records), ["Added a dropped", "Modified a dropped"]);
    assert!(host.rule("for")["waiting"].is_null());
}
