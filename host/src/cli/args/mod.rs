//! Flags and arguments that several commands share.

pub mod loading;
pub mod lookup;
pub mod rule_sources;
pub mod state_location;
