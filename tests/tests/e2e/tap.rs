//! `kreflex tap`

use kreflex_e2e::*;
use rustix::process::Signal;

fn tap(world: &World, arguments: &[&str]) -> Process {
    let tap = Process::spawn(world.command(&["tap", "--state", "state"]).args(arguments));
    wait_until("the tap to attach", || tap.stderr().concat().contains("following"));
    tap
}

#[test]
fn it_shows_each_stage_and_names_the_filter_that_stopped_an_event() {
    let world = World::new();
    world.write("pick.wasm", Plugin::echo("v1").passing("wanted").wasm());
    world.add_rule(world.rule("all").cel("object.metadata.name != 'early'").filter(json!({"plugin": "pick.wasm"})));
    world.add_rule(Rule::new("unasked").watch(json!({"namespaces": [world.namespace]})));
    world.sink.answer_in_turn([Reply::status(503)]);
    let _host = world.start();
    let lines = tap(&world, &["--rule", "all", "--json"]);
    let text = tap(&world, &[]);

    for name in ["early", "late", "wanted"] {
        world.api.create(config_map(name).with(data("private")));
    }

    wait_until("every line", || lines.stdout().len() >= 9);
    let lines: Vec<Value> = lines.stdout().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["rule"] == "all" && !line.to_string().contains("private")), "{lines:#?}");
    let story = |name: &str| -> Vec<String> {
        let own = lines.iter().filter(|line| line["object"] == format!("ConfigMap {}/{name}", world.namespace));
        own.map(|line| format!("{} {}", line.text("/stage"), line.text("/detail")).trim().to_owned()).collect()
    };
    assert_eq!(story("early"), ["received", "filtered CEL `object.metadata.name != 'early'`"]);
    assert_eq!(story("late"), ["received", "filtered plugin pick.wasm"]);
    let mut wanted = story("wanted");
    let retry = wanted.remove(2);
    assert!(retry.starts_with("retrying") && retry.contains("503"), "{retry}");
    assert_eq!(wanted, ["received", "passed", "acted http sink", "delivered"]);
    for ending in ["/late, stopped by plugin pick.wasm", &format!("unasked: Added ConfigMap {}/late", world.namespace)]
    {
        wait_until(ending, || text.stdout().iter().any(|line| line.ends_with(ending)));
    }
}

#[test]
fn a_tap_that_does_not_read_holds_up_nothing_and_learns_what_it_missed() {
    const OBJECTS: usize = 100;
    const RULES: usize = 40;
    let world = World::new();
    for n in 0..RULES {
        world.add_rule(world.rule(&format!("r{n}")).cel("false"));
    }
    world.add_rule(world.rule("last").cel("object.metadata.name == 'last'"));
    let host = world.start();
    let tap = tap(&world, &["--json", "--log-format", "json"]);

    tap.signal(Signal::STOP);
    for n in 1..OBJECTS {
        world.api.create(config_map(&format!("c{n}")));
    }
    world.api.create(config_map("last"));
    world.expect(&host, "last", &["Added last"]);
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
fn it_ends_with_a_reason() {
    let world = World::new();
    world.add_rule(world.rule("deploys"));
    let host = world.start();
    world.control(&["tap", "--rule", "deplyos"]).fails_with_line(&["deplyos", "deploys"]);
    let tap = tap(&world, &[]);

    host.stop();

    tap.finish().fails_with_line(&["the host stopped"]);
    world.control(&["tap"]).fails_with_line(&["no host is running"]);
}
