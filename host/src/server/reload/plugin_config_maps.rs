//! Follows the ConfigMaps that rules name as `configmap://NAME/KEY`, each as its rule's account.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::k8s::{ApiError, Cluster, Request, Selection, Url, WatchEvent};
use crate::model::kinds::Resource;
use crate::model::names::RuleAccount;
use crate::model::object::Redactor;
use crate::rule::{ConfigMapFiles, ErrorCode, RuleError, files_of};
use crate::util::weak_map::WeakMap;

/// For a ConfigMap that cannot be watched.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
const MIN_READ_INTERVAL: Duration = Duration::from_millis(250);

pub type Content = Result<ConfigMapFiles, RuleError>;

type AccountAndName = (Option<RuleAccount>, String);

#[derive(Default)]
pub struct PluginConfigMaps {
    /// The host's own client, and the runtime that its connections belong to.
    connection: OnceLock<(Arc<Cluster>, Handle)>,
    followed: WeakMap<AccountAndName, Followed>,
    changes: watch::Sender<()>,
}

/// One ConfigMap, which is followed until this is dropped.
pub struct Followed {
    content: watch::Receiver<Content>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl Followed {
    pub fn content(&self) -> Content {
        self.content.borrow().clone()
    }

    /// Whether [`Self::content`] would still return `earlier`.
    pub fn has(&self, earlier: &Content) -> bool {
        match (&*self.content.borrow(), earlier) {
            (Ok(files), Ok(earlier)) => Arc::ptr_eq(files, earlier),
            (content, earlier) => content == earlier,
        }
    }
}

impl PluginConfigMaps {
    /// Until this is called, no ConfigMap is read.
    pub fn connect(&self, cluster: Arc<Cluster>) {
        self.connection.get_or_init(|| (cluster, Handle::current()));
        if self.followed.clear() {
            self.changes.send_replace(());
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn follow(&self, account: Option<&RuleAccount>, name: &str) -> Arc<Followed> {
        self.followed.get_or_create(&(account.cloned(), name.to_owned()), || self.start(account, name))
    }

    fn start(&self, account: Option<&RuleAccount>, name: &str) -> Arc<Followed> {
        let (sender, content) = watch::channel(Err(RuleError::new(ErrorCode::InProgress, "reading its ConfigMap")));
        let task = self.connection.get().map(|(host, runtime)| {
            let follower = Follower {
                cluster: host.acting_as(account),
                name: name.to_owned(),
                content: sender,
                changes: self.changes.clone(),
            };
            AbortOnDropHandle::new(runtime.spawn(follower.run()))
        });
        Arc::new(Followed { content, _task: task })
    }
}

struct Follower {
    cluster: Arc<Cluster>,
    name: String,
    content: watch::Sender<Content>,
    changes: watch::Sender<()>,
}

impl Follower {
    async fn run(self) {
        let selection =
            Selection::all(Resource::assume("v1", "ConfigMap", true), Some(self.cluster.default_namespace()));
        let url = Url::collection(&selection.resource, selection.namespace.as_deref()).join(&self.name);
        let selection = Selection { metadata_only: true, ..selection.named(&self.name) };
        loop {
            let began = Instant::now();
            let read = self.cluster.fetch_json::<ConfigMap>(Request::get(url.clone())).await;
            let can_watch = read.as_ref().err().is_none_or(ApiError::object_missing);
            let version = read.as_ref().ok().and_then(|found| found.metadata.resource_version.clone());
            self.publish(read);
            let has_watched = can_watch && self.wait_for_change(&selection, version).await.is_ok();
            tokio::time::sleep_until(began + if has_watched { MIN_READ_INTERVAL } else { POLL_INTERVAL }).await;
        }
    }

    fn publish(&self, read: Result<ConfigMap, ApiError>) {
        let (namespace, name) = (self.cluster.default_namespace(), &self.name);
        let awaited = |message: String| RuleError::new(ErrorCode::Awaited, message);
        let content = match read {
            Ok(config_map) => Ok(files_of(config_map)),
            Err(error) if error.object_missing() => {
                Err(awaited(format!("the ConfigMap {namespace}/{name} does not exist")).with_hint("create it"))
            }
            Err(error) if error.code() == Some(403) => Err(awaited(error.to_string())
                .with_hint(format!("grant get and watch on configmaps named {name} in the namespace {namespace}"))),
            // An outage says nothing of the ConfigMap.
            Err(_) if self.content.borrow().is_ok() => return,
            Err(error) => Err(awaited(error.to_string())),
        };
        if *self.content.borrow() != content {
            drop(self.content.send_replace(content));
            self.changes.send_replace(());
        }
    }

    /// Returns once the ConfigMap may no longer have `version`, or the server ends the watch. `None` means that there
    /// was no ConfigMap.
    async fn wait_for_change(&self, selection: &Selection, version: Option<String>) -> Result<(), ApiError> {
        let redactor = Redactor::new(&[]);
        // The ConfigMap's own version may be too old to watch from. A watch from none starts with its present state.
        let mut stream = self.cluster.watch(selection, "", &redactor).await?;
        while let Some(event) = stream.next_event().await? {
            match event {
                WatchEvent::Present(object) if Some(&object.resource_version) == version.as_ref() => {}
                WatchEvent::Bookmark(_) => {}
                _ => break,
            }
        }
        Ok(())
    }
}
