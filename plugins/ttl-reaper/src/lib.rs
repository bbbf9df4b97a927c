//! Deletes an object once it is older than its TTL annotation.

use std::time::Duration;

use kreflex_sdk::prelude::*;
use serde::Deserialize;

const TTL: &str = "kreflex.dev/ttl";
const MIN_REQUEUE_DELAY: Duration = Duration::from_secs(1);
/// An event that waited in the queue overstates the time left. This limit bounds the error.
const MAX_REQUEUE_DELAY: Duration = Duration::from_secs(60 * 60);

fn trigger(event: Event) -> Result<Outcome> {
    let metadata = Metadata::deserialize(&event.object["metadata"])?;
    let (Some(text), None) = (metadata.annotations.get(TTL), &metadata.deletion_timestamp) else {
        return Ok(Outcome::new());
    };
    let Ok(ttl) = humantime::parse_duration(text) else {
        let advice = format!("the annotation {TTL} must be a length of time such as 90m, 12h or 7d");
        return Ok(KubeEvent::warning("InvalidTTL", advice).into());
    };
    let created = metadata.creation_timestamp.context("the object has no creationTimestamp")?;
    let age = humantime::parse_rfc3339(&event.time)?.duration_since(humantime::parse_rfc3339(&created)?);
    let left = ttl.saturating_sub(age.unwrap_or_default());

    // Only a requeue shows the object as it is now. Any other event may be a replay from before
    // the TTL was extended.
    let is_current = event.type_ == EventType::Resync && event.data["reason"] == "requeue";
    if !(is_current && left.is_zero()) {
        return Ok(Outcome::new().requeue_after(left.clamp(MIN_REQUEUE_DELAY, MAX_REQUEUE_DELAY)));
    }
    // By default a Job's Pods would be left behind.
    Ok(Delete::new(Target::of(&event.object)?).propagation(Propagation::Background).into())
}

export!(trigger);
