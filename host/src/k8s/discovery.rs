//! Asks the server what a kind's name means, fetching no more than that takes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{ApiError, Cluster, Request, Url};
use crate::model::failure::Failure;
use crate::model::kinds;
use crate::model::kinds::{Ambiguous, Resource, ShortNames};
use crate::util::text;

/// How long an answer that lacks a kind is believed.
const FRESH: Duration = Duration::from_secs(1);
const MOST_CACHED: usize = 1000;
/// Stands for every group but the core one. One request lists them all, even while some are down.
const ALL_GROUPS: &str = "";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

type Answer = Arc<tokio::sync::Mutex<Option<(Instant, Vec<Arc<Resource>>)>>>;

#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Answer>>);

#[derive(Clone, Debug, thiserror::Error)]
pub enum KindError {
    #[error("the cluster has no kind `{name}`{place}; {hint}")]
    Missing { name: String, place: String, hint: String },
    #[error(transparent)]
    Ambiguous(#[from] Ambiguous),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl From<KindError> for Failure {
    fn from(error: KindError) -> Self {
        match error {
            KindError::Missing { .. } => Self::unavailable(error.to_string()),
            KindError::Ambiguous(_) => Self::invalid(error.to_string()),
            // Whatever the request for discovery did, the action's own was never sent.
            KindError::Api(error) => Self { in_doubt: false, ..Self::unavailable(error.to_string()) },
        }
    }
}

impl Cluster {
    /// The kind that `name` means, in `api_version` or else wherever it is served.
    pub async fn resolve(&self, api_version: Option<&str>, name: &str) -> Result<Arc<Resource>, KindError> {
        let mut others = Vec::new();
        for place in api_version.map_or(vec!["v1", ALL_GROUPS], |version| vec![version]) {
            let answer = {
                let mut answers = self.discovery.0.lock();
                if answers.len() > MOST_CACHED {
                    answers.clear();
                }
                answers.entry(place.to_owned()).or_default().clone()
            };
            let mut answer = answer.lock().await;
            // The core group gains no kinds while we run.
            let usable = |(at, all): &(Instant, Vec<Arc<Resource>>)| {
                at.elapsed() < FRESH
                    || (place == "v1" && !all.is_empty())
                    || matches!(kinds::choose(all, name), Ok(Some(_)))
            };
            let (_, resources) = match answer.take().filter(usable) {
                Some(known) => answer.insert(known),
                None => {
                    let resources = self.discover(place).await?;
                    answer.insert((Instant::now(), resources))
                }
            };
            if let Some(resource) = kinds::choose(resources, name)? {
                return Ok(resource);
            }
            others.extend(resources.iter().map(|resource| resource.kind.clone()));
        }
        Err(KindError::Missing {
            name: text::clip(name, 100).into_owned(),
            place: api_version.map(|version| format!(" in {version}")).unwrap_or_default(),
            hint: match text::nearest(name, others.iter().map(String::as_str)) {
                Some(kind) => format!("install its CRD, or did you mean `{kind}`?"),
                None => "install its CRD, or check the spelling with `kubectl api-resources`".to_owned(),
            },
        })
    }

    /// Drops what is known of a kind that turned out not to be served.
    pub fn forget(&self, resource: &Resource) {
        self.discovery.0.lock().retain(|place, _| place != ALL_GROUPS && *place != resource.api_version);
    }

    async fn discover(&self, place: &str) -> Result<Vec<Arc<Resource>>, ApiError> {
        if place == ALL_GROUPS {
            let groups: Groups = self.fetch_json(Request::get(Url::root("/apis")).accept(AGGREGATED)).await?;
            return Ok(groups.items.into_iter().flat_map(Group::resources).collect());
        }
        let listed = match self.fetch_json::<Resources>(Request::get(Url::api(place))).await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            answer => answer?.resources,
        };
        let resource = |listed: Listed| Resource {
            api_version: place.to_owned(),
            kind: listed.kind,
            plural: listed.name,
            namespaced: listed.namespaced,
            short_names: ShortNames(listed.short_names),
        };
        Ok(listed.into_iter().filter(|listed| !listed.name.contains('/')).map(resource).map(Arc::new).collect())
    }

    pub async fn fetch_json<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        serde_json::from_slice(self.fetch(request).await?.body()).map_err(ApiError::garbled)
    }
}

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    kind: String,
    namespaced: bool,
    #[serde(default)]
    short_names: Vec<String>,
}

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    metadata: GroupName,
    /// The preferred one comes first.
    #[serde(default)]
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct GroupName {
    name: String,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    #[serde(default)]
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Served {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    short_names: Vec<String>,
    verbs: Vec<String>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

impl Group {
    fn resources(self) -> Vec<Arc<Resource>> {
        let mut resources = Vec::new();
        for Version { version, resources: served } in self.versions {
            resources.extend(served.into_iter().filter(|served| !served.verbs.is_empty()).filter_map(|served| {
                Some(Arc::new(Resource {
                    api_version: format!("{}/{version}", self.metadata.name),
                    kind: served.response_kind?.kind,
                    plural: served.resource,
                    namespaced: served.scope == "Namespaced",
                    short_names: ShortNames(served.short_names),
                }))
            }));
        }
        resources
    }
}
