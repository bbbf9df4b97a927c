//! The `webhook` source.

mod senders;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use kreflex_e2e::*;

pub const TOKEN: &str = "Authorization: Bearer sesame\r\n";

fn hook(env: &TestEnv, patch: Value) -> Rule {
    let webhook = json!({"path": "/hook", "token": {"env": "HOOK_SECRET"}}).with(patch);
    env.rule("hook").spec(json!({"sources": [{"webhook": webhook}]}))
}

fn start(env: &TestEnv) -> Host {
    env.launch().args(&["--webhook-listen", "127.0.0.1:0"]).env("HOOK_SECRET", "sesame").start()
}

/// Sends raw HTTP, and reads until the host closes the connection.
fn exchange(host: &Host, requests: &[u8]) -> String {
    let mut stream = TcpStream::connect(host.wait_for_log("listening for webhooks").text("/address")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    // The host may respond with an error and reset the connection before the whole request is sent.
    let _ = stream.write_all(requests);
    let mut responses = Vec::new();
    let _ = stream.read_to_end(&mut responses);
    String::from_utf8(responses).unwrap()
}

fn request(target: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("POST {target} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    [head.as_bytes(), body].concat()
}

#[track_caller]
fn status(response: &str) -> u16 {
    response.split(' ').nth(1).expect("no response").parse().unwrap()
}

/// Sends a call, retries on 429 and 503 as a real sender would, and returns the status.
#[track_caller]
pub fn post(host: &Host, target: &str, headers: &str, body: &str) -> u16 {
    let request = request(target, &format!("{headers}Connection: close\r\n"), body.as_bytes());
    wait_for("the host to take a call", || Some(status(&exchange(host, &request))).filter(|s| ![429, 503].contains(s)))
}

/// Asserts that exactly these bodies have been delivered.
#[track_caller]
fn expect_bodies(env: &TestEnv, host: &Host, wanted: Value) {
    host.wait_for_queued("hook", 0);
    let bodies = env.endpoint.events("hook").into_iter().map(|mut event| event["data"]["body"].take());
    assert_eq!(Value::from_iter(bodies), wanted);
}

#[test]
fn a_call_with_the_token_becomes_an_event_without_its_credentials() {
    let env = TestEnv::new();
    env.add_rule(hook(&env, json!({})));
    let host = start(&env);

    for wrong in ["", "Authorization: Bearer \r\n", "Authorization: Bearer sesam\r\n", "Authorization: sesame\r\n"] {
        assert_eq!(post(&host, "/hook", wrong, "wrong"), 401, "{wrong}");
    }
    assert_eq!(post(&host, "/other", TOKEN, "astray"), 404);
    let headers = format!("{TOKEN}X-Kind: push\r\nCookie: id=sesame\r\n");
    assert_eq!(post(&host, "/hook?env=a%20b", &headers, r#"{"n": 1}"#), 202);
    assert_eq!(post(&host, "/hook", TOKEN, "${plain} text"), 202);

    expect_bodies(&env, &host, json!([{"n": 1}, "${plain} text"]));
    let event = &env.endpoint.events("hook")[0];
    let fields = ["/type", "/data/method", "/data/path", "/data/query/env", "/data/headers/x-kind"];
    assert_eq!(fields.map(|field| event.text(field)), ["Webhook", "POST", "/hook", "a b", "push"]);
    assert!(!event.to_string().contains("sesame") && !env.state_contains("sesame"));
    assert_eq!(host.logs_with("sesame"), [] as [Value; 0]);
}

#[test]
fn a_signature_must_be_of_this_body_with_this_key() {
    let env = TestEnv::new();
    let signed = json!({"token": null, "hmacSha256": {"header": "X-Signature", "secret": {"env": "HOOK_SECRET"}}});
    env.add_rule(hook(&env, signed));
    let host = start(&env);
    let sign = |prefix: &str, key: &str, body: &str| format!("X-Signature: {prefix}{}\r\n", hmac_sha256(key, body));

    let empty = "X-Signature: sha256=\r\n";
    let short = format!("{}\r\n", &sign("", "sesame", "1")[..45]);
    for wrong in ["", TOKEN, empty, &short, &sign("", "other", "1"), &sign("", "sesame", "1 ")] {
        assert_eq!(post(&host, "/hook", wrong, "1"), 401, "{wrong}");
    }
    assert_eq!(post(&host, "/hook", &sign("sha256=", "sesame", "2"), "2"), 202);
    assert_eq!(post(&host, "/hook", &sign("", "sesame", "3"), "3"), 202);

    expect_bodies(&env, &host, json!([2, 3]));
    assert_eq!(env.endpoint.events("hook")[0]["data"]["headers"]["x-signature"], Value::Null);
}

#[test]
fn a_webhook_needs_a_secret() {
    let env = TestEnv::new();
    env.add_rule(hook(&env, json!({"token": null})));
    env.check().exits(1).prints(&["token", "hmacSha256"]);

    let file = env.write_home("token", "");
    env.add_rule(hook(&env, json!({"token": {"env": null, "file": file}})));
    let host = start(&env);
    let empty = request("/hook", "Authorization: Bearer \r\nConnection: close\r\n", b"1");
    assert_eq!(status(&exchange(&host, &empty)), 503);

    env.write_home("token", "sesame\n");
    assert_eq!(post(&host, "/hook", TOKEN, "2"), 202);
    expect_bodies(&env, &host, json!([2]));
}

#[test]
fn a_body_that_is_too_large_or_too_deep_is_refused() {
    let env = TestEnv::new();
    let size = json!({"rule": "hook", "data": {"body": "${size(event.data.body)}"}});
    env.add_rule(hook(&env, json!({})).actions(json!([{"http": {"endpoint": "sink", "body": size}}])));
    let host = start(&env);
    let largest = 25 << 20;

    let head = format!("POST /hook HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{TOKEN}");
    let stated = format!("{head}Content-Length: {}\r\n\r\n", largest + 1);
    let chunked = format!("{head}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}", largest + 1, "x".repeat(largest + 1));
    for call in [stated, chunked] {
        assert_eq!(status(&exchange(&host, call.as_bytes())), 413);
    }
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!([101, 100_000].map(|depth| post(&host, "/hook", TOKEN, &nested(depth))), [400, 400]);
    assert_eq!(post(&host, "/hook", TOKEN, &nested(100)), 202);
    assert_eq!(post(&host, "/hook", TOKEN, &"x".repeat(largest)), 202);

    expect_bodies(&env, &host, json!([1, largest]));
}

#[test]
fn a_flood_is_rate_limited_and_unauthenticated_calls_do_not_count() {
    let env = TestEnv::new();
    env.add_rule(hook(&env, json!({})));
    let host = start(&env);
    // These bodies count and are then refused, with no wait for the disk, so a busy machine is quick enough.
    let flood =
        |headers| -> String { (0..250).map(|_| exchange(&host, &request("/hook", headers, b"\xff"))).collect() };

    assert_eq!(flood("").matches("HTTP/1.1 401").count(), 250);
    let mut responses = flood(TOKEN);
    assert!(responses.split("HTTP/1.1").skip(1).take(100).all(|response| status(response) == 400));
    wait_until("a call to be refused", || {
        responses += &flood(TOKEN);
        responses.contains("HTTP/1.1 429")
    });

    assert!(responses.contains("retry-after: 1"));
    assert_eq!(post(&host, "/hook", TOKEN, "1"), 202);
    expect_bodies(&env, &host, json!([1]));
}

#[test]
fn an_acknowledged_call_and_its_id_outlast_a_crash() {
    let env = TestEnv::new();
    env.endpoint.respond_with(|_| Response::status(503));
    env.add_rule(hook(&env, json!({"idHeader": "X-Delivery"})));
    let deliver = |host: &Host, id: u32| post(host, "/hook", &format!("{TOKEN}X-Delivery: {id}\r\n"), &id.to_string());

    for id in 1..=3 {
        let host = start(&env);
        assert_eq!(deliver(&host, id), 202);
        host.kill();
    }
    env.endpoint.accept_all();
    let host = start(&env);
    expect_bodies(&env, &host, json!([1, 2, 3]));

    assert_eq!([1, 3, 4, 4].map(|id| deliver(&host, id)), [200, 200, 202, 200]);
    assert_eq!([0, 0].map(|_| post(&host, "/hook", TOKEN, "0")), [202, 202]);
    expect_bodies(&env, &host, json!([1, 2, 3, 4, 0, 0]));
}

#[test]
fn each_key_of_a_webhook_has_its_own_timer() {
    let env = TestEnv::new();
    let forward = json!([{"http": {"endpoint": "sink", "body": EVENT}}]);
    env.write("p.wasm", Plugin::returning(json!({"actions": forward, "requeueAfter": "500ms"})).wasm());
    env.add_rule(hook(&env, json!({})).plugin("p.wasm").delivery(json!({"key": "event.data.body"})));
    let host = start(&env);
    assert_eq!(["a", "b"].map(|key| post(&host, "/hook", TOKEN, key)), [202, 202]);
    let calls = || env.endpoint.events("hook").iter().filter(|event| event["type"] == "Webhook").count();
    wait_until("both calls to be delivered", || calls() == 2);

    // Both come due while the host is down, and the new version sets no more.
    host.stop();
    let before = env.endpoint.accepted();
    env.write("p.wasm", Plugin::acting(forward).wasm());
    std::thread::sleep(Duration::from_millis(600));
    let _host = start(&env);

    let requests = env.endpoint.wait_for_requests(before + 2);
    assert!(requests[before..].iter().all(|request| request.json()["data"]["reason"] == "requeue"));
}

#[test]
fn slow_senders_shut_out_nobody_and_are_cut_off() {
    let env = TestEnv::new();
    env.add_rule(hook(&env, json!({})));
    let launch = env.launch().args(&["--webhook-listen", "127.0.0.1:0"]).env("HOOK_SECRET", "sesame");
    let host = launch.open_files_limit(512, 512).start();
    let address = host.wait_for_log("listening for webhooks").text("/address").to_owned();
    let beginnings = ["", "POST /hook HTTP/1.1\r\nHo", "POST /hook HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"];
    let stall = |beginning: &&str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(beginning.as_bytes()).unwrap();
        stream
    };
    let slow: Vec<_> = beginnings.iter().cycle().take(120).map(stall).collect();

    assert_eq!(status(&exchange(&host, &request("/hook", TOKEN, b"1"))), 202);

    let mut last_response = String::new();
    for mut stream in slow {
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        last_response.clear();
        let ended = stream.read_to_string(&mut last_response);
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    }
    assert_eq!(status(&last_response), 408);
}
