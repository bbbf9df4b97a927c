//! One call of a plugin, from JSON to JSON. Wasm builds and native tests both use this module.

use serde::de::DeserializeOwned;

use crate::decode::decode;
use crate::{Event, Outcome, Result};

pub fn filter<O: DeserializeOwned, C: DeserializeOwned>(
    filter: impl FnOnce(Event<O, C>) -> Result<bool>,
    event: &[u8],
) -> Result<bool, String> {
    run(filter, event)
}

pub fn trigger<O: DeserializeOwned, C: DeserializeOwned, R: Into<Outcome>>(
    trigger: impl FnOnce(Event<O, C>) -> Result<R>,
    event: &[u8],
) -> Result<String, String> {
    serde_json::to_string(&run(trigger, event)?.into()).map_err(|error| error.to_string())
}

fn run<E: DeserializeOwned, T>(function: impl FnOnce(E) -> Result<T>, event: &[u8]) -> Result<T, String> {
    let event = decode(event).map_err(|cause| format!("cannot read the event: {cause}"))?;
    function(event).map_err(|error| format!("{error:#}"))
}
