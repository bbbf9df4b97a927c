//! Lists and watches the Rule objects.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::RuleObject;
use crate::k8s::{ApiError, Cluster, Selection, WatchEvent};
use crate::model::names::Instance;
use crate::model::object::{Object, Redactor, SecretData};
use crate::rule::rule_resource;
use crate::util::clock;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

type ByRule = BTreeMap<Arc<str>, Arc<RuleObject>>;

/// The Rule objects of one instance, as a complete list and the watch after it have shown them. An error changes none
/// of them, so it never makes a Rule look deleted.
pub struct RuleObjects {
    instance: Instance,
    /// `None` until the first list is complete.
    objects: Mutex<Option<ByRule>>,
    /// Why they may be out of date.
    error: Mutex<Option<String>>,
    changes: watch::Sender<()>,
}

impl RuleObjects {
    pub fn new(instance: Instance) -> Arc<Self> {
        Arc::new(Self { instance, objects: Mutex::default(), error: Mutex::default(), changes: Default::default() })
    }

    /// Signals each change that a scan would show. The first comes when the first list has completed or failed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn all(&self) -> Option<Vec<Arc<RuleObject>>> {
        Some(self.objects.lock().as_ref()?.values().cloned().collect())
    }

    pub(super) fn get(&self, rule: &str) -> Option<Arc<RuleObject>> {
        self.objects.lock().as_ref()?.get(rule).cloned()
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    pub async fn follow(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.list_and_watch(&cluster, &mut failures).await;
            match error.code() {
                Some(410) if self.objects.lock().is_some() => {}
                Some(403) => {
                    self.set_error(Some(format!("{error}; apply what `kreflex rbac --custom-resources` prints")))
                }
                Some(404) => {
                    self.set_error(Some(
                        "the cluster does not serve Rules; apply what `kreflex crd` prints".to_owned(),
                    ));
                }
                _ => self.set_error(Some(error.to_string())),
            }
            failures += 1;
            tokio::time::sleep(clock::backoff(failures, MIN_RETRY_DELAY, MAX_RETRY_DELAY)).await;
        }
    }

    async fn list_and_watch(&self, cluster: &Cluster, failures: &mut u32) -> Result<Infallible, ApiError> {
        // A Rule may contain the manifest of a Secret, which must stay as it is.
        let selection = Selection { secret_data: SecretData::All, ..Selection::all(rule_resource(), None) };
        let redactor = Redactor::new(&[]);
        let mut listed = ByRule::new();
        let mut resource_version = String::new();
        let mut pager = cluster.list(&selection, &redactor);
        while let Some(page) = pager.next_page().await? {
            for item in page.items {
                listed.extend(self.read(&item.map_err(ApiError::garbled)?).map(|object| (object.rule.clone(), object)));
            }
            resource_version = page.resource_version;
        }
        *self.objects.lock() = Some(listed);
        self.changes.send_replace(());
        loop {
            let opened_at = Instant::now();
            let mut stream = cluster.watch(&selection, &resource_version, &redactor).await?;
            self.set_error(None);
            while let Some(event) = stream.next_event().await? {
                resource_version = match event {
                    WatchEvent::Present(object) => self.replace(&object, self.read(&object)),
                    WatchEvent::Absent(object) => self.replace(&object, None),
                    WatchEvent::Bookmark(bookmark) => bookmark,
                    WatchEvent::Unreadable(error) => return Err(ApiError::garbled(error)),
                };
            }
            *failures = 0;
            // Avoids a busy loop with a server that ends every watch at once.
            tokio::time::sleep_until(opened_at + MIN_RETRY_DELAY).await;
        }
    }

    /// Returns `None` for a Rule of another instance.
    fn read(&self, object: &Object) -> Option<Arc<RuleObject>> {
        let earlier = self.get(&rule_of(object));
        Some(RuleObject::new(object, earlier.as_deref())).filter(|read| read.instance == self.instance).map(Arc::new)
    }

    /// Returns the object's resource version.
    fn replace(&self, object: &Object, new: Option<Arc<RuleObject>>) -> String {
        let mut objects = self.objects.lock();
        let objects = objects.get_or_insert_default();
        let has_changed = match new {
            Some(new) => objects.insert(new.rule.clone(), new.clone()).is_none_or(|old| !old.scans_alike(&new)),
            None => objects.remove(&*rule_of(object)).is_some(),
        };
        if has_changed {
            self.changes.send_replace(());
        }
        object.resource_version.clone()
    }

    fn set_error(&self, error: Option<String>) {
        if std::mem::replace(&mut *self.error.lock(), error.clone()) != error {
            self.changes.send_replace(());
        }
    }
}

pub(super) fn rule_of(object: &Object) -> String {
    format!("{}/{}", object.namespace, object.name)
}
