//! Which informers a watch needs, and the ids under which informers and subscriptions are stored.
//!
//! The ids are hashes of fields that are named here one by one, so a new field of `Selection`, `Resource` or `Watch`
//! changes none of them. A changed id costs every user a new baseline, and with it the changes made while the host
//! was stopped. If a new field must tell informers apart, hash it only when it differs from its default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::k8s::Selection;
use crate::model::kinds::Resource;
use crate::model::names::RuleAccount;
use crate::model::object::Object;
use crate::rule::{Globs, Watch};
use crate::util::digest;

/// What an informer watches. This type is **stored**, as the record of a rule's read cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InformerSpec {
    pub selection: Arc<Selection>,
    /// Set if the informer keeps Secret values, so that it stores no Secret that the rule did not ask for.
    #[serde(rename = "only")]
    filter: Option<NameFilter>,
    /// Whom the informer impersonates. Rules that act as different users share nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<RuleAccount>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(Globs, Globs)", into = "(Globs, Globs)")]
struct NameFilter {
    namespaces: Globs,
    names: Globs,
}

impl From<(Globs, Globs)> for NameFilter {
    fn from((namespaces, names): (Globs, Globs)) -> Self {
        Self { namespaces, names }
    }
}

impl From<NameFilter> for (Globs, Globs) {
    fn from(filter: NameFilter) -> Self {
        (filter.namespaces, filter.names)
    }
}

impl InformerSpec {
    /// `namespaces` and `names` count only if the selection keeps Secret values. Other informers store every object,
    /// so that more sources can share them.
    pub fn new(account: Option<RuleAccount>, selection: Selection, namespaces: &Globs, names: &Globs) -> Self {
        let namespaces = if selection.namespace.is_some() { Globs::default() } else { namespaces.clone() };
        let filter = selection.secret_data.keeps_any().then(|| NameFilter { namespaces, names: names.clone() });
        Self { selection: Arc::new(selection), filter, account }
    }

    /// Returns all the informers that a watch needs.
    pub(super) fn for_watch(watch: &Watch, resource: &Arc<Resource>) -> Vec<Self> {
        Self::for_objects(watch, resource).into_iter().chain(Self::for_namespaces(watch, resource)).collect()
    }

    /// Returns the informers for a watch's objects. If the watch lists its namespaces without wildcards there is one
    /// for each, so that permissions in those namespaces are enough.
    pub(super) fn for_objects(watch: &Watch, resource: &Arc<Resource>) -> Vec<Self> {
        let in_namespace = |namespace: Option<&str>| {
            let selection = Selection {
                labels: watch.label_selector.to_string(),
                fields: watch.field_selector.clone().into(),
                metadata_only: watch.metadata_only,
                secret_data: watch.secret_data.only_if(resource.is_secret() && !watch.metadata_only),
                ..Selection::all(resource.clone(), namespace)
            };
            Self::new(watch.account.clone(), selection, &watch.namespaces, &watch.names)
        };
        match watch.namespaces.exact() {
            Some(namespaces) if resource.namespaced => {
                namespaces.iter().map(|namespace| in_namespace(Some(namespace))).collect()
            }
            _ => vec![in_namespace(None)],
        }
    }

    /// Returns the informer for the Namespaces that match a watch's `namespaceSelector`, if one applies.
    pub(super) fn for_namespaces(watch: &Watch, resource: &Resource) -> Option<Self> {
        if !resource.namespaced || watch.namespace_selector.is_empty() {
            return None;
        }
        let selection = Selection {
            labels: watch.namespace_selector.to_string(),
            metadata_only: true,
            ..Selection::all(Resource::assume("v1", "Namespace", false), None)
        };
        Some(Self { selection: Arc::new(selection), filter: None, account: watch.account.clone() })
    }

    /// Whether the informer stores this object of its selection.
    pub(super) fn keeps(&self, object: &Object) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| filter.namespaces.matches(&object.namespace) && filter.names.matches(&object.name))
    }

    /// Returns the informer's id, which is part of store keys.
    pub fn id(&self) -> String {
        let selection = &*self.selection;
        let resource = &*selection.resource;
        // The keys are in sorted order, so the text is the same with or without serde_json's `preserve_order`.
        let fields = json!({
            "only": self.filter.as_ref().map(|filter| [patterns(&filter.namespaces), patterns(&filter.names)]),
            "selection": {
                "fields": selection.fields,
                "labels": selection.labels,
                "metadataOnly": selection.metadata_only,
                "namespace": selection.namespace,
                "resource": {
                    "apiVersion": resource.api_version,
                    "kind": resource.kind,
                    "namespaced": resource.namespaced,
                    "plural": resource.plural,
                },
                "secretData": selection.secret_data,
            },
        });
        match &self.account {
            Some(RuleAccount { namespace, name }) => digest::id(&[&json!([fields, namespace, name]).to_string()]),
            None => digest::id(&[&fields.to_string()]),
        }
    }
}

/// Returns a digest of the parts of `watch` that a subscription applies itself, beyond its informer's `selection`.
pub(super) fn scope_digest(watch: &Watch, selection: &Selection) -> String {
    let namespaced = selection.resource.namespaced;
    let names = patterns(&watch.names);
    let namespaces = (namespaced && selection.namespace.is_none()).then(|| patterns(&watch.namespaces));
    let namespace_selector = namespaced.then(|| watch.namespace_selector.to_string());
    digest::id(&[&json!([names, namespaces, namespace_selector]).to_string()])
}

fn patterns(globs: &Globs) -> Vec<String> {
    globs.clone().into()
}

/// The expected values are from the format 1 fixture, `tests/tests/e2e/formats/1-full/export.jsonl`.
#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn assert_ids(watch: Value, informer_id: &str, scope: &str) {
        let watch: Watch = serde_json::from_value(watch).unwrap();
        let specs = InformerSpec::for_objects(&watch, &Resource::assume("v1", &watch.kind, true));
        assert_eq!(specs.iter().map(InformerSpec::id).collect::<Vec<_>>(), [informer_id]);
        assert_eq!(scope_digest(&watch, &specs[0].selection), scope);
    }

    #[test]
    fn a_watch_in_one_namespace_keeps_its_ids() {
        let watch = json!({"kind": "ConfigMap", "namespaces": ["format-1"], "names": ["known-*"]});
        assert_ids(watch, "2908f677913678eb1c555cfd677b347e", "0dc77bce12f5e9d3267b60d7de864c6a");
    }

    #[test]
    fn a_watch_of_secret_values_keeps_its_ids() {
        let watch = json!({"kind": "Secret", "namespaces": ["format-1"], "names": ["revealed"], "secretData": true});
        assert_ids(watch, "cc4b659e0a7a106c5da1413e4d4a5d32", "089b5708a9841b3c0275f7696f0e4f61");
    }

    #[test]
    fn a_watch_with_every_selector_keeps_its_ids() {
        let watch = json!({
            "kind": "ConfigMap",
            "namespaces": ["format-1-*"],
            "namespaceSelector": "format=1",
            "labelSelector": "format=1,stage!=done",
            "fieldSelector": "metadata.name!=ignored",
            "metadataOnly": true,
        });
        assert_ids(watch.clone(), "e9cb5ac51cd5002bf2c1688cad309158", "2bb784bc4ab4a214b0439b8c9bef529c");

        let watch = serde_json::from_value(watch).unwrap();
        let namespaces = InformerSpec::for_namespaces(&watch, &Resource::assume("v1", "ConfigMap", true)).unwrap();
        assert_eq!(namespaces.id(), "3fc62813b81ddf7e3112e91663a6ae7b");
    }

    #[test]
    fn a_stored_spec_keeps_its_json() {
        let stored = concat!(
            r#"{"selection":{"resource":{"apiVersion":"v1","kind":"Secret","plural":"secrets","namespaced":true},"#,
            r#""namespace":"format-1","labels":"","fields":"","metadataOnly":false,"secretData":true},"#,
            r#""only":[[],["revealed"]]}"#,
        );
        let spec: InformerSpec = serde_json::from_str(stored).unwrap();
        assert_eq!(spec.id(), "cc4b659e0a7a106c5da1413e4d4a5d32");
        assert_eq!(serde_json::to_string(&spec).unwrap(), stored);
    }
}
