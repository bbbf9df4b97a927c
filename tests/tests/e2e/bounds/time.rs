//! Slow expressions, slow compiles, and folders that cannot be scanned.

use super::*;

/// Compares every value with every other.
const QUADRATIC: &str = "object.data.all(a, object.data.exists(b, object.data[a] != object.data[b]) || true)";

fn with_keys(name: &str, count: usize) -> Value {
    let data: serde_json::Map<_, _> = (0..count).map(|n| (format!("k{n}"), json!("v"))).collect();
    config_map(name).with(json!({"data": data}))
}

#[test]
fn an_expression_stops_at_the_limit_wherever_it_comes_from() {
    let env = TestEnv::new();
    let in_response = json!({"http": {"endpoint": "sink",
        "successWhen": "cel.bind(l, lists.range(9999), l.all(a, l.all(b, l.all(c, true))))"}});
    env.write("p.wasm", Plugin::acting(json!([in_response])).wasm());
    let rules = [
        env.rule("filter").cel(QUADRATIC),
        env.rule("key").delivery(json!({"key": QUADRATIC})),
        env.rule("action").actions(json!([{"log": {"message": format!("${{{QUADRATIC}}}")}}])),
        env.rule("plugin").plugin("p.wasm"),
    ];
    for rule in &rules {
        env.add_rule(rule.clone().spec(json!({"limits": {"timeout": "200ms"}})).delivery(json!({"attempts": 1})));
    }
    let _host = env.start();

    env.api.create(with_keys("big", 20_000));

    for rule in &rules {
        let letter = &env.wait_for_dead_letters(rule.name(), 1)[0];
        assert!(letter.text("/error").contains("longer than its limit of 200ms"), "{letter}");
    }
}

#[test]
fn other_rules_and_the_health_check_go_on_while_an_expression_runs() {
    let env = TestEnv::new();
    env.add_rule(env.rule("slow").cel(QUADRATIC).spec(json!({"limits": {"timeout": "10m"}})));
    env.add_rule(plain(&env));
    let host = env.start();
    env.api.create(with_keys("big", 20_000));
    host.wait_for_queued("slow", 1);

    probe_plain(&env, "a");
    assert_eq!(host.get("/healthz").0, 200);
    env.api.create(with_keys("small", 2));
    env.endpoint.wait_for("slow", "Added small");
    host.wait_for_queued("slow", 1);
}

#[test]
fn events_keep_the_order_of_a_key_that_is_slow_for_some() {
    let env = TestEnv::new();
    let key = "object.data.all(k, k.size() > 0) ? 'one' : 'other'";
    env.add_rule(brief(&env, "all").delivery(json!({"key": key})));
    let host = env.start();

    let names = ["big-1", "small-2", "small-3", "big-4", "small-5"];
    for name in names {
        env.api.create(with_keys(name, if name.starts_with("big") { 30_000 } else { 1 }));
    }

    let wanted = names.map(|name| format!("Added {name}"));
    env.expect(&host, "all", &wanted);
    assert_eq!(env.endpoint.events("all").iter().map(summary).collect::<Vec<_>>(), wanted);
}

#[test]
fn a_rule_gets_its_events_while_another_compiles() {
    let env = TestEnv::new();
    env.add_rule(plain(&env));
    env.start().stop();
    let step = "(if (local.get 0) (then (i32.store (local.get 0) (call 0 (i32.load (local.get 0))))))".repeat(100);
    let functions = format!("(func (param i32) (result i32) {step} (local.get 0))").repeat(4000);
    env.write("big.wasm", wat::parse_str(format!("(module (memory 1) {functions})")).unwrap());
    env.add_rule(env.rule("compiling").plugin("big.wasm"));
    env.api.create(service_account("a"));

    let host = env.launch().spawn();

    env.endpoint.wait_for("plain", "Added a");
    assert_eq!(host.rule("compiling")["message"], "starting");
}

#[test]
fn a_folder_that_cannot_be_scanned_shows_in_the_status() {
    let env = TestEnv::new();
    env.add_rule(plain(&env));
    let host = env.start();

    std::fs::create_dir_all(env.path(&format!("rules/{}", "d/".repeat(20)))).unwrap();
    wait_until("the error", || host.rules().iter().any(|rule| rule.text("/message").contains("directories deep")));
    env.add_rule(env.rule("new"));
    host.wait_for_state("new", "Running");

    std::fs::rename(env.path("rules"), env.path("moved")).unwrap();
    assert!(host.wait_for_state("plain", "Degraded").contains("cannot read the rules directory"));
    probe_plain(&env, "a");

    std::fs::remove_dir_all(env.path("moved/d")).unwrap();
    std::fs::rename(env.path("moved"), env.path("rules")).unwrap();
    wait_until("all to be well", || host.rules().iter().all(|rule| rule["state"] == "Running"));
}
