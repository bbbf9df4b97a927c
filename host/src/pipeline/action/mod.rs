//! Actions: [`plan`] checks those that a trigger returned, and the other modules here perform them.
//!
//! `LiveExecutor::dispatch` has the one match that calls them, with an arm for each [`Operation`].

// A new action must not compile until every match has an arm for it.
#![deny(clippy::wildcard_enum_match_arm)]

mod cloud_event;
mod create;
mod evict;
mod finalizer;
mod http;
mod kube_event;
mod kubernetes;
pub mod metric;
mod own;
mod paths;
mod plan;
mod secrets;
mod step;

pub use self::cloud_event::wrap as wrap_cloud_event;
pub use self::finalizer::{add_finalizer, remove_finalizer};
pub use self::http::HttpCalls;
pub use self::kube_event::create_kube_event;
pub use self::kubernetes::{Done, KubernetesActions, UID_DIFFERS, Written};
pub use self::metric::CustomMetrics;
pub use self::own::{OwnSet, Owner, Pruning};
pub use self::paths::{changed_paths, paths_in};
pub use self::plan::{OutcomeAge, plan};
pub use self::step::{Eviction, ListedChild, Operation, Step};
