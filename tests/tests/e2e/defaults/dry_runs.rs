//! Trying a rule out leaves nothing behind.

use rustix::process::Signal;

use super::*;

#[test]
fn a_dry_run_sends_only_the_queries_that_change_nothing() {
    let env = TestEnv::new();
    for method in ["get", "post"] {
        let plugin = Plugin::acting(json!([])).querying(json!({"http": {"endpoint": "sink", "method": method}}));
        env.write(&format!("{method}.wasm"), plugin.wasm());
        let rule = env.rule(method).endpoint("sink", json!({"queryMethods": ["GET", "POST"]}));
        env.add_rule(rule.plugin(&format!("{method}.wasm")));
    }
    let host = env.launch().args(&["--dry-run"]).start();

    env.api.create(config_map("a"));

    host.wait_for_log("a dry run sends no POST query");
    let methods: Vec<_> = env.endpoint.wait_for_requests(1).into_iter().map(|request| request.method).collect();
    assert_eq!(methods, ["GET"]);
}

#[test]
fn dev_takes_off_the_finalizers_that_it_has_added_and_no_others() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").every_event().spec(json!({"finalizer": true})));
    let finalizers = json!(["kreflex.dev/all"]);
    let of_a_host = env.api.create(config_map("theirs").with(json!({"metadata": {"finalizers": finalizers}})));
    let of_dev = env.api.create(config_map("ours"));
    let dev = Process::spawn(&mut env.command(&["dev", "rules", "--apply"]));
    env.endpoint.wait_for("all", "Existing theirs");
    env.endpoint.wait_for("all", "Existing ours");
    assert_eq!(env.api.wait_for(&of_dev)["metadata"]["finalizers"], finalizers);

    dev.signal(Signal::INT);
    dev.finish().succeeds();

    assert_eq!(env.api.wait_for(&of_dev)["metadata"]["finalizers"], Value::Null);
    assert_eq!(env.api.get(&of_a_host), Some(of_a_host));
}
