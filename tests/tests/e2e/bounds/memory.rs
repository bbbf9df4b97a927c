//! `--memory-limit`, first lists and open files. The benchmark measures the memory itself.

use std::time::Duration;

use super::*;

#[test]
fn calls_that_need_more_than_the_memory_limit_together_all_finish() {
    let env = TestEnv::new();
    for n in 0..20 {
        env.api.create(
            service_account(&format!("s{n}")).with(json!({"metadata": {"annotations": {"a": "x".repeat(100_000)}}})),
        );
    }
    let list = json!({"list": {"apiVersion": "v1", "kind": "ServiceAccount"}});
    let allow = json!({"kind": "ServiceAccount", "verbs": ["list"], "namespaces": [env.namespace]});
    for form in Form::ALL {
        let report = json!({"http": {"endpoint": "sink", "body": EVENT}});
        let plugin = Plugin::acting(json!([report])).form(form).on_poison(Misbehaviour::Grow(8));
        let plugin = if form.name() == "command" { plugin } else { plugin.querying(list.clone()) };
        env.write(&format!("{}.wasm", form.name()), plugin.wasm());
        env.add_rule(env.rule(form.name()).plugin(&format!("{}.wasm", form.name())).allow(allow.clone()));
    }
    let host = env.launch().args(&["--memory-limit", "32Mi"]).start();

    let names: Vec<_> = (0..20).map(|n| env.api.create(config_map(&format!("{POISON}-{n}")))).collect();

    let wanted: Vec<_> = names.iter().map(|object| format!("Added {}", object.name())).collect();
    for form in Form::ALL {
        assert!(env.expect(&host, form.name(), &wanted).iter().all(|event| event["attempt"] == 1));
    }
}

#[test]
fn no_plugin_instance_is_larger_than_the_memory_limit() {
    let env = TestEnv::new();
    env.write("p.wasm", Plugin::echo("1").on_poison(Misbehaviour::Grow(40)).wasm());
    env.add_rule(env.rule("greedy").plugin("p.wasm"));
    let _host = env.launch().args(&["--memory-limit", "32Mi"]).start();

    env.api.create(config_map(POISON));

    assert!(env.wait_for_dead_letters("greedy", 1)[0].text("/error").contains("--memory-limit"));
    env.launch().args(&["--memory-limit", "1Mi"]).finish().exits(2).prints(&["16Mi"]);
}

#[test]
fn a_list_of_large_objects_asks_for_few_at_a_time() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    let wanted: Vec<_> = (0..30)
        .map(|n| format!("Existing {}", env.api.create(config_map(&format!("c{n}")).with(bulk(n))).name()))
        .collect();
    env.add_rule(brief(&env, "all").every_event());

    env.expect(&env.launch().args(&["--memory-limit", "64Mi"]).start(), "all", &wanted);

    let lists = proxy.requests().into_iter().filter(|request| request.lists("configmaps"));
    let limits: Vec<usize> = lists.map(|request| request.parameter("limit").unwrap().parse().unwrap()).collect();
    assert!(limits[0] <= 8 && limits[1..].iter().all(|limit| *limit <= 2), "{limits:?}");
}

#[test]
fn only_a_few_first_lists_run_at_once() {
    let env = TestEnv::new();
    let (proxy, gate) = (env.proxy(), Gate::default());
    let lists = proxy.inject(ALWAYS, |request| request.lists("configmaps"), Fault::Block(gate.clone()));
    for n in 0..20 {
        env.add_rule(env.rule(&format!("r{n}")).watch(json!({"labelSelector": format!("label-{n}")})));
    }
    let host = env.launch().spawn();

    lists.wait_for_hits(4);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(lists.hits(), 4);

    gate.open();
    wait_until("every rule to run", || host.rules().iter().all(|rule| rule["state"] == "Running"));
}

#[test]
fn the_soft_limit_on_open_files_is_raised_and_the_hard_one_refuses_only_the_rule_that_exceeds_it() {
    let env = TestEnv::new();
    let watching = |name: &str, count| {
        let namespaces: Vec<_> = (0..count).map(|n| format!("{}-{name}-{n}", env.namespace)).collect();
        env.rule(name).watch(json!({"namespaces": namespaces}))
    };
    env.add_rule(watching("fits", 80));
    env.add_rule(watching("too-wide", 300));
    env.add_rule(plain(&env));

    let host = env.launch().open_files_limit(64, 256).ready();

    host.wait_for_state("fits", "Running");
    let refusal = host.wait_for_state("too-wide", "Waiting");
    assert!(["300 more watches", "256 open files", "ulimit"].iter().all(|words| refusal.contains(words)), "{refusal}");
    probe_plain(&env, "a");
    env.add_rule(watching("too-wide", 3));
    host.wait_for_state("too-wide", "Running");
}
