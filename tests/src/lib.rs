//! A kit for testing the `kreflex` binary from the outside, against a real API server.
//!
//! Most tests start from a [`World`]:
//!
//! ```no_run
//! use kreflex_e2e::*;
//!
//! let world = World::new();
//! world.add_rule(world.rule("all"));
//! let host = world.start();
//! world.api.create(config_map("a"));
//! world.expect(&host, "all", &["Added a"]);
//! ```
//!
//! Everything panics when it fails, and every wait has a generous deadline. To show that something
//! did not happen, cause a later event on the same watch and expect only that one.

mod api;
mod cable;
mod certificates;
mod cluster;
mod digest;
mod example;
mod host;
mod nats;
mod nats_operator;
mod objects;
mod paths;
mod plugin;
mod process;
mod proxy;
mod registry;
mod replicas;
mod roles;
mod rule;
mod server;
mod sink;
mod site;
mod user;
mod volume;
mod wait;
mod world;

pub use nkeys::KeyPair;
pub use serde_json::{Value, json};

pub use api::Api;
pub use cable::Cable;
pub use certificates::Certificates;
pub use cluster::{Backup, Cluster};
pub use digest::{hmac_sha256, sha256};
pub use example::Example;
pub use host::{Host, Launch};
pub use nats::Nats;
pub use nats_operator::Operator;
pub use objects::*;
pub use paths::{repository, scratch_dir};
pub use plugin::{ANSWER, EVENT, Form, Misdeed, POISON, Plugin};
pub use process::{Finished, Process};
pub use proxy::{ALWAYS, Fault, Injection, Proxy};
pub use registry::Registry;
pub use replicas::wait_for_spread;
pub use rule::{Rule, forward_event};
pub use server::{Reply, Request};
pub use sink::{Sink, summary};
pub use site::Site;
pub use user::User;
pub use volume::{files_of, update_volume};
pub use wait::{Gate, wait_for, wait_until, wait_while_growing};
pub use world::World;
