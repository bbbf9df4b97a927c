//! `/metrics`, the `metric` action, and the alerts and dashboard that read them.

use std::fs;

use kreflex_e2e::*;

use crate::tools::tool;

#[track_caller]
fn wait_for_value(host: &Host, series: &str, condition: impl Fn(f64) -> bool) {
    wait_until(series, || host.metric(series).is_some_and(&condition));
}

#[track_caller]
fn check_with_promtool(home: &HomeDir, page: &str) {
    Process::run(tool("promtool", home).args(["check", "metrics"]), page).succeeds();
}

#[test]
fn every_event_is_counted_by_what_became_of_it() {
    let env = TestEnv::new();
    env.write("pick.wasm", Plugin::echo("v1").matching("wanted").wasm());
    env.add_rule(env.rule("all").filter(json!({"plugin": "pick.wasm"})));
    env.endpoint.respond_in_order([Response::status(503), Response::status(200), Response::status(400)]);
    let host = env.start();

    env.api.create(config_map("other"));
    env.api.create(config_map("wanted-1"));
    wait_for_value(&host, r#"kreflex_events_delivered_total{rule="all"}"#, |count| count == 1.0);
    env.api.create(config_map("wanted-2"));
    env.wait_for_dead_letters("all", 1);
    host.wait_for_queued("all", 0);

    for (series, wanted) in [
        (r#"kreflex_events_received_total{rule="all"}"#, 3.0),
        (r#"kreflex_events_filtered_total{rule="all"}"#, 1.0),
        (r#"kreflex_events_delivered_total{rule="all"}"#, 1.0),
        (r#"kreflex_events_retried_total{rule="all"}"#, 1.0),
        (r#"kreflex_events_dead_total{rule="all"}"#, 1.0),
        (r#"kreflex_actions_total{rule="all"}"#, 1.0),
        (r#"kreflex_dead_letters{rule="all"}"#, 1.0),
        (r#"kreflex_queue_depth{rule="all"}"#, 0.0),
        (r#"kreflex_queue_age_seconds{rule="all"}"#, 0.0),
        (r#"kreflex_rule_state{rule="all",state="Running"}"#, 1.0),
        (r#"kreflex_rule_state{rule="all",state="Failed"}"#, 0.0),
        (r#"kreflex_plugin_call_seconds_count{rule="all",plugin="pick.wasm",export="filter"}"#, 3.0),
    ] {
        assert_eq!(host.metric(series), Some(wanted), "{series}");
    }
    assert!(!host.get("/metrics").1.contains("wanted"), "an object's name became a label");
}

#[test]
fn debounced_events_are_counted_as_merged() {
    let env = TestEnv::new();
    let gate = Gate::default();
    env.endpoint.block_until(&gate, |_| true);
    env.add_rule(env.rule("all").delivery(json!({"debounce": "50ms"})));
    let host = env.start();
    let object = env.api.create(config_map("a"));
    gate.wait_until_reached();

    for n in 1..=3 {
        env.api.patch(&object, data(n));
    }
    host.wait_for_queued("all", 4);
    assert_eq!(host.metric(r#"kreflex_queue_depth{rule="all"}"#), Some(4.0));
    wait_for_value(&host, r#"kreflex_queue_age_seconds{rule="all"}"#, |age| age >= 1.0);
    gate.open();

    env.expect(&host, "all", &["Added a", "Modified a"]);
    assert_eq!(host.metric(r#"kreflex_events_merged_total{rule="all"}"#), Some(2.0));
    assert_eq!(host.metric(r#"kreflex_events_delivered_total{rule="all"}"#), Some(2.0));
}

#[test]
fn silence_grows_while_a_watch_is_refused_and_falls_when_it_works() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(env.rule("all"));
    let host = env.start();
    let series = r#"kreflex_watch_silence_seconds{rule="all",source="ConfigMap"}"#;

    let forbidden = proxy.inject(ALWAYS, Request::is_watch, Fault::status(403, "Forbidden"));
    proxy.close_watches();
    wait_for_value(&host, series, |silence| silence > 3.0);
    assert_eq!(host.metric(r#"kreflex_rule_state{rule="all",state="Waiting"}"#), Some(1.0));
    forbidden.remove();

    wait_until("the silence to end", || {
        env.api.create(config_map(&format!("c{}", fastrand::u64(..))));
        host.metric(series).unwrap() < 3.0
    });
}

#[test]
fn counts_outlast_a_reload_and_go_with_the_rule() {
    let env = TestEnv::new();
    let counting = env.rule("brief").actions(json!([{"metric": {"name": "seen", "value": 1}}]));
    let own = r#"kreflex_events_received_total{rule="brief"}"#;
    let custom = r#"kreflex_custom_seen_total{rule="brief"}"#;
    env.add_rule(counting.clone());
    env.add_rule(env.rule("lasting"));
    let host = env.launch().args(&["--forget-after", "1s"]).start();
    env.api.create(config_map("a"));
    wait_for_value(&host, custom, |count| count == 1.0);

    env.add_rule(counting.clone().cel("1 +"));
    wait_for_value(&host, r#"kreflex_reloads_total{rule="brief",result="failure"}"#, |count| count == 1.0);
    env.add_rule(counting.clone().cel("true"));
    wait_for_value(&host, r#"kreflex_reloads_total{rule="brief",result="success"}"#, |count| count == 1.0);
    assert_eq!((host.metric(own), host.metric(custom)), (Some(1.0), Some(1.0)));

    env.remove("brief.yaml");
    host.wait_for_log("rule removed");
    let page = host.get("/metrics").1;
    assert!(!page.contains("brief") && page.contains("lasting"), "{page}");
    env.add_rule(counting);
    host.wait_for_state("brief", "Running");
    assert_eq!((host.metric(own), host.metric(custom)), (Some(0.0), None));
}

#[test]
fn the_metric_action_makes_series_and_label_values_stay_text() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").actions(json!([
        {"metric": {"name": "changes", "value": 2, "labels": {"text": "${object.data.value}"}}},
        {"metric": {"name": "level", "kind": "gauge", "value": -1.5}},
        {"metric": {"name": "size_bytes", "kind": "histogram", "value": "${size(object.metadata.name)}"}},
    ])));
    let host = env.start();

    for name in ["a", "bcde"] {
        env.api.create(config_map(name).with(data("x\"} 1\nup{a=\"\\")));
    }

    wait_for_value(&host, r#"kreflex_custom_size_bytes_sum{rule="all"}"#, |sum| sum == 5.0);
    assert_eq!(host.metric(r#"kreflex_custom_changes_total{rule="all",text="x\"} 1\nup{a=\"\\"}"#), Some(4.0));
    assert_eq!(host.metric(r#"kreflex_custom_level{rule="all"}"#), Some(-1.5));
    check_with_promtool(&env, &host.get("/metrics").1);
}

#[test]
fn a_rule_at_its_bound_of_series_drops_values_and_goes_on() {
    let env = TestEnv::new();
    let wide = |n: usize| json!({"metric": {"name": "wide", "value": 1, "labels": {"n": n.to_string()}}});
    env.write("first.wasm", Plugin::acting((0..600).map(wide).collect()).wasm());
    env.write("second.wasm", Plugin::acting((600..1005).map(wide).collect()).wasm());
    let forward = json!({"actions": [forward_event()]});
    env.add_rule(env.rule("all").plugin("first.wasm").then(json!({"plugin": "second.wasm"})).then(forward));
    let host = env.start();

    env.api.create(config_map("a"));

    env.expect(&host, "all", &["Added a"]);
    assert_eq!(host.get("/metrics").1.matches("kreflex_custom_wide_total{").count(), 1000);
    assert_eq!(host.metric(r#"kreflex_metric_values_dropped_total{rule="all"}"#), Some(5.0));
    host.wait_for_log("use labels with fewer values");
}

#[test]
fn a_bad_metric_refuses_the_whole_outcome() {
    let home = HomeDir::default();
    let actions = json!([{"log": {"message": "first"}}, {"metric": {"name": "my-metric", "value": 1}}]);
    home.add_rule(Rule::new("all").actions(actions));

    let output = home.replay(&[json!({"type": "Added", "object": config_map("a")})]);

    assert_eq!(output.exits(1).prints(&["`my-metric` is not a metric name"]).stdout, "");
}

#[test]
fn the_alerts_the_dashboard_and_the_docs_name_the_metrics_that_exist() {
    let env = TestEnv::new();
    env.write("echo.wasm", Plugin::echo("v1").wasm());
    env.add_rule(env.rule("all").filter(json!({"plugin": "echo.wasm"})).plugin("echo.wasm"));
    // A replica serves all that a single host does, and more.
    let nats = Nats::single();
    env.use_nats(&nats);
    let page = env.start().get("/metrics").1;
    check_with_promtool(&env, &page);
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let names = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("kreflex_")).map(str::to_owned).collect()
    };

    let served = names(&page);
    let documented = names(&read("docs/observing.md"));
    for file in ["alerts.yaml", "dashboard.json"] {
        let used = names(&read(&format!("deploy/helm/kreflex/files/{file}")));
        assert!(!used.is_empty());
        for name in &used {
            assert!(served.contains(name), "{file} names {name}");
        }
    }
    for name in page.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names) {
        assert!(documented.contains(&name), "the docs lack {name}");
    }
}

#[test]
fn the_queries_of_the_dashboard_parse() {
    let home = HomeDir::default();
    let text = fs::read_to_string(repository().join("deploy/helm/kreflex/files/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text.replace("$__rate_interval", "5m")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<_> =
        targets.enumerate().map(|(n, target)| json!({"record": format!("query{n}"), "expr": target["expr"]})).collect();
    let file = home.write_home("queries.json", json!({"groups": [{"name": "all", "rules": rules}]}).to_string());

    let checked = Process::run(tool("promtool", &home).args(["check", "rules"]).arg(file), "");

    checked.succeeds().prints(&[&format!("{} rules found", rules.len())]);
}
