//! An informer's list-and-watch loop, which keeps it in step with the API server.
//!
//! kube's `watcher` is not used because it always starts with a list, and cannot resume from a saved cursor. A list
//! shows only the latest state, whereas a resumed watch replays every change made while the host was stopped.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::informer::{CHUNK_OBJECTS, Informer, object_key, object_key_of};
use super::{Change, pause};
use crate::k8s::{ApiError, UnreadableObject, WatchEvent};
use crate::model::object::Object;
use crate::store::StoreError;
use crate::util::{clock, digest, memory, text};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// The limit on a delay that the server asks for.
const MAX_REQUESTED_DELAY: Duration = Duration::from_secs(60);
/// How many failures in a row may be routine, such as an expired cursor, before they are reported.
const MAX_UNREPORTED_FAILURES: u32 = 2;
/// A resumed watch that is silent for this long has no more history to replay.
const REPLAY_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
/// A watch that ends sooner, with no event, counts as a failure.
const MIN_WATCH_DURATION: Duration = Duration::from_millis(900);
/// After this many watches in a row that got no further than the cursor, the informer lists again.
const MAX_STALLED_WATCHES: u32 = 5;
/// After a list of this many objects, freed memory is returned to the operating system.
const LARGE_LIST_OBJECTS: usize = 500;

/// Returns how long to wait before the next request, after this many failures in a row.
pub fn retry_delay(failures: u32, error: Option<&ApiError>) -> Duration {
    let requested = error.and_then(ApiError::retry_after).unwrap_or_default().min(MAX_REQUESTED_DELAY);
    clock::backoff(failures, MIN_RETRY_DELAY, MAX_RETRY_DELAY).max(requested)
}

#[derive(Debug, thiserror::Error)]
enum ListWatchError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the API server ends the watch at once; check any proxy in front of it")]
    EmptyWatch,
    #[error("etcd has been restored")]
    Restored,
    #[error("the store takes nothing new")]
    Paused,
}

/// Runs the informer until the store fails.
///
/// ```text
/// +-> verify the cluster --- no cursor ---> list and compare ---+
/// |           |                                                 |
/// |           +-- cursor --> check for an etcd restore <--+     |
/// |                               |                       |     |
/// |                               v       ends, no events |     |
/// |         ends with events +-> watch -------------------+     |
/// |                          +---+ | ^--------------------------+
/// |                                | an error, here or in any other step
/// +---------- back off <-----------+   404, 410 or stalled watches: drop the cursor
///                                      etcd restored: the same, and allow older versions
///                                      the store is full: wait for room
/// ```
pub async fn run(informer: Arc<Informer>) -> Result<(), StoreError> {
    let mut list_watch = ListWatch { informer, failures: 0, stalled_watches: 0 };
    loop {
        pause::wait_for_room(&list_watch.informer).await?;
        let Err(error) = list_watch.connect().await;
        let delay = list_watch.recover(error)?;
        tokio::time::sleep(delay).await;
    }
}

struct ListWatch {
    informer: Arc<Informer>,
    /// Failures since the watch last worked.
    failures: u32,
    /// Watches from the current cursor that were empty or unreadable. A proxy may end one that way in place of a 410.
    stalled_watches: u32,
}

/// How a watch that ended without an error went.
#[derive(PartialEq)]
enum WatchEnd {
    WithEvents,
    Silent,
}

/// The keys of the objects in a list, as digests to save memory.
#[derive(Default)]
pub struct ListedKeys(HashSet<u128>);

impl ListedKeys {
    /// Returns whether the key is new.
    pub fn insert(&mut self, object_key: &str) -> bool {
        self.0.insert(digest::number(&[object_key]))
    }

    fn contains(&self, object_key: &str) -> bool {
        self.0.contains(&digest::number(&[object_key]))
    }
}

impl ListWatch {
    async fn connect(&mut self) -> Result<Infallible, ListWatchError> {
        let mut latest = self.informer.in_turn(self.prepare()).await?;
        loop {
            // Silence can mean a restore: a watch from a resource version in the future gets not even bookmarks.
            if self.watch(latest).await? == WatchEnd::Silent {
                latest = self.check_latest_resource_version().await?;
            }
        }
    }

    /// Gets a cursor that is safe to watch from. Returns the server's latest resource version.
    async fn prepare(&self) -> Result<u64, ListWatchError> {
        let epoch = self.informer.context.binding.verify().await?;
        let stored_epoch = self.informer.stored().binding_epoch;
        if stored_epoch.as_ref() != Some(&epoch) {
            if stored_epoch.is_some() {
                self.informer.reset();
            }
            self.informer.update(|stored| stored.binding_epoch = Some(epoch));
        }
        match self.informer.stored().cursor {
            Some(_) => self.check_latest_resource_version().await,
            None => self.relist().await,
        }
    }

    /// Waits for the disk to catch up. Fails if the store is full or failing, which may last.
    async fn keep_pace(&self) -> Result<(), ListWatchError> {
        if self.informer.context.store.wait_unless_paused().await { Ok(()) } else { Err(ListWatchError::Paused) }
    }

    /// Prepares the informer for the next connection, and reports the error. Returns how long to wait.
    fn recover(&mut self, error: ListWatchError) -> Result<Duration, StoreError> {
        self.failures += 1;
        self.informer.state.lock().synced = false;
        if matches!(
            error,
            ListWatchError::EmptyWatch | ListWatchError::Api(ApiError::Garbled(_) | ApiError::TooLarge(_))
        ) {
            self.count_stalled_watch();
        }
        match error {
            ListWatchError::Store(error) => return Err(error),
            ListWatchError::Api(error) => {
                self.recover_from_api_error(&error);
                return Ok(retry_delay(self.failures, Some(&error)));
            }
            ListWatchError::Restored => self.rewind(),
            ListWatchError::Paused => self.failures = 0,
            ListWatchError::EmptyWatch => {
                if self.failures > MAX_UNREPORTED_FAILURES {
                    self.informer.set_failing(error.to_string());
                }
            }
        }
        Ok(retry_delay(self.failures, None))
    }

    fn rewind(&self) {
        let selection = &self.informer.spec.selection;
        tracing::warn!(
            "the cluster's versions have gone backwards, as when etcd is restored from a backup; listing {selection} and comparing"
        );
        self.informer.rewind();
    }

    fn count_stalled_watch(&mut self) {
        self.stalled_watches += 1;
        if self.stalled_watches >= MAX_STALLED_WATCHES && self.informer.stored().cursor.is_some() {
            let selection = &self.informer.spec.selection;
            tracing::info!("the watch of {selection} gets no further than its cursor; listing them and comparing");
            self.stalled_watches = 0;
            self.informer.update(|stored| stored.cursor = None);
        }
    }

    fn recover_from_api_error(&self, error: &ApiError) {
        let informer = &self.informer;
        let selection = &informer.spec.selection;
        if matches!(error.code(), Some(404 | 410)) {
            informer.update(|stored| stored.cursor = None);
        }
        match error.code() {
            Some(410) if self.failures <= MAX_UNREPORTED_FAILURES => {
                tracing::info!("the server's history of {selection} has expired; listing them and comparing");
            }
            Some(403) if error.forbidden().is_some() => {
                informer.set_forbidden(format!("{error}; grant the verbs list and watch on {selection}"));
            }
            Some(404) => informer.set_kind_missing(format!(
                "the cluster does not serve the kind {} ({}); install its CRD",
                selection.resource.kind, selection.resource.api_version
            )),
            Some(_) => informer.set_failing(format!("cannot watch {selection}: {error}")),
            None => informer.set_failing(error.to_string()),
        }
    }

    /// Returns the server's latest resource version, or an error if that shows a restore.
    async fn check_latest_resource_version(&self) -> Result<u64, ListWatchError> {
        let latest = self.informer.cluster.latest_resource_version(&self.informer.spec.selection).await?;
        self.check_not_restored(latest)?;
        Ok(latest)
    }

    /// A `latest` of 0 means that the server's resource versions are not numbers, and proves nothing.
    fn check_not_restored(&self, latest: u64) -> Result<(), ListWatchError> {
        if latest != 0 && latest < self.informer.stored().max_resource_version {
            return Err(ListWatchError::Restored);
        }
        Ok(())
    }

    /// Lists the objects and records how they differ from the stored ones. Returns the list's resource version.
    async fn relist(&self) -> Result<u64, ListWatchError> {
        let Informer { context, spec, .. } = &*self.informer;
        let prefix = self.informer.stored().objects_prefix();
        let store_was_empty = context.store.page(&prefix, "", 1, false)?.is_empty();
        let mut listed = ListedKeys::default();
        let mut resource_version = None;
        let mut is_restored = false;
        let mut pager = self.informer.cluster.list(&spec.selection, &context.redactor).accept_gzip();
        while let Some(page) = pager.next_page().await? {
            if page.resource_version.is_empty() {
                return Err(ApiError::garbled("a list has no resourceVersion").into());
            }
            self.informer.record_contact();
            if resource_version.is_none() {
                is_restored = self.check_not_restored(page.resource_version.parse().unwrap_or(0)).is_err();
                if is_restored {
                    self.rewind();
                }
                resource_version = Some(page.resource_version);
            }
            let mut items = page.items.into_iter();
            while items.len() > 0 {
                self.keep_pace().await?;
                for item in items.by_ref().take(CHUNK_OBJECTS) {
                    match item {
                        Ok(object) => {
                            let key = object_key_of(&object);
                            // A first list needs no read from the store, unless the server repeats an object.
                            let is_unknown = listed.insert(&key) && store_was_empty;
                            if spec.keeps(&object) {
                                let old = if is_unknown { None } else { self.informer.get(&key)? };
                                if !is_restored && old.as_ref().is_some_and(|old| is_later_version(old, &object)) {
                                    is_restored = true;
                                    self.rewind();
                                }
                                self.record_listed(old, object);
                                context.store.yield_to_commit().await;
                            }
                        }
                        Err(unreadable) => {
                            // The object still exists, so it must not be reported as deleted.
                            listed.insert(&object_key(&unreadable.namespace, &unreadable.name));
                            self.log_skipped(&unreadable);
                        }
                    }
                }
                tokio::task::yield_now().await;
            }
        }

        if !store_was_empty {
            record_unlisted(&self.informer, &listed).await?;
        }
        let latest = self.move_cursor(resource_version.unwrap_or_default());
        // Subscriptions join at the list's own resource version, before the watch can bring anything newer.
        self.informer.set_synced();
        self.informer.requeue_bypassers();
        self.informer.advance_subscriptions()?;
        if listed.0.len() >= LARGE_LIST_OBJECTS {
            memory::release_soon();
        }
        Ok(latest)
    }

    /// Records an object from a list, unless it equals the stored one.
    fn record_listed(&self, old: Option<Arc<Object>>, object: Object) {
        if old.as_ref().is_some_and(|old| old.resource_version == object.resource_version && old.same_content(&object))
        {
            return self.informer.state.lock().checksums.insert(&object);
        }
        self.informer.record(&Change::listed(old, Arc::new(object)));
    }

    /// Reads one watch connection to its end. The informer is synced once it reaches the resource version `latest`,
    /// or the replay of history stops.
    async fn watch(&mut self, latest: u64) -> Result<WatchEnd, ListWatchError> {
        let informer = self.informer.clone();
        let Informer { context, spec, .. } = &*informer;
        let cursor = informer.stored().cursor.unwrap_or_default();
        let mut stream = informer.cluster.watch(&spec.selection, &cursor, &context.redactor).await?;
        informer.log_warnings(&stream.warnings);
        let opened_at = Instant::now();
        let mut received = 0usize;
        let mut is_replaying = true;
        // After a failure, an open connection alone does not show that the watch works.
        if self.failures == 0 {
            informer.set_ready();
        }
        loop {
            self.keep_pace().await?;
            let event = if is_replaying {
                let Ok(event) = tokio::time::timeout(REPLAY_IDLE_TIMEOUT, stream.next_event()).await else {
                    is_replaying = false;
                    self.set_caught_up();
                    continue;
                };
                event?
            } else {
                stream.next_event().await?
            };
            let Some(event) = event else { break };
            self.record_event(event)?;
            informer.record_contact();
            received += 1;
            self.stalled_watches = 0;
            if is_replaying && informer.stored().max_resource_version >= latest {
                is_replaying = false;
                self.set_caught_up();
            }
            if received.is_multiple_of(CHUNK_OBJECTS) {
                tokio::task::yield_now().await;
            }
        }
        if received == 0 && opened_at.elapsed() < MIN_WATCH_DURATION {
            return Err(ListWatchError::EmptyWatch);
        }
        informer.record_contact();
        self.failures = 0;
        self.stalled_watches = 0;
        Ok(if received == 0 { WatchEnd::Silent } else { WatchEnd::WithEvents })
    }

    fn set_caught_up(&mut self) {
        self.failures = 0;
        self.informer.set_synced();
        self.informer.set_ready();
    }

    fn record_event(&self, event: WatchEvent) -> Result<(), StoreError> {
        let informer = &self.informer;
        match event {
            WatchEvent::Present(object) | WatchEvent::Absent(object) if !informer.spec.keeps(&object) => {
                self.move_cursor(object.resource_version);
            }
            WatchEvent::Present(object) => {
                let object = Arc::new(object);
                let change = match informer.detect_edit(&object) {
                    Some(edit) => edit,
                    None => Change::present(informer.get(&object_key_of(&object))?, object),
                };
                informer.record(&change);
            }
            WatchEvent::Absent(object) => {
                let old = informer.get(&object_key_of(&object))?;
                informer.record(&Change::absent(old, Arc::new(object)));
            }
            WatchEvent::Bookmark(resource_version) => {
                self.move_cursor(resource_version);
            }
            WatchEvent::Unreadable(unreadable) => self.log_skipped(&unreadable),
        }
        Ok(())
    }

    /// Saves a new cursor, and returns it as a number.
    fn move_cursor(&self, resource_version: String) -> u64 {
        let number = resource_version.parse().unwrap_or(0);
        self.informer.update(|stored| {
            stored.cursor = Some(resource_version);
            stored.max_resource_version = stored.max_resource_version.max(number);
        });
        number
    }

    fn log_skipped(&self, unreadable: &UnreadableObject) {
        let key = object_key(&unreadable.namespace, &unreadable.name);
        let kind = &self.informer.spec.selection.resource.kind;
        let object = format!("{kind} {}", text::clip(key.trim_start_matches('/'), 400));
        tracing::error!(%object, "skipping an object that cannot be read: {unreadable}");
    }
}

/// After a complete list, records each stored object that was not in it as absent.
pub async fn record_unlisted(informer: &Informer, listed: &ListedKeys) -> Result<(), StoreError> {
    let store = &informer.context.store;
    let prefix = informer.stored().objects_prefix();
    let mut after = String::new();
    loop {
        let page = store.page(&prefix, &after, CHUNK_OBJECTS * 4, false)?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        after.clone_from(last);
        for (store_key, _) in &page {
            let key = &store_key[prefix.len()..];
            if !listed.contains(key)
                && let Some(object) = informer.get(key)?
            {
                // A watch from the cursor would report the deletion again.
                if informer.stored().cursor.is_some() {
                    informer.update(|stored| stored.cursor = None);
                }
                informer.record(&Change::unlisted(object));
                store.wait_for_flush().await;
            }
        }
        tokio::task::yield_now().await;
    }
}

fn is_later_version(object: &Object, other: &Object) -> bool {
    object.uid == other.uid && object.resource_version_number() > other.resource_version_number()
}
