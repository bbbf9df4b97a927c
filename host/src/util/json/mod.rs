//! Reads and writes JSON as text. Most events are handled without building a tree, which keeps them cheap.

mod depth;
/// A symbolic link to the Rust SDK's skimmer.
mod skim;
mod writer;

pub use self::depth::{check_depth, too_deep};
pub use self::skim::{Malformed, Skimmer, unquote};
pub use self::writer::Writer;
