//! The RBAC permissions that rules need, whether the host has them, and the manifest that grants them.
//!
//! [`required_by`] is the only definition of what a rule needs. `kreflex rbac` prints its result, and
//! `kreflex check` and the running host ask the API server to review it.

mod gate;
mod manifest;
mod missing;
mod permission;
mod required;
mod review;
mod subject;

pub use self::gate::{PermissionGate, PermissionState};
pub use self::manifest::{account_manifest, manifest};
pub use self::missing::MissingPermissions;
pub use self::permission::{Permissions, minimize};
use self::required::required_with_events;
pub use self::required::{
    Kinds, check_scopes, for_config_maps, for_custom_resources, for_impersonation, for_leases, for_plugin_watches,
    kinds_of, required_by, unexpressed_exclusions,
};
pub use self::review::Reviewer;
pub use self::subject::Subject;
