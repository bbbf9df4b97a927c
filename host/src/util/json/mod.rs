//! Reads and writes JSON as text. Most events are handled without building a tree, which keeps them cheap.

mod depth;
mod skim;
mod writer;

pub use self::depth::{check_depth, too_deep};
pub use self::skim::{Malformed, Skimmer, unquote};
pub use self::writer::Writer;
