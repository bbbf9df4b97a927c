//! What endpoints answer, and what they expect.

use kreflex_e2e::*;

#[test]
fn an_answer_that_its_sender_means_as_passing_is_retried() {
    let exhausted = Response::status(403).header("X-RateLimit-Remaining", "0").header("X-RateLimit-Reset", "1");
    for (action, first) in [
        (json!({}), Response::status(403).header("Retry-After", "0")),
        (json!({}), exhausted),
        (json!({"cloudEvent": true}), Response::status(404)),
        (json!({"cloudEvent": true}), Response::status(409)),
    ] {
        let env = TestEnv::new();
        env.add_rule(env.rule("all").actions(json!([{"http": action.with(json!({"endpoint": "sink"}))}])));
        env.endpoint.respond_in_order([first]);
        let _host = env.start();

        env.api.create(config_map("a"));

        assert_ne!(env.endpoint.wait_for_requests(2)[1].header("content-length"), "");
    }
}

#[test]
fn an_error_shows_the_start_of_its_body_without_credentials() {
    let env = TestEnv::new();
    let rule = |name| env.rule(name).endpoint("sink", json!({"headers": {"Authorization": "Bearer open-sesame"}}));
    env.add_rule(rule("plain"));
    env.add_rule(rule("reader").allow(json!({"kind": "Secret", "verbs": ["get"], "secretData": true})));
    env.endpoint.respond_with(|request| {
        Response::status(404).body(format!("no channel\nfor {}", request.header("authorization")))
    });
    let host = env.start();

    env.api.create(config_map("a"));

    let error_of = |rule| env.wait_for_dead_letters(rule, 1)[0].text("/error").to_owned();
    assert!(error_of("plain").ends_with("answered 404: no channel for [redacted] [redacted]"), "{}", error_of("plain"));
    assert!(error_of("reader").ends_with("answered 404"));
    assert!(host.logs_with("sesame").is_empty() && !host.logs_with("no channel").is_empty());
}

#[test]
fn an_account_that_requires_a_limit_gets_streams_that_grow() {
    let env = TestEnv::new();
    let account = json!({"jetstream": {"max_file": 64 << 20, "max_bytes_required": true}, "users": [{"user": "u", "password": "p"}]});
    let nats = Nats::with(json!({"accounts": {"A": account}}));
    env.use_nats(&nats);
    env.use_state(&nats.url().replace("nats://", "nats://u:p@"));
    env.add_rule(env.rule("all"));
    let host = env.start();

    let mut random = fastrand::Rng::with_seed(1);
    for name in ["a", "b", "c", "d", "e", "f"] {
        env.api.create(config_map(name).with(data(String::from_iter((0..800_000).map(|_| random.alphanumeric())))));
        env.endpoint.wait_for("all", &format!("Added {name}"));
    }

    assert_eq!(host.warnings(), [] as [Value; 0]);
    assert!(nats.stream("kreflex_default_default")["config"]["max_bytes"].as_i64().unwrap() > 2 << 20);
}
