//! Reads and writes JSON as text. Most events are handled without building a tree, which keeps them cheap.

mod depth;
mod normalise;
mod parts;
mod pointer;
mod skim;
mod writer;

pub use self::depth::{check_depth, too_deep};
pub use self::normalise::normalise;
pub use self::parts::{fields_of, items_of};
pub use self::pointer::pointer_segments;
pub use self::skim::{Malformed, Skimmer, unquote};
pub use self::writer::Writer;
