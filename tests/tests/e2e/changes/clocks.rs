//! The wall clock is set back. Only Linux lets a test do that to one process.
#![cfg(target_os = "linux")]

use super::*;

#[test]
fn rates_and_backoffs_do_not_wait_for_the_clock_to_catch_up() {
    let env = TestEnv::new();
    let start = || env.launch().with_clock_step(&env, -3600).start();
    env.add_rule(env.rule("all").delivery(json!({"rateLimit": "1/s", "backoff": "2s", "maxBackoff": "2s"})));
    env.endpoint.respond_with(|_| Response::status(503));
    let host = start();
    env.api.create(config_map("a"));
    env.endpoint.wait_for_requests(1);

    env.write_home("stepped", "");
    env.endpoint.wait_for_requests(2);
    host.stop();
    env.endpoint.accept_all();

    env.expect(&start(), "all", &["Added a"]);
}
