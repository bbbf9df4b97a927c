//! `kreflex dead`: dead letters can be listed, retried and dropped.

use kreflex_e2e::*;

#[test]
fn a_dead_letter_outlasts_a_crash_and_is_retried_with_the_fixed_plugin() {
    let env = TestEnv::new();
    env.write("p.wasm", Plugin::echo("v1").on_poison(Misbehaviour::Trap).wasm());
    env.add_rule(env.rule("echo").plugin("p.wasm"));
    let host = env.start();
    env.api.create(config_map(POISON).with(data("payload")));
    let letter = env.wait_for_dead_letters("echo", 1).remove(0);
    let id = letter.text("/id");
    assert_eq!(letter["type"], "Added");
    assert_eq!(letter["object"], format!("ConfigMap {}/poison", env.namespace));
    assert!(letter.text("/time").ends_with('Z'));
    host.kill();

    let host = env.start();
    assert_eq!(env.wait_for_dead_letters("echo", 1)[0]["id"], id);
    assert_eq!(host.rule("echo")["deadLetters"], 1);
    env.control(&["dead", "list"]).succeeds().prints(&[id, "echo", POISON]);
    let shown = env.control(&["dead", "show", id]).succeeds().json();
    assert!(shown.to_string().contains("payload"), "{shown}");

    let fixed = Plugin::echo("v2").wasm();
    env.write("p.wasm", &fixed);
    host.wait_for_plugin("echo", &fixed);
    env.control(&["dead", "retry", id]).succeeds();

    assert_eq!(env.expect(&host, "echo", &["Added poison"])[0]["object"]["data"]["value"], "payload");
    env.wait_for_dead_letters("echo", 0);
    assert_eq!(host.rule("echo")["deadLetters"], 0);
}

#[test]
fn a_retry_calls_the_plugin_again_and_skips_finished_actions() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|request| Response::status(if request.target == "/wrong" { 404 } else { 200 }));
    env.write("p.wasm", Plugin::calling(&["/done", "/wrong"]).wasm());
    env.add_rule(env.rule("steps").plugin("p.wasm"));
    let host = env.start();
    env.api.create(config_map("a"));
    env.wait_for_dead_letters("steps", 1);

    let fixed = Plugin::calling(&["/new", "/done", "/right"]).wasm();
    env.write("p.wasm", &fixed);
    host.wait_for_plugin("steps", &fixed);
    env.control(&["dead", "retry", "--all"]).succeeds();

    let requests = env.endpoint.wait_for_requests(4);
    assert_eq!(Vec::from_iter(requests.iter().map(Request::path)), ["/done", "/wrong", "/new", "/right"]);
}

#[test]
fn an_event_dead_lettered_by_a_filter_is_filtered_when_it_is_retried() {
    let env = TestEnv::new();
    env.add_rule(env.rule("picky").cel("object.data.value == '1'"));
    let host = env.start();
    env.api.create(config_map("unwanted"));
    env.api.create(config_map("wanted"));
    env.wait_for_dead_letters("picky", 2);
    host.stop();

    env.add_rule(env.rule("picky").cel("object.metadata.name == 'wanted'"));
    let host = env.start();
    env.control(&["dead", "retry", "--all"]).succeeds();

    env.expect(&host, "picky", &["Added wanted"]);
    env.wait_for_dead_letters("picky", 0);
}

#[test]
fn retry_and_drop_touch_only_what_they_are_told_to() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|_| Response::status(400));
    env.add_rule(env.rule("one"));
    env.add_rule(env.rule("two"));
    let host = env.start();
    env.api.create(config_map("a"));
    env.api.create(config_map("b"));
    let letters = env.wait_for_dead_letters("one", 2);
    env.wait_for_dead_letters("two", 2);

    let of_a = letters.iter().find(|letter| letter.text("/object").ends_with("/a")).unwrap();
    env.control(&["dead", "drop", of_a.text("/id")]).succeeds();
    for command in ["show", "retry", "drop"] {
        env.control(&["dead", command, of_a.text("/id")]).fails_with_line(&[of_a.text("/id")]);
    }
    env.control(&["dead", "drop"]).exits(2);

    env.endpoint.accept_all();
    env.control(&["dead", "retry", "--all", "--rule", "one"]).succeeds();
    env.expect(&host, "one", &["Added b"]);
    env.wait_for_dead_letters("two", 2);

    env.control(&["dead", "drop", "--all"]).succeeds();
    assert_eq!(env.control(&["dead", "list", "--json"]).succeeds().json(), json!([]));
    assert_eq!(env.endpoint.accepted(), 1);
}
