//! `kreflex push` and `oci://` plugins, on a real registry.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

/// Returns the pinned reference.
#[track_caller]
fn push(home: &HomeDir, reference: &str, plugin: &[u8]) -> String {
    home.write_home("plugin.wasm", plugin);
    home.kreflex(&["push", "plugin.wasm", reference]).succeeds().stdout
}

/// Checks a rule that uses this plugin, with the cache that is named.
#[track_caller]
fn check(home: &HomeDir, plugin: &str, cache: &str) -> Finished {
    home.add_rule(Rule::new("r").plugin(plugin));
    home.kreflex(&["check", "rules", "--offline", "--cache-dir", cache])
}

fn launch(env: &TestEnv) -> Launch {
    env.launch().args(&["--cache-dir", "cache"])
}

fn stored_json(registry: &Registry, digest: &str) -> Value {
    serde_json::from_slice(&fs::read(registry.stored(digest)).unwrap()).unwrap()
}

fn digest(pinned: &str) -> &str {
    pinned.split_once('@').unwrap().1
}

#[test]
fn a_pushed_plugin_runs_and_a_pin_outlasts_its_tag() {
    let env = TestEnv::new();
    let registry = Registry::private();
    env.write_home(".docker/config.json", registry.docker_config(Registry::PASSWORD));
    let tag = registry.reference("team/echo:stable");
    let [first, second] = ["v1", "v2"].map(|version| push(&env, &tag, &echo(version)));
    env.add_rule(rule(&env, "echo").plugin(&first));

    let host = launch(&env).start();
    assert_eq!(env.echo_version("ServiceAccount"), "v1");

    env.add_rule(rule(&env, "echo").plugin(&second));
    host.wait_for_plugin("echo", &echo("v2"));
    assert_eq!(env.echo_version("ServiceAccount"), "v2");
    assert!(!pack(&env, "rules", "demo").stdout.contains("binaryData"));
}

#[test]
fn what_is_pushed_has_the_standard_layout_and_a_stable_digest() {
    let home = HomeDir::default();
    let registry = Registry::public();
    let component = Plugin::echo("v1").form(Form::Component).wasm();
    for (plugin, os) in [(echo("v1"), "wasip1"), (component, "wasip2")] {
        let pinned = push(&home, &registry.reference("echo:1"), &plugin);
        assert_eq!(pinned, push(&home, &registry.reference("echo:1"), &zstd::encode_all(&plugin[..], 1).unwrap()));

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
fn the_cache_serves_a_restart_during_an_outage() {
    let env = TestEnv::new();
    let mut registry = Registry::public();
    let tag = registry.reference("echo:stable");
    env.add_rule(rule(&env, "pinned").plugin(&push(&env, &tag, &echo("v1"))));
    env.add_rule(rule(&env, "tagged").plugin(&tag));
    launch(&env).start().stop();
    push(&env, &tag, &echo("v2"));

    registry.stop();
    let host = launch(&env).start();
    host.wait_for_plugin("pinned", &echo("v1"));
    host.wait_for_plugin("tagged", &echo("v1"));
    assert_eq!(host.logs_with("using the cached copy").len(), 1);
    host.stop();

    registry.start();
    let host = launch(&env).start();
    host.wait_for_plugin("pinned", &echo("v1"));
    host.wait_for_plugin("tagged", &echo("v2"));
}

#[test]
fn a_failed_pull_leaves_the_last_version_running_and_is_retried() {
    let env = TestEnv::new();
    let mut registry = Registry::public();
    let [first, second] = ["v1", "v2"].map(|version| push(&env, &registry.reference("echo"), &echo(version)));
    env.add_rule(rule(&env, "echo").plugin(&first));
    let host = launch(&env).start();

    registry.stop();
    env.add_rule(rule(&env, "echo").plugin(&second));
    assert!(host.wait_for_state("echo", "Degraded").contains("cannot reach the registry"));
    assert_eq!(env.echo_version("ServiceAccount"), "v1");

    registry.start();
    host.wait_for_plugin("echo", &echo("v2"));
}

#[test]
fn a_pull_that_hangs_blocks_no_other_rule() {
    let env = TestEnv::new();
    let token_service = Endpoint::default();
    let registry = Registry::with(json!({"auth": {"silly": {"realm": token_service.url(), "service": "tests"}}}));
    token_service.respond_with(|_| Response::status(200).json(json!({"token": "t"})));
    env.add_rule(env.rule("remote").plugin(&push(&env, &registry.reference("echo"), &echo("remote"))));
    env.write("echo.wasm", echo("v1"));
    env.add_rule(rule(&env, "local").plugin("echo.wasm"));
    let gate = Gate::default();
    token_service.block_until(&gate, |_| true);

    let host = launch(&env).spawn();
    gate.wait_until_reached();
    host.wait_for_plugin("local", &echo("v1"));
    env.write("echo.wasm", echo("v2"));
    host.wait_for_plugin("local", &echo("v2"));
    assert_eq!(env.echo_version("ServiceAccount"), "v2");
    assert_eq!(host.rule("remote")["state"], "Waiting");
    gate.open();
}

#[test]
fn a_missing_or_wrong_login_is_explained_and_a_helper_is_used() {
    let home = HomeDir::default();
    let registry = Registry::private();
    let reference = registry.reference("echo:1");
    home.write_home("plugin.wasm", echo("v1"));
    let pushing = || home.command(&["push", "plugin.wasm", &reference]);
    Process::run(&mut pushing(), "").fails_with_line(&["401", &format!("docker login {}", registry.host())]);

    home.write_home(".docker/config.json", registry.docker_config("hunter2"));
    let refused = check(&home, &reference, "cache").exits(1).prints(&["401", "is valid and has permission"]);
    assert!(!refused.text().contains("hunter2"));

    let login = json!({"Username": "tester", "Secret": Registry::PASSWORD});
    let helper = home.write_home("bin/docker-credential-test", format!("#!/bin/sh\nread -r _\necho '{login}'\n"));
    fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).unwrap();
    home.write_home("secret/config.json", json!({"credHelpers": {registry.host(): "test"}}).to_string());
    Process::run(pushing().env("DOCKER_CONFIG", "secret").env("PATH", home.path("bin")), "").succeeds();
}

#[test]
fn a_token_service_gets_the_login_and_the_least_scope() {
    let home = HomeDir::default();
    let tokens = Endpoint::default();
    tokens.respond_with(|_| Response::status(200).json(json!({"access_token": "t"})));
    let registry = Registry::with(json!({"auth": {"silly": {"realm": tokens.url(), "service": "tests"}}}));
    let reference = registry.reference("a/echo");
    let last = || tokens.requests().pop().unwrap();

    home.write_home(".docker/config.json", registry.docker_config("x"));
    push(&home, &reference, &echo("v1"));
    assert_eq!(last().header("authorization"), "Basic dGVzdGVyOng=");
    assert_eq!(last().target, "/?scope=repository%3Aa%2Fecho%3Apull%2Cpush&service=tests");

    home.write_home(".docker/config.json", "{}");
    check(&home, &reference, "cache").succeeds();
    assert_eq!((last().header("authorization"), last().parameter("scope")), ("", Some("repository%3Aa%2Fecho%3Apull")));

    home.write_home(".docker/config.json", json!({"auths": {registry.host(): {"identitytoken": "a&b"}}}).to_string());
    check(&home, &reference, "cache").succeeds();
    assert!(last().method == "POST" && last().body.ends_with("&refresh_token=a%26b"), "{:?}", last());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux reads SSL_CERT_FILE")]
fn a_registry_with_tls_needs_a_trusted_certificate() {
    // The test reuses the API server's certificate.
    let env = TestEnv::new();
    let certificate = env.cluster.kubeconfig().text("/clusters/0/cluster/certificate-authority").to_owned();
    let tls = json!({"certificate": certificate, "key": certificate.replace(".crt", ".key")});
    let registry = Registry::with(json!({"http": {"tls": tls}}));
    env.write_home("plugin.wasm", echo("v1"));
    let pushing = || env.command(&["push", "plugin.wasm", &registry.reference("echo")]);

    Process::run(&mut pushing(), "").fails_with_line(&["certificate"]);
    Process::run(pushing().env("SSL_CERT_FILE", certificate), "").succeeds();
}

#[test]
fn content_that_differs_from_its_digest_is_never_used() {
    let home = HomeDir::default();
    let registry = Registry::public();
    let [first, second] = ["v1", "v2"].map(|version| push(&home, &registry.reference("echo"), &echo(version)));
    check(&home, &first, "cache").succeeds();

    let cached = home.path(&format!("cache/oci/{}.wasm", sha256(&echo("v1"))));
    fs::write(&cached, echo("v3")).unwrap();
    check(&home, &first, "cache").succeeds();
    assert_eq!(fs::read(cached).unwrap(), echo("v1"));

    fs::write(registry.stored(&sha256(&echo("v1"))), echo("v3")).unwrap();
    check(&home, &first, "cold").exits(1).prints(&["sent a layer with the digest"]);
    fs::copy(registry.stored(digest(&second)), registry.stored(digest(&first))).unwrap();
    check(&home, &first, "cold").exits(1).prints(&["sent a manifest with the digest"]);
}

#[test]
fn mistakes_are_named() {
    let home = HomeDir::default();
    let registry = Registry::public();
    check(&home, &registry.reference("echo:none"), "cache").exits(1).prints(&["r.yaml:", "404", "push the plugin"]);
    check(&home, &registry.reference("echo@sha256:12"), "cache").exits(1).prints(&["64 lower-case hex digits"]);
    home.kreflex(&["push", "rules/r.yaml", &registry.reference("echo")]).fails_with_line(&["not WebAssembly"]);
    home.kreflex(&["push", "rules/r.yaml", "echo:1"]).exits(2).prints(&["does not start with oci://"]);
}
