//! Starting, observing and stopping the host.

use kreflex_e2e::*;

#[test]
fn no_kubeconfig_gets_one_line_with_the_fix() {
    let home = HomeDir::default();
    home.add_rule(Rule::new("all"));

    let output = home.kreflex(&["run", "rules"]).fails_with_line(&["kubeconfig", "--kubeconfig"]);

    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    home.kreflex(&["run", "rules", "--kubeconfig", "absent"]).fails_with_line(&["absent"]);
}

#[test]
fn an_empty_or_missing_directory_gets_one_line() {
    let env = TestEnv::new();
    for dir in ["rules", "absent"] {
        let output = env.kreflex(&["run", dir]).fails_with_line(&[dir]);
        assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    }
    env.check().fails_with_line(&["rules"]);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let home = HomeDir::default();
    home.kreflex(&["run", "rules", "--dryrun"]).exits(2).prints(&["--dry-run"]);
    home.kreflex(&["run", "rules", "--watch-timeout", "soon"]).exits(2).prints(&["soon"]);
}

#[test]
fn the_kubeconfig_and_context_come_from_flags_or_variables() {
    let env = TestEnv::new();
    env.use_kubeconfig(&json!("not a kubeconfig"));
    env.write_home("other", env.cluster.kubeconfig().with(json!({"current-context": "gone"})).to_string());
    env.add_rule(env.rule("all"));

    env.launch().args(&["--kubeconfig", "other"]).finish().fails_with_line(&["gone"]);
    env.launch().args(&["--kubeconfig", "other", "--context", "test"]).start().stop();
    env.launch().env("KUBECONFIG", "other").env("KREFLEX_CONTEXT", "test").start().stop();
}

#[test]
fn an_unreachable_server_is_named_and_waited_for() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let outage = proxy.inject(ALWAYS, |_| true, Fault::Instead(Response::Disconnect));
    env.add_rule(env.rule("all"));
    let host = env.launch().ready();

    let message = host.wait_for_state("all", "Waiting");
    assert!(message.contains("127.0.0.1") && !message.contains('\n'), "{message}");
    assert_eq!(host.get("/healthz").0, 200);

    outage.remove();
    host.wait_for_state("all", "Running");
    env.api.create(config_map("a"));
    env.expect(&host, "all", &["Added a"]);
}

#[test]
fn the_host_is_healthy_at_once_and_ready_after_its_first_list() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let gate = Gate::default();
    proxy.inject(ALWAYS, |request| request.lists("configmaps"), Fault::Block(gate.clone()));
    env.add_rule(env.rule("all"));
    let host = env.launch().spawn();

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
    let env = TestEnv::new();
    env.endpoint.respond_with(|request| Response::status(if request.body.contains("refused") { 400 } else { 503 }));
    let plugin = Plugin::echo("v1").wasm();
    env.write("echo.wasm", &plugin);
    env.add_rule(env.rule("echo").plugin("echo.wasm"));
    let host = env.start();

    for name in ["refused", "stuck-1", "stuck-2"] {
        env.api.create(config_map(name).with(data("private")));
    }

    env.wait_for_dead_letters("echo", 1);
    host.wait_for_queued("echo", 2);
    let status = host.rule("echo");
    assert_eq!(status["state"], "Running");
    assert_eq!(status["deadLetters"], 1);
    assert_eq!(status["plugins"][0]["sha256"], sha256(&plugin));
    assert!(status.text("/plugins/0/path").ends_with("echo.wasm"));
    assert!(!host.get("/status").1.contains("private"));

    let asked = env.control(&["status", "--json"]).succeeds().json();
    for field in ["name", "state", "queued", "deadLetters", "plugins"] {
        assert_eq!(asked["rules"][0][field], status[field]);
    }
    env.control(&["status"]).succeeds().prints(&["echo", "Running"]);
    host.stop();
    env.control(&["status"]).fails_with_line(&["running"]);
}

fn logging_rule(env: &TestEnv) -> Rule {
    env.rule("notes").actions(json!([
        {"log": {"message": "not-logged", "level": "debug"}},
        {"log": {"message": "${object.data.value}", "level": "warn"}},
        forward_event(),
    ]))
}

#[test]
fn json_logs_name_the_rule_the_object_and_the_event() {
    let env = TestEnv::new();
    env.add_rule(logging_rule(&env));
    let host = env.start();

    let text = "noted \"this\"\nand that";
    env.api.create(config_map("a").with(data(text)));

    let event = &env.expect(&host, "notes", &["Added a"])[0];
    let line = host.wait_for_log("noted");
    assert_eq!(line["message"], text);
    assert_eq!(line.text("/level").to_lowercase(), "warn");
    assert_eq!(line["rule"], "notes");
    assert_eq!(line["object"], format!("ConfigMap {}/a", env.namespace));
    assert_eq!(line["event"], event["id"]);
    assert!(host.logs().iter().all(|line| line["timestamp"].is_string() && line["message"] != "not-logged"));
    assert_eq!(host.stop().stdout, "");
}

#[test]
fn by_default_logs_are_text_no_port_opens_and_state_goes_under_home() {
    let env = TestEnv::new();
    env.api.create(config_map("a").with(data("noted\nERROR forged \u{1b}[31m")));
    env.add_rule(logging_rule(&env).every_event());
    let host = Process::spawn(&mut env.command(&["run", "rules"]));

    let event = env.endpoint.wait_for("notes", "Existing a");

    let line = wait_for("the log line", || host.stderr().into_iter().find(|line| line.contains("noted")));
    for part in ["notes", &format!("{}/a", env.namespace), event.text("/id"), "forged"] {
        assert!(line.contains(part), "no {part:?} in {line:?}");
    }
    let log = host.stderr().concat();
    assert!(!log.contains('\u{1b}') && !log.contains("listening"), "{log}");
    assert!(env.path(".local/state/kreflex").is_dir());
    env.kreflex(&["status"]).succeeds().prints(&["notes"]);
}

#[test]
fn sigterm_lets_a_call_in_flight_finish_so_that_it_is_not_repeated() {
    let env = TestEnv::new();
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |_| true);
    env.add_rule(env.rule("all"));
    let host = env.start();
    env.api.create(config_map("a"));
    gate.wait_until_reached();

    host.terminate();
    host.wait_for_log("stopping");
    gate.open();
    host.finish().succeeds();

    let host = env.start();
    env.api.create(config_map("sentinel"));
    env.expect(&host, "all", &["Added a", "Added sentinel"]);
}

#[test]
fn sigterm_does_not_wait_for_ever_on_a_stalled_server_or_endpoint() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.endpoint.respond_in_order([Response::Stall]);
    env.add_rule(env.rule("all").endpoint("sink", json!({"timeout": "1h"})));
    let host = env.start();
    env.api.create(config_map("a"));
    env.endpoint.wait_for_requests(1);
    proxy.stall_watches();

    host.stop();

    env.expect(&env.start(), "all", &["Added a"]);
}
