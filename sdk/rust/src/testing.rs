//! Calls a plugin natively, in `cargo test`, through the same JSON that the host would use.
//!
//! ```
//! use kreflex_sdk::prelude::*;
//! use kreflex_sdk::testing::{TestHost, added};
//!
//! fn filter(event: Event) -> Result<bool> {
//!     let pause: Option<Value> = query::get(Target::new("v1", "ConfigMap", "pause"))?;
//!     info!("looked at {}", event.name());
//!     Ok(pause.is_none())
//! }
//!
//! let mut host = TestHost::new();
//! host.answer(Target::new("v1", "ConfigMap", "pause"), Value::Null);
//! let event = added(json!({"metadata": {"name": "web"}}));
//! assert_eq!(host.filter(filter, &event), Ok(true));
//! assert_eq!(host.logs(), [Log::new("looked at web")]);
//! ```
//!
//! Selectors, `allow` and limits play no part here: `kreflex test` covers those.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::contract::*;
use crate::decode::decode;
use crate::{Result, Value, call, json};

/// An event of any type, with `{}` for config. Set other fields with `Event { config, ..event }`.
pub fn event(type_: EventType, object: Value) -> Event {
    Event {
        id: "test".into(),
        type_,
        rule: "test".into(),
        source: "test".into(),
        time: "2026-01-01T00:00:00Z".into(),
        attempt: 1,
        object,
        config: json!({}),
        ..Event::default()
    }
}

pub fn added(object: Value) -> Event {
    event(EventType::Added, object)
}

pub fn modified(old_object: Value, object: Value) -> Event {
    Event { old_object: Some(old_object), ..event(EventType::Modified, object) }
}

/// Stands in for the host: responds to queries, keeps rule state and collects logs.
#[derive(Debug, Default)]
pub struct TestHost {
    responses: Vec<(Query, Result<Value, String>)>,
    state: BTreeMap<String, Value>,
    logs: Vec<Log>,
}

impl TestHost {
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the response to exactly this query from now on. A query with no response fails.
    pub fn answer(&mut self, query: impl Into<Query>, response: Value) -> &mut Self {
        self.responses.push((query.into(), Ok(response)));
        self
    }

    /// Fails this query from now on. Start `error` with `denied:`, `invalid:` or `unavailable:`.
    pub fn refuse(&mut self, query: impl Into<Query>, error: impl Into<String>) -> &mut Self {
        self.responses.push((query.into(), Err(error.into())));
        self
    }

    /// Sets what the `state` query sees. `null` deletes.
    pub fn set_state(&mut self, key: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.state.insert(key.into(), value.into());
        self
    }

    /// Returns what the plugin has logged, over all calls.
    pub fn logs(&self) -> &[Log] {
        &self.logs
    }

    /// Returns the filter's verdict, or the message that the host would get.
    pub fn filter<O: DeserializeOwned, C: DeserializeOwned>(
        &mut self,
        filter: impl FnOnce(Event<O, C>) -> Result<bool>,
        event: &Event,
    ) -> Result<bool, String> {
        current::with_host(self, || call::filter(filter, json!(event).to_string().as_bytes()))
    }

    /// Returns the trigger's outcome, or the message that the host would get.
    ///
    /// Later calls see its `SetState` actions, which never expire here. No other action runs.
    pub fn trigger<O: DeserializeOwned, C: DeserializeOwned, R: Into<Outcome>>(
        &mut self,
        trigger: impl FnOnce(Event<O, C>) -> Result<R>,
        event: &Event,
    ) -> Result<Outcome, String> {
        let outcome = current::with_host(self, || call::trigger(trigger, json!(event).to_string().as_bytes()))?;
        let outcome: Outcome = decode(outcome.as_bytes())?;
        if outcome.fail.is_some() {
            return Ok(outcome);
        }
        for action in &outcome.actions {
            if let Action::SetState(set) = action {
                self.set_state(&set.key, set.value.clone());
            }
        }
        Ok(outcome)
    }

    fn query(&self, request: &str) -> Result<Value, String> {
        let query: Query = decode(request.as_bytes())?;
        match (self.responses.iter().rfind(|(q, _)| *q == query), query) {
            (Some((_, response)), _) => response.clone(),
            (None, Query::State(state)) => Ok(json!(self.state.get(&state.key))),
            (None, _) => {
                Err(format!("unavailable: the test has no response for {request}; set one with TestHost::answer"))
            }
        }
    }
}

/// The host that this thread's plugin code talks to.
pub(crate) mod current {
    use std::cell::RefCell;

    use super::TestHost;
    use crate::{Level, Log};

    thread_local!(static CURRENT: RefCell<TestHost> = RefCell::default());

    pub(super) fn with_host<T>(host: &mut TestHost, call: impl FnOnce() -> T) -> T {
        // Restores the host after a panic too, so that a test can catch one and go on.
        struct Restore<'a>(&'a mut TestHost);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                swap(self.0);
            }
        }
        swap(host);
        let _restore = Restore(host);
        call()
    }

    fn swap(host: &mut TestHost) {
        CURRENT.with_borrow_mut(|current| std::mem::swap(current, host));
    }

    pub(crate) fn log(level: Level, message: &str) {
        CURRENT.with_borrow_mut(|host| host.logs.push(Log::new(message).level(level)));
    }

    pub(crate) fn query(request: &str) -> Result<Vec<u8>, String> {
        let response = CURRENT.with_borrow(|host| host.query(request))?;
        Ok(response.to_string().into_bytes())
    }
}
