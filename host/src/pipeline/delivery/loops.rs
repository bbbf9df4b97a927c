//! Notices rules that keep triggering themselves or each other.
//!
//! Each write is remembered by the version that it produced. The event for that version is then one
//! hop further along a chain. A change made by anyone else starts no chain, however often it comes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::model::contract::EventType;
use crate::model::event::{Event, log_event};
use crate::model::object;
use crate::model::object::FieldPath;
use crate::pipeline::action::Written;
use crate::util::digest;

const FREE_HOPS: u32 = 16;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// Writes are remembered in two generations of at most this many.
const GENERATION: usize = 4096;
const MOST_PATHS: usize = 64;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How long an event waits to learn whether a write that is under way caused it.
const ANSWER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Loops {
    memory: Mutex<Memory>,
    /// Has a receiver for each action under way that may be part of a loop.
    suspects: watch::Sender<()>,
}

#[derive(Default)]
struct Memory {
    recent: HashMap<u128, Arc<Cause>>,
    older: HashMap<u128, Arc<Cause>>,
    warned: HashMap<BTreeSet<Arc<str>>, Instant>,
}

struct Cause {
    hops: u32,
    rules: BTreeSet<Arc<str>>,
    /// What a patch set. One that changed nothing is answered with someone else's version, so the
    /// event counts as ours only if one of these differs.
    paths: Option<Vec<FieldPath>>,
}

impl Loops {
    /// Remembers that handling `event` led to a write.
    pub fn record(&self, event: &Event, written: &Written) {
        let (hops, mut rules) = self.cause_of(event).map(|cause| (cause.hops, cause.rules.clone())).unwrap_or_default();
        rules.insert(event.rule.clone());
        let cause = Cause { hops: hops.saturating_add(1), rules, paths: written.patch.as_ref().map(paths_in) };
        let key = digest::number(&[&object::write_id(
            &written.kind,
            &written.namespace,
            &written.name,
            written.version.as_deref(),
        )]);
        let mut memory = self.memory.lock();
        if memory.recent.len() >= GENERATION {
            memory.older = std::mem::take(&mut memory.recent);
        }
        // The first write to be answered with a version is the one that made it.
        if written.version.is_none() || !memory.recent.contains_key(&key) {
            memory.recent.insert(key, Arc::new(cause));
        }
    }

    /// To be held while an action for `event` is under way.
    pub fn acting_on(&self, event: &Event) -> Option<watch::Receiver<()>> {
        self.cause_of(event).filter(|cause| cause.hops + 2 >= FREE_HOPS).map(|_| self.suspects.subscribe())
    }

    /// A write's event can come before its answer. This waits only while a long chain is being added to.
    pub async fn hear_answers(&self) {
        if !self.suspects.is_closed() {
            let _ = tokio::time::timeout(ANSWER, self.suspects.closed()).await;
        }
    }

    /// How long to hold `event` back, if it is part of a loop.
    pub fn delay_for(&self, event: &Event) -> Option<Duration> {
        let cause =
            self.cause_of(event).filter(|cause| cause.hops >= FREE_HOPS && cause.rules.contains(&event.rule))?;
        let mut memory = self.memory.lock();
        memory.warned.retain(|_, at| at.elapsed() < WARNING_INTERVAL);
        if !memory.warned.contains_key(&cause.rules) {
            memory.warned.insert(cause.rules.clone(), Instant::now());
            let rules = cause.rules.iter().map(|rule| format!("`{rule}`")).collect::<Vec<_>>().join(" and ");
            log_event!(
                warn,
                event,
                "slowing a loop: writes by {rules} have caused {} events in a row; add a filter or `changed` that ignores those writes",
                cause.hops
            );
        }
        Some(FIRST_DELAY.saturating_mul(2u32.saturating_pow(cause.hops - FREE_HOPS)).min(LONGEST_DELAY))
    }

    fn cause_of(&self, event: &Event) -> Option<Arc<Cause>> {
        let changed = event.object.as_ref().filter(|_| !matches!(event.type_, EventType::Resync | EventType::Existing));
        let mark =
            event.caused_by.clone().or(changed.map(|object| object.write_id(event.type_ != EventType::Deleted)))?;
        let key = digest::number(&[&mark]);
        let memory = self.memory.lock();
        let cause = memory.recent.get(&key).or_else(|| memory.older.get(&key))?;
        let is_ours = match (&cause.paths, &event.old_object, changed) {
            (Some(paths), Some(old), Some(object)) => paths.iter().any(|path| path.differs(old, object)),
            _ => true,
        };
        is_ours.then(|| cause.clone())
    }
}

fn paths_in(patch: &Value) -> Vec<FieldPath> {
    let Value::Array(operations) = patch else {
        let mut paths = Vec::new();
        leaves(patch, &mut Vec::new(), &mut paths);
        return paths;
    };
    let pointers = operations
        .iter()
        .filter(|operation| operation["op"] != "test")
        .filter_map(|operation| operation["path"].as_str());
    let path = |pointer: &str| {
        pointer
            .split('/')
            .skip(1)
            .filter(|step| *step != "-")
            .map(|step| step.replace("~1", "/").replace("~0", "~"))
            .collect()
    };
    pointers.take(MOST_PATHS).map(path).collect()
}

fn leaves<'a>(value: &'a Value, path: &mut Vec<&'a str>, found: &mut Vec<FieldPath>) {
    match (value.as_object(), path.as_slice()) {
        (_, ["metadata", "resourceVersion"]) => {}
        _ if found.len() >= MOST_PATHS => {}
        (Some(fields), _) => {
            for (name, field) in fields {
                path.push(name);
                leaves(field, path, found);
                path.pop();
            }
        }
        (None, _) => found.push(path.iter().copied().collect()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::object::Object;

    /// A rule patches `ours` after each event, while `field` is what really changes.
    fn slowed_after(field: &str) -> Option<u32> {
        let object = |version: u32| {
            let json = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "resourceVersion": version.to_string()}, field: version});
            Some(Arc::new(Object::parse(&json.to_string()).unwrap()))
        };
        let loops = Loops::default();
        (1..100).find(|&version| {
            let event = Event {
                type_: EventType::Modified,
                object: object(version),
                old_object: object(version - 1),
                ..Event::default()
            };
            let (version, patch) = (Some((version + 1).to_string()), Some(json!({"ours": 1})));
            loops.record(
                &event,
                &Written { kind: "Pod".into(), namespace: String::new(), name: "p".into(), version, patch },
            );
            loops.delay_for(&event).is_some()
        })
    }

    #[test]
    fn only_our_own_changes_make_a_loop() {
        assert_eq!(slowed_after("ours"), Some(FREE_HOPS + 1));
        assert_eq!(slowed_after("theirs"), None);
    }
}
