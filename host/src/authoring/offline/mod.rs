//! Offline runs: events go through a rule's real pipeline with no cluster, and no action is performed.

mod evaluation;
mod fixtures;
mod lists;
mod player;
mod recording;
mod routing;
mod splitter;

pub use self::evaluation::{Ending, Evaluation, evaluate};
pub use self::fixtures::Fixtures;
use self::lists::split_list;
pub use self::player::Player;
pub use self::recording::{Recording, RecordingError};
pub use self::routing::route;
pub use self::splitter::Splitter;
