//! Starting, observing and stopping the host.

use kreflex_e2e::*;

#[test]
fn no_kubeconfig_gets_one_line_with_the_fix() {
    let site = Site::default();
    site.add_rule(Rule::new("all"));

    let output = site.kreflex(&["run", "rules"]).fails_with_line(&["kubeconfig", "--kubeconfig"]);

    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    site.kreflex(&["run", "rules", "--kubeconfig", "absent"]).fails_with_line(&["absent"]);
}

#[test]
fn an_empty_or_missing_folder_gets_one_line() {
    let world = World::new();
    for folder in ["rules", "absent"] {
        let output = world.kreflex(&["run", folder]).fails_with_line(&[folder]);
        assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    }
    world.check().fails_with_line(&["rules"]);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let site = Site::default();
    site.kreflex(&["run", "rules", "--dryrun"]).exits(2).says(&["--dry-run"]);
    site.kreflex(&["run", "rules", "--watch-timeout", "soon"]).exits(2).says(&["soon"]);
}

#[test]
fn the_kubeconfig_and_context_come_from_flags_or_variables() {
    let world = World::new();
    world.use_kubeconfig(&json!("not a kubeconfig"));
    world.write_home("other", world.cluster.kubeconfig().with(json!({"current-context": "gone"})).to_string());
    world.add_rule(world.rule("all"));

    world.launch().args(&["--kubeconfig", "other"]).finish().fails_with_line(&["gone"]);
    world.launch().args(&["--kubeconfig", "other", "--context", "test"]).start().stop();
    world.launch().env("KUBECONFIG", "other").env("KREFLEX_CONTEXT", "test").start().stop();
}

#[test]
fn an_unreachable_server_is_named_and_waited_for() {
    let world = World::new();
    let proxy = world.proxy();
    let outage = proxy.inject(ALWAYS, |_| true, Fault::Instead(Reply::HangUp));
    world.add_rule(world.rule("all"));
    let host = world.launch().ready();

    let message = host.wait_for_state("all", "Waiting");
    assert!(message.contains("127.0.0.1") && !message.contains('\n'), "{message}");
    assert_eq!(host.get("/healthz").0, 200);

    outage.lift();
    host.wait_for_state("all", "Running");
    world.api.create(config_map("a"));
    world.expect(&host, "all", &["Added a"]);
}

#[test]
fn the_host_is_healthy_at_once_and_ready_after_its_first_list() {
    let world = World::new();
    let proxy = world.proxy();
    let gate = Gate::default();
    proxy.inject(ALWAYS, |request| request.lists("configmaps"), Fault::Hold(gate.clone()));
    world.add_rule(world.rule("all"));
    let host = world.launch().spawn();

    gate.wait_until_reached();
    assert_eq!([host.get("/healthz").0, host.get("/readyz").0], [200, 503]);
    assert_ne!(host.rule("all")["state"], "Running");

    gate.open();
    wait_until("/readyz", || host.get("/readyz").0 == 200);
    assert_eq!(host.rule("all")["state"], "Running");
    assert_eq!(host.get("/absent").0, 404);
}

#[test]
fn status_counts_what_is_queued_and_dead_and_shows_no_content() {
    let world = World::new();
    world.sink.answer(|request| Reply::status(if request.body.contains("refused") { 400 } else { 503 }));
    let plugin = Plugin::echo("v1").wasm();
    world.write("echo.wasm", &plugin);
    world.add_rule(world.rule("echo").plugin("echo.wasm"));
    let host = world.start();

    for name in ["refused", "stuck-1", "stuck-2"] {
        world.api.create(config_map(name).with(data("private")));
    }

    world.wait_for_dead_letters("echo", 1);
    host.wait_for_queued("echo", 2);
    let status = host.rule("echo");
    assert_eq!(status["state"], "Running");
    assert_eq!(status["deadLetters"], 1);
    assert_eq!(status["plugins"][0]["sha256"], sha256(&plugin));
    assert!(status.text("/plugins/0/path").ends_with("echo.wasm"));
    assert!(!host.get("/status").1.contains("private"));

    let asked = world.control(&["status", "--json"]).succeeds().json();
    for field in ["name", "state", "queued", "deadLetters", "plugins"] {
        assert_eq!(asked["rules"][0][field], status[field]);
    }
    world.control(&["status"]).succeeds().says(&["echo", "Running"]);
    host.stop();
    world.control(&["status"]).fails_with_line(&["running"]);
}

fn logging_rule(world: &World) -> Rule {
    world.rule("notes").actions(json!([
        {"log": {"message": "unheard", "level": "debug"}},
        {"log": {"message": "${object.data.value}", "level": "warn"}},
        forward_event(),
    ]))
}

#[test]
fn json_logs_name_the_rule_the_object_and_the_event() {
    let world = World::new();
    world.add_rule(logging_rule(&world));
    let host = world.start();

    let text = "noted \"this\"\nand that";
    world.api.create(config_map("a").with(data(text)));

    let event = &world.expect(&host, "notes", &["Added a"])[0];
    let line = host.wait_for_log("noted");
    assert_eq!(line["message"], text);
    assert_eq!(line.text("/level").to_lowercase(), "warn");
    assert_eq!(line["rule"], "notes");
    assert_eq!(line["object"], format!("ConfigMap {}/a", world.namespace));
    assert_eq!(line["event"], event["id"]);
    assert!(host.logs().iter().all(|line| line["timestamp"].is_string() && line["message"] != "unheard"));
    assert_eq!(host.stop().stdout, "");
}

#[test]
fn by_default_logs_are_text_no_port_opens_and_state_goes_under_home() {
    let world = World::new();
    world.api.create(config_map("a").with(data("noted\nERROR forged \u{1b}[31m")));
    world.add_rule(logging_rule(&world).every_event());
    let host = Process::spawn(&mut world.command(&["run", "rules"]));

    let event = world.sink.wait_for("notes", "Existing a");

    let line = wait_for("the log line", || host.stderr().into_iter().find(|line| line.contains("noted")));
    for part in ["notes", &format!("{}/a", world.namespace), event.text("/id"), "forged"] {
        assert!(line.contains(part), "no {part:?} in {line:?}");
    }
    let log = host.stderr().concat();
    assert!(!log.contains('\u{1b}') && !log.contains("listening"), "{log}");
    assert!(world.path(".local/state/kreflex").is_dir());
    world.kreflex(&["status"]).succeeds().says(&["notes"]);
}

#[test]
fn sigterm_lets_a_call_in_flight_finish_so_that_it_is_not_repeated() {
    let world = World::new();
    let gate = Gate::default();
    world.sink.hold(&gate, |_| true);
    world.add_rule(world.rule("all"));
    let host = world.start();
    world.api.create(config_map("a"));
    gate.wait_until_reached();

    host.terminate();
    host.wait_for_log("stopping");
    gate.open();
    host.finish().succeeds();

    let host = world.start();
    world.api.create(config_map("sentinel"));
    world.expect(&host, "all", &["Added a", "Added sentinel"]);
}

#[test]
fn sigterm_does_not_wait_for_ever_on_a_silent_server_or_endpoint() {
    let world = World::new();
    let proxy = world.proxy();
    world.sink.answer_in_turn([Reply::Silence]);
    world.add_rule(world.rule("all").endpoint("sink", json!({"timeout": "1h"})));
    let host = world.start();
    world.api.create(config_map("a"));
    world.sink.wait_for_requests(1);
    proxy.silence_watches();

    host.stop();

    world.expect(&world.start(), "all", &["Added a"]);
}
