//! Records what becomes of each event, for `kreflex history`. A record names objects and paths, and has no values.

mod record;
mod recorder;

pub use self::record::{ActionRecord, ActionResult, Line, Named, Outcome, Record};
pub use self::recorder::Recorder;
