//! A `watch` source: which objects, and which of their changes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FieldSelector, Globs, LabelSelector};
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::kinds;
use crate::model::object::{FieldPath, Object};
use crate::util::units::Period;

/// This is also how it is saved, so that a rule that no longer loads keeps its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Watch {
    /// A kind, plural or short name, in any letter case.
    pub kind: String,
    /// Needed only where several API groups have the kind.
    #[serde(default)]
    api_version: Option<String>,
    #[serde(default)]
    pub namespaces: Globs,
    #[serde(default)]
    pub namespace_selector: LabelSelector,
    #[serde(default)]
    pub label_selector: LabelSelector,
    #[serde(default)]
    pub field_selector: FieldSelector,
    #[serde(default)]
    pub names: Globs,
    /// Defaults to Added, Modified and Deleted.
    #[serde(default)]
    pub events: Option<Vec<EventType>>,
    /// Gives Modified only when one of these paths differs.
    #[serde(default)]
    pub changed: Vec<FieldPath>,
    /// Gives a Resync event for every object this often.
    #[serde(default)]
    pub resync: Option<Period>,
    #[serde(default)]
    pub metadata_only: bool,
    /// Keeps Secret values, which then reach the rule's plugins and the store.
    #[serde(default)]
    pub secret_data: bool,
}

impl Watch {
    pub fn api_version(&self) -> Option<&str> {
        self.api_version.as_deref().filter(|version| !version.is_empty())
    }

    pub fn check(&self) -> Result<(), String> {
        check_kind(self.api_version(), &self.kind)?;
        if self.resync.is_some_and(|period| period.0 < Duration::from_secs(1)) {
            return Err("`resync` must be 1s or more; leave it out for none".into());
        }
        let never = |type_: &&EventType| matches!(type_, EventType::Schedule | EventType::Webhook | EventType::Startup);
        match self.events.as_deref() {
            Some([]) if self.resync.is_none() => {
                Err("`events` is empty, so nothing would happen; list some, or leave it out".into())
            }
            Some(events) => match events.iter().find(never) {
                Some(type_) => {
                    Err(format!("a watch never gives `{type_}`; use Added, Modified, Deleted, Left or Existing"))
                }
                None => Ok(()),
            },
            None => Ok(()),
        }
    }

    /// Applies what the rule's `reconcile` and `finalizer` mean for `events`.
    pub(super) fn widen_events(&mut self, reconcile: bool, finalizer: bool) {
        use EventType::{Added, Deleted, Deleting, Existing, Left, Modified};
        if reconcile || finalizer {
            let usual =
                if reconcile { vec![Added, Modified, Deleted, Left, Existing] } else { vec![Added, Modified, Deleted] };
            self.events.get_or_insert(usual).extend(finalizer.then_some(Deleting));
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.events.as_ref().is_some_and(|events| events.contains(&EventType::Deleting))
    }

    pub fn wants(&self, type_: EventType) -> bool {
        match (&self.events, type_) {
            (_, EventType::Resync | EventType::Deleting) => true,
            (Some(events), _) => events.contains(&type_),
            (None, _) => matches!(type_, EventType::Added | EventType::Modified | EventType::Deleted),
        }
    }

    /// Whether going from `old` to `new` is worth a Modified event.
    pub fn is_modified(&self, old: &Object, new: &Object) -> bool {
        !old.same_content(new) && (self.changed.is_empty() || self.changed.iter().any(|path| path.differs(old, new)))
    }

    /// Whether it gives an event like this one, as far as the event itself shows.
    pub fn would_emit(&self, event: &Event) -> bool {
        let Some(object) = event.object.as_ref().filter(|_| self.wants(event.type_)) else {
            return false;
        };
        let noticed = event
            .old_object
            .as_ref()
            .is_none_or(|old| event.type_ != EventType::Modified || self.is_modified(old, object));
        noticed && self.matches_name(object) && (event.type_ == EventType::Left || self.label_selector.matches(object))
    }

    /// The part of the selection that the API server cannot make.
    pub fn matches_name(&self, object: &Object) -> bool {
        self.names.matches(&object.name)
            && object.namespace().is_none_or(|namespace| self.namespaces.matches(namespace))
    }
}

pub(super) fn check_kind(api_version: Option<&str>, kind: &str) -> Result<(), String> {
    if kind.is_empty() || !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(format!("`{kind}` is not a kind; write one such as `Deployment`, with its group in `apiVersion`"));
    }
    api_version.map_or(Ok(()), kinds::check_api_version)
}
