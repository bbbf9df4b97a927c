//! JSON as text. Building no tree of it is most of what makes an event cheap.

mod depth;
/// A link to the Rust SDK's.
mod skim;
mod writer;

pub use self::depth::{check_depth, too_deep};
pub use self::skim::{Malformed, Skimmer, unquote};
pub use self::writer::Writer;
