//! Rules and plugins as the flat, small files that ConfigMaps can hold.
//!
//! A rule file travels as it was written. Beside it goes an [`Index`] that says which parts make up
//! each plugin that it names. A part's name comes from its content, so old and new parts never mix,
//! and every name starts with the pack's, so packs can share a folder.

mod index;
mod layout;
mod manifest;

pub use self::index::{Index, Packed, is_part};
pub use self::layout::{RuleFile, lay_out};
pub use self::manifest::ConfigMap;
