//! Tells the lanes of one `Deleting` or `Left` which of them is the last, and so removes the finalizer.
//!
//! Each trigger gets an empty record when the event is forked, and deletes it when it is done.

use super::{Record, Records};
use crate::model::failure::Failure;
use crate::pipeline::journal::Entry;
use crate::rule::{Rule, TriggerId};

/// The prefix of the records of one object.
pub fn prefix(uid: &str) -> String {
    format!("unfinished/{uid}/")
}

fn name(entry: &Entry, trigger: &TriggerId) -> String {
    format!("{}{}/{trigger}", prefix(entry.parent()), entry.event.type_)
}

pub fn unfinished(entry: &Entry, trigger: &TriggerId) -> Record {
    Record::new(name(entry, trigger), Vec::new())
}

pub fn finished(entry: &Entry, trigger: &TriggerId) -> Record {
    Record::deleted(name(entry, trigger))
}

/// A trigger that has left the rule is not waited for.
pub fn are_all_finished(records: &dyn Records, entry: &Entry, rule: &Rule) -> Result<bool, Failure> {
    for trigger in &rule.triggers {
        if records.record(&name(entry, trigger.id()))?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}
