//! Why an event could not be handled. The kind alone decides what happens next.

use std::fmt::Display;
use std::time::Duration;

use crate::util::text;

const LONGEST_MESSAGE: usize = 8 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// May pass with time: retried for `retryFor`.
    Unavailable,
    /// A trap, a timeout or a CEL error: three tries.
    Fault,
    /// The object changed under the result: the trigger runs again on fresh data.
    Conflict,
    /// Not covered by `allow` or `endpoints`: final.
    Denied,
    /// Can never work as it stands: final.
    Invalid,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The least wait that the target asked for.
    pub retry_after: Option<Duration>,
    /// The request may have taken effect although no answer said so.
    pub in_doubt: bool,
    /// A `kubeEvent` met a 403. No rule has to declare that action, so this may be the first sign of it.
    pub event_forbidden: bool,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        let message = text::clip(&message.to_string(), LONGEST_MESSAGE).into_owned();
        Self { kind, message, retry_after: None, in_doubt: false, event_forbidden: false }
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(FailureKind::Unavailable, message)
    }

    pub fn fault(message: impl Display) -> Self {
        Self::new(FailureKind::Fault, message)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(FailureKind::Denied, format_args!("denied: {message}"))
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    /// Says where it happened, before what happened.
    pub fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}
