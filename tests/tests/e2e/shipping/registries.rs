//! `kreflex push` and `oci://` plugins, on a real registry.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

/// Returns the pinned reference.
#[track_caller]
fn push(site: &Site, reference: &str, plugin: &[u8]) -> String {
    site.write_home("plugin.wasm", plugin);
    site.kreflex(&["push", "plugin.wasm", reference]).succeeds().stdout
}

/// Checks a rule that uses this plugin, with the cache that is named.
#[track_caller]
fn check(site: &Site, plugin: &str, cache: &str) -> Finished {
    site.add_rule(Rule::new("r").plugin(plugin));
    site.kreflex(&["check", "rules", "--offline", "--cache-dir", cache])
}

fn launch(world: &World) -> Launch {
    world.launch().args(&["--cache-dir", "cache"])
}

fn stored_json(registry: &Registry, digest: &str) -> Value {
    serde_json::from_slice(&fs::read(registry.stored(digest)).unwrap()).unwrap()
}

fn digest(pinned: &str) -> &str {
    pinned.split_once('@').unwrap().1
}

#[test]
fn a_pushed_plugin_runs_and_a_pin_outlasts_its_tag() {
    let world = World::new();
    let registry = Registry::private();
    world.write_home(".docker/config.json", registry.docker_config(Registry::PASSWORD));
    let tag = registry.reference("team/echo:stable");
    let [first, second] = ["v1", "v2"].map(|version| push(&world, &tag, &echo(version)));
    world.add_rule(rule(&world, "echo").plugin(&first));

    let host = launch(&world).start();
    assert_eq!(world.echo_version("ServiceAccount"), "v1");

    world.add_rule(rule(&world, "echo").plugin(&second));
    host.wait_for_plugin("echo", &echo("v2"));
    assert_eq!(world.echo_version("ServiceAccount"), "v2");
    assert!(!pack(&world, "rules", "demo").stdout.contains("binaryData"));
}

#[test]
fn what_is_pushed_has_the_standard_layout_and_a_stable_digest() {
    let site = Site::default();
    let registry = Registry::public();
    let component = Plugin::echo("v1").form(Form::Component).wasm();
    for (plugin, os) in [(echo("v1"), "wasip1"), (component, "wasip2")] {
        let pinned = push(&site, &registry.reference("echo:1"), &plugin);
        assert_eq!(pinned, push(&site, &registry.reference("echo:1"), &zstd::encode_all(&plugin[..], 1).unwrap()));

        let manifest = stored_json(&registry, digest(&pinned));
        let config = stored_json(&registry, manifest.text("/config/digest"));
        assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
        assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
        assert_eq!([&config["architecture"], &config["os"]], ["wasm", os]);
        assert_eq!(config["component"]["exports"].to_string().contains("trigger"), os == "wasip2");
        assert_eq!(fs::read(registry.stored(config.text("/layerDigests/0"))).unwrap(), plugin);
    }
}

#[test]
fn the_cache_carries_a_restart_through_an_outage() {
    let world = World::new();
    let mut registry = Registry::public();
    let tag = registry.reference("echo:stable");
    world.add_rule(rule(&world, "pinned").plugin(&push(&world, &tag, &echo("v1"))));
    world.add_rule(rule(&world, "tagged").plugin(&tag));
    launch(&world).start().stop();
    push(&world, &tag, &echo("v2"));

    registry.stop();
    let host = launch(&world).start();
    host.wait_for_plugin("pinned", &echo("v1"));
    host.wait_for_plugin("tagged", &echo("v1"));
    assert_eq!(host.logs_with("using the cached copy").len(), 1);
    host.stop();

    registry.start();
    let host = launch(&world).start();
    host.wait_for_plugin("pinned", &echo("v1"));
    host.wait_for_plugin("tagged", &echo("v2"));
}

#[test]
fn a_failed_pull_leaves_the_last_version_running_and_is_tried_again() {
    let world = World::new();
    let mut registry = Registry::public();
    let [first, second] = ["v1", "v2"].map(|version| push(&world, &registry.reference("echo"), &echo(version)));
    world.add_rule(rule(&world, "echo").plugin(&first));
    let host = launch(&world).start();

    registry.stop();
    world.add_rule(rule(&world, "echo").plugin(&second));
    assert!(host.wait_for_state("echo", "Degraded").contains("cannot reach the registry"));
    assert_eq!(world.echo_version("ServiceAccount"), "v1");

    registry.start();
    host.wait_for_plugin("echo", &echo("v2"));
}

#[test]
fn a_pull_that_hangs_holds_up_no_other_rule() {
    let world = World::new();
    let silent = Sink::default();
    let registry = Registry::with(json!({"auth": {"silly": {"realm": silent.url(), "service": "tests"}}}));
    silent.answer(|_| Reply::status(200).json(json!({"token": "t"})));
    world.add_rule(world.rule("remote").plugin(&push(&world, &registry.reference("echo"), &echo("remote"))));
    world.write("echo.wasm", echo("v1"));
    world.add_rule(rule(&world, "local").plugin("echo.wasm"));
    let gate = Gate::default();
    silent.hold(&gate, |_| true);

    let host = launch(&world).spawn();
    gate.wait_until_reached();
    host.wait_for_plugin("local", &echo("v1"));
    world.write("echo.wasm", echo("v2"));
    host.wait_for_plugin("local", &echo("v2"));
    assert_eq!(world.echo_version("ServiceAccount"), "v2");
    assert_eq!(host.rule("remote")["state"], "Waiting");
    gate.open();
}

#[test]
fn a_missing_or_wrong_login_is_explained_and_a_helper_is_used() {
    let site = Site::default();
    let registry = Registry::private();
    let reference = registry.reference("echo:1");
    site.write_home("plugin.wasm", echo("v1"));
    let pushing = || site.command(&["push", "plugin.wasm", &reference]);
    Process::run(&mut pushing(), "").fails_with_line(&["401", &format!("docker login {}", registry.host())]);

    site.write_home(".docker/config.json", registry.docker_config("hunter2"));
    let refused = check(&site, &reference, "cache").exits(1).says(&["401", "is valid and has the right"]);
    assert!(!refused.text().contains("hunter2"));

    let login = json!({"Username": "tester", "Secret": Registry::PASSWORD});
    let helper = site.write_home("bin/docker-credential-test", format!("#!/bin/sh\nread -r _\necho '{login}'\n"));
    fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).unwrap();
    site.write_home("secret/config.json", json!({"credHelpers": {registry.host(): "test"}}).to_string());
    Process::run(pushing().env("DOCKER_CONFIG", "secret").env("PATH", site.path("bin")), "").succeeds();
}

#[test]
fn a_token_service_gets_the_login_and_the_least_scope() {
    let site = Site::default();
    let tokens = Sink::default();
    tokens.answer(|_| Reply::status(200).json(json!({"access_token": "t"})));
    let registry = Registry::with(json!({"auth": {"silly": {"realm": tokens.url(), "service": "tests"}}}));
    let reference = registry.reference("a/echo");
    let last = || tokens.requests().pop().unwrap();

    site.write_home(".docker/config.json", registry.docker_config("x"));
    push(&site, &reference, &echo("v1"));
    assert_eq!(last().header("authorization"), "Basic dGVzdGVyOng=");
    assert_eq!(last().target, "/?scope=repository%3Aa%2Fecho%3Apull%2Cpush&service=tests");

    site.write_home(".docker/config.json", "{}");
    check(&site, &reference, "cache").succeeds();
    assert_eq!((last().header("authorization"), last().parameter("scope")), ("", Some("repository%3Aa%2Fecho%3Apull")));

    site.write_home(".docker/config.json", json!({"auths": {registry.host(): {"identitytoken": "a&b"}}}).to_string());
    check(&site, &reference, "cache").succeeds();
    assert!(last().method == "POST" && last().body.ends_with("&refresh_token=a%26b"), "{:?}", last());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux reads SSL_CERT_FILE")]
fn a_registry_with_tls_needs_a_trusted_certificate() {
    // The API server's is the one certificate at hand.
    let world = World::new();
    let certificate = world.cluster.kubeconfig().text("/clusters/0/cluster/certificate-authority").to_owned();
    let tls = json!({"certificate": certificate, "key": certificate.replace(".crt", ".key")});
    let registry = Registry::with(json!({"http": {"tls": tls}}));
    world.write_home("plugin.wasm", echo("v1"));
    let pushing = || world.command(&["push", "plugin.wasm", &registry.reference("echo")]);

    Process::run(&mut pushing(), "").fails_with_line(&["certificate"]);
    Process::run(pushing().env("SSL_CERT_FILE", certificate), "").succeeds();
}

#[test]
fn content_that_differs_from_its_digest_is_never_used() {
    let site = Site::default();
    let registry = Registry::public();
    let [first, second] = ["v1", "v2"].map(|version| push(&site, &registry.reference("echo"), &echo(version)));
    check(&site, &first, "cache").succeeds();

    let cached = site.path(&format!("cache/oci/{}.wasm", sha256(&echo("v1"))));
    fs::write(&cached, echo("v3")).unwrap();
    check(&site, &first, "cache").succeeds();
    assert_eq!(fs::read(cached).unwrap(), echo("v1"));

    fs::write(registry.stored(&sha256(&echo("v1"))), echo("v3")).unwrap();
    check(&site, &first, "cold").exits(1).says(&["sent a layer with the digest"]);
    fs::copy(registry.stored(digest(&second)), registry.stored(digest(&first))).unwrap();
    check(&site, &first, "cold").exits(1).says(&["sent a manifest with the digest"]);
}

#[test]
fn mistakes_are_named() {
    let site = Site::default();
    let registry = Registry::public();
    check(&site, &registry.reference("echo:none"), "cache").exits(1).says(&["r.yaml:", "404", "push the plugin"]);
    check(&site, &registry.reference("echo@sha256:12"), "cache").exits(1).says(&["64 lower-case hex digits"]);
    site.kreflex(&["push", "rules/r.yaml", &registry.reference("echo")]).fails_with_line(&["not WebAssembly"]);
    site.kreflex(&["push", "rules/r.yaml", "echo:1"]).exits(2).says(&["does not start with oci://"]);
}
