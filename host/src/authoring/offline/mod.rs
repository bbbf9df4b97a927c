//! Offline runs: events go through a rule's real pipeline with no cluster, and no action is performed.

mod evaluation;
mod fixtures;
mod lists;
mod player;
mod recording;
mod routing;
mod splitter;
mod timeline;

pub use self::evaluation::{Ending, Evaluation};
pub use self::fixtures::{Fixtures, LogFixture};
use self::lists::split_list;
pub use self::player::Player;
pub use self::recording::{Recording, RecordingError};
pub use self::routing::as_watched;
use self::routing::route;
pub use self::splitter::Splitter;
pub use self::timeline::{Evaluations, Timeline};
