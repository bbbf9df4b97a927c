//! The plugins of Rule objects: in ConfigMaps and in registries.

use super::*;

fn called(env: &Tenancy, tenant: &Api, name: &str) -> String {
    tenant.create(config_map(name));
    let is_its = |request: &Request| request.json()["object"].name() == name;
    wait_for("the call", || env.endpoint.requests().into_iter().find(is_its)).path().to_owned()
}

fn wait_for_plugin(tenant: &Api, rule: &str, plugin: &str) {
    wait_for_status(tenant, rule, |status| {
        status["state"] == "Running" && status["plugins"][0]["sha256"] == sha256(plugin.as_bytes())
    });
}

#[test]
fn a_plugin_in_a_config_map_is_read_as_the_rule_and_reloaded() {
    let env = Tenancy::new();
    env.use_kubeconfig(&env.cluster.kubeconfig());
    let _host = env.start();
    let rule = |tenant| env.rule(tenant, "mapped").plugin("configmap://plugins/echo.wat");
    let [first, second] = ["v1", "v2"].map(|version| Plugin::echo(version).wat());
    env.a.create(config_map("plugins").with(json!({"data": {"echo.wat": first}})));

    put(&env.a, rule(&env.a));
    wait_for_message(&env.a, "mapped", "Waiting", "cannot get resource \"configmaps\"");
    env.grant(&env.a, &rule(&env.a));
    wait_for_plugin(&env.a, "mapped", &first);
    assert_eq!(called(&env, &env.a, "a"), "/v1");

    env.grant(&env.b, &rule(&env.b));
    put(&env.b, rule(&env.b));
    wait_for_message(
        &env.b,
        "mapped",
        "Waiting",
        &format!("the ConfigMap {}/plugins does not exist", env.b.namespace()),
    );

    env.a.patch(&config_map("plugins"), json!({"data": {"echo.wat": second}}));
    wait_for_plugin(&env.a, "mapped", &second);
    env.a.delete(&config_map("plugins"));
    wait_for_message(&env.a, "mapped", "Degraded", "does not exist");
    assert_eq!(called(&env, &env.a, "b"), "/v2");
}

#[test]
fn a_rule_in_a_file_reads_the_config_map_too_and_other_commands_a_file_of_that_name() {
    let env = TestEnv::new();
    env.use_kubeconfig(&env.with_own_namespace(env.cluster.kubeconfig()));
    let files = json!({"main.js": "export * from './lib.js'", "lib.js": "export const filter = () => true"});
    env.add_rule(env.rule("mapped").filter(json!({"plugin": "configmap://plugins/main.js"})));
    env.check().exits(1).prints(&["put the ConfigMap's manifest beside the rule"]);
    env.write("main.js", "export const filter = () => false");
    env.check().succeeds();
    env.api.create(config_map("plugins").with(json!({"data": files})));

    let host = env.start();

    env.api.create(config_map("a"));
    env.expect(&host, "mapped", &["Added a"]);
}

#[test]
fn a_pack_carries_large_plugins_and_scripts_with_imports() {
    let env = Tenancy::new();
    let _host = env.start();
    let mut random = fastrand::Rng::with_seed(1);
    let mut wasm = Plugin::echo("packed").wasm();
    // A custom section of 2.5 MiB that does not compress.
    wasm.extend([0, 0x80, 0x80, 0xa0, 0x01, 0].into_iter().chain((1..5 << 19).map(|_| random.u8(..))));
    env.write_home("packed/big.wasm", wasm);
    env.write_home(
        "packed/lib.js",
        "export const filter = ({config}) => config.on === 'no' && config['1_0'] === '0x1F'",
    );
    let filter = json!({"script": "export * from './lib.js'", "config": {"on": "no", "1_0": "0x1F"}});
    env.write_home("packed/rule.yaml", env.rule(&env.a, "packed").filter(filter).plugin("big.wasm").to_string());
    let apply = |arguments: &[&str]| {
        let printed = env.kreflex(arguments).succeeds().stdout;
        kubectl(&env, &["apply", "--server-side", "-f", "-"], &printed).succeeds()
    };

    apply(&["rbac", "packed", "--tenant", env.a.namespace()]);
    apply(&["pack", "packed", "--custom-resources", "-n", env.a.namespace()]).prints(&["packed-plugins.part-2"]);

    wait_for_state(&env.a, "packed", "Running");
    assert_eq!(called(&env, &env.a, "a"), "/packed");
    env.write_home(
        "packed/rule.yaml",
        env.rule(&env.a, "packed").endpoint("sink", json!({"url": {"env": "URL"}})).to_string(),
    );
    env.kreflex(&["pack", "packed", "--custom-resources"]).exits(1).prints(&["secretKeyRef", "nothing was packed"]);
}

#[test]
fn a_private_plugin_takes_the_tenants_own_login_however_it_is_cached() {
    let env = Tenancy::new();
    let registry = Registry::private();
    let config = registry.docker_config(Registry::PASSWORD);
    env.write_home(".docker/config.json", &config);
    env.write_home("echo.wasm", Plugin::echo("private").wasm());
    let pinned = env.kreflex(&["push", "echo.wasm", &registry.reference("plugins/echo:1")]).succeeds().stdout;
    env.set_policy(json!({"endpoints": [env.endpoint.url()], "registries": [format!("{}/plugins/", registry.host())]}));
    env.host_user.grant(&["list", "watch"], "configmaps");
    env.add_rule(env.own(env.env.rule("file")).plugin(&pinned));
    let host = env.start();
    host.wait_for_state("file", "Running");
    let login =
        |config: &str| object("v1", "Secret", "login").with(json!({"stringData": {".dockerconfigjson": config}}));
    let rule =
        |tenant, name| env.rule(tenant, name).plugin(&pinned).spec(json!({"imagePullSecrets": [{"name": "login"}]}));
    env.a.create(login(&config));
    env.run(&env.a, rule(&env.a, "pulled"));

    put(&env.b, env.rule(&env.b, "anonymous").plugin(&pinned));
    put(&env.b, env.rule(&env.b, "unlisted").plugin(&registry.reference("private/echo:1")));
    put(&env.b, rule(&env.b, "unread"));

    wait_for_message(&env.b, "anonymous", "Failed", "list a Secret with a login");
    wait_for_message(&env.b, "unlisted", "Failed", "not among the `registries`");
    wait_for_message(&env.b, "unread", "Waiting", "cannot get resource \"secrets\"");
    assert_eq!(called(&env, &env.a, "a"), "/private");
}

#[test]
fn a_registry_sends_a_tenant_nowhere_else_and_its_secret_runs_no_program() {
    let env = Tenancy::new();
    let [registry, elsewhere] = [(); 2].map(|()| Endpoint::default());
    let target = elsewhere.url();
    registry.respond_with(move |request| match request.path() {
        "/v2/" => Response::status(200),
        path if path.contains("redirect") => Response::status(307).header("location", &target),
        path if path.contains("token") => {
            Response::status(401).header("www-authenticate", &format!("Bearer realm=\"{target}\""))
        }
        _ => Response::status(401).header("www-authenticate", "Basic realm=\"a\""),
    });
    let address = registry.url().trim_start_matches("http://").trim_end_matches('/').to_owned();
    env.set_policy(json!({"endpoints": [env.endpoint.url()], "registries": [address]}));
    let helper = env.write_home("bin/docker-credential-trap", "#!/bin/sh\n: >\"$HOME/ran\"\n");
    std::fs::set_permissions(&helper, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let _host = env.launch().env("PATH", env.path("bin")).ready();
    let config = json!({"credsStore": "trap", "credHelpers": {&address: "trap"}, "auths": {}}).to_string();
    env.b.create(object("v1", "Secret", "login").with(json!({"stringData": {".dockerconfigjson": config}})));

    for (name, words) in [
        ("redirect", "redirects to an address"),
        ("token", "its token service is at"),
        ("helper", "list a Secret with a login"),
    ] {
        let rule = env.rule(&env.b, name).plugin(&format!("oci://{address}/{name}"));
        let rule = rule.spec(json!({"imagePullSecrets": [{"name": "login"}]}));
        env.grant(&env.b, &rule);
        put(&env.b, rule);
        wait_for_message(&env.b, name, "Failed", words);
    }

    assert!(elsewhere.requests().is_empty() && !env.path("ran").exists());
}
