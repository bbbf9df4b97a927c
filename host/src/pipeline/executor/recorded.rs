//! What the live executor tells history of its actions, and of the events that `for` holds back.

use std::time::Instant;

use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::pipeline::action::{Operation, Step, Written, changed_paths, paths_in};
use crate::pipeline::delivery::{Attempt, Write};
use crate::pipeline::history::{ActionRecord, ActionResult, Named, Outcome, Recorder};
use crate::pipeline::journal::Purpose;
use crate::pipeline::waiting::{Records, episode};

pub fn action(
    event: &Event,
    step: &Step,
    started: Instant,
    written: Result<Option<&Written>, &Failure>,
) -> ActionRecord {
    let of_write = if matches!(written, Ok(Some(_))) { ActionResult::Done } else { ActionResult::Skipped };
    let (action, target, mut result) = match &step.operation {
        Operation::Create { target, .. } => ("create", target.into(), of_write),
        Operation::Apply { target, .. } => ("apply", target.into(), of_write),
        Operation::Patch { target, .. } => ("patch", target.into(), of_write),
        Operation::Delete { target, .. } => ("delete", target.into(), of_write),
        Operation::Evict(evictions) => {
            ("evict", evictions.first().map(|eviction| Named::from(&eviction.pod)).unwrap_or_default(), of_write)
        }
        Operation::KubeEvent { involved, .. } => ("kubeEvent", Named::from(&**involved), of_write),
        Operation::Http(request) => {
            ("http", Named { object: request.endpoint.clone(), ..Named::default() }, ActionResult::Done)
        }
        Operation::Own { .. } => ("own", Named::default(), ActionResult::Unchanged),
        Operation::SetState(_) => ("setState", Named::default(), ActionResult::Done),
        Operation::Metric(_) => ("metric", Named::default(), ActionResult::Done),
        Operation::Log(_) => ("log", Named::default(), ActionResult::Done),
    };
    let mut paths = Vec::new();
    if let Ok(Some(Written { patch: Some(patch), resource_version, .. })) = written {
        match event.object.as_deref().filter(|object| Named::from(*object) == target) {
            Some(own) if resource_version.as_ref() == Some(&own.resource_version) => result = ActionResult::Unchanged,
            Some(own) => paths = changed_paths(patch, own),
            None => paths = paths_in(patch),
        }
    }
    ActionRecord::new(action, target, started, written.map(|_| result)).with_paths(&paths)
}

/// Records the end of each event that `writes` take out of an episode without queueing it. Call this before they are saved.
pub fn held_events(recorder: &Recorder, attempt: &Attempt, writes: &[Write], records: &dyn Records) {
    if !recorder.is_on() || writes.iter().any(|write| matches!(write, Write::Append(..))) {
        return;
    }
    for write in writes {
        if let Write::Record(change) = write
            && change.name.starts_with(episode::WAITING)
            && let Ok(Some(record)) = records.record(&change.name)
            && let Some((_, held)) = episode::decode(&record)
        {
            if change.value.is_none() {
                let detail = "by `delivery.for`, as the object stopped passing the filters in time";
                recorder.write(&held.event, Outcome::Dropped, detail.to_owned());
            } else if attempt.entry().purpose == Purpose::Event {
                recorder.write(&held.event, Outcome::Merged, "by `delivery.for`, into a later event".to_owned());
            }
        }
    }
}
