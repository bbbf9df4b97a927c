//! Keeps a feed in step with the server: list, watch, and recover.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::informer::{CHUNK, Informer, place_of};
use super::{Change, Health};
use crate::k8s::{ApiError, Item, WatchEvent};
use crate::model::object::{FieldPath, Object};
use crate::store::StoreError;
use crate::util::{clock, digest, memory, text};

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// A resumed watch that has been quiet this long has no more history to replay.
const QUIET: Duration = Duration::from_millis(500);
/// A watch that ends sooner, with nothing said, counts as a failure.
const SHORTEST_WATCH: Duration = Duration::from_millis(900);
/// A list of this many objects leaves enough free memory behind to be worth handing back.
const LONG_LIST: usize = 500;

/// How long to wait before asking the server again.
pub fn wait_after(failures: u32, error: Option<&ApiError>) -> Duration {
    clock::backoff(failures, FIRST_WAIT, LONGEST_WAIT)
        .max(error.and_then(ApiError::retry_after).unwrap_or_default().min(Duration::from_secs(60)))
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the API server ends the watch at once; check any proxy in front of it")]
    EmptyWatch,
    #[error("the cluster's versions have gone backwards, as when etcd is restored from a backup")]
    Restored,
}

pub async fn follow(feed: &Arc<Informer>) -> Result<(), StoreError> {
    let mut follower = Follower { feed, failures: 0 };
    let selection = &feed.spec.selection;
    loop {
        let Err(stop) = follower.connect().await;
        follower.failures += 1;
        feed.state.lock().current = false;
        let mut refusal = None;
        let problem = match stop {
            Stop::Store(error) => return Err(error),
            Stop::Restored => {
                tracing::warn!("{stop}; taking a new baseline of {selection}, and reporting no changes from before it");
                feed.start_over();
                None
            }
            Stop::EmptyWatch => Some(stop.to_string()).filter(|_| follower.failures > 2),
            Stop::Api(error) => {
                if matches!(error.code(), Some(404 | 410)) {
                    feed.update(|position| position.cursor = None);
                }
                let error = refusal.insert(error);
                match error.code() {
                    Some(410) if follower.failures <= 2 => {
                        tracing::info!("the server's history of {selection} has expired; listing them and comparing");
                        None
                    }
                    Some(403) if error.forbidden().is_some() => {
                        feed.set_forbidden(format!("{error}; grant the verbs list and watch on {selection}"));
                        None
                    }
                    Some(404) => Some(format!(
                        "the cluster does not serve the kind {} ({}); install its CRD",
                        selection.resource.kind, selection.resource.api_version
                    )),
                    None => Some(error.to_string()),
                    Some(_) => Some(format!("cannot watch {selection}: {error}")),
                }
            }
        };
        if let Some(problem) = problem {
            feed.set_health(Health::Waiting(problem), refusal.as_ref().is_some_and(|error| error.code() == Some(404)));
        }
        tokio::time::sleep(wait_after(follower.failures, refusal.as_ref())).await;
    }
}

struct Follower<'a> {
    feed: &'a Arc<Informer>,
    failures: u32,
}

impl Follower<'_> {
    async fn connect(&mut self) -> Result<std::convert::Infallible, Stop> {
        let tenure = Some(self.feed.context.binding.verify().await?);
        let known = self.feed.position().tenure;
        if known != tenure {
            if known.is_some() {
                self.feed.start_over();
            }
            self.feed.update(|position| position.tenure = tenure);
        }
        let mut head = match self.feed.position().cursor {
            Some(_) => self.checked_head().await?,
            None => self.relist().await?,
        };
        loop {
            // A watch from a version in the future says nothing at all, not even in bookmarks.
            if !self.watch(head).await? {
                head = self.checked_head().await?;
            }
        }
    }

    async fn checked_head(&self) -> Result<u64, Stop> {
        let head = self.feed.context.cluster.latest_resource_version(&self.feed.spec.selection).await?;
        self.check_not_restored(head)?;
        Ok(head)
    }

    fn check_not_restored(&self, version: u64) -> Result<(), Stop> {
        if (1..self.feed.position().newest).contains(&version) { Err(Stop::Restored) } else { Ok(()) }
    }

    /// Compares a fresh list with the stored objects. Only a list that completes shows what has gone.
    async fn relist(&self) -> Result<u64, Stop> {
        let Informer { context, spec, .. } = &**self.feed;
        let root = self.feed.position().objects();
        let is_first = context.store.page(&root, "", 1, false)?.is_empty();
        let mut seen = HashSet::new();
        let mut from = String::new();
        let mut version = None;
        loop {
            let page = context.cluster.list_objects(&spec.selection, &from, &context.redactor).await?;
            if page.resource_version.is_empty() {
                return Err(ApiError::garbled("a list has no resourceVersion").into());
            }
            self.feed.note_heard();
            if version.is_none() {
                self.check_not_restored(page.resource_version.parse().unwrap_or(0))?;
                version = Some(page.resource_version);
            }
            let mut items = page.items.into_iter();
            while items.len() > 0 {
                context.store.wait_for_capacity().await;
                for item in items.by_ref().take(CHUNK) {
                    match item {
                        Item::Unread(json) => drop(seen.insert(digest::number(&[&self.take(&json, true, true)?]))),
                        Item::Read(object) => {
                            // Then the store need not be asked what it knew.
                            let is_new = seen.insert(digest::number(&[&place_of(&object)])) && is_first;
                            if is_new && self.feed.keeps(&object) {
                                self.feed.record(&Change::new(None, Arc::new(object), true, true));
                            } else {
                                self.take_object(object, true, true)?;
                            }
                        }
                    }
                }
                tokio::task::yield_now().await;
            }
            from = page.continue_token;
            if from.is_empty() {
                break;
            }
        }

        if !is_first {
            self.record_departures(&root, &seen).await?;
        }
        let head = self.move_cursor(version.unwrap_or_default());
        // Subscribers join at this very version, before the watch can bring anything newer.
        self.feed.set_current();
        self.feed.advance_subscribers()?;
        if seen.len() >= LONG_LIST {
            memory::release_soon();
        }
        Ok(head)
    }

    /// Takes every stored object that a whole list did not show for gone.
    async fn record_departures(&self, root: &str, seen: &HashSet<u128>) -> Result<(), Stop> {
        let store = &self.feed.context.store;
        let mut after = String::new();
        loop {
            store.wait_for_capacity().await;
            let keys = store.page(root, &after, CHUNK * 4, false)?;
            let Some((last, _)) = keys.last() else { return Ok(()) };
            after.clone_from(last);
            for place in
                keys.iter().map(|(key, _)| &key[root.len()..]).filter(|place| !seen.contains(&digest::number(&[place])))
            {
                if let Some(object) = self.feed.known(place)? {
                    self.feed.record(&Change::new(Some(object.clone()), object, false, true));
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn move_cursor(&self, version: String) -> u64 {
        let number = version.parse().unwrap_or(0);
        self.feed.update(|position| (position.cursor, position.newest) = (Some(version), position.newest.max(number)));
        number
    }

    /// Follows one connection to its end, and says whether anything came over it.
    async fn watch(&mut self, head: u64) -> Result<bool, Stop> {
        let Informer { context, spec, .. } = &**self.feed;
        let mut stream =
            context.cluster.watch(&spec.selection, &self.feed.position().cursor.unwrap_or_default()).await?;
        let started = Instant::now();
        let mut heard = 0usize;
        let mut settled = false;
        // After a failure, an open connection alone does not show that the watch works.
        if self.failures == 0 {
            self.feed.set_health(Health::Ready, false);
        }
        loop {
            context.store.wait_for_capacity().await;
            let line = match settled {
                true => stream.next_line().await?,
                false => match tokio::time::timeout(QUIET, stream.next_line()).await {
                    Ok(line) => line?,
                    Err(_) => {
                        settled = self.settle();
                        continue;
                    }
                },
            };
            let Some(line) = line else { break };
            match spec.selection.read_change(&line, &context.redactor) {
                Some((object, present)) => drop(self.take_object(object, present, false)?),
                None => match WatchEvent::parse(&String::from_utf8_lossy(&line))? {
                    WatchEvent::Present(json) => drop(self.take(json, true, false)?),
                    WatchEvent::Absent(json) => drop(self.take(json, false, false)?),
                    WatchEvent::Bookmark(version) => drop(self.move_cursor(version)),
                },
            }
            self.feed.note_heard();
            heard += 1;
            if !settled && self.feed.position().newest >= head {
                settled = self.settle();
            }
            if heard.is_multiple_of(CHUNK) {
                tokio::task::yield_now().await;
            }
        }
        if heard == 0 && started.elapsed() < SHORTEST_WATCH {
            return Err(Stop::EmptyWatch);
        }
        self.feed.note_heard();
        self.failures = 0;
        Ok(heard > 0)
    }

    fn settle(&mut self) -> bool {
        self.failures = 0;
        self.feed.set_current();
        self.feed.set_health(Health::Ready, false);
        true
    }

    /// Takes one object from a list or a watch, and gives its place in the feed.
    fn take(&self, json: &str, present: bool, listed: bool) -> Result<String, Stop> {
        match self.feed.spec.selection.read(json, &self.feed.context.redactor) {
            Ok(object) => self.take_object(object, present, listed),
            Err(error) => {
                let field = |name| FieldPath::from(["metadata", name]).find(json).unwrap_or_default().trim_matches('"');
                let place = format!("{}/{}", field("namespace"), field("name"));
                let object = format!(
                    "{} {}",
                    self.feed.spec.selection.resource.kind,
                    text::clip(place.trim_start_matches('/'), 400)
                );
                tracing::error!(%object, "skipping an object that cannot be read: {error}");
                Ok(place)
            }
        }
    }

    fn take_object(&self, object: Object, present: bool, listed: bool) -> Result<String, Stop> {
        let place = place_of(&object);
        if !self.feed.keeps(&object) {
            if !listed {
                self.move_cursor(object.resource_version);
            }
            return Ok(place);
        }
        let object = Arc::new(object);
        if present && !listed && self.feed.record_if_edit(&object, &place) {
            return Ok(place);
        }
        let old = self.feed.known(&place)?;
        match old.as_deref().filter(|old| listed && old.uid == object.uid).map(Object::version_number) {
            Some(known) if object.version_number() < known => return Err(Stop::Restored),
            Some(_)
                if old.as_ref().is_some_and(|old| {
                    old.resource_version == object.resource_version && old.same_content(&object)
                }) =>
            {
                self.feed.state.lock().checksums.note(&object);
            }
            _ => self.feed.record(&Change::new(old, object, present, listed)),
        }
        Ok(place)
    }
}
