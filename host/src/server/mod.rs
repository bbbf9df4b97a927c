//! A running host, and the ways to reach one.
//!
//! [`reload`] reads the rules, and [`supervisor`] runs a pipeline for each. [`http`] and [`control`]
//! answer requests about them. With several replicas, [`replica`] runs one supervisor for each shard
//! that this process leads. [`resources`] follows the Rule objects, and writes their status.

pub mod backup;
pub mod control;
pub mod default_state;
pub mod history;
pub mod http;
pub mod logging;
pub mod reload;
pub mod replica;
pub mod resources;
pub mod state_location;
pub mod supervisor;
