//! Rules as custom resources: follows the Rule objects of all namespaces, and writes their status and finalizer.
//!
//! These are the host's own requests. All that a rule does goes through its service account.

mod follow;
mod object;
mod status;
mod writer;

pub use self::follow::RuleObjects;
pub use self::object::RuleObject;
pub use self::status::ObjectStatus;
pub use self::writer::keep_status_current;
