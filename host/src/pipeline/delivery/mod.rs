//! The decisions of delivery: what an attempt does next, and when it is retried, merged or rate-limited.
//!
//! Nothing here does I/O or reads a clock. Start at [`Attempt`].

mod attempt;
mod debounce;
mod protocol;
mod rate;
mod retry;
#[cfg(test)]
mod tests;

pub use self::attempt::Attempt;
pub use self::protocol::{Backlogs, Command, Dropped, Effects, End, Input, Newer, Output, Read, Request, Wait, Write};
pub use self::rate::RateLimiter;
