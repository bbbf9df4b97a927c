//! Pins each eviction to the Pod that its trigger has seen.
//!
//! A disruption budget can put off an eviction for hours, and by then a StatefulSet may have made a new Pod of that name.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::context::EventContext;
use super::waiting::batch;
use crate::model::contract::{Action, Outcome};
use crate::model::object::Object;
use crate::rule::{Rule, Verb};

/// The UIDs of the Pods that a plugin's queries have returned, by namespace and name.
#[derive(Default)]
pub struct SeenPods(Mutex<HashMap<(String, String), String>>);

impl SeenPods {
    pub fn add(&self, rule: &Rule, object: &Object) {
        let may_evict = || rule.allow.iter().any(|entry| entry.verbs.contains(&Verb::Evict));
        if object.kind == "Pod" && object.api_version == "v1" && !object.uid.is_empty() && may_evict() {
            self.0.lock().insert((object.namespace.clone(), object.name.clone()), object.uid.clone());
        }
    }
}

/// Returns the outcome with a UID in each target of an `evict` that the event or a query has one for, or `None` if it
/// has no `evict`. The event comes first, since the trigger ran because of that Pod.
pub fn pin_evictions(context: &EventContext, outcome: &Outcome) -> Option<Outcome> {
    outcome.actions.iter().find(|action| matches!(action, Action::Evict(_)))?;
    let EventContext { rule, event, seen_pods, .. } = context;
    for object in batch::objects_in(event).iter().chain(event.object.as_deref()) {
        seen_pods.add(rule, object);
    }
    let uids = seen_pods.0.lock();
    let default_namespace = context.default_namespace();
    let mut pinned = outcome.clone();
    for action in &mut pinned.actions {
        let Action::Evict(evict) = action else { continue };
        for target in evict.targets.iter_mut().filter(|target| target.uid.as_ref().is_none_or(String::is_empty)) {
            let namespace = target.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(default_namespace);
            target.uid = uids.get(&(namespace.to_owned(), target.name.clone())).cloned();
        }
    }
    Some(pinned)
}
