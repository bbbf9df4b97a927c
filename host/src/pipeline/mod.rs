//! An event's path.

pub mod action;
pub mod context;
pub mod delivery;
pub mod filter;
pub mod journal;
pub mod observer;
pub mod query;
pub mod source;
pub mod trigger;
pub mod witness;
