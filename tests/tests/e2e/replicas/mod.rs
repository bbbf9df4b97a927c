//! `--state nats://…`: several hosts that share their state in JetStream.

mod commands;
mod credentials;
mod export_import;
mod failover;
mod instances;
mod load;
mod outages;
mod rollouts;
mod spreading;
mod storage;
mod webhooks;

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use kreflex_e2e::*;

const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(15);

/// For a test that waits for a Lease to expire. A busy machine can still renew a Lease this short in time.
fn with_short_lease(launch: Launch) -> Launch {
    launch.env("KREFLEX_LEASE_DURATION", "5s")
}

fn env_on(nats: &Nats) -> TestEnv {
    let env = TestEnv::new();
    env.use_nats(nats);
    env
}

/// Replicas that start from now on reach the cluster through the returned proxy.
fn use_proxy(env: &TestEnv) -> ApiProxy {
    let proxy = ApiProxy::new(&env.api);
    env.use_kubeconfig(&env.with_own_namespace(proxy.kubeconfig()));
    proxy
}

/// Adds a rule for each name, in a shard of the same name.
fn add_rule_per_shard(env: &TestEnv, names: &[&str]) {
    for name in names {
        env.add_rule(env.rule(name).shard(name));
    }
}

/// A replica that takes webhooks, and sends `tag` in the header `x-replica` of [`tagged`] rules.
fn replica(env: &TestEnv, tag: &str) -> Launch {
    replica_of(env, "rules", tag)
}

fn replica_of(env: &TestEnv, dir: &str, tag: &str) -> Launch {
    env.launch_with(&[dir, "--state", &env.state(), "--webhook-listen", "127.0.0.1:0"]).env("TAG", tag)
}

/// A rule whose requests say in `x-replica` which replica sent them.
fn tagged(env: &TestEnv, name: &str) -> Rule {
    env.rule(name).endpoint("sink", json!({"headers": {"x-replica": {"env": "TAG"}}}))
}

/// A rule that forwards the calls to `/NAME`.
fn hook(env: &TestEnv, name: &str) -> Rule {
    tagged(env, name).spec(json!({"sources": [{"webhook": {"path": format!("/{name}"), "token": "sesame"}}]}))
}

/// A webhook call that has been sent, even to a host that is paused.
struct Call(TcpStream);

impl Call {
    fn send(host: &Host, path: &str, token: &str, body: &str) -> Self {
        let mut stream = TcpStream::connect(host.wait_for_log("listening for webhooks").text("/address")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let headers = format!("Authorization: Bearer {token}\r\nContent-Length: {}\r\nConnection: close", body.len());
        // The host may respond with an error and reset the connection before the whole request is sent.
        let _ = stream.write_all(format!("POST {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n{body}").as_bytes());
        Self(stream)
    }

    #[track_caller]
    fn status(mut self) -> u16 {
        let mut response = Vec::new();
        let _ = self.0.read_to_end(&mut response);
        String::from_utf8_lossy(&response).split(' ').nth(1).expect("no response").parse().unwrap()
    }
}

#[track_caller]
fn call(host: &Host, path: &str, body: &str) -> u16 {
    Call::send(host, path, "sesame", body).status()
}

/// The endpoint's requests without repeats. A failover may repeat a request, but only with the same idempotency key.
fn first_arrivals(env: &TestEnv) -> Vec<Request> {
    let mut requests = env.endpoint.requests();
    let mut keys = HashSet::new();
    requests.retain(|request| keys.insert(request.header("idempotency-key").to_owned()));
    requests
}

/// Waits until a rule runs and has nothing queued, whichever replica leads its shard.
#[track_caller]
fn wait_until_idle(host: &Host, rule: &str) {
    wait_until(&format!("{rule} to be idle"), || {
        let status = host.rule(rule);
        status["state"] == "Running" && status["queued"] == 0
    });
}

/// Text that JSON does not escape, and that compresses by a fifth at best.
fn noise(length: usize) -> String {
    let letters: Vec<_> = ('#'..='~').filter(|letter| !r"\<>&".contains(*letter)).collect();
    (0..length).map(|_| letters[fastrand::usize(..letters.len())]).collect()
}
