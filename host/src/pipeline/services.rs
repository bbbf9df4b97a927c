//! What all rules of a running host share, and its direct reads of the cluster and the store.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::action::{CustomMetrics, HttpCalls, Written};
use super::backend::{HttpCaller, ObjectReader, StateReader};
use super::field_check::FieldCheck;
use super::loops::LoopDetector;
use super::observer::Tap;
use super::query::Listing;
use super::rule_config_maps::RuleConfigMaps;
use super::secrets::SecretCache;
use super::source::{ClusterBinding, Sources};
use crate::k8s::{
    ApiError, Cluster, KindError, ObjectRef, Request, Selection, UnreadableObject, Url, field_manager_of,
};
use crate::model::contract::{Http, HttpResponse, LogsQuery};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::names::RuleAccount;
use crate::model::object::{Object, Redactor};
use crate::rule::Endpoint;
use crate::rule::FieldSelector;
use crate::rule::rbac::Reviewer;
use crate::store::{BufferedStore, StoreError, rule_state};
use crate::util::digest;
use crate::util::memory::{self, Reservation};
use crate::util::weak_map::WeakMap;

/// The names of the rules that the instance has now, whether or not their latest versions are valid.
#[derive(Default)]
pub struct LoadedRules {
    pub here: HashSet<String>,
    /// The rules of other shards, whose state is out of sight.
    pub elsewhere: HashSet<String>,
}

impl LoadedRules {
    pub fn contains(&self, rule: &str) -> bool {
        self.here.contains(rule) || self.elsewhere.contains(rule)
    }

    pub fn with_field_manager(&self, manager: &str) -> Option<&String> {
        self.here.iter().chain(&self.elsewhere).find(|rule| field_manager_of(rule) == manager)
    }
}

/// A host has one of these for its own requests, and one for each account that its rules act as; see [`Self::acting_as`].
#[derive(Clone)]
pub struct Services {
    pub store: Arc<BufferedStore>,
    pub redactor: Redactor,
    pub binding: Arc<ClusterBinding>,
    pub sources: Arc<Sources>,
    pub tap: Arc<Tap>,
    pub metrics: Arc<CustomMetrics>,
    pub loaded_rules: Arc<Mutex<LoadedRules>>,
    /// The store ends with the process, as in `kreflex dev`.
    pub is_temporary: bool,
    rule_config_maps: Arc<RuleConfigMaps>,
    pub(super) loops: Arc<LoopDetector>,
    /// Tells an action that this process has begun from one that a crash interrupted.
    pub(super) process_id: String,
    /// The services that are in use, by account.
    by_account: Arc<WeakMap<RuleAccount, Self>>,
    // No account shares the rest with another.
    pub(super) account: Option<RuleAccount>,
    pub cluster: Arc<Cluster>,
    pub(super) reviewer: Arc<Reviewer>,
    pub secrets: Arc<SecretCache>,
    pub(super) http: Arc<HttpCalls>,
}

impl Services {
    /// With `rebaseline`, a store that belongs to another cluster is taken over.
    pub fn open(
        cluster: Arc<Cluster>,
        store: Arc<BufferedStore>,
        redactor: Redactor,
        rule_config_maps: Arc<RuleConfigMaps>,
        rebaseline: bool,
        is_temporary: bool,
    ) -> Result<Arc<Self>, StoreError> {
        let binding = ClusterBinding::open(cluster.clone(), store.clone(), rebaseline)?;
        let secrets = SecretCache::new(cluster.clone());
        Ok(Arc::new(Self {
            sources: Sources::new(cluster.clone(), store.clone(), redactor.clone(), binding.clone()),
            reviewer: Reviewer::new(cluster.clone(), None),
            tap: Arc::default(),
            metrics: Arc::default(),
            loaded_rules: Arc::default(),
            loops: Arc::default(),
            http: Arc::new(HttpCalls::new(secrets.clone())),
            secrets,
            process_id: digest::nonce(),
            by_account: Arc::default(),
            account: None,
            cluster,
            store,
            redactor,
            binding,
            is_temporary,
            rule_config_maps,
        }))
    }

    /// Returns the services for a rule with this account. Call this on the host's own, which are the result for `None`.
    pub fn acting_as(self: &Arc<Self>, account: Option<&RuleAccount>) -> Arc<Self> {
        let Some(account) = account else { return self.clone() };
        self.by_account.get_or_create(account, || {
            let cluster = self.cluster.acting_as(Some(account));
            let secrets = SecretCache::new(cluster.clone());
            Arc::new(Self {
                account: Some(account.clone()),
                reviewer: Reviewer::new(cluster.clone(), None),
                http: Arc::new(HttpCalls::new(secrets.clone())),
                secrets,
                cluster,
                ..Self::clone(self)
            })
        })
    }

    /// Tells loop detection and the read caches of a write that `event` has led to.
    pub(super) fn record_write(&self, event: &Event, written: &Written) -> Result<(), StoreError> {
        self.loops.record(event, written);
        let target = &written.target;
        let namespace = target.namespace.as_deref().unwrap_or_default();
        self.sources.expect_write(&target.resource, namespace, &target.name, written.resource_version.as_deref())
    }

    /// Fetches the object again. Returns `None` if it is gone or another has its name.
    pub async fn look_up(&self, origin: &Selection, object: &Object) -> Result<Option<Object>, Failure> {
        let found = self.cluster.look_up(origin, object, &self.redactor).await?;
        Ok(found.filter(|found| found.uid == object.uid))
    }

    /// Parses an object from the API server, and redacts it as `selection` says.
    pub fn parse_object(&self, selection: &Selection, json: &[u8]) -> Result<Object, ApiError> {
        let json = str::from_utf8(json).map_err(ApiError::garbled)?;
        selection.read(json, &self.redactor).map_err(ApiError::garbled)
    }
}

#[async_trait::async_trait]
impl ObjectReader for Services {
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        Ok(self.cluster.resolve(Some(api_version), kind).await?)
    }

    async fn resolve_in_any_version(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        match self.cluster.resolve(Some(api_version), kind).await {
            Err(KindError::Retired { served, .. }) => Ok(served),
            resolved => Ok(resolved?),
        }
    }

    async fn is_name_of(&self, name: &str, resource: &Resource) -> Result<bool, Failure> {
        Ok(self.cluster.resolve(None, name).await?.same_kind(resource))
    }

    fn default_namespace(&self) -> &str {
        self.cluster.default_namespace()
    }

    fn rule_config_maps(&self, namespace: &str) -> Option<&RuleConfigMaps> {
        (namespace == self.cluster.host_namespace()).then_some(&self.rule_config_maps)
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        let url = Url::collection(&selection.resource, selection.namespace.as_deref()).join(name);
        match self.cluster.fetch(Request::get(url)).await {
            Ok(response) => Ok(Some(self.parse_object(selection, response.body())?)),
            Err(error) if error.object_missing() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn find(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        let mut named = Selection { labels: selection.labels.clone(), ..selection.named(name) };
        if !selection.fields.is_empty() {
            named.fields += &format!(",{}", selection.fields);
        }
        let mut pager = self.cluster.list(&named, &self.redactor);
        while let Some(page) = pager.next_page().await? {
            // An aggregated API server may ignore the field selector.
            if let Some(found) = readable(page.items)?.into_iter().find(|object| object.name == name) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The field selector is matched here, as it is for a cache, so that any field works.
    async fn list(&self, selection: &Selection, memory: &Reservation) -> Result<Vec<Object>, Failure> {
        let selector: FieldSelector = selection.fields.parse().map_err(Failure::invalid)?;
        let fields = FieldCheck::new(&selector, &selection.resource);
        let unselected = Selection { fields: String::new(), ..selection.clone() };
        memory.grow(memory::for_a_page() * 2).await;
        let mut listing = Listing::new(memory);
        let mut pager = self.cluster.list(&unselected, &self.redactor);
        while let Some(page) = pager.next_page().await? {
            listing.extend(readable(page.items)?.into_iter().filter(|object| fields.matches(object)).collect()).await?;
        }
        fields.finish(&self.cluster).await?;
        Ok(listing.objects)
    }

    async fn logs(&self, pod: &ObjectRef, query: &LogsQuery) -> Result<String, Failure> {
        let text = self.cluster.logs(pod, query).await.map_err(|error| match error.code() {
            // The kubelet's own 404, for a container that it no longer has, names no object.
            Some(404) => Failure::invalid(error),
            _ => error.into(),
        })?;
        // The request takes no UID, so the Pod is looked at afterwards, if the host may.
        if let Some(uid) = query.target.uid.as_deref().filter(|uid| !uid.is_empty())
            && self.cluster.has_uid(pod, uid).await? == Some(false)
        {
            return Err(Failure::invalid(format!("{pod} is gone or has been replaced")));
        }
        Ok(text)
    }
}

fn readable(items: Vec<Result<Object, UnreadableObject>>) -> Result<Vec<Object>, ApiError> {
    items.into_iter().collect::<Result<_, _>>().map_err(ApiError::garbled)
}

impl StateReader for Services {
    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure> {
        Ok(rule_state::get(&self.store, rule, key)?)
    }
}

#[async_trait::async_trait]
impl HttpCaller for Services {
    async fn call(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        self.http.query(endpoint, request).await
    }
}
