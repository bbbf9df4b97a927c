//! Gives objects the labels that they lack.

use std::collections::BTreeMap;

use kreflex_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    labels: BTreeMap<String, String>,
}

// `PartialObject` has only the metadata. To read more, take your own struct or, at a cost, `Value`.
fn filter(event: Event<PartialObject, Config>) -> Result<bool> {
    Ok(!missing_labels(&event).is_empty())
}

fn trigger(event: Event<PartialObject, Config>) -> Result<Patch> {
    info!("labelling {}", event.name());
    let patch = json!({"metadata": {"labels": missing_labels(&event)}});
    Ok(Patch::merge(Target::of(&event.object)?, patch))
}

fn missing_labels(event: &Event<PartialObject, Config>) -> BTreeMap<String, String> {
    let mut missing = event.config.labels.clone();
    missing.retain(|key, _| !event.object.metadata.labels.contains_key(key));
    missing
}

export!(filter, trigger);
