//! The `http` action and the endpoints that restrict it.

use kreflex_e2e::*;

fn calling(env: &TestEnv, name: &str, call: Value) -> Rule {
    env.rule(name).actions(json!([{"http": json!({"endpoint": "sink"}).with(call)}]))
}

#[test]
fn a_call_posts_json_by_default_or_whatever_it_is_told() {
    let env = TestEnv::new();
    let rule = env.rule("calls").endpoint("sink", json!({"url": format!("{}/base", env.endpoint.url())}));
    env.add_rule(rule.actions(json!([
        {"http": {"endpoint": "sink", "body": "a string"}},
        {"http": {"endpoint": "sink", "method": "PUT", "path": "/items/${object.metadata.name}?x=1",
                  "headers": {"X-Kind": "${object.kind}", "Content-Type": "text/csv"}, "text": "a,b"}},
    ])));
    let _host = env.start();

    env.api.create(config_map("a"));

    let [post, put] = &env.endpoint.wait_for_requests(2)[..] else { panic!("too many requests") };
    assert_eq!([&post.method, &post.target, &post.body], ["POST", "/base", "\"a string\""]);
    assert_eq!(post.header("content-type"), "application/json");
    assert_eq!([&put.method, &put.target, &put.body], ["PUT", "/base/items/a?x=1", "a,b"]);
    assert_eq!([put.header("content-type"), put.header("x-kind")], ["text/csv", "ConfigMap"]);
    assert_ne!(post.header("idempotency-key"), put.header("idempotency-key"));
}

#[test]
fn urls_and_headers_come_from_variables_and_from_files_that_may_change() {
    let env = TestEnv::new();
    let token = env.write_home("token", "Bearer first\n");
    let mut endpoint = json!({"url": {"env": "SINK_URL"}, "headers": {"X-Team": {"env": "TEAM"}}});
    endpoint["headers"]["Authorization"] = json!({"file": token});
    env.add_rule(env.rule("calls").endpoint("sink", endpoint));
    let host = env.launch().env("SINK_URL", env.endpoint.url()).env("TEAM", "red").start();

    env.api.create(config_map("a"));
    env.expect(&host, "calls", &["Added a"]);
    env.write_home("token", "Bearer second\n");
    env.api.create(config_map("b"));

    let requests = env.endpoint.wait_for_requests(2);
    assert_eq!(requests[0].header("x-team"), "red");
    assert_eq!(requests[0].header("authorization"), "Bearer first");
    assert_eq!(requests[1].header("authorization"), "Bearer second");
}

#[test]
fn success_when_decides_what_counts() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|request| match request.path() {
        "/missing" => Response::status(404),
        _ => Response::status(200).json(json!({"ok": false})),
    });
    let lenient = calling(&env, "lenient", json!({"path": "/missing", "successWhen": "response.status == 404"}));
    env.add_rule(lenient.then(json!({"actions": [{"log": {"message": "went on"}}]})));
    let strict = calling(&env, "strict", json!({"successWhen": "response.body.ok"}));
    env.add_rule(strict.delivery(json!({"attempts": 1})));
    let host = env.start();

    env.api.create(config_map("a"));

    host.wait_for_log("went on");
    env.wait_for_dead_letters("strict", 1);
}

#[test]
fn a_path_cannot_leave_the_endpoints_url() {
    let env = TestEnv::new();
    let other = Endpoint::default();
    let call = json!({"path": "${object.data.value}"});
    let base = json!({"url": format!("{}/base", env.endpoint.url())});
    env.add_rule(calling(&env, "calls", call).endpoint("sink", base));
    let host = env.start();

    let authority = other.url().replace("http://", "");
    let refused =
        ["/../admin", "/%2e%2e/admin", "/a/..\\..\\admin", &format!("{}/x", other.url()), &format!("//{authority}/x")];
    let sent = [
        ("-admin", "/base/-admin"),
        (&format!("@{authority}/x"), &format!("/base/@{authority}/x")),
        ("/sentinel", "/base/sentinel"),
    ];
    for (number, path) in refused.iter().enumerate() {
        env.api.create(config_map(&format!("refused-{number}")).with(data(path)));
    }
    for (number, (path, _)) in sent.iter().enumerate() {
        env.api.create(config_map(&format!("sent-{number}")).with(data(path)));
    }

    wait_until("the sentinel", || env.endpoint.requests().iter().any(|r| r.target == "/base/sentinel"));
    host.wait_for_queued("calls", 0);
    assert!(other.requests().is_empty());
    let requests = env.endpoint.requests();
    for request in &requests {
        assert!(request.target.starts_with("/base/") && !request.target.contains("/admin"), "{request:?}");
    }
    // Events of different objects arrive in any order.
    let mut targets: Vec<_> = requests.iter().map(|request| &request.target).collect();
    let mut wanted = sent.map(|(_, target)| target);
    targets.sort_unstable();
    wanted.sort_unstable();
    assert_eq!(targets, wanted);
    let letters = env.wait_for_dead_letters("calls", refused.len());
    for (number, path) in refused.iter().enumerate() {
        let object = format!("ConfigMap {}/refused-{number}", env.namespace);
        let letter = letters.iter().find(|letter| letter["object"] == object);
        assert!(letter.is_some_and(|letter| letter.text("/error").contains("would leave")), "{path}: {letters:#?}");
    }
}

#[test]
fn a_redirect_is_not_followed_elsewhere() {
    let env = TestEnv::new();
    let other = Endpoint::default();
    let location = other.url();
    env.endpoint.respond_with(move |_| Response::status(307).header("location", &location));
    env.add_rule(env.rule("calls"));
    let _host = env.start();

    env.api.create(config_map("a"));

    assert!(env.wait_for_dead_letters("calls", 1)[0].text("/error").contains("307"));
    assert!(other.requests().is_empty());
}

#[test]
fn an_objects_text_cannot_add_a_header_or_replace_the_endpoints() {
    let env = TestEnv::new();
    let call = json!({"headers": "${object.data}"});
    let credentials = json!({"headers": {"Authorization": "Bearer ours"}});
    env.add_rule(calling(&env, "calls", call).endpoint("sink", credentials));
    let host = env.start();

    env.api.create(config_map("split").with(data("x\r\nX-Extra: 1")));
    env.api.create(config_map("replace").with(json!({"data": {"authorization": "Bearer theirs"}})));
    env.api.create(config_map("sentinel").with(data("sentinel")));

    wait_until("the sentinel", || env.endpoint.requests().iter().any(|r| r.header("value") == "sentinel"));
    host.wait_for_queued("calls", 0);
    for request in env.endpoint.requests() {
        assert_eq!([request.header("authorization"), request.header("x-extra")], ["Bearer ours", ""]);
    }
    let letters = env.dead_letters("calls");
    assert!(letters.iter().any(|letter| letter.text("/object").ends_with("/split")), "{letters:?}");
}

#[test]
fn urls_and_headers_reach_no_plugin_log_or_dead_letter() {
    let env = TestEnv::new();
    env.endpoint.respond_in_order([Response::Disconnect, Response::status(500), Response::status(400)]);
    env.write("echo.wasm", Plugin::echo("v1").wasm());
    env.add_rule(env.rule("calls").plugin("echo.wasm").endpoint(
        "sink",
        json!({
            "url": format!("{}/hush-path", env.endpoint.url()),
            "headers": {"Authorization": "Bearer hush-token"},
        }),
    ));
    let host = env.launch().args(&["--log-level", "debug"]).start();

    env.api.create(config_map("a"));

    let letter = &env.wait_for_dead_letters("calls", 1)[0];
    let shown = env.control(&["dead", "show", letter.text("/id")]).succeeds().stdout;
    let given_to_plugin = env.endpoint.requests().remove(0).body;
    for text in [shown, given_to_plugin, host.get("/status").1, host.stop().text()] {
        assert!(!text.contains("hush"), "{text}");
    }
    assert!(!env.state_contains("hush"));
}

#[test]
fn https_is_verified_and_a_ca_file_adds_trust() {
    let env = TestEnv::new();
    // The API server stands in for an endpoint with TLS.
    let url = json!({"url": format!("{}/version", env.cluster.url())});
    let ca = json!({"caFile": env.cluster.kubeconfig().text("/clusters/0/cluster/certificate-authority")});
    let actions = json!([{"http": {"endpoint": "tls", "method": "GET"}}, forward_event()]);
    let rule = |name| env.rule(name).endpoint("tls", url.clone()).actions(actions.clone());
    env.add_rule(rule("trusting").endpoint("tls", ca));
    env.add_rule(rule("wary").delivery(json!({"attempts": 1})));
    let host = env.start();

    env.api.create(config_map("a"));

    env.expect(&host, "trusting", &["Added a"]);
    let letter = &env.wait_for_dead_letters("wary", 1)[0];
    assert!(letter.text("/error").contains("certificate"), "{letter}");
}

#[test]
fn an_action_cannot_replace_the_credentials_in_an_endpoints_url() {
    let env = TestEnv::new();
    let call = json!({"http": {"endpoint": "sink", "headers": {"AUTHORIZATION": "Bearer mine"}}});
    env.write("p.wasm", Plugin::acting(json!([call])).wasm());
    let url = env.endpoint.url().replace("://", "://user:password@");
    env.add_rule(env.rule("all").plugin("p.wasm").endpoint("sink", json!({"url": url})));
    let _host = env.start();

    env.api.create(config_map("a"));

    assert!(env.wait_for_dead_letters("all", 1)[0].text("/error").contains("`authorization`"));
    assert_eq!(env.endpoint.requests().len(), 0);
}
