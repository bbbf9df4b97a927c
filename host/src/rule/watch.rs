//! A `watch` source: which objects, and which of their changes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::glob::non_empty;
use super::{FieldSelector, Globs, LabelSelector, RuleError};
use crate::model::contract::EventType;
use crate::model::event::{Event, never_has_object};
use crate::model::kinds::{self, Resource};
use crate::model::names::RuleAccount;
use crate::model::object::{FieldPath, Object, SecretData};
use crate::util::units::Period;

/// Emits events for changes to Kubernetes objects of one kind.
// A new field also needs one in `StoredWatch`, from which a rule that no longer loads keeps watching.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Watch {
    /// A kind, plural or short name, in any letter case.
    pub kind: String,
    /// Needed only where several API groups have the kind.
    #[serde(default)]
    api_version: Option<String>,
    /// Defaults to all namespaces. Refused for a cluster-scoped kind.
    #[serde(default, deserialize_with = "non_empty")]
    pub namespaces: Globs,
    /// Selects objects by the labels of their namespace.
    #[serde(default)]
    pub namespace_selector: LabelSelector,
    /// Selects objects by their labels.
    #[serde(default)]
    pub label_selector: LabelSelector,
    #[serde(default)]
    pub field_selector: FieldSelector,
    /// Defaults to all names.
    #[serde(default, deserialize_with = "non_empty")]
    pub names: Globs,
    /// Defaults to Added, Modified and Deleted.
    #[serde(default)]
    pub events: Option<Vec<EventType>>,
    /// Emits Modified only when one of these paths differs. `[*]` stands for every item or value.
    #[serde(default)]
    pub changed: Vec<FieldPath>,
    /// Emits a Resync event for every object this often.
    #[serde(default)]
    pub resync: Option<Period>,
    /// Watches only the objects' metadata.
    #[serde(default)]
    pub metadata_only: bool,
    /// Keeps Secret values, which then reach the rule's plugins and the store: those of the listed keys, or with `true`
    /// all.
    #[serde(default)]
    pub secret_data: SecretData,
    /// The rule has a finalizer and takes no `Added`, so objects must get the finalizer without an event.
    #[serde(skip)]
    pub adds_finalizer_alone: bool,
    /// The rule's.
    #[serde(skip)]
    pub account: Option<RuleAccount>,
}

impl Watch {
    pub fn api_version(&self) -> Option<&str> {
        self.api_version.as_deref().filter(|version| !version.is_empty())
    }

    pub fn check(&self) -> Result<(), RuleError> {
        check_kind(self.api_version(), &self.kind)?;
        check_namespaces(&self.namespaces)?;
        self.names.check("names")?;
        if let Some(resource) = kinds::builtin_named(self.api_version(), &self.kind) {
            self.check_scope(&resource)?;
        }
        if self.metadata_only && !self.changed.iter().all(|path| path.starts_with("metadata")) {
            return Err(RuleError::in_field(
                "changed",
                "has a path outside `metadata`, which `metadataOnly` never sees",
            )
            .with_hint("remove that path, or `metadataOnly`"));
        }
        if self.resync.is_some_and(|period| period.0 < Duration::from_secs(1)) {
            return Err(RuleError::in_field("resync", "must be 1s or more").with_hint("leave it out for none"));
        }
        let Some(events) = &self.events else { return Ok(()) };
        if events.is_empty() && self.resync.is_none() {
            return Err(RuleError::in_field("events", "is empty, so nothing would happen")
                .with_hint("list some, or leave it out"));
        }
        for type_ in events {
            if never_has_object(*type_) {
                return Err(RuleError::invalid(format!("a watch never gives `{type_}`"))
                    .with_hint("use Added, Modified, Deleted, Left or Existing")
                    .at_word(type_.to_string()));
            }
        }
        Ok(())
    }

    /// Fails if the watch restricts the namespaces of a kind that has none.
    pub fn check_scope(&self, resource: &Resource) -> Result<(), RuleError> {
        let field = match (self.namespaces.restricts(), self.namespace_selector.is_empty()) {
            _ if resource.namespaced => return Ok(()),
            (true, _) => "namespaces",
            (false, false) => "namespaceSelector",
            (false, true) => return Ok(()),
        };
        Err(cluster_scoped(field, resource).with_hint("use `names` or `labelSelector`"))
    }

    /// Whether the watch's kind is surely `resource`, in whatever version.
    pub fn names_kind(&self, resource: &Resource) -> bool {
        match kinds::builtin_named(self.api_version(), &self.kind) {
            Some(builtin) => builtin.same_kind(resource),
            None => {
                resource.has_name(&self.kind)
                    && self.api_version().is_none_or(|version| kinds::group_of(version) == resource.group())
            }
        }
    }

    /// Adds to `events` the types that the rule's `reconcile` and `finalizer` imply.
    pub(super) fn widen_events(&mut self, reconcile: bool, finalizer: bool) {
        use EventType::{Added, Deleted, Deleting, Existing, Left, Modified};
        if reconcile {
            self.events.get_or_insert_with(|| vec![Added, Modified, Deleted, Left, Existing]);
        }
        if finalizer {
            let events = self.events.get_or_insert_with(|| vec![Added, Modified, Deleted]);
            let adds_it_for_an_event = events.contains(&Modified) || events.contains(&Existing);
            self.adds_finalizer_alone =
                !events.contains(&Added) && (events.contains(&Deleting) || !adds_it_for_an_event);
            events.push(Deleting);
        }
    }

    /// Whether both select the same objects of a kind, as the same user.
    pub fn has_same_selectors(&self, other: &Self) -> bool {
        self.namespaces == other.namespaces
            && self.namespace_selector == other.namespace_selector
            && self.label_selector == other.label_selector
            && self.field_selector == other.field_selector
            && self.names == other.names
            && self.metadata_only == other.metadata_only
            && self.secret_data == other.secret_data
            && self.account == other.account
    }

    /// Whether the two differ in no more than the selectors that an event itself can be checked against.
    pub fn differs_only_in_names_and_labels(&self, other: &Self) -> bool {
        let Self { namespaces, names, label_selector, kind, .. } = self.clone();
        *self == Self { namespaces, names, label_selector, kind, ..other.clone() }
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

    /// Whether the change from `old` to `new` gives a Modified event.
    pub fn is_modified(&self, old: &Object, new: &Object) -> bool {
        !old.same_content(new) && (self.changed.is_empty() || self.changed.iter().any(|path| path.differs(old, new)))
    }

    /// Whether the watch could have emitted `event`, as far as the event itself shows.
    pub fn would_emit(&self, event: &Event) -> bool {
        let Some(object) = &event.object else { return false };
        if !self.wants(event.type_) {
            return false;
        }
        if event.type_ == EventType::Modified
            && let Some(old) = &event.old_object
            && !self.is_modified(old, object)
        {
            return false;
        }
        self.matches_name(object) && (event.type_ == EventType::Left || self.label_selector.matches(object))
    }

    /// Matches the name and namespace globs, which the API server cannot do.
    pub fn matches_name(&self, object: &Object) -> bool {
        self.names.matches(&object.name)
            && object.namespace().is_none_or(|namespace| self.namespaces.matches(namespace))
    }
}

pub(super) fn check_namespaces(namespaces: &Globs) -> Result<(), RuleError> {
    if let Some(exclusion) = namespaces.exclusions().find(|pattern| pattern.contains(char::is_uppercase)) {
        return Err(RuleError::invalid(format!(
            "`{exclusion}` excludes nothing, as no namespace has a capital letter"
        ))
        .with_hint("write it in lower case")
        .at_word(exclusion));
    }
    namespaces.check("namespaces")
}

pub(super) fn cluster_scoped(field: &str, resource: &Resource) -> RuleError {
    RuleError::in_field(field, format!("cannot restrict {}, which is cluster-scoped", resource.kind))
}

pub(super) fn check_kind(api_version: Option<&str>, kind: &str) -> Result<(), RuleError> {
    if kind.is_empty() || !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(RuleError::is_not(kind, "a kind")
            .with_hint("write one such as `Deployment`, with its group in `apiVersion`"));
    }
    if let Some(api_version) = api_version {
        kinds::check_api_version(api_version).map_err(|cause| RuleError::invalid(cause).at_word(api_version))?;
    }
    Ok(())
}
