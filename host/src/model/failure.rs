//! Why an attempt failed. The failure's kind alone decides whether the event is retried.

use std::fmt::Display;
use std::time::Duration;

use crate::util::text;

const MAX_MESSAGE_BYTES: usize = 8 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// May succeed later. Retried for as long as `retryFor` allows.
    Unavailable,
    /// A plugin's trap or timeout, or a CEL error. The event gets three attempts.
    Fault,
    /// The object changed after the trigger read it. The trigger runs again on fresh data.
    Conflict,
    /// Not covered by `allow` or `endpoints`. Not retried.
    Denied,
    /// Can never succeed as it is. Not retried.
    Invalid,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The minimum delay that the server asked for.
    pub retry_after: Option<Duration>,
    /// The request may have taken effect although no response confirmed it.
    pub in_doubt: bool,
    /// A `kubeEvent` got a 403. Rules do not declare that action, so the permission review may not have covered it.
    pub event_forbidden: bool,
    /// The namespace of a request that got a 403, which may be for lack of a permission there.
    pub forbidden_in: Option<String>,
    /// What history says of the failure. Unlike `message`, it has no value from an object, a plugin or a response.
    pub summary: Option<Box<str>>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        let message = text::clip(&message.to_string(), MAX_MESSAGE_BYTES).into_owned();
        Self {
            kind,
            message,
            retry_after: None,
            in_doubt: false,
            event_forbidden: false,
            forbidden_in: None,
            summary: None,
        }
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

    pub fn with_summary(self, summary: impl Display) -> Self {
        Self { summary: Some(summary.to_string().into()), ..self }
    }

    /// Makes the message the summary too. It must have no value from an object, a plugin or a response.
    pub fn without_values(self) -> Self {
        Self { summary: Some(self.message.as_str().into()), ..self }
    }

    pub fn summary(&self) -> &str {
        self.summary.as_deref().unwrap_or(match self.kind {
            FailureKind::Unavailable => "something that it needs is unavailable",
            FailureKind::Fault => "it crashed, threw an error or passed a limit",
            FailureKind::Conflict => "the object has changed meanwhile",
            FailureKind::Denied => "`allow` or `endpoints` does not cover it",
            FailureKind::Invalid => "it was refused as invalid",
        })
    }

    /// Prefixes the message with where the failure happened.
    pub fn at(mut self, location: impl Display) -> Self {
        self.message = format!("{location}: {}", self.message);
        self
    }
}
