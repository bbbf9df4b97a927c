//! The benchmark's job with untyped objects, which builds a tree of every field.

use kreflex_sdk::prelude::*;

fn filter(event: Event) -> Result<bool> {
    Ok(event.object["metadata"]["labels"]["state"] == event.config["state"])
}

fn trigger(event: Event) -> Result<Http> {
    let change = &event.object["metadata"]["annotations"]["change"];
    Ok(Http::new("sink").body(json!({"name": event.name(), "change": change})))
}

export!(filter, trigger);
