//! Actions that stay within the host.

use std::time::Duration;

use crate::Value;
use crate::contract::*;
use crate::outcome::duration_text;

impl SetState {
    pub fn new(key: impl Into<String>, value: impl Into<Value>) -> Self {
        Self { key: key.into(), value: value.into(), ..Self::default() }
    }

    pub fn delete(key: impl Into<String>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Expires the value after this long.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(duration_text(ttl));
        self
    }
}

impl Metric {
    /// Adds `value` to a counter.
    pub fn counter(name: impl Into<String>, value: f64) -> Self {
        Self { name: name.into(), value, ..Self::default() }
    }

    /// Sets a gauge to `value`.
    pub fn gauge(name: impl Into<String>, value: f64) -> Self {
        Self { kind: MetricKind::Gauge, ..Self::counter(name, value) }
    }

    /// Records `value` in a histogram.
    pub fn histogram(name: impl Into<String>, value: f64) -> Self {
        Self { kind: MetricKind::Histogram, ..Self::counter(name, value) }
    }

    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }
}

impl Log {
    /// A line at the level `info`, written once the actions before it have run.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    #[must_use]
    pub fn level(mut self, level: Level) -> Self {
        self.level = level;
        self
    }
}
