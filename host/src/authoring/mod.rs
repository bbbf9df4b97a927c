//! Tools for those who write rules and plugins.

pub mod build;
pub mod cluster_check;
pub mod crd;
pub mod dev;
pub mod explain;
pub mod offline;
pub mod record;
pub mod scaffold;
pub mod schema;
pub mod terminal;
pub mod test;
