//! The `schedule` and `startup` sources.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kreflex_e2e::*;

const DAY: u64 = 86_400;

fn with_sources(env: &TestEnv, name: &str, sources: Value) -> Rule {
    env.rule(name).spec(json!({"sources": sources}))
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// When a run was due, in seconds since the epoch. It must be within half a day of now.
fn due(event: &Value) -> u64 {
    let time = event.text("/data/scheduledTime").split_once('T').unwrap().1.strip_suffix('Z').unwrap();
    let of_day = time.split(':').fold(0, |total, part| total * 60 + part.parse::<u64>().unwrap());
    let earliest = now() - DAY / 2;
    earliest + (of_day + DAY - earliest % DAY) % DAY
}

fn wait_for_events(env: &TestEnv, rule: &str, count: usize) -> Vec<Value> {
    wait_while_growing(&format!("events from {rule}"), count, || env.endpoint.events(rule).len());
    env.endpoint.events(rule)
}

#[test]
fn a_schedule_runs_at_its_times_in_its_zone() {
    let env = TestEnv::new();
    // Kathmandu is 5:45 ahead all year, so these minutes are a quarter of an hour off in UTC.
    let minute = (now() / 60 + 45) % 60;
    let minutes: Vec<_> = (0..10).map(|later| ((minute + later) % 60).to_string()).collect();
    let cron = format!("* {} * * * *", minutes.join(","));
    let sources = json!([
        {"name": "utc", "schedule": {"cron": cron}},
        {"name": "nepal", "schedule": {"cron": cron, "timeZone": "Asia/Kathmandu"}},
    ]);
    env.add_rule(with_sources(&env, "clock", sources));
    let began = now();
    let _host = env.start();

    let events = wait_for_events(&env, "clock", 2);

    for event in &events {
        assert_eq!((event.text("/type"), event.text("/source")), ("Schedule", "nepal"));
        assert!((began..=now()).contains(&due(event)), "{event}");
    }
    assert!(due(&events[0]) < due(&events[1]));
    assert_ne!(events[0]["id"], events[1]["id"]);
}

#[test]
fn downtime_is_made_up_for_by_one_run() {
    // The runs must fall while the host is down, and a busy machine may take too long to get it there.
    let mut lead = 2;
    let (env, last) = wait_for("a host to stop before its first run", || {
        let env = TestEnv::new();
        let first = now() + lead;
        let seconds: Vec<_> = (first..first + 3).map(|time| (time % 60).to_string()).collect();
        let sources = json!([{"schedule": {"cron": format!("{} * * * * *", seconds.join(","))}}, {"startup": {}}]);
        env.add_rule(with_sources(&env, "clock", sources));
        let host = env.start();
        wait_for_events(&env, "clock", 1);
        host.stop();
        lead = (lead * 2).min(50);
        (now() < first).then_some((env, first + 2))
    });
    while now() <= last {
        sleep(Duration::from_millis(100));
    }

    // The first start has a `Startup` and the missed run, and the second only a `Startup`.
    for events in [3, 4] {
        let host = env.start();
        wait_for_events(&env, "clock", events);
        host.wait_for_queued("clock", 0);
        host.stop();
    }

    let runs = env.endpoint.events("clock").into_iter().filter(|event| event["type"] == "Schedule");
    let runs: Vec<_> = runs.map(|run| due(&run)).filter(|time| *time <= last).collect();
    assert_eq!(runs, [last]);
}

#[test]
fn missed_runs_are_marked_and_come_oldest_first_across_sources_and_rules() {
    let mut lead = 3;
    let (env, last) = wait_for("a host to stop before its first run", || {
        let env = TestEnv::new();
        let first = now() + lead;
        let at = |name: &str, offset: u64| json!({"name": name, "schedule": {"cron": format!("{} * * * * *", (first + offset) % 60)}});
        env.add_rule(with_sources(&env, "a", json!([at("third", 2), at("first", 0)])));
        env.add_rule(with_sources(&env, "b", json!([at("second", 1)])));
        env.start().stop();
        lead = (lead * 2).min(50);
        (now() < first).then_some((env, first + 2))
    });
    while now() <= last {
        sleep(Duration::from_millis(100));
    }
    env.endpoint.respond_in_order([Response::status(503), Response::status(503)]);

    let _host = env.start();

    wait_until("the missed runs", || env.endpoint.accepted() >= 3);
    let runs = env.endpoint.bodies();
    assert_eq!(runs[..3].iter().map(|run| run.text("/source")).collect::<Vec<_>>(), ["first", "second", "third"]);
    assert!(runs[..3].iter().all(|run| run["recovered"] == true), "{runs:?}");
}

#[test]
fn a_schedule_that_cannot_run_is_refused_with_its_cause() {
    for (schedule, cause) in [
        (json!({"cron": "61 * * * *"}), "61 * * * *"),
        (json!({"cron": "0 0 30 2 *"}), "never"),
        (json!({"cron": "0 3 * * *", "timeZone": "Mars/Olympus"}), "Mars/Olympus"),
    ] {
        let home = HomeDir::default();
        home.add_rule(Rule::new("clock").spec(json!({"sources": [{"schedule": schedule}]})));
        home.check().exits(1).prints(&["clock.yaml", cause]);
    }
}

#[test]
fn startup_comes_once_in_each_process_and_not_on_a_reload() {
    let env = TestEnv::new();
    env.write("p.wasm", Plugin::echo("v1").wasm());
    env.add_rule(with_sources(&env, "boot", json!([{"startup": {}}])).plugin("p.wasm"));
    let host = env.start();
    wait_for_events(&env, "boot", 1);

    let second = Plugin::echo("v2").wasm();
    env.write("p.wasm", &second);
    host.wait_for_plugin("boot", &second);
    host.wait_for_queued("boot", 0);
    host.stop();
    assert_eq!(env.endpoint.accepted(), 1);
    let host = env.start();
    wait_for_events(&env, "boot", 2);
    host.wait_for_queued("boot", 0);

    let events = env.endpoint.events("boot");
    assert_eq!(Value::from_iter(events.iter().map(|event| event.text("/type"))), json!(["Startup", "Startup"]));
    assert_ne!(events[0]["id"], events[1]["id"]);
}
