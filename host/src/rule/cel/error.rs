//! Why an evaluation failed. An error names types and the expression's own text, and never a value, which may be secret.

use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A key that the expression spells out.
    #[error("no such key `{0}`; test it with has(), or read it as `.?{0}.orValue(…)`")]
    NoSuchKey(Arc<str>),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    WrongTypes(String),
    #[error("timeout: it ran for longer than its limit of {}; raise limits.timeout or do less", humantime::format_duration(*.0))]
    Timeout(std::time::Duration),
    #[error("its {what} larger than the limit of {} MiB", .bytes >> 20)]
    TooLarge { what: &'static str, bytes: usize },
}

impl Error {
    /// Whether the error ends the evaluation. `&&`, `||`, `all` and `exists` pass over any other if they can.
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::TooLarge { .. })
    }
}

pub const OVERFLOW: Error = Error::Invalid("a number or a time is out of range");
pub const OUT_OF_RANGE: Error = Error::Invalid("an index is out of range");
