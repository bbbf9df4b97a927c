//! Checks the actions that a trigger returned, and performs them.

mod cloud_event;
mod finalizer;
mod http;
mod kubernetes;
mod plan;

pub use self::cloud_event::wrap as wrap_cloud_event;
pub use self::finalizer::set_finalizer;
pub use self::http::{HttpClients, check_http};
pub use self::kubernetes::{Written, write};
pub use self::plan::{Place, Step, plan};

/// The field manager of a rule's writes.
pub fn manager_of(rule: &str) -> String {
    format!("kreflex/{rule}")
}
