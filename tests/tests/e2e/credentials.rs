//! An endpoint's `auth`, `tls`, `sign`, `bodyFields` and `retryOn`, and `secretKeyRef`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kreflex_e2e::*;

/// The host's namespace is the test's.
fn env_at_home() -> TestEnv {
    let env = TestEnv::new();
    env.use_kubeconfig(&env.with_own_namespace(env.cluster.kubeconfig()));
    env
}

fn from_secret(name: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": name, "key": key}})
}

#[test]
fn credentials_are_added_as_a_call_is_sent_and_reach_nothing_else() {
    let env = env_at_home();
    env.api.create(secret("key", "routing-0123456789\n"));
    let sink = json!({
        "auth": {"basic": {"user": "me", "password": "pässword: 1"}},
        "sign": {"hmacSha256": {"header": "X-Signature", "secret": "signing", "prefix": "sha256="}},
        "bodyFields": {"routing_key": from_secret("key", "password")},
        "retryOn": [404],
    });
    let script = r#"import { query } from "kreflex-sdk";
        export const trigger = () => [{ log: { message: JSON.stringify(query.state("echo").body) } }];"#;
    let call = json!({"http": {"endpoint": "sink", "body": {"routing_key": "mine", "a": 1}, "saveAs": "echo"}});
    env.add_rule(env.rule("all").endpoint("sink", sink).actions(json!([call])).then(json!({"script": script})));
    let calls = AtomicUsize::new(0);
    env.endpoint.respond_with(move |request| {
        let status = if calls.fetch_add(1, Relaxed) == 0 { 404 } else { 200 };
        Response::status(status).json(json!({"got": [request.body, request.header("authorization")]}))
    });
    let host = env.start();

    env.api.create(config_map("a"));

    host.wait_for_log("Basic [redacted]");
    let request = env.endpoint.wait_for_requests(2).remove(1);
    assert_eq!(request.json(), json!({"routing_key": "routing-0123456789", "a": 1}));
    assert_eq!(request.header("authorization"), "Basic bWU6cMOkc3N3b3JkOiAx");
    assert_eq!(request.header("x-signature"), format!("sha256={}", hmac_sha256("signing", &request.body)));
    let output = host.stop().text();
    for hidden in ["0123456789", "bWU6cMOk"] {
        assert!(!output.contains(hidden) && !env.state_contains(hidden), "{hidden} in {output}");
    }
}

#[test]
fn a_secret_is_waited_for_follows_rotation_and_needs_only_get_on_its_name() {
    let env = TestEnv::new();
    env.add_rule(env.rule("all").endpoint("sink", json!({"auth": {"bearer": from_secret("api", "password")}})));
    env.use_service_account();
    env.apply_printed_roles("rules");
    let printed = env.kreflex(&["rbac", "rules", "--service-account", &env.account()]).succeeds().stdout;
    assert!(printed.contains(r#"resourceNames: ["api"]"#) && !printed.contains("ClusterRole"), "{printed}");
    let host = env.launch().spawn();
    assert!(host.wait_for_state("all", "Degraded").contains("/api does not exist"));
    env.api.create(config_map("a"));

    let kept = env.api.create(secret("api", "first"));
    assert_eq!(env.endpoint.wait_for_requests(1)[0].header("authorization"), "Bearer first");
    host.wait_for_state("all", "Running");

    // The old value is still in the host's memory, and is refused at once.
    env.endpoint.respond_with(|request| {
        Response::status(if request.header("authorization") == "Bearer second" { 200 } else { 401 })
    });
    env.api.patch(&kept, secret("api", "second"));
    env.api.create(config_map("b"));
    env.expect(&host, "all", &["Added a", "Added b"]);
}

#[test]
fn an_oauth2_token_is_fetched_once_and_again_after_a_401_or_before_it_expires() {
    let env = TestEnv::new();
    let issuer = Endpoint::default();
    let issued = Arc::new(AtomicUsize::new(0));
    let count = issued.clone();
    issuer.respond_with(move |_| {
        let number = count.fetch_add(1, Relaxed) + 1;
        let lifetime = if number == 2 { json!("2") } else { json!(3600) };
        Response::status(200).json(json!({"access_token": format!("token-{number}"), "expires_in": lifetime}))
    });
    let oauth2 = json!({
        "tokenUrl": issuer.url(), "clientId": "a:b", "clientSecret": "c d", "scopes": ["read", "write"],
        "params": {"audience": "https://api?a&b"},
    });
    env.add_rule(env.rule("all").endpoint("sink", json!({"auth": {"oauth2": oauth2}})));
    let host = env.start();
    let create = |name: &str| drop(env.api.create(config_map(name)));

    ["a", "b", "c", "d"].into_iter().for_each(create);
    env.expect(&host, "all", &["Added a", "Added b", "Added c", "Added d"]);
    let [request] = &issuer.requests()[..] else { panic!("{} tokens", issued.load(Relaxed)) };
    assert_eq!(request.header("authorization"), "Basic YSUzQWI6Yytk");
    assert_eq!(request.body, "audience=https%3A%2F%2Fapi%3Fa%26b&grant_type=client_credentials&scope=read+write");

    env.endpoint.respond_with(|request| {
        Response::status(if request.header("authorization") == "Bearer token-1" { 401 } else { 200 })
    });
    create("e");
    env.endpoint.wait_for("all", "Added e");
    wait_until("the second token to be renewed", || {
        create(&format!("probe-{}", fastrand::u64(..)));
        env.endpoint.requests().last().unwrap().header("authorization") == "Bearer token-3"
    });
    assert_eq!((issued.load(Relaxed), host.warnings()), (3, vec![]));
}

#[test]
fn no_credential_follows_a_redirect_or_shows_in_an_error() {
    let env = TestEnv::new();
    let (issuer, elsewhere) = (Endpoint::default(), Endpoint::default());
    let redirect = Response::status(307).header("location", &elsewhere.url());
    let refusal = Response::status(401).json(json!({"error": "invalid_client hunter2hunter2"}));
    let token = Response::status(200).json(json!({"access_token": "token"}));
    issuer.respond_in_order([redirect.clone(), refusal.clone(), refusal.clone(), refusal, token]);
    env.endpoint.respond_in_order([redirect]);
    let oauth2 = json!({"tokenUrl": issuer.url(), "clientId": "id", "clientSecret": "hunter2hunter2"});
    env.add_rule(env.rule("all").endpoint("sink", json!({"auth": {"oauth2": oauth2}})));
    let host = env.start();

    env.api.create(config_map("a"));

    assert!(env.wait_for_dead_letters("all", 1)[0].text("/error").contains("a redirect"));
    assert!(issuer.requests()[4].body.contains("client_secret=hunter2"), "a server may take only the form");
    let output = host.stop().text();
    assert!(output.contains("answered 401 invalid_client") && !output.contains("hunter2"), "{output}");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_client_certificate_comes_from_a_secret_and_is_replaced_with_it() {
    let env = env_at_home();
    let (right, wrong) = (Certificates::default(), Certificates::default());
    let server = Https::start(&right, Some(&right), |_| Response::status(200));
    let of = |authority: &Certificates| json!({"stringData": {"tls.crt": authority.read("client.crt"), "tls.key": authority.read("client.key")}});
    let kept = env.api.create(object("v1", "Secret", "client").with(of(&wrong)));
    let tls = json!({"cert": from_secret("client", "tls.crt"), "key": from_secret("client", "tls.key"), "ca": {"file": right.path("ca.crt")}});
    env.add_rule(env.rule("all").endpoint("sink", json!({"url": server.url(), "tls": tls})));
    let host = env.start();

    env.api.create(config_map("a"));
    host.wait_for_log("cannot reach the endpoint");
    assert!(server.requests().is_empty());

    env.api.patch(&kept, of(&right));
    wait_until("the call", || server.requests().len() == 1);
}
