//! Calls as GitLab, Slack, Stripe and Standard Webhooks senders make them.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn signed_by(env: &TestEnv, scheme: &str, secret: &str) -> Host {
    env.add_rule(hook(env, json!({"token": null, "signature": {"scheme": scheme, "secret": secret}})));
    start(env)
}

#[track_caller]
fn assert_no_event_has(env: &TestEnv, texts: &[&str]) {
    let events = json!(env.endpoint.events("hook")).to_string();
    assert!(texts.iter().all(|text| !events.contains(text)), "{events}");
}

#[test]
fn gitlab_sends_its_token_in_a_header_and_repeats_an_idempotency_key() {
    let env = TestEnv::new();
    env.add_rule(hook(&env, json!({"tokenHeader": "X-Gitlab-Token"})));
    let host = start(&env);
    let headers = |token: &str, id: u8| format!("X-Gitlab-Token: {token}\r\nIdempotency-Key: {id}\r\n");

    for wrong in [TOKEN, &headers("Bearer sesame", 1), &headers("", 1)] {
        assert_eq!(post(&host, "/hook", wrong, "0"), 401);
    }
    assert_eq!([1, 1, 2].map(|id| post(&host, "/hook", &headers("sesame", id), &id.to_string())), [202, 200, 202]);

    expect_bodies(&env, &host, json!([1, 2]));
    assert_no_event_has(&env, &["sesame"]);
}

#[test]
fn slack_gets_its_challenge_back_and_an_empty_200_for_the_rest() {
    let env = TestEnv::new();
    let host = signed_by(&env, "slack", "signing");
    let call = |secret: &str, time: u64, headers: &str, body: &str| {
        let signature = hmac_sha256(secret, &format!("v0:{time}:{body}"));
        let headers = format!("{headers}X-Slack-Request-Timestamp: {time}\r\nX-Slack-Signature: v0={signature}\r\n");
        let response = exchange(&host, &request("/hook", &headers, body.as_bytes()));
        format!("{} {}", status(&response), response.split_once("\r\n\r\n").unwrap().1)
    };
    let time = now();

    let challenge = r#"{"type": "url_verification", "token": "legacy", "challenge": "abc"}"#;
    assert!(call("other", time, "", challenge).starts_with("401 the token or signature is wrong"));
    assert!(call("signing", time - 400, "", challenge).starts_with("401 the signed timestamp"));
    assert_eq!(call("signing", time, "", challenge), "200 abc");
    let event = r#"{"token": "legacy", "event_id": "Ev1"}"#;
    let command = "token=legacy&command=%2Fdeploy&text=a+b";
    let click = "payload=%7B%22token%22%3A%22legacy%22%2C%22type%22%3A%22block_actions%22%7D";
    for (age, headers, body) in [
        (0, FORM, "ssl_check=1&token=legacy"),
        (60, "", event),
        (0, "", event),
        (0, FORM, command),
        (0, FORM, command),
        (0, FORM, click),
    ] {
        assert_eq!(call("signing", time - age, headers, body), "200 ");
    }

    let command = json!({"command": "/deploy", "text": "a b"});
    expect_bodies(&env, &host, json!([{"event_id": "Ev1"}, command, {"payload": {"type": "block_actions"}}]));
    assert_no_event_has(&env, &["legacy", "v0="]);
}

#[test]
fn stripe_signs_with_two_secrets_during_a_rotation() {
    let env = TestEnv::new();
    let host = signed_by(&env, "stripe", "whsec_new");
    let call = |time: u64, signatures: &[(&str, &str)], body: &str| {
        let sign =
            |(version, secret): &(&str, &str)| format!(",{version}={}", hmac_sha256(secret, &format!("{time}.{body}")));
        let header = format!("Stripe-Signature: t={time}{}\r\n", signatures.iter().map(sign).collect::<String>());
        post(&host, "/hook", &header, body)
    };
    let both = [("v1", "whsec_old"), ("v1", "whsec_new")];

    assert_eq!(call(now(), &[("v1", "whsec_old"), ("v0", "whsec_new")], r#"{"id": "a"}"#), 401);
    assert_eq!(call(now() + 400, &both, r#"{"id": "a"}"#), 401);
    assert_eq!(
        [(60, "a"), (0, "a"), (0, "b")].map(|(age, id)| call(now() - age, &both, &json!({"id": id}).to_string())),
        [202, 200, 202]
    );

    expect_bodies(&env, &host, json!([{"id": "a"}, {"id": "b"}]));
    assert_no_event_has(&env, &["v1="]);
}

#[test]
fn a_standard_sender_signs_the_id_too_and_its_secret_may_be_rotated() {
    let env = TestEnv::new();
    let encoded = |key: &str| format!("whsec_{}", BASE64_STANDARD.encode(key));
    let kept = env.api.create(secret("hook", &encoded("first key")));
    env.use_kubeconfig(&env.with_own_namespace(env.cluster.kubeconfig()));
    let reference = json!({"secretKeyRef": {"name": "hook", "key": "password"}});
    env.add_rule(hook(&env, json!({"token": null, "signature": {"scheme": "standard", "secret": reference}})));
    let host = start(&env);
    let call = |key: &str, signed_id: &str, id: &str| {
        let time = now();
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, key.as_bytes());
        let signature = BASE64_STANDARD.encode(ring::hmac::sign(&key, format!("{signed_id}.{time}.{id}").as_bytes()));
        let headers =
            format!("webhook-id: {id}\r\nwebhook-timestamp: {time}\r\nwebhook-signature: v1,AAAA v1,{signature}\r\n");
        post(&host, "/hook", &headers, id)
    };

    assert_eq!([("a", "b"), ("a", "a"), ("a", "a")].map(|(signed, id)| call("first key", signed, id)), [401, 202, 200]);
    env.api.patch(&kept, secret("hook", &encoded("second key")));
    wait_until("the new secret", || call("second key", "b", "b") == 202);
    assert_eq!(call("first key", "c", "c"), 401);

    expect_bodies(&env, &host, json!(["a", "b"]));
    assert_no_event_has(&env, &["v1,"]);
}
