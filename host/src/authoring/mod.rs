//! Tools for those who write rules and plugins.

pub mod build;
pub mod crd;
pub mod dev;
pub mod offline;
pub mod record;
pub mod scaffold;
pub mod schema;
pub mod terminal;
pub mod test;
