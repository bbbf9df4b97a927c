//! `kreflex dead`: events that were given up on can be seen, retried and dropped.

use kreflex_e2e::*;

#[test]
fn a_dead_letter_outlasts_a_crash_and_is_retried_with_the_mended_plugin() {
    let world = World::new();
    world.write("p.wasm", Plugin::echo("v1").on_poison(Misdeed::Trap).wasm());
    world.add_rule(world.rule("echo").plugin("p.wasm"));
    let host = world.start();
    world.api.create(config_map(POISON).with(data("payload")));
    let letter = world.wait_for_dead_letters("echo", 1).remove(0);
    let id = letter.text("/id");
    assert_eq!(letter["type"], "Added");
    assert_eq!(letter["object"], format!("ConfigMap {}/poison", world.namespace));
    assert!(letter.text("/time").ends_with('Z'));
    host.kill();

    let host = world.start();
    assert_eq!(world.wait_for_dead_letters("echo", 1)[0]["id"], id);
    assert_eq!(host.rule("echo")["deadLetters"], 1);
    world.control(&["dead", "list"]).succeeds().says(&[id, "echo", POISON]);
    let shown = world.control(&["dead", "show", id]).succeeds().json();
    assert!(shown.to_string().contains("payload"), "{shown}");

    let mended = Plugin::echo("v2").wasm();
    world.write("p.wasm", &mended);
    host.wait_for_plugin("echo", &mended);
    world.control(&["dead", "retry", id]).succeeds();

    assert_eq!(world.expect(&host, "echo", &["Added poison"])[0]["object"]["data"]["value"], "payload");
    world.wait_for_dead_letters("echo", 0);
    assert_eq!(host.rule("echo")["deadLetters"], 0);
}

#[test]
fn a_retry_asks_the_plugin_again_and_skips_finished_actions() {
    let world = World::new();
    world.sink.answer(|request| Reply::status(if request.target == "/wrong" { 404 } else { 200 }));
    world.write("p.wasm", Plugin::calling(&["/done", "/wrong"]).wasm());
    world.add_rule(world.rule("steps").plugin("p.wasm"));
    let host = world.start();
    world.api.create(config_map("a"));
    world.wait_for_dead_letters("steps", 1);

    let mended = Plugin::calling(&["/new", "/done", "/right"]).wasm();
    world.write("p.wasm", &mended);
    host.wait_for_plugin("steps", &mended);
    world.control(&["dead", "retry", "--all"]).succeeds();

    let requests = world.sink.wait_for_requests(4);
    assert_eq!(Vec::from_iter(requests.iter().map(Request::path)), ["/done", "/wrong", "/new", "/right"]);
}

#[test]
fn an_event_that_died_in_a_filter_is_filtered_when_it_is_retried() {
    let world = World::new();
    world.add_rule(world.rule("picky").cel("object.data.value == '1'"));
    let host = world.start();
    world.api.create(config_map("unwanted"));
    world.api.create(config_map("wanted"));
    world.wait_for_dead_letters("picky", 2);
    host.stop();

    world.add_rule(world.rule("picky").cel("object.metadata.name == 'wanted'"));
    let host = world.start();
    world.control(&["dead", "retry", "--all"]).succeeds();

    world.expect(&host, "picky", &["Added wanted"]);
    world.wait_for_dead_letters("picky", 0);
}

#[test]
fn retry_and_drop_touch_only_what_they_are_told_to() {
    let world = World::new();
    world.sink.answer(|_| Reply::status(400));
    world.add_rule(world.rule("one"));
    world.add_rule(world.rule("two"));
    let host = world.start();
    world.api.create(config_map("a"));
    world.api.create(config_map("b"));
    let letters = world.wait_for_dead_letters("one", 2);
    world.wait_for_dead_letters("two", 2);

    let of_a = letters.iter().find(|letter| letter.text("/object").ends_with("/a")).unwrap();
    world.control(&["dead", "drop", of_a.text("/id")]).succeeds();
    for command in ["show", "retry", "drop"] {
        world.control(&["dead", command, of_a.text("/id")]).fails_with_line(&[of_a.text("/id")]);
    }
    world.control(&["dead", "drop"]).exits(2);

    world.sink.accept_all();
    world.control(&["dead", "retry", "--all", "--rule", "one"]).succeeds();
    world.expect(&host, "one", &["Added b"]);
    world.wait_for_dead_letters("two", 2);

    world.control(&["dead", "drop", "--all"]).succeeds();
    assert_eq!(world.control(&["dead", "list", "--json"]).succeeds().json(), json!([]));
    assert_eq!(world.sink.accepted(), 1);
}
