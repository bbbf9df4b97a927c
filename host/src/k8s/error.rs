//! What can go wrong with a request, and what each means for an event.

use std::time::Duration;

use serde::Deserialize;

use crate::model::failure::{Failure, FailureKind};
use crate::util::{clock, text};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{message}")]
    Unreachable { message: String, sent: bool },
    #[error("the API server's answer makes no sense ({0}); check any proxy in front of it")]
    Garbled(String),
    #[error("the API server's answer is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    code: u16,
    reason: String,
    message: String,
    details: Details,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Details {
    name: String,
    group: String,
    /// The plural, in a 403.
    kind: String,
    causes: Vec<Cause>,
    retry_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
    field: String,
}

impl ApiError {
    pub(super) fn refused(code: u16, message: String) -> Self {
        Self::Refused(Box::new(Status { code, message, ..Status::default() }))
    }

    pub(super) fn unsent(message: String) -> Self {
        Self::Unreachable { message, sent: false }
    }

    pub fn garbled(cause: impl std::fmt::Display) -> Self {
        Self::Garbled(text::clip(&cause.to_string(), 200).into_owned())
    }

    pub(super) fn from_response(head: &http::response::Parts, body: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        status.code = head.status.as_u16();
        if status.code == 401 {
            status.message =
                "the API server does not accept our credentials (401 Unauthorized); renew them in the kubeconfig"
                    .into();
        } else if status.message.is_empty() {
            status.message = format!("the API server answered {}", head.status);
        }
        let asked = clock::retry_after(&head.headers).and_then(|wait| wait.as_secs().try_into().ok());
        status.details.retry_after_seconds = asked.or(status.details.retry_after_seconds);
        Self::Refused(Box::new(status))
    }

    fn status(&self) -> Option<&Status> {
        if let Self::Refused(status) = self { Some(status) } else { None }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.details.retry_after_seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// The group and plural of the resource that a 403 is about, if it says.
    pub fn forbidden(&self) -> Option<(&str, &str)> {
        let status = self.status().filter(|status| status.code == 403 && !status.details.kind.is_empty())?;
        Some((&status.details.group, &status.details.kind))
    }

    pub fn already_exists(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "AlreadyExists")
    }

    /// The kind is served, but the object (or its namespace) is not there.
    pub fn object_missing(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404 && !status.details.name.is_empty())
    }

    pub fn kind_missing(&self) -> bool {
        self.code() == Some(404) && !self.object_missing()
    }

    /// A write named a UID, and the object has another.
    pub fn uid_differs(&self) -> bool {
        self.status().is_some_and(|status| status.details.causes.iter().any(|cause| cause.field == "metadata.uid"))
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        self.status().is_some_and(|status| status.details.causes.iter().any(|cause| cause.reason == reason))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let kind = match error.code() {
            _ if matches!(error, ApiError::TooLarge(_)) => FailureKind::Invalid,
            _ if error.already_exists() || error.has_cause("NamespaceTerminating") => FailureKind::Invalid,
            _ if error.kind_missing() => FailureKind::Unavailable,
            Some(409) => FailureKind::Conflict,
            // A 403 passes when RBAC is granted or a quota frees up.
            None | Some(401 | 403 | 408 | 429 | 500..) => FailureKind::Unavailable,
            Some(_) => FailureKind::Invalid,
        };
        let in_doubt = match &error {
            ApiError::Refused(status) => status.code >= 500,
            ApiError::Unreachable { sent, .. } => *sent,
            ApiError::Garbled(_) | ApiError::TooLarge(_) => true,
        };
        Self { retry_after: error.retry_after(), in_doubt, ..Self::new(kind, error.to_string()) }
    }
}
