//! Reading the cluster, the rule's state and its endpoints while a plugin runs.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::contract::*;

/// Returns the object, if it exists. The rule must allow `get` or `list` on it.
pub fn get<T: DeserializeOwned>(target: Target) -> Result<Option<T>, Error> {
    ask(target.into())
}

/// Returns the objects that match. The rule must allow `list` on their kind.
pub fn list<T: DeserializeOwned>(list: ListQuery) -> Result<Vec<T>, Error> {
    ask(list.into())
}

/// Returns the value that a [`SetState`] action of this rule saved under `key`, if any.
pub fn state<T: DeserializeOwned>(key: impl Into<String>) -> Result<Option<T>, Error> {
    ask(Query::State(StateQuery { key: key.into() }))
}

/// Returns an endpoint's response, whatever its status.
pub fn http(request: Http) -> Result<HttpResponse, Error> {
    ask(request.into())
}

/// Returns the end of a container's log. The rule must allow `logs` on the Pod.
pub fn logs(logs: LogsQuery) -> Result<String, Error> {
    ask(logs.into())
}

fn ask<T: DeserializeOwned>(query: Query) -> Result<T, Error> {
    let request = serde_json::to_string(&query).map_err(|e| Error(format!("invalid: {e}")))?;
    let response = crate::host::query(&request).map_err(Error)?;
    crate::decode::decode(&response)
        .map_err(|cause| Error(format!("invalid: cannot read the query's response: {cause}")))
}

/// Why a query failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The rule's `allow` or `endpoints` does not cover the query.
    Denied,
    /// The query is malformed, or its response does not match the type asked for.
    Invalid,
    /// The same query may work later.
    Unavailable,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self.0.split_once(':') {
            Some(("denied", _)) => ErrorKind::Denied,
            Some(("invalid", _)) => ErrorKind::Invalid,
            _ => ErrorKind::Unavailable,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl ListQuery {
    /// Every object of a kind, in all namespaces that the rule allows.
    pub fn new(api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), ..Self::default() }
    }

    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    #[must_use]
    pub fn label_selector(mut self, selector: impl Into<String>) -> Self {
        self.label_selector = Some(selector.into());
        self
    }

    #[must_use]
    pub fn field_selector(mut self, selector: impl Into<String>) -> Self {
        self.field_selector = Some(selector.into());
        self
    }
}

impl LogsQuery {
    /// The last 100 lines of a Pod's only container.
    pub fn new(pod: Target) -> Self {
        Self { target: pod, ..Self::default() }
    }

    #[must_use]
    pub fn container(mut self, name: impl Into<String>) -> Self {
        self.container = Some(name.into());
        self
    }

    /// Reads the log from before the container's last restart.
    #[must_use]
    pub fn previous(mut self) -> Self {
        self.previous = true;
        self
    }

    #[must_use]
    pub fn tail_lines(mut self, count: u32) -> Self {
        self.tail_lines = Some(count);
        self
    }

    #[must_use]
    pub fn since_seconds(mut self, seconds: u32) -> Self {
        self.since_seconds = Some(seconds);
        self
    }
}

impl From<LogsQuery> for Query {
    fn from(logs: LogsQuery) -> Self {
        Self::Logs(logs)
    }
}

impl From<Target> for Query {
    fn from(target: Target) -> Self {
        Self::Get(target)
    }
}

impl From<ListQuery> for Query {
    fn from(list: ListQuery) -> Self {
        Self::List(list)
    }
}

impl From<Http> for Query {
    fn from(request: Http) -> Self {
        Self::Http(request)
    }
}
