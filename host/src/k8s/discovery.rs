//! Resolves the name of a kind through API discovery. Each discovery document is fetched on first use, and cached.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::core::ObjectMeta;
use kube::core::discovery::v2::GroupVersionKind;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{ApiError, Cluster, Request, Url};
use crate::model::failure::Failure;
use crate::model::kinds;
use crate::model::kinds::{Ambiguous, Details, Resource};
use crate::util::{bounded, text};

/// How long a cached document is trusted to show that a kind does not exist.
const MISSING_KIND_TTL: Duration = Duration::from_secs(1);
const MAX_CACHED_DOCUMENTS: usize = 1000;
const CORE_GROUP_VERSION: &str = "v1";
/// In place of a group version, stands for every group but the core group. Aggregated discovery lists them all in
/// one request, even while some are down.
const ALL_GROUPS: &str = "";
/// Unlike kube's constant, this has no fallback to plain JSON, whose document lists no resources.
const ACCEPT_AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                                 application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// The cached documents, by group version.
#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, CacheSlot>>);

/// Locked during a fetch, so that concurrent callers share one request.
type CacheSlot = Arc<tokio::sync::Mutex<Option<Document>>>;

struct Document {
    fetched_at: Instant,
    resources: Arc<[Arc<Resource>]>,
}

impl Discovery {
    fn slot(&self, group_version: &str) -> CacheSlot {
        let mut slots = self.0.lock();
        bounded::clear_if_full(&mut slots, MAX_CACHED_DOCUMENTS);
        slots.entry(group_version.to_owned()).or_default().clone()
    }
}

impl Document {
    fn can_resolve(&self, group_version: &str, name: &str) -> bool {
        // The core group gains no kinds while the host runs.
        let is_complete = group_version == CORE_GROUP_VERSION && !self.resources.is_empty();
        is_complete
            || self.fetched_at.elapsed() < MISSING_KIND_TTL
            || matches!(kinds::choose(&self.resources, name), Ok(Some(_)))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum KindError {
    #[error("the cluster has no kind `{name}`{}; {hint}", in_version(.api_version.as_deref()))]
    Missing { name: String, api_version: Option<String>, hint: String },
    #[error("the cluster does not serve the kind {} in {api_version}; change the `apiVersion` to {}", .served.kind, .served.api_version)]
    Retired { api_version: String, served: Arc<Resource> },
    /// A kind that was served is not served in any version now. That alone does not show that its objects are gone.
    #[error("the cluster serves no version of {name}, so nothing is known of its objects; {}", unserved_hint(*.has_definition))]
    Unserved { name: String, has_definition: bool },
    #[error(transparent)]
    Ambiguous(#[from] Ambiguous),
    #[error(transparent)]
    Api(#[from] ApiError),
}

fn in_version(api_version: Option<&str>) -> String {
    api_version.map(|version| format!(" in {version}")).unwrap_or_default()
}

fn unserved_hint(has_definition: bool) -> &'static str {
    if has_definition {
        "set `served: true` on a version in its CRD"
    } else {
        "install it again or, if its CRD was deleted for good, let the host `get` that CRD so that it can tell"
    }
}

impl From<KindError> for Failure {
    fn from(error: KindError) -> Self {
        match error {
            KindError::Missing { .. } | KindError::Retired { .. } | KindError::Unserved { .. } => {
                Self::unavailable(error)
            }
            KindError::Ambiguous(_) => Self::invalid(error),
            // Only a discovery request failed, so the action's own request was never sent.
            KindError::Api(error) => Self { in_doubt: false, ..Self::unavailable(error) },
        }
    }
}

impl Cluster {
    /// Returns the kind that `name` means in `api_version`, or in any group if that is `None`.
    pub async fn resolve(&self, api_version: Option<&str>, name: &str) -> Result<Arc<Resource>, KindError> {
        let group_versions = match api_version {
            Some(version) => vec![version],
            None => vec![CORE_GROUP_VERSION, ALL_GROUPS],
        };
        let mut other_kinds = Vec::new();
        for group_version in group_versions {
            let resources = self.resources_for(group_version, name).await?;
            if let Some(resource) = kinds::choose(&resources, name)? {
                return Ok(resource);
            }
            other_kinds.extend(resources.iter().map(|resource| resource.kind.clone()));
        }
        if let Some(api_version) = api_version
            && let Some(served) = self.find_in_group(kinds::group_of(api_version), &[name]).await?
        {
            // Discovery may have gained the very version since the lookup above.
            if served.api_version == api_version {
                return Ok(served);
            }
            return Err(KindError::Retired { api_version: api_version.to_owned(), served });
        }
        Err(KindError::Missing {
            name: text::clip(name, 100).into_owned(),
            api_version: api_version.map(str::to_owned),
            hint: match text::nearest(name, other_kinds.iter().map(String::as_str)) {
                Some(kind) => format!("install its CRD, or did you mean `{kind}`?"),
                None => "install its CRD, or check the spelling with `kubectl api-resources`".to_owned(),
            },
        })
    }

    /// Returns the kinds of this name in every group but the core group, each in its preferred version first.
    pub async fn named_in_groups(&self, name: &str) -> Result<Vec<Arc<Resource>>, ApiError> {
        Ok(self
            .resources_for(ALL_GROUPS, name)
            .await?
            .iter()
            .filter(|resource| resource.has_name(name))
            .cloned()
            .collect())
    }

    /// Returns the resources of a group version, from the cache if that can say whether `name` is among them.
    pub(super) async fn resources_for(
        &self,
        group_version: &str,
        name: &str,
    ) -> Result<Arc<[Arc<Resource>]>, ApiError> {
        let slot = self.discovery.slot(group_version);
        let mut cached = slot.lock().await;
        let document = match cached.take() {
            Some(document) if document.can_resolve(group_version, name) => document,
            _ => self.fetch_document(group_version).await?,
        };
        Ok(cached.insert(document).resources.clone())
    }

    /// Drops the cached documents that list a group version, after the server has stopped serving a kind in it.
    pub fn forget(&self, group_version: &str) {
        let mut slots = self.discovery.0.lock();
        slots.remove(ALL_GROUPS);
        slots.remove(group_version);
    }

    async fn fetch_document(&self, group_version: &str) -> Result<Document, ApiError> {
        let resources: Vec<_> = if group_version == ALL_GROUPS {
            let request = Request::get(Url::root("/apis")).accept(ACCEPT_AGGREGATED);
            self.fetch_json::<GroupList>(request).await?.items.into_iter().flat_map(resources_of_group).collect()
        } else {
            match self.fetch_json::<ResourceList>(Request::get(Url::api(group_version))).await {
                Err(error) if error.code() == Some(404) => Vec::new(),
                list => resources_of_version(group_version, list?.resources),
            }
        };
        Ok(Document { fetched_at: Instant::now(), resources: resources.into() })
    }
}

/// Aggregated discovery. kube's types do not fit for two reasons: they take any JSON object, such as a proxy's error,
/// for a cluster with no kinds, and they refuse the whole list if one aggregated API server sends `verbs: null`.
#[derive(Deserialize)]
struct GroupList {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    metadata: Option<ObjectMeta>,
    #[serde(default)]
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: Option<String>,
    #[serde(default)]
    resources: Vec<GroupResource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupResource {
    resource: Option<String>,
    response_kind: Option<GroupVersionKind>,
    scope: Option<String>,
    verbs: Option<Vec<String>>,
    #[serde(default)]
    short_names: Vec<String>,
}

/// `APIResourceList` with `resources` required, so that a proxy's error is not taken for an empty list.
#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<APIResource>,
}

fn resources_of_version(group_version: &str, listed: Vec<APIResource>) -> Vec<Arc<Resource>> {
    let mut resources = Vec::new();
    for resource in listed {
        let is_subresource = resource.name.contains('/');
        if !is_subresource {
            resources.push(Arc::new(Resource {
                api_version: group_version.to_owned(),
                kind: resource.kind,
                plural: resource.name,
                namespaced: resource.namespaced,
                details: Details { short_names: resource.short_names.unwrap_or_default(), verbs: resource.verbs },
            }));
        }
    }
    resources
}

/// Keeps the server's order, in which the preferred version comes first.
fn resources_of_group(group: Group) -> Vec<Arc<Resource>> {
    let Some(group_name) = group.metadata.and_then(|metadata| metadata.name) else { return Vec::new() };
    let mut resources = Vec::new();
    for version in group.versions {
        let Some(version_name) = version.version else { continue };
        for resource in version.resources {
            // An entry without a kind or verbs is only the parent of subresources.
            let Some(kind) = resource.response_kind.and_then(|response| response.kind) else { continue };
            let Some(verbs) = resource.verbs.filter(|verbs| !verbs.is_empty()) else { continue };
            resources.push(Arc::new(Resource {
                api_version: format!("{group_name}/{version_name}"),
                kind,
                plural: resource.resource.unwrap_or_default(),
                namespaced: resource.scope.as_deref() == Some("Namespaced"),
                details: Details { short_names: resource.short_names, verbs },
            }));
        }
    }
    resources
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn null_verbs_hide_no_other_resource() {
        let subresources = json!([{"subresource": "console", "verbs": null}]);
        let resources = json!([
            {"resource": "parents", "responseKind": {"kind": "Parent"}, "verbs": null},
            {"resource": "foos", "responseKind": {"kind": "Foo"}, "verbs": ["get"], "subresources": subresources},
        ]);
        let group = json!({"metadata": {"name": "a.test"}, "versions": [{"version": "v1", "resources": resources}]});
        let found = resources_of_group(serde_json::from_value(group).unwrap());
        assert_eq!(found.iter().map(|resource| resource.qualified_plural()).collect::<Vec<_>>(), ["foos.a.test"]);
    }
}
