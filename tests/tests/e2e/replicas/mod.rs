//! `--state nats://…`: several hosts that share their state in JetStream.

mod access;
mod commands;
mod failover;
mod instances;
mod load;
mod outages;
mod rollouts;
mod spreading;
mod storage;
mod transfer;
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

fn world_on(nats: &Nats) -> World {
    let world = World::new();
    world.use_nats(nats);
    world
}

/// Replicas that start from now on reach the cluster through the returned proxy.
fn use_proxy(world: &World) -> Proxy {
    let proxy = Proxy::new(&world.api);
    world.use_kubeconfig(&world.at_home(proxy.kubeconfig()));
    proxy
}

/// Adds a rule for each name, in a shard of the same name.
fn add_rule_per_shard(world: &World, names: &[&str]) {
    for name in names {
        world.add_rule(world.rule(name).shard(name));
    }
}

/// A replica that takes webhooks, and whose name for the sink is `tag`.
fn replica(world: &World, tag: &str) -> Launch {
    replica_of(world, "rules", tag)
}

fn replica_of(world: &World, folder: &str, tag: &str) -> Launch {
    world.launch_with(&[folder, "--state", &world.state(), "--webhook-listen", "127.0.0.1:0"]).env("TAG", tag)
}

/// A rule whose requests say in `x-replica` which replica sent them.
fn tagged(world: &World, name: &str) -> Rule {
    world.rule(name).endpoint("sink", json!({"headers": {"x-replica": {"env": "TAG"}}}))
}

/// A rule that forwards the calls to `/NAME`.
fn hook(world: &World, name: &str) -> Rule {
    tagged(world, name).spec(json!({"sources": [{"webhook": {"path": format!("/{name}"), "token": "sesame"}}]}))
}

/// A webhook call that has been sent, even to a host that is paused.
struct Call(TcpStream);

impl Call {
    fn send(host: &Host, path: &str, token: &str, body: &str) -> Self {
        let mut stream = TcpStream::connect(host.wait_for_log("listening for webhooks").text("/address")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let headers = format!("Authorization: Bearer {token}\r\nContent-Length: {}\r\nConnection: close", body.len());
        // A refusal may come, and the connection be reset, before all has been sent.
        let _ = stream.write_all(format!("POST {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n{body}").as_bytes());
        Self(stream)
    }

    #[track_caller]
    fn status(mut self) -> u16 {
        let mut answer = Vec::new();
        let _ = self.0.read_to_end(&mut answer);
        String::from_utf8_lossy(&answer).split(' ').nth(1).expect("no answer").parse().unwrap()
    }
}

#[track_caller]
fn call(host: &Host, path: &str, body: &str) -> u16 {
    Call::send(host, path, "sesame", body).status()
}

/// The sink's requests without repeats, which a takeover may cause but only under the same key.
fn first_arrivals(world: &World) -> Vec<Request> {
    let mut requests = world.sink.requests();
    let mut keys = HashSet::new();
    requests.retain(|request| keys.insert(request.header("idempotency-key").to_owned()));
    requests
}

/// Waits until a rule runs and has nothing queued, whichever replica has it.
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
