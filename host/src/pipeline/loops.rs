//! Loop detection: notices rules that keep triggering themselves or each other, and slows them down.
//!
//! Each write is remembered by its write id, which has the resource version that it produced. The event for
//! that version is one hop further along a chain. A change that anyone else makes starts no chain.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::action::{Written, paths_in};
use crate::model::contract::EventType;
use crate::model::event::{Event, log_event};
use crate::model::object::{self, FieldPath};
use crate::util::digest;

/// A chain of this many hops counts as a loop.
const LOOP_HOPS: u32 = 16;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// Writes are remembered in two generations of at most this many.
const MAX_GENERATION_WRITES: usize = 4096;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How long an event waits to learn whether a write in flight has caused it.
const INFLIGHT_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct LoopDetector {
    writes: Mutex<RecentWrites>,
    /// When each set of rules was last warned about.
    warned: Mutex<HashMap<BTreeSet<Arc<str>>, Instant>>,
    /// Has a receiver for each action in flight that may be part of a loop.
    inflight: watch::Sender<()>,
}

/// By a hash of the write id.
#[derive(Default)]
struct RecentWrites {
    newer: HashMap<u128, Arc<Chain>>,
    older: HashMap<u128, Arc<Chain>>,
}

/// The writes that have led to one another, up to and including the latest.
struct Chain {
    hops: u32,
    rules: BTreeSet<Arc<str>>,
    /// The paths that the latest write patched. A patch that changes nothing returns someone else's
    /// resource version, so that version's event is ours only if one of these paths differs.
    paths: Option<Vec<FieldPath>>,
}

impl LoopDetector {
    /// Remembers that handling `event` has led to a write.
    pub fn record(&self, event: &Event, written: &Written) {
        let mut chain =
            Chain { hops: 1, rules: BTreeSet::from([event.rule.clone()]), paths: written.patch.as_ref().map(paths_in) };
        if let Some(before) = self.chain_of(event) {
            chain.hops = before.hops.saturating_add(1);
            chain.rules.extend(before.rules.iter().cloned());
        }
        let Written { target, resource_version, .. } = written;
        let namespace = target.namespace.as_deref().unwrap_or_default();
        let write_id = object::write_id(&target.resource.kind, namespace, &target.name, resource_version.as_deref());
        let hash = digest::number(&[&write_id]);

        let mut writes = self.writes.lock();
        if writes.newer.len() >= MAX_GENERATION_WRITES {
            writes.older = std::mem::take(&mut writes.newer);
        }
        // Of the writes that return one resource version, the first is the one that made it.
        if resource_version.is_none() || !writes.newer.contains_key(&hash) {
            writes.newer.insert(hash, Arc::new(chain));
        }
    }

    /// Keep the returned guard while an action for `event` is in flight.
    pub fn track_action(&self, event: &Event) -> Option<watch::Receiver<()>> {
        let is_nearly_a_loop = self.chain_of(event)?.hops + 2 >= LOOP_HOPS;
        is_nearly_a_loop.then(|| self.inflight.subscribe())
    }

    /// The event of a write can arrive before the write's response. This waits only for writes of long chains.
    pub async fn wait_for_inflight_writes(&self) {
        if !self.inflight.is_closed() {
            let _ = tokio::time::timeout(INFLIGHT_TIMEOUT, self.inflight.closed()).await;
        }
    }

    /// Returns how long to delay `event`, if it is part of a loop.
    pub fn delay_for(&self, event: &Event) -> Option<Duration> {
        let chain = self.chain_of(event)?;
        if chain.hops < LOOP_HOPS || !chain.rules.contains(&event.rule) {
            return None;
        }
        let mut warned = self.warned.lock();
        warned.retain(|_, at| at.elapsed() < WARNING_INTERVAL);
        if !warned.contains_key(&chain.rules) {
            warned.insert(chain.rules.clone(), Instant::now());
            let rules = chain.rules.iter().map(|rule| format!("`{rule}`")).collect::<Vec<_>>().join(" and ");
            log_event!(
                warn,
                event,
                "slowing a loop: writes by {rules} have caused {} events in a row; add a filter or `changed` that ignores those writes",
                chain.hops
            );
        }
        Some(FIRST_DELAY.saturating_mul(2u32.saturating_pow(chain.hops - LOOP_HOPS)).min(MAX_DELAY))
    }

    /// Returns the chain whose latest write has caused `event`.
    fn chain_of(&self, event: &Event) -> Option<Arc<Chain>> {
        let reports_a_change = !matches!(event.type_, EventType::Resync | EventType::Existing);
        let changed = if reports_a_change { event.object.as_ref() } else { None };
        let write_id = match &event.caused_by {
            Some(write_id) => write_id.clone(),
            None => changed?.write_id(event.type_ != EventType::Deleted),
        };
        let hash = digest::number(&[&write_id]);
        let writes = self.writes.lock();
        let chain = writes.newer.get(&hash).or_else(|| writes.older.get(&hash))?;
        if let (Some(paths), Some(old), Some(object)) = (&chain.paths, &event.old_object, changed)
            && !paths.iter().any(|path| path.differs(old, object))
        {
            return None;
        }
        Some(chain.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::ObjectRef;
    use crate::model::kinds::Resource;
    use crate::model::object::Object;

    /// A rule patches `ours` after each event, while `field` is what really changes.
    fn slowed_after(field: &str) -> Option<u32> {
        let object = |version: u32| {
            let json = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "resourceVersion": version.to_string()}, field: version});
            Some(Arc::new(Object::parse(&json.to_string()).unwrap()))
        };
        let loops = LoopDetector::default();
        (1..100).find(|&version| {
            let event = Event {
                type_: EventType::Modified,
                object: object(version),
                old_object: object(version - 1),
                ..Event::default()
            };
            let written = Written {
                target: ObjectRef { resource: Resource::assume("v1", "Pod", true), namespace: None, name: "p".into() },
                resource_version: Some((version + 1).to_string()),
                patch: Some(json!({"ours": 1})),
            };
            loops.record(&event, &written);
            loops.delay_for(&event).is_some()
        })
    }

    #[test]
    fn only_our_own_changes_make_a_loop() {
        assert_eq!(slowed_after("ours"), Some(LOOP_HOPS + 1));
        assert_eq!(slowed_after("theirs"), None);
    }
}
