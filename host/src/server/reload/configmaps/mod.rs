//! Reads rules through the API from the ConfigMaps in the host's own namespace, and reports how they loaded.

mod events;
mod follow;
mod snapshot;

pub use self::events::report_load_results;
pub use self::follow::ConfigMapWatcher;
pub use self::snapshot::Snapshot;
use crate::k8s::ApiError;

/// Describes an error. For a 403, adds the missing permission and the fix.
fn describe_error(error: &ApiError, verb: &str, resource: &str, namespace: &str) -> String {
    match error.code() {
        Some(403) => format!(
            "the host may not `{verb}` {resource} in the namespace {namespace} ({error}); add that verb to a Role of its account there"
        ),
        _ => error.to_string(),
    }
}
