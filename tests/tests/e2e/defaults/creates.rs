//! A `create` with a fixed name takes only its own object for its success.

use super::*;

const CREATED: &str = "made-for-a";

fn rule(env: &TestEnv, create: Value) -> Rule {
    let create = create.with(json!({"object": object("v1", "Secret", CREATED).with(json!({"type": "Opaque"}))}));
    let rule =
        env.rule("maker").watch(json!({"events": ["Added"]})).actions(json!([{"create": create}, forward_event()]));
    rule.allow(allow(env, "Secret", &["create"]))
}

fn is_create(request: &Request) -> bool {
    request.method == "POST" && request.path().ends_with("/secrets") && !request.target.contains("dryRun")
}

/// Runs `test` for a host that may read Secrets, and for one that may only create them.
fn with_and_without_reading(test: impl Fn(&TestEnv, &ApiProxy, &Host)) {
    for may_read in [true, false] {
        let env = TestEnv::new();
        let proxy = env.proxy();
        if !may_read {
            let user = User::new(&env.api, "host");
            user.grant(&["list", "watch"], "configmaps");
            user.grant(&["create"], "secrets");
            env.use_kubeconfig(&proxy.kubeconfig_for(json!({"token": user.token()})));
        }
        env.add_rule(rule(&env, json!({})));
        test(&env, &proxy, &env.start());
    }
}

#[test]
fn its_own_object_is_a_success_after_a_lost_response() {
    with_and_without_reading(|env, proxy, host| {
        let lost = proxy.inject(1, is_create, Fault::Afterwards(Response::status(502)));
        env.api.create(config_map("a"));
        settle(env, host, "maker", 1);
        assert_eq!(lost.hits(), 1);
        wait_until("the claim to go", || !env.control(&["state", "export"]).succeeds().stdout.contains("/claim/"));
    });
}

#[test]
fn an_object_that_was_there_before_is_a_failure() {
    with_and_without_reading(|env, proxy, _| {
        env.api.create(secret(CREATED, "theirs"));
        proxy.inject(1, |request| request.path().contains("/secrets"), Fault::status(504, "Timeout"));
        env.api.create(config_map("a"));
        assert!(error_of(env, "maker").contains("already exists"));
    });
}

#[test]
fn an_object_that_another_event_has_made_meanwhile_is_a_failure() {
    with_and_without_reading(|env, proxy, _| {
        let after = |seconds: &str| Fault::Instead(Response::status(503).header("retry-after", seconds));
        let unanswered = proxy.inject(1, is_create, after("3"));
        env.api.create(config_map("a"));
        unanswered.wait_for_hits(1);
        env.api.create(config_map("b"));

        assert!(error_of(env, "maker").contains("already exists"));
        wait_until("the other event", || env.endpoint.events("maker").len() == 1);
    });
}

#[test]
fn an_object_that_somebody_else_has_made_meanwhile_is_a_failure() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.add_rule(rule(&env, json!({})));
    let host = env.start();
    let unanswered = proxy.inject(ALWAYS, is_create, Fault::status(504, "Timeout"));
    env.api.create(config_map("a"));
    unanswered.wait_for_hits(2);
    host.kill();

    env.api.create(secret(CREATED, "theirs"));
    unanswered.remove();
    let _host = env.start();

    assert!(error_of(&env, "maker").contains("already exists"));
}

#[test]
fn a_skipped_create_is_logged() {
    let env = TestEnv::new();
    env.add_rule(rule(&env, json!({"ifExists": "skip"})));
    env.api.create(secret(CREATED, "theirs"));
    let host = env.start();

    env.api.create(config_map("a"));

    assert!(host.wait_for_log("`ifExists` is `skip`").text("/message").contains(CREATED));
    settle(&env, &host, "maker", 1);
}
