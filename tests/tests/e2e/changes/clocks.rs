//! The wall clock is set back. Only Linux lets a test do that to one process.
#![cfg(target_os = "linux")]

use std::process::Command;

use super::*;

/// Takes an hour off the wall clock while the file `stepped` exists.
const SHIM: &str = r#"
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    long result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && !access("stepped", F_OK)) now->tv_sec -= 3600;
    return result;
}
"#;

#[test]
fn rates_and_backoffs_do_not_wait_for_the_clock_to_catch_up() {
    let env = TestEnv::new();
    let source = env.write_home("shim.c", SHIM);
    let shim = env.path("shim.so");
    Process::run(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&shim, &source]), "").succeeds();
    let start = || env.launch().env("LD_PRELOAD", &shim).start();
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
