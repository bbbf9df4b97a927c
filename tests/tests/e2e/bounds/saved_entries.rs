//! Whatever was accepted can be read back, and an entry that cannot costs only itself.

use std::process::Command;

use super::*;

#[test]
fn keys_that_a_json_library_reserves_stay_as_they_are() {
    let env = TestEnv::new();
    let odd = json!({"$serde_json::private::RawValue": "[", "a": {"$serde_json::private::Number": "x"}});
    let group = env.group();
    env.api.install(crd(&group, "Widget", "widgets"));
    let save = json!({"setState": {"key": "k", "value": "${object.spec}"}});
    env.add_rule(
        env.rule("all")
            .watch(json!({"kind": "Widget", "apiVersion": format!("{group}/v1")}))
            .actions(json!([save, forward_event()])),
    );
    env.endpoint.respond_with(|_| Response::status(503));
    let host = env.start();
    env.api.create(object(&format!("{group}/v1"), "Widget", "a").with(json!({"spec": odd})));
    env.endpoint.wait_for_requests(1);
    host.kill();

    env.endpoint.accept_all();

    assert_eq!(env.expect(&env.start(), "all", &["Added a"])[0]["object"]["spec"], odd);
}

#[test]
fn a_damaged_entry_becomes_a_dead_letter_and_the_others_are_delivered() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").delivery(json!({"key": "'one'"})));
    env.endpoint.respond_with(|_| Response::status(503));
    let host = env.start();
    for name in ["first", "damaged", "last"] {
        env.api.create(config_map(name));
    }
    host.wait_for_queued("all", 3);
    host.stop();
    let damage = r#"
import sqlite3, sys
with sqlite3.connect(sys.argv[1]) as db:
    db.execute("UPDATE records SET value = x'ff' WHERE key LIKE 'journal/%' AND instr(value, CAST('damaged' AS BLOB))")
"#;
    Process::run(Command::new("python3").args(["-c", damage]).arg(env.path("state/state.db")), "").succeeds();
    env.endpoint.accept_all();

    let host = env.start();

    env.expect(&host, "all", &["Added first", "Added last"]);
    assert!(env.wait_for_dead_letters("all", 1)[0].text("/error").contains("cannot be decoded"));
    env.control(&["dead", "drop", "--all"]).succeeds();
    assert_eq!(host.rule("all")["deadLetters"], 0);
}
