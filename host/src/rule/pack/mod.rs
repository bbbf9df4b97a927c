//! Packs: rules and plugins as the flat, small files that ConfigMaps can contain.
//!
//! A rule file is packed as it was written, beside an [`Index`] that lists the parts of each plugin that it
//! names. A part is named after its content, so old and new parts never mix. Every file name starts with the
//! pack's name, so packs can share a directory.

mod contents;
mod index;
mod layout;
mod manifest;
mod resources;

pub use self::contents::PackContents;
pub use self::index::{Index, Packed, is_part};
pub use self::layout::{RuleFile, lay_out};
pub use self::manifest::ConfigMap;
pub use self::resources::as_resource;

/// Whether a file of this name is one that a pack has besides its rule files.
pub fn is_pack_file(name: &str) -> bool {
    is_part(name) || name.ends_with(index::INDEX_SUFFIX) || name.ends_with(contents::CONTENTS_SUFFIX)
}
