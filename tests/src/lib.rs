//! A harness for testing the `kreflex` binary from the outside, against a real API server.
//!
//! Most tests start from a [`TestEnv`]:
//!
//! ```no_run
//! use kreflex_e2e::*;
//!
//! let env = TestEnv::new();
//! env.add_rule(env.rule("all"));
//! let host = env.start();
//! env.api.create(config_map("a"));
//! env.expect(&host, "all", &["Added a"]);
//! ```
//!
//! Everything panics when it fails, and every wait has a generous deadline. To show that something
//! did not happen, cause a later event on the same watch and expect only that one.

mod api;
mod api_proxy;
mod certificates;
mod cluster;
mod digest;
mod endpoint;
mod example;
mod home_dir;
mod host;
mod https;
mod nats;
mod nats_operator;
mod objects;
mod paths;
mod plugin;
mod process;
mod registry;
mod replicas;
mod roles;
mod rule;
mod server;
mod tcp_proxy;
mod test_env;
mod user;
mod volume;
mod wait;

pub use nkeys::KeyPair;
pub use serde_json::{Value, json};

pub use api::Api;
pub use api_proxy::{ALWAYS, ApiProxy, Fault, Injection};
pub use certificates::Certificates;
pub use cluster::{Backup, Cluster};
pub use digest::{hmac_sha256, sha256};
pub use endpoint::{Endpoint, summary};
pub use example::Example;
pub use home_dir::HomeDir;
pub use host::{Host, Launch};
pub use https::Https;
pub use nats::Nats;
pub use nats_operator::Operator;
pub use objects::*;
pub use paths::{repository, scratch_dir};
pub use plugin::{EVENT, Form, Misbehaviour, POISON, Plugin, QUERY_RESPONSE};
pub use process::{Finished, Process};
pub use registry::Registry;
pub use replicas::wait_for_spread;
pub use rule::{Rule, forward_event};
pub use server::{Request, Response};
pub use tcp_proxy::TcpProxy;
pub use test_env::TestEnv;
pub use user::User;
pub use volume::{files_of, update_volume};
pub use wait::{Gate, wait_for, wait_until, wait_while_growing};

/// The seeds of a property test: those in `KREFLEX_E2E_SEEDS`, or else the `usual` ones.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("KREFLEX_E2E_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("KREFLEX_E2E_SEEDS is like 0..4");
    first.parse().unwrap()..end.parse().unwrap()
}
