//! The errors of API requests, and the kind of `Failure` that each becomes.

use std::time::Duration;

use kube::core::Status;
use kube::core::response::{StatusCause, StatusDetails};
use serde_json::{Map, Value};

use crate::model::failure::{Failure, FailureKind};
use crate::util::{clock, text};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The server responded with an error status.
    #[error("{}", .status.message)]
    Refused {
        status: Box<Status>,
        /// The namespace in the request's path.
        namespace: Option<String>,
    },
    /// There was no complete response.
    #[error("{message}")]
    Unreachable { message: String, stage: Stage },
    /// The response is not what the API defines.
    #[error("the API server's response makes no sense ({0}); check any proxy in front of it")]
    Garbled(String),
    /// The response is over this limit, in bytes.
    #[error("the API server's response is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// The request was not sent, since the API server does not take the host for the rule's account.
    #[error("{0}")]
    NotImpersonated(String),
}

/// How far a request got that has no complete response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// There was no connection, so it has had no effect.
    Unsent,
    /// The connection was closed or reset.
    Broken,
    /// The timeout has passed.
    Silent,
}

impl ApiError {
    pub(super) fn refused(code: u16, message: String) -> Self {
        Self::Refused { status: Box::new(Status { code, message, ..Status::default() }), namespace: None }
    }

    pub fn unsent(message: String) -> Self {
        Self::Unreachable { message, stage: Stage::Unsent }
    }

    /// Turns the error of a request that had to come first into one for the request that was not sent.
    pub(super) fn into_unsent(self) -> Self {
        if let Self::NotImpersonated(_) = self { self } else { Self::unsent(self.to_string()) }
    }

    pub fn garbled(cause: impl std::fmt::Display) -> Self {
        Self::Garbled(text::clip(&cause.to_string(), 200).into_owned())
    }

    pub(super) fn from_response(head: &http::response::Parts, body: &[u8], namespace: Option<&str>) -> Self {
        let mut status = parse_status(body).unwrap_or_default();
        status.code = head.status.as_u16();
        if status.code == 401 {
            status.message =
                "the API server does not accept our credentials (401 Unauthorized); renew them in the kubeconfig"
                    .into();
        } else if status.message.is_empty() {
            status.message = format!("the API server answered {}", head.status);
        }
        if let Some(delay) = clock::retry_after(&head.headers)
            && let Ok(seconds) = delay.as_secs().try_into()
        {
            status.details.get_or_insert_with(empty_details).retry_after_seconds = seconds;
        }
        Self::Refused { status: status.boxed(), namespace: namespace.map(str::to_owned) }
    }

    /// Reads the object of a watch's `ERROR` event.
    pub(super) fn from_watch_event(json: &str) -> Self {
        match parse_status(json.as_bytes()) {
            Ok(status) => Self::Refused { status: status.boxed(), namespace: None },
            Err(error) => Self::garbled(error),
        }
    }

    fn status(&self) -> Option<&Status> {
        if let Self::Refused { status, .. } = self { Some(status) } else { None }
    }

    fn details(&self) -> Option<&StatusDetails> {
        self.status()?.details.as_ref()
    }

    fn causes(&self) -> &[StatusCause] {
        self.details().map_or(&[], |details| &details.causes)
    }

    /// Returns the HTTP status, if the server responded with an error.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// Returns the delay that the server asked for, in `Retry-After` or in the body.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.details()?.retry_after_seconds {
            0 => None,
            seconds => Some(Duration::from_secs(seconds.into())),
        }
    }

    /// Returns the group and plural of the resource that a 403 names.
    pub fn forbidden(&self) -> Option<(&str, &str)> {
        // In a 403, `details.kind` is the plural.
        let StatusDetails { group, kind: plural, .. } = self.details()?;
        if self.code() == Some(403) && !plural.is_empty() { Some((group, plural)) } else { None }
    }

    /// Whether this is a 500 with no `reason`, which the server sends for any error that it has not classified.
    pub(super) fn has_unknown_cause(&self) -> bool {
        self.status().is_some_and(|status| status.code == 500 && status.reason.is_empty())
    }

    pub(super) fn connection_broke(&self) -> bool {
        matches!(self, Self::Unreachable { stage: Stage::Broken, .. })
    }

    pub fn already_exists(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// Whether the kind is served, but the object or its namespace does not exist.
    pub fn object_missing(&self) -> bool {
        self.code() == Some(404) && self.details().is_some_and(|details| !details.name.is_empty())
    }

    /// Whether the server does not serve the kind.
    pub fn kind_missing(&self) -> bool {
        self.code() == Some(404) && !self.object_missing()
    }

    /// Whether a write named a UID that is not the object's.
    pub fn uid_differs(&self) -> bool {
        self.causes().iter().any(|cause| cause.field == "metadata.uid")
    }

    /// Whether a conflict is about a Pod, and not about its disruption budget.
    pub fn conflicts_on_pod(&self) -> bool {
        self.code() == Some(409) && self.details().is_some_and(|details| ["Pod", "pods"].contains(&&*details.kind))
    }

    /// Returns what a disruption budget says of an eviction that it refuses.
    pub fn disruption_budget(&self) -> Option<&str> {
        Some(&self.causes().iter().find(|cause| cause.reason == "DisruptionBudget")?.message)
    }

    /// Whether an object could not be created because its namespace is being deleted.
    pub fn namespace_terminating(&self) -> bool {
        self.causes().iter().any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// Whether an object could not be created because its namespace does not exist.
    pub fn namespace_missing(&self) -> bool {
        let Self::Refused { namespace: Some(namespace), .. } = self else { return false };
        self.code() == Some(404)
            && self.details().is_some_and(|details| details.kind == "namespaces" && details.name == *namespace)
    }
}

/// Parses an error's body. A proxy's JSON may have a useful `message` beside a `status` or `metadata` of another
/// type than Kubernetes', so those two unused fields are left out.
fn parse_status(json: &[u8]) -> serde_json::Result<Status> {
    let mut fields: Map<String, Value> = serde_json::from_slice(json)?;
    fields.remove("status");
    fields.remove("metadata");
    serde_json::from_value(fields.into())
}

fn empty_details() -> StatusDetails {
    StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: 0,
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let kind = match error.code() {
            _ if matches!(error, ApiError::TooLarge(_)) => FailureKind::Invalid,
            _ if error.already_exists() || error.namespace_terminating() => FailureKind::Invalid,
            _ if error.kind_missing() => FailureKind::Unavailable,
            Some(409) => FailureKind::Conflict,
            // A 403 ends when the permission is granted or a quota frees up.
            None | Some(401 | 403 | 408 | 429 | 500..) => FailureKind::Unavailable,
            Some(_) => FailureKind::Invalid,
        };
        let in_doubt = match &error {
            ApiError::Refused { status, .. } => status.code >= 500,
            ApiError::Unreachable { stage, .. } => *stage != Stage::Unsent,
            ApiError::Garbled(_) | ApiError::TooLarge(_) => true,
            ApiError::NotImpersonated(_) => false,
        };
        let forbidden_in = match &error {
            ApiError::Refused { namespace, .. } if error.forbidden().is_some() => namespace.clone(),
            _ => None,
        };
        let summary = match error.code().and_then(|code| http::StatusCode::from_u16(code).ok()) {
            Some(status) => format!("the API server answered {status}"),
            None => "the API server gave no usable response".to_owned(),
        };
        Self {
            retry_after: error.retry_after(),
            in_doubt,
            forbidden_in,
            ..Self::new(kind, &error).with_summary(summary)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_of(response: http::response::Builder, body: &str) -> ApiError {
        ApiError::from_response(&response.body(()).unwrap().into_parts().0, body.as_bytes(), None)
    }

    #[test]
    fn a_403_names_its_resource() {
        let body = r#"{"kind":"Status","status":"Failure","details":{"group":"apps","kind":"deployments"}}"#;
        assert_eq!(error_of(http::Response::builder().status(403), body).forbidden(), Some(("apps", "deployments")));
    }

    #[test]
    fn a_proxys_error_keeps_its_status_message_and_delay() {
        let response = || http::Response::builder().status(503).header("Retry-After", "7");
        let error = error_of(response(), r#"{"status":503,"message":"no upstream"}"#);
        assert_eq!(error.to_string(), "no upstream");
        assert_eq!(error.code(), Some(503));
        assert_eq!(error.retry_after(), Some(Duration::from_secs(7)));
        assert_eq!(error_of(response(), "<html>").to_string(), "the API server answered 503 Service Unavailable");
    }
}
