//! The kreflex host. Its interface is the command line; nothing here is a public Rust API.
//!
//! The code is in ten layers. A layer imports only from those above it in this list.
//!
//! ```text
//! util       time, hashes, text, JSON and units; knows nothing of kreflex
//! model      events, objects, kinds, names and failures; the contract with plugins
//! k8s        the API server's client: discovery, lists, watches and writes
//! store      durable state, in SQLite or on NATS
//! plugin     the WebAssembly sandbox, scripts, and plugins in OCI registries
//! rule       rule files: parsing, CEL, ConfigMap packs and RBAC
//! pipeline   an event's path: source, filter, journal, trigger, action, delivery
//! server     a running host: supervisor, reloading, HTTP, control socket, replicas, backups
//! authoring  tools for plugin authors: new, build, test, dev, explain and record
//! cli        one file for each command
//! ```
//!
//! Start reading at [`pipeline`].

#![deny(unsafe_code)]

mod authoring;
mod cli;
mod k8s;
#[cfg(test)]
mod layers;
mod model;
mod pipeline;
mod plugin;
mod rule;
mod server;
mod store;
mod util;

#[doc(hidden)]
pub use cli::main;
