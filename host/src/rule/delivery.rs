//! A rule's `delivery`. The doc comments here become the descriptions in the JSON schema.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::RuleError;
use super::yaml::not_null;
use crate::util::units::{Period, Rate};

const MAX_BATCH_SIZE: usize = 10_000;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Delivery {
    /// How long an unavailable target or a returned error is retried.
    pub retry_for: Period,
    /// The delay before the first retry. It doubles with each retry.
    pub backoff: Period,
    /// The longest delay between retries.
    pub max_backoff: Period,
    /// How many keys are processed at once. An independent trigger has as many of its own.
    pub concurrency: usize,
    /// The maximum number of attempts for an event.
    pub attempts: Option<u32>,
    /// Merges a key's events until none has arrived for this long.
    pub debounce: Option<Period>,
    /// The maximum number of attempts in any period, such as `10/s` or `100/5m`.
    pub rate_limit: Option<Rate>,
    /// CEL for the key, the unit of ordering and debouncing. Defaults to the object.
    pub key: Option<String>,
    /// Delivers an object's newest event only once the filters have held for this long, and once until they fail.
    #[serde(rename = "for", deserialize_with = "not_null")]
    pub for_: Option<Period>,
    /// Drops the events that repeat an earlier one.
    #[serde(deserialize_with = "not_null")]
    pub dedupe: Option<Dedupe>,
    /// Delivers the events of a key together, as one event of the type Batch.
    #[serde(deserialize_with = "not_null")]
    pub batch: Option<Batching>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dedupe {
    /// CEL for the value that makes two events the same.
    pub key: String,
    /// How long after the first event with a value the others are dropped.
    pub within: Period,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batching {
    /// How long after its first event a batch is delivered.
    pub window: Period,
    /// A batch with this many events is delivered at once.
    #[serde(default = "default_batch_size")]
    pub size: usize,
}

fn default_batch_size() -> usize {
    100
}

impl Default for Delivery {
    fn default() -> Self {
        Self {
            retry_for: Period(Duration::from_secs(24 * 3600)),
            backoff: Period(Duration::from_millis(500)),
            max_backoff: Period(Duration::from_secs(300)),
            concurrency: 8,
            attempts: None,
            debounce: None,
            rate_limit: None,
            key: None,
            for_: None,
            dedupe: None,
            batch: None,
        }
    }
}

impl Delivery {
    pub fn check(&self) -> Result<(), RuleError> {
        if !(1..=256).contains(&self.concurrency) {
            return Err(RuleError::in_field("concurrency", "must be from 1 to 256"));
        }
        if self.attempts == Some(0) {
            return Err(RuleError::in_field("attempts", "must be 1 or more"));
        }
        if self.backoff.0.min(self.max_backoff.0) < Duration::from_millis(1) {
            return Err(RuleError::in_field("backoff", "and `maxBackoff` must be 1ms or more"));
        }
        let periods = [
            ("for", self.for_),
            ("within", self.dedupe.as_ref().map(|dedupe| dedupe.within)),
            ("window", self.batch.map(|batch| batch.window)),
        ];
        if let Some((field, _)) =
            periods.iter().find(|(_, period)| period.is_some_and(|period| period.0.as_millis() == 0))
        {
            return Err(RuleError::in_field(field, "must be 1ms or more").with_hint("write a duration such as 5m"));
        }
        if self.batch.is_some_and(|batch| !(1..=MAX_BATCH_SIZE).contains(&batch.size)) {
            return Err(RuleError::in_field("size", format!("must be from 1 to {MAX_BATCH_SIZE}")));
        }
        Ok(())
    }
}
