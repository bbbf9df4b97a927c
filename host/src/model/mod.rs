//! The data that every later layer shares: events, objects, kinds, names and failures.

/// The JSON that the host and plugins exchange. This is a link into the Rust SDK.
#[allow(dead_code, reason = "the SDK uses parts that the host does not")]
pub mod contract;
pub mod data;
pub mod event;
pub mod failure;
pub mod kinds;
pub mod names;
pub mod object;
