//! The JSON documents that pass between the host and a plugin.
//!
//! The host compiles this same directory, so the two sides cannot drift apart.

mod action;
mod event;
mod query;

pub use action::*;
pub use event::*;
pub use query::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
