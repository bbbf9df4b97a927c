//! `kreflex run --configmaps`

use super::*;

const UNREAD: &str = "(ConfigMaps)";

fn launch(world: &World) -> Launch {
    world.launch_with(&["--configmaps", SELECTOR, "--state", "state"])
}

fn at_home() -> World {
    let world = World::new();
    settle_in(&world, world.cluster.kubeconfig());
    world
}

fn holding(name: &str, rule: Rule) -> Value {
    config_map(name).with(label("kreflex.dev/rules", "true")).with(json!({"data": {"rule.yaml": rule.to_string()}}))
}

#[track_caller]
fn wait_for_event(world: &World, text: &str) -> Value {
    wait_for(&format!("an Event that says {text}"), || {
        world.api.list("v1", "Event").into_iter().find(|event| event.text("/message").contains(text))
    })
}

#[test]
fn a_pack_is_loaded_updated_and_removed_and_old_parts_do_no_harm() {
    let world = at_home();
    let host = launch(&world).start();
    assert!(names(&host).is_empty());

    for (version, size, maps) in [("v1", 2_500_000, 3), ("v2", 1_500_000, 2), ("v3", 10, 1), ("v1", 2_500_000, 3)] {
        let plugin = heavy_echo(version, size);
        let manifests = pack_echo(&world, &plugin);
        assert_eq!(manifests.len(), maps);
        apply(&world, &manifests.concat());
        host.wait_for_plugin("echo", &plugin);
        assert_eq!(world.echo_version("ServiceAccount"), version);
    }

    world.api.delete(&config_map("demo"));
    wait_until("the rule to vanish", || names(&host).is_empty());
}

#[test]
fn half_an_update_never_loads_in_either_order() {
    let world = at_home();
    let plugins = ["v1", "v2", "v3"].map(|version| heavy_echo(version, 1_500_000));
    let packs = plugins.each_ref().map(|plugin| pack_echo(&world, plugin));
    apply(&world, &packs[0].concat());
    let host = launch(&world).start();

    for (next, [first, second]) in [(1, [0, 1]), (2, [1, 0])] {
        apply(&world, &packs[next][first]);
        assert!(host.wait_for_state("echo", "Degraded").contains("part 1 of 2"));
        assert_eq!(world.echo_version("ServiceAccount"), format!("v{next}"));
        apply(&world, &packs[next][second]);
        host.wait_for_plugin("echo", &plugins[next]);
    }
}

#[test]
fn kubectl_create_configmap_is_enough() {
    let world = at_home();
    world.write_home("source/echo.wasm", echo("v1"));
    world.write_home("source/echo.yaml", rule(&world, "echo").plugin("echo.wasm").to_string());
    let host = launch(&world).start();

    kubectl(&world, &["create", "configmap", "plain", "--from-file", "source"], "").succeeds();
    kubectl(&world, &["label", "configmap", "plain", SELECTOR], "").succeeds();

    host.wait_for_plugin("echo", &echo("v1"));
    assert_eq!(world.echo_version("ServiceAccount"), "v1");
    world.api.create(holding("borrower", rule(&world, "borrower").plugin("../plain/echo.wasm")));
    host.wait_for_plugin("borrower", &echo("v1"));
}

#[test]
fn only_selected_config_maps_of_its_own_namespace_join_the_folder() {
    let world = at_home();
    world.add_rule(rule(&world, "local"));
    world.other_namespace("other").create(holding("foreign", rule(&world, "foreign")));
    world.api.create(holding("unlabelled", rule(&world, "unlabelled")).with(label("kreflex.dev/rules", "no")));
    let selected = world.api.create(holding("selected", rule(&world, "selected")));
    world.api.create(config_map("misnamed").with(label("kreflex.dev/rules", "true")).with(data("kind: Rule")));

    let host = world.launch().args(&["--configmaps", SELECTOR]).start();
    assert_eq!(names(&host), ["local", "selected"]);
    host.wait_for_log("the ConfigMap misnamed holds no rules");

    world.api.patch(&selected, label("kreflex.dev/rules", "no"));
    wait_until("the rule to vanish", || names(&host) == ["local"]);
    world.api.create(holding("twin", rule(&world, "local")));
    assert!(host.wait_for_state("local", "Degraded").contains("configmap:twin/rule.yaml"));
}

#[test]
fn load_results_are_events_on_the_config_map() {
    let world = at_home();
    apply(&world, &pack_echo(&world, &echo("v1")).concat());
    let _host = launch(&world).start();
    let map = world.api.get(&config_map("demo")).unwrap();

    let loaded =
        wait_for_event(&world, &format!("rule echo is loaded, echo.wasm is sha256:{:.12}", sha256(&echo("v1"))));
    assert_eq!([&loaded["type"], &loaded["reason"]], ["Normal", "Loaded"]);
    assert_eq!(loaded["involvedObject"]["uid"], map["metadata"]["uid"]);

    let misspelt = rule(&world, "echo").watch(json!({"nmes": []})).to_string();
    world.api.patch(&map, json!({"data": {"demo_echo.yaml": misspelt}}));
    let failed = wait_for_event(&world, "did you mean `names`?");
    assert_eq!([&failed["type"], &failed["reason"]], ["Warning", "LoadFailed"]);

    world.api.patch(&map, json!({"data": {"more.yaml": "apiVersion: kreflex.dev/v1\n\t["}}));
    wait_for_event(&world, "a rule cannot load: configmap:demo/more.yaml");
    assert_eq!(world.api.list("v1", "Event").len(), 3);
    kubectl(&world, &["describe", "configmap", "demo"], "").says(&["Loaded", "goes on with its last good version"]);
}

#[test]
fn a_dry_run_records_no_events() {
    let world = at_home();
    world.api.create(holding("a", rule(&world, "a")));
    let host = launch(&world).args(&["--dry-run"]).start();

    world.api.create(service_account("probe"));
    wait_until("the action to be printed", || !host.process.stdout().is_empty());

    assert_eq!(world.api.list("v1", "Event"), [] as [Value; 0]);
}

#[test]
fn each_missing_verb_is_named_and_granting_it_is_enough() {
    let world = World::new();
    let user = User::new(&world.api, "host");
    user.grant(&["list", "watch"], "serviceaccounts");
    settle_in(&world, world.cluster.kubeconfig_with(&user.token()));
    world.api.create(holding("a", rule(&world, "a")));
    let host = launch(&world).spawn();
    let lacks = |verb: &str| host.rule(UNREAD)["message"].to_string().contains(&format!("may not `{verb}` configmaps"));

    wait_until("list to be missed", || lacks("list"));
    assert_eq!([host.get("/healthz").0, host.get("/readyz").0], [200, 503]);

    user.grant(&["list"], "configmaps");
    wait_until("watch to be missed", || lacks("watch"));
    host.wait_for_state("a", "Running");
    host.wait_for_log("may not `create` events");

    user.grant(&["watch"], "configmaps");
    user.grant(&["create"], "events");
    wait_until("the problem to clear", || names(&host) == ["a"]);
    wait_for_event(&world, "rule a is loaded");
    assert_eq!(host.logs_with("may not `watch`").len(), 1);
}

#[test]
fn no_rule_vanishes_because_the_config_maps_cannot_be_read() {
    let world = World::new();
    let proxy = world.proxy();
    settle_in(&world, proxy.kubeconfig());
    proxy.set_page_size(1);
    for name in ["a", "b"] {
        world.api.create(holding(name, rule(&world, name)));
    }
    let impatient = || launch(&world).args(&["--forget-after", "1ms"]);
    let host = impatient().start();

    // The first page arrives and the second does not.
    let is_cut = |request: &Request| {
        request.path().ends_with("/configmaps") && (request.is_watch() || request.parameter("continue").is_some())
    };
    let fault = proxy.inject(ALWAYS, is_cut, Fault::status(503, "ServiceUnavailable"));
    proxy.cut_watches();
    fault.wait_for_hits(3);
    host.wait_for_state(UNREAD, "Waiting");
    world.api.create(service_account("during"));
    world.expect(&host, "b", &["Added during"]);
    host.stop();

    world.api.create(service_account("between"));
    let host = impatient().spawn();
    fault.wait_for_hits(fault.hits() + 2);
    assert_eq!(host.get("/readyz").0, 503);
    fault.lift();
    world.expect(&host, "b", &["Added during", "Added between"]);
    assert_eq!(host.logs_with("vanished"), [] as [Value; 0]);
}

#[test]
fn it_needs_a_folder_or_a_real_selector() {
    let site = Site::default();
    site.kreflex(&["run"]).exits(2).says(&["<DIR>"]);
    site.kreflex(&["run", "--configmaps", ""]).exits(2).says(&["every ConfigMap"]);
    site.kreflex(&["run", "missing", "--configmaps", SELECTOR]).fails_with_line(&["cannot read the rules folder"]);
}
