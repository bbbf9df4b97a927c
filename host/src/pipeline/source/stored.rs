//! The records that sources keep in the store.
//!
//! Their serialised names are the stored format, and must not change. Unknown fields are ignored, and a new field
//! needs a default.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::k8s::Identity;
use crate::model::contract::EventType;
use crate::model::event::ResyncReason;
use crate::model::kinds::Resource;
use crate::model::names::RuleAccount;
use crate::model::object::SecretData;
use crate::rule::{Rule, Watch};
use crate::util::clock::Millis;
use crate::util::digest;

/// The cluster that the state belongs to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredBinding {
    pub identity: Identity,
    /// A nonce that changes when the state moves to another cluster, which makes each informer take a new baseline.
    #[serde(rename = "tenure")]
    pub epoch: String,
    /// Further epochs that events of this cluster may have, such as those of the shards that an import has merged.
    #[serde(rename = "otherTenures", default, skip_serializing_if = "Vec::is_empty")]
    pub other_epochs: Vec<String>,
    /// The epochs of the clusters that the state belonged to before.
    #[serde(rename = "formerTenures", default, skip_serializing_if = "Vec::is_empty")]
    pub former_epochs: Vec<String>,
}

/// A rule's watch source. It is stored so that a rule that no longer loads goes on collecting its events.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredSource {
    #[serde(serialize_with = "serialize_watch", deserialize_with = "deserialize_watch")]
    pub watch: Watch,
    /// `None` until discovery has resolved the watch's kind.
    pub resource: Option<Arc<Resource>>,
    /// The cluster did not have the kind when the source started, so the first list gives `Added`, not `Existing`.
    #[serde(rename = "awaited")]
    pub awaits_crd: bool,
    /// Set while the source has left its informers, and not yet resolved its kind for the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// The names under which it may still have events, timers and dead letters.
    #[serde(rename = "formerNames", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_names: BTreeSet<Arc<str>>,
}

impl StoredSource {
    /// Returns the kind of the objects that the source has reported.
    pub fn last_resource(&self) -> Option<&Arc<Resource>> {
        self.resource.as_ref().or(self.handover.as_ref().map(|handover| &handover.resource))
    }
}

/// Describes the objects that a source last knew through other informers or selectors; see [`super::handover`].
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// A nonce in the store keys of those objects.
    pub id: String,
    pub resource: Arc<Resource>,
    /// The watch that selected them.
    #[serde(serialize_with = "serialize_watch", deserialize_with = "deserialize_watch")]
    pub watch: Watch,
    /// The namespaces that matched its `namespaceSelector`.
    pub namespaces: BTreeSet<String>,
    /// The [`StoredBinding::epoch`] in which they were seen.
    pub epoch: Option<String>,
    /// The highest resource version among them.
    pub max_resource_version: u64,
    /// The namespaces, of those that the source lists by name, in which it had no baseline yet.
    pub without_baseline: BTreeSet<String>,
    /// What the next subscriptions still owe the rule.
    pub due: DueSweeps,
}

/// The sweeps that an edit of the rule or an operator has called for, and that have not begun.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DueSweeps {
    /// A `Resync` for each object, after a reload.
    pub reloaded: bool,
    /// An `Existing` for each object, after `events` has gained that type.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub existing: bool,
    /// The finalizer for each object, if the watch adds that without an event.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finalizers: bool,
    /// A `Resync` for each object, after `kreflex resync`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub manual: bool,
}

impl DueSweeps {
    pub fn add(&mut self, more: Self) {
        self.reloaded |= more.reloaded;
        self.existing |= more.existing;
        self.finalizers |= more.finalizers;
        self.manual |= more.manual;
    }
}

/// The stored form of a [`Watch`], whose own form is the user's schema and refuses unknown fields.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredWatch {
    kind: String,
    api_version: Option<String>,
    namespaces: Vec<String>,
    namespace_selector: String,
    label_selector: String,
    field_selector: String,
    names: Vec<String>,
    events: Option<Vec<EventType>>,
    changed: Vec<String>,
    resync: Option<String>,
    metadata_only: bool,
    secret_data: SecretData,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    adds_finalizer_alone: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    account: Option<RuleAccount>,
}

impl StoredWatch {
    fn of(watch: &Watch) -> serde_json::Result<Self> {
        let written = serde_json::from_value(serde_json::to_value(watch)?)?;
        Ok(Self { adds_finalizer_alone: watch.adds_finalizer_alone, account: watch.account.clone(), ..written })
    }
}

fn serialize_watch<S: Serializer>(watch: &Watch, serializer: S) -> Result<S::Ok, S::Error> {
    StoredWatch::of(watch).map_err(ser::Error::custom)?.serialize(serializer)
}

/// Returns a digest of what decides which objects a rule watches and adds its finalizer to. It is stored.
pub fn selection_digest(rule: &Rule) -> String {
    let watches: Vec<_> = rule.watches().map(|watch| StoredWatch::of(watch).ok()).collect();
    digest::id(&[&serde_json::json!([rule.finalizer, watches]).to_string()])
}

fn deserialize_watch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Watch, D::Error> {
    let mut stored = StoredWatch::deserialize(deserializer)?;
    // The user's schema has no such fields.
    let adds_finalizer_alone = std::mem::take(&mut stored.adds_finalizer_alone);
    let account = stored.account.take();
    let mut fields = serde_json::to_value(stored).map_err(de::Error::custom)?;
    // Nor does it take an empty list of names.
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, value| name == "events" || value.as_array().is_none_or(|items| !items.is_empty()));
    }
    let mut watch: Watch = serde_json::from_value(fields).map_err(de::Error::custom)?;
    watch.adds_finalizer_alone = adds_finalizer_alone;
    watch.account = account;
    Ok(watch)
}

/// How far an informer has got. It is saved with every change.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredInformer {
    /// A nonce in the store keys of this baseline's objects.
    pub generation: String,
    /// The [`StoredBinding::epoch`] in which the baseline was taken.
    #[serde(rename = "tenure", skip_serializing_if = "Option::is_none")]
    pub binding_epoch: Option<String>,
    /// The resource version to resume the watch from. `None` if a list is needed first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// The highest resource version seen. The server's can be lower only if etcd has been restored.
    #[serde(rename = "newest")]
    pub max_resource_version: u64,
    /// Goes into event ids. It is set once resource versions may have been used twice, to keep the ids distinct.
    pub salt: String,
    /// A reader has gone to the server because the informer had no complete list. A change between that read and the
    /// list would reach nobody.
    #[serde(rename = "bypassed", default, skip_serializing_if = "std::ops::Not::not")]
    pub was_bypassed: bool,
}

/// How far one source has got with one informer.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredSubscription {
    /// The `scope_digest` of the source's watch. If that changes, the subscription takes a new baseline.
    pub scope: String,
    /// Whether the subscription has its baseline, and receives changes.
    pub joined: bool,
    /// The CRD was installed after the source started, so the baseline gives `Added`, not `Existing`.
    #[serde(rename = "cameFirst")]
    pub predates_crd: bool,
    /// With a `namespaceSelector`, the namespaces whose objects the source has been given.
    #[serde(rename = "members")]
    pub namespaces: BTreeSet<String>,
    pub sweep: Option<Sweep>,
    pub next_resync: Option<Millis>,
    #[serde(flatten)]
    pub due: DueSweeps,
    /// Set until the informer's objects have been compared with those that the source knew before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// Set while changes are deferred. It names their records, under `keys::handover`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferred: Option<String>,
}

/// A pass over an informer's stored objects, in the order of their keys, that gives an event for each.
#[derive(Serialize, Deserialize)]
pub struct Sweep {
    /// `Modified` stands for the comparison of a handover, and `Deleting` for a sweep that only adds finalizers.
    #[serde(rename = "type")]
    pub type_: EventType,
    /// Set for a `Resync`.
    pub reason: Option<ResyncReason>,
    /// Goes into event ids, to keep those of different sweeps distinct.
    pub nonce: String,
    /// The sweep covers the object keys that start with this: `namespace/`, or empty for all.
    pub prefix: String,
    /// The last object key that has been swept.
    pub after: String,
    /// An object with a higher resource version changed after the sweep began, and was swept at that moment.
    #[serde(rename = "newest")]
    pub max_resource_version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredSchedule {
    /// The schedule's text. If that changes, no missed run is made up for.
    pub schedule: String,
    /// Every run up to this Unix time, in seconds, has been journaled or skipped.
    #[serde(rename = "done")]
    pub done_until: i64,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    const SOURCE: &str = concat!(
        r#"{"watch":{"kind":"ConfigMap","apiVersion":"v1","namespaces":["format-1-*"],"namespaceSelector":"format=1","#,
        r#""labelSelector":"format=1,stage!=done","fieldSelector":"metadata.name!=ignored","names":[],"#,
        r#""events":["Existing","Added"],"changed":[".metadata.labels"],"resync":"1day","metadataOnly":true,"#,
        r#""secretData":false},"resource":{"apiVersion":"v1","kind":"ConfigMap","plural":"configmaps","#,
        r#""namespaced":true},"awaited":false}"#,
    );

    fn rewrite<T: Serialize + DeserializeOwned>(json: &str) -> String {
        serde_json::to_string(&serde_json::from_str::<T>(json).unwrap()).unwrap()
    }

    #[test]
    fn records_keep_their_json() {
        assert_eq!(rewrite::<StoredSource>(SOURCE), SOURCE);
        for informer in [
            r#"{"generation":"g","tenure":"t","cursor":"\"7\"","newest":18446744073709551615,"salt":"s"}"#,
            r#"{"generation":"g","newest":0,"salt":""}"#,
        ] {
            assert_eq!(rewrite::<StoredInformer>(informer), informer);
        }
        let subscription = concat!(
            r#"{"scope":"s","joined":true,"cameFirst":false,"members":["a"],"sweep":{"type":"Resync","#,
            r#""reason":"period","nonce":"n","prefix":"a/","after":"a/b","newest":7},"nextResync":9,"reloaded":false}"#,
        );
        assert_eq!(rewrite::<StoredSubscription>(subscription), subscription);
        let binding = r#"{"identity":{"uid":"u","authorities":[],"server":"s"},"tenure":"t"}"#;
        assert_eq!(rewrite::<StoredBinding>(binding), binding);
        let schedule = r#"{"schedule":"@daily","done":7}"#;
        assert_eq!(rewrite::<StoredSchedule>(schedule), schedule);
    }

    #[test]
    fn a_watch_from_a_later_version_can_be_read() {
        let later = SOURCE.replace(r#""names":[]"#, r#""names":[],"addedLater":true"#);
        assert_eq!(rewrite::<StoredSource>(&later), SOURCE);
    }

    /// A field that `StoredWatch` lacks would be lost at each restart.
    #[test]
    fn every_field_of_a_watch_is_stored() {
        let source = StoredSource {
            watch: Watch::default(),
            resource: None,
            awaits_crd: false,
            handover: None,
            former_names: BTreeSet::new(),
        };
        assert_eq!(serde_json::to_value(&source).unwrap()["watch"], serde_json::to_value(&source.watch).unwrap());
    }
}
