//! Reports each change to a Pod whose label `state` has the configured value, or patches that label.
//!
//! The benchmark builds this file in a project from `kreflex new`, and it takes objects as that project's plugin does.

use kreflex_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    state: String,
    #[serde(default)]
    patch: bool,
}

fn filter(event: Event<PartialObject, Config>) -> Result<bool> {
    Ok(event.object.metadata.labels.get("state") == Some(&event.config.state))
}

fn trigger(event: Event<PartialObject, Config>) -> Result<Action> {
    if event.config.patch {
        return Ok(Patch::merge(Target::of(&event.object)?, json!({"metadata": {"labels": {"state": "seen"}}})).into());
    }
    let Metadata { name, annotations, .. } = event.object.metadata;
    Ok(Http::new("sink").body(json!({"name": name, "change": annotations.get("change")})).into())
}

export!(filter, trigger);
