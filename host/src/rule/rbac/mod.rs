//! What rules need from Kubernetes RBAC, whether they have it, and the manifest that gives it.
//!
//! [`needs`] is the one account of what a rule takes. `kreflex rbac` prints it, while `kreflex check`
//! and the running host put it to the API server.

mod gate;
mod manifest;
mod missing;
mod permission;
mod required;
mod review;
mod subject;

pub use self::gate::{PermissionGate, PermissionState};
pub use self::manifest::manifest;
pub use self::missing::MissingPermissions;
pub use self::permission::{Permissions, least};
pub use self::required::{Kinds, for_config_maps, for_leases, kinds_of, needs};
pub use self::review::Reviewer;
pub use self::subject::{ServiceAccount, Subject};
