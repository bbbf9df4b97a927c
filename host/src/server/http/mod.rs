//! The host's HTTP listeners: the read-only routes, and webhooks.

mod connections;
mod custom_metrics;
mod metrics;
mod monitored;
mod routes;
pub mod webhooks;

pub use self::monitored::{Membership, Monitored};
pub use self::routes::{listen, serve};
