//! `kreflex tap`

use kreflex_e2e::*;
use rustix::process::Signal;

fn tap(env: &TestEnv, arguments: &[&str]) -> Process {
    let tap = Process::spawn(env.command(&["tap", "--state", "state"]).args(arguments));
    wait_until("the tap to attach", || tap.stderr().concat().contains("following"));
    tap
}

#[test]
fn tap_shows_each_stage_and_names_the_filter_that_stopped_an_event() {
    let env = TestEnv::new();
    env.write("pick.wasm", Plugin::echo("v1").matching("wanted").wasm());
    env.add_rule(env.rule("all").cel("object.metadata.name != 'early'").filter(json!({"plugin": "pick.wasm"})));
    env.add_rule(Rule::new("unasked").watch(json!({"namespaces": [env.namespace]})));
    env.endpoint.respond_in_order([Response::status(503)]);
    let _host = env.start();
    let lines = tap(&env, &["--rule", "all", "--json"]);
    let text = tap(&env, &[]);

    for name in ["early", "late", "wanted"] {
        env.api.create(config_map(name).with(data("private")));
    }

    wait_until("every line", || lines.stdout().len() >= 9);
    let lines: Vec<Value> = lines.stdout().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["rule"] == "all" && !line.to_string().contains("private")), "{lines:#?}");
    let stages = |name: &str| -> Vec<String> {
        let own = lines.iter().filter(|line| line["object"] == format!("ConfigMap {}/{name}", env.namespace));
        own.map(|line| format!("{} {}", line.text("/stage"), line.text("/detail")).trim().to_owned()).collect()
    };
    assert_eq!(stages("early"), ["received", "filtered CEL `object.metadata.name != 'early'`"]);
    assert_eq!(stages("late"), ["received", "filtered plugin pick.wasm"]);
    let mut wanted = stages("wanted");
    let retry = wanted.remove(2);
    assert!(retry.starts_with("retrying") && retry.contains("503"), "{retry}");
    assert_eq!(wanted, ["received", "passed", "acted http sink", "delivered"]);
    for ending in ["/late, stopped by plugin pick.wasm", &format!("unasked: Added ConfigMap {}/late", env.namespace)] {
        wait_until(ending, || text.stdout().iter().any(|line| line.ends_with(ending)));
    }
}

#[test]
fn a_tap_that_does_not_read_blocks_nothing_and_learns_what_it_missed() {
    const OBJECTS: usize = 100;
    const RULES: usize = 40;
    let env = TestEnv::new();
    for n in 0..RULES {
        env.add_rule(env.rule(&format!("r{n}")).cel("false"));
    }
    env.add_rule(env.rule("last").cel("object.metadata.name == 'last'"));
    let host = env.start();
    let tap = tap(&env, &["--json", "--log-format", "json"]);

    tap.signal(Signal::STOP);
    for n in 1..OBJECTS {
        env.api.create(config_map(&format!("c{n}")));
    }
    env.api.create(config_map("last"));
    env.expect(&host, "last", &["Added last"]);
    tap.signal(Signal::CONT);

    // Each event is received and then filtered, but for one that is passed, acted on and delivered.
    let total = OBJECTS * (RULES + 1) * 2 + 2;
    let dropped = || -> usize {
        let logs = tap.stderr().into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
        logs.filter_map(|line| line["count"].as_u64()).sum::<u64>() as usize
    };
    wait_until("every line to be shown or counted", || tap.stdout().len() + dropped() == total);
    assert!(dropped() > 0);
}

#[test]
fn tap_ends_with_a_reason() {
    let env = TestEnv::new();
    env.add_rule(env.rule("deploys"));
    let host = env.start();
    env.control(&["tap", "--rule", "deplyos"]).fails_with_line(&["deplyos", "deploys"]);
    let tap = tap(&env, &[]);

    host.stop();

    tap.finish().fails_with_line(&["the host stopped"]);
    env.control(&["tap"]).fails_with_line(&["no host is running"]);
}
