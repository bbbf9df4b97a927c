//! Rules that are read from ConfigMaps through the API, in the host's own namespace.

mod events;
mod follow;
mod snapshot;

pub use self::events::announce;
pub use self::follow::Follower;
pub use self::snapshot::Snapshot;
use crate::k8s::ApiError;

/// Names the missing right, where the server's own message leaves the fix to be guessed.
fn explain(error: &ApiError, verb: &str, resource: &str, namespace: &str) -> String {
    match error.code() {
        Some(403) => format!(
            "the host may not `{verb}` {resource} in the namespace {namespace} ({error}); add that verb to a Role of its account there"
        ),
        _ => error.to_string(),
    }
}
