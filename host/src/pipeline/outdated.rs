//! Brings an entry in line with edits of its source since it was queued.

use std::sync::Arc;

use super::journal::{Entry, Phase, Progress};
use super::services::Services;
use super::waiting::batch;
use crate::k8s::Selection;
use crate::rule::Rule;

pub fn update(entry: &mut Entry, progress: &mut Progress, rule: &Rule, services: &Services) {
    batch::redact(&mut entry.event, rule, &services.redactor);
    let (Some(origin), Some(object)) = (entry.origin.clone(), &entry.event.object) else { return };
    if rule.source(&entry.event.source).is_none()
        && let Some(name) = services.sources.current_name(&rule.name, &entry.event.source, &origin.resource)
        && rule.watch(&name).is_some_and(|watch| watch.matches_name(object))
    {
        entry.event.source = name;
    }

    let kept = rule.watch(&entry.event.source).map_or(&origin.secret_data, |watch| &watch.secret_data);
    if !origin.resource.is_secret() || origin.metadata_only || origin.secret_data == *kept {
        return;
    }
    entry.origin = Some(Arc::new(Selection { secret_data: kept.clone(), ..(*origin).clone() }));
    for object in [&mut entry.event.object, &mut entry.event.old_object] {
        *object = object.take().and_then(|object| object.keeping(kept, &services.redactor).ok()).map(Arc::new);
    }
    if !origin.secret_data.includes(kept) && progress.phase == Phase::READY && !entry.is_gone() {
        // The event has placeholders where the rule now expects values.
        progress.phase = Phase::Ready { is_stale: true };
    }
}
