//! `kreflex run --configmaps`

use super::*;

const UNREAD: &str = "(ConfigMaps)";

fn launch(env: &TestEnv) -> Launch {
    env.launch_with(&["--configmaps", SELECTOR, "--state", "state"])
}

fn env_in_own_namespace() -> TestEnv {
    let env = TestEnv::new();
    use_own_namespace(&env, env.cluster.kubeconfig());
    env
}

fn config_map_with(name: &str, rule: Rule) -> Value {
    config_map(name).with(label("kreflex.dev/rules", "true")).with(json!({"data": {"rule.yaml": rule.to_string()}}))
}

#[track_caller]
fn wait_for_event(env: &TestEnv, text: &str) -> Value {
    wait_for(&format!("an Event that says {text}"), || {
        env.api.list("v1", "Event").into_iter().find(|event| event.text("/message").contains(text))
    })
}

#[test]
fn a_pack_is_loaded_updated_and_removed_and_old_parts_do_no_harm() {
    let env = env_in_own_namespace();
    let host = launch(&env).start();
    assert!(names(&host).is_empty());

    for (version, size, maps) in [("v1", 2_500_000, 3), ("v2", 1_500_000, 2), ("v3", 10, 1), ("v1", 2_500_000, 3)] {
        let plugin = heavy_echo(version, size);
        let manifests = pack_echo(&env, &plugin);
        assert_eq!(manifests.len(), maps);
        apply(&env, &manifests.concat());
        host.wait_for_plugin("echo", &plugin);
        assert_eq!(env.echo_version("ServiceAccount"), version);
    }

    env.api.delete(&config_map("demo"));
    wait_until("the rule to vanish", || names(&host).is_empty());
}

#[test]
fn half_an_update_never_loads_in_either_order() {
    let env = env_in_own_namespace();
    let plugins = ["v1", "v2", "v3"].map(|version| heavy_echo(version, 1_500_000));
    let packs = plugins.each_ref().map(|plugin| pack_echo(&env, plugin));
    apply(&env, &packs[0].concat());
    let host = launch(&env).start();

    for (next, [first, second]) in [(1, [0, 1]), (2, [1, 0])] {
        apply(&env, &packs[next][first]);
        assert!(host.wait_for_state("echo", "Degraded").contains("part 1 of 2"));
        assert_eq!(env.echo_version("ServiceAccount"), format!("v{next}"));
        apply(&env, &packs[next][second]);
        host.wait_for_plugin("echo", &plugins[next]);
    }
}

#[test]
fn kubectl_create_configmap_is_enough() {
    let env = env_in_own_namespace();
    env.write_home("source/echo.wasm", echo("v1"));
    env.write_home("source/echo.yaml", rule(&env, "echo").plugin("echo.wasm").to_string());
    let host = launch(&env).start();

    kubectl(&env, &["create", "configmap", "plain", "--from-file", "source"], "").succeeds();
    kubectl(&env, &["label", "configmap", "plain", SELECTOR], "").succeeds();

    host.wait_for_plugin("echo", &echo("v1"));
    assert_eq!(env.echo_version("ServiceAccount"), "v1");
    env.api.create(config_map_with("borrower", rule(&env, "borrower").plugin("../plain/echo.wasm")));
    host.wait_for_plugin("borrower", &echo("v1"));
}

#[test]
fn only_selected_config_maps_of_its_own_namespace_join_the_directory() {
    let env = env_in_own_namespace();
    env.add_rule(rule(&env, "local"));
    env.other_namespace("other").create(config_map_with("foreign", rule(&env, "foreign")));
    env.api.create(config_map_with("unlabelled", rule(&env, "unlabelled")).with(label("kreflex.dev/rules", "no")));
    let selected = env.api.create(config_map_with("selected", rule(&env, "selected")));
    env.api.create(config_map("misnamed").with(label("kreflex.dev/rules", "true")).with(data("kind: Rule")));

    let host = env.launch().args(&["--configmaps", SELECTOR]).start();
    assert_eq!(names(&host), ["local", "selected"]);
    host.wait_for_log("the ConfigMap misnamed holds no rules");

    env.api.patch(&selected, label("kreflex.dev/rules", "no"));
    wait_until("the rule to vanish", || names(&host) == ["local"]);
    env.api.create(config_map_with("twin", rule(&env, "local")));
    assert!(host.wait_for_state("local", "Degraded").contains("configmap:twin/rule.yaml"));
}

#[test]
fn load_results_are_events_on_the_config_map() {
    let env = env_in_own_namespace();
    apply(&env, &pack_echo(&env, &echo("v1")).concat());
    let _host = launch(&env).start();
    let map = env.api.get(&config_map("demo")).unwrap();

    let loaded = wait_for_event(&env, &format!("rule echo is loaded, echo.wasm is sha256:{:.12}", sha256(&echo("v1"))));
    assert_eq!([&loaded["type"], &loaded["reason"]], ["Normal", "Loaded"]);
    assert_eq!(loaded["involvedObject"]["uid"], map["metadata"]["uid"]);

    let misspelt = rule(&env, "echo").watch(json!({"nmes": []})).to_string();
    env.api.patch(&map, json!({"data": {"demo_echo.yaml": misspelt}}));
    let failed = wait_for_event(&env, "did you mean `names`?");
    assert_eq!([&failed["type"], &failed["reason"]], ["Warning", "LoadFailed"]);

    env.api.patch(&map, json!({"data": {"more.yaml": "apiVersion: kreflex.dev/v1\n\t["}}));
    wait_for_event(&env, "a rule cannot load: configmap:demo/more.yaml");
    assert_eq!(env.api.list("v1", "Event").len(), 3);
    kubectl(&env, &["describe", "configmap", "demo"], "").prints(&["Loaded", "goes on with its last good version"]);
}

#[test]
fn a_dry_run_records_no_events() {
    let env = env_in_own_namespace();
    env.api.create(config_map_with("a", rule(&env, "a")));
    let host = launch(&env).args(&["--dry-run"]).start();

    env.api.create(service_account("probe"));
    wait_until("the action to be printed", || !host.process.stdout().is_empty());

    assert_eq!(env.api.list("v1", "Event"), [] as [Value; 0]);
}

#[test]
fn each_missing_verb_is_named_and_granting_it_is_enough() {
    let env = TestEnv::new();
    let user = User::new(&env.api, "host");
    user.grant(&["list", "watch"], "serviceaccounts");
    use_own_namespace(&env, env.cluster.kubeconfig_with(&user.token()));
    env.api.create(config_map_with("a", rule(&env, "a")));
    let host = launch(&env).spawn();
    let lacks = |verb: &str| host.rule(UNREAD)["message"].to_string().contains(&format!("may not `{verb}` configmaps"));

    wait_until("list to be missed", || lacks("list"));
    assert_eq!([host.get("/healthz").0, host.get("/readyz").0], [200, 503]);

    user.grant(&["list"], "configmaps");
    wait_until("watch to be missed", || lacks("watch"));
    host.wait_for_state("a", "Running");
    host.wait_for_log("may not `create` events");

    user.grant(&["watch"], "configmaps");
    user.grant(&["create"], "events");
    wait_until("the error to clear", || names(&host) == ["a"]);
    wait_for_event(&env, "rule a is loaded");
    assert_eq!(host.logs_with("may not `watch`").len(), 1);
}

#[test]
fn no_rule_vanishes_because_the_config_maps_cannot_be_read() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    use_own_namespace(&env, proxy.kubeconfig());
    proxy.set_page_size(1);
    for name in ["a", "b"] {
        env.api.create(config_map_with(name, rule(&env, name)));
    }
    let forgetting_at_once = || launch(&env).args(&["--forget-after", "1ms"]);
    let host = forgetting_at_once().start();

    // The first page arrives and the second does not.
    let is_cut = |request: &Request| {
        request.path().ends_with("/configmaps") && (request.is_watch() || request.parameter("continue").is_some())
    };
    let fault = proxy.inject(ALWAYS, is_cut, Fault::status(503, "ServiceUnavailable"));
    proxy.close_watches();
    fault.wait_for_hits(3);
    host.wait_for_state(UNREAD, "Waiting");
    env.api.create(service_account("during"));
    env.expect(&host, "b", &["Added during"]);
    host.stop();

    env.api.create(service_account("between"));
    let host = forgetting_at_once().spawn();
    fault.wait_for_hits(fault.hits() + 2);
    assert_eq!(host.get("/readyz").0, 503);
    fault.remove();
    env.expect(&host, "b", &["Added during", "Added between"]);
    assert_eq!(host.logs_with("vanished"), [] as [Value; 0]);
}

#[test]
fn run_needs_a_directory_or_a_real_selector() {
    let home = HomeDir::default();
    home.kreflex(&["run"]).exits(2).prints(&["<DIR>"]);
    home.kreflex(&["run", "--configmaps", ""]).exits(2).prints(&["every ConfigMap"]);
    home.kreflex(&["run", "missing", "--configmaps", SELECTOR]).fails_with_line(&["cannot read the rules directory"]);
}
