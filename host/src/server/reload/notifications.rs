//! Debounces file notifications, so that the rules are checked once a save is complete.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::{Condvar, Mutex};

use super::unfinished::UnfinishedFiles;
use crate::plugin::has_plugin_extension;
use crate::rule::is_rule_file;

/// A save often has several steps. It counts as complete after this long without a notification.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(25);
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_millis(200);
/// How long after its last write a file that is still open delays a scan. After that, the scan leaves it out.
const OPEN_FILE_TTL: Duration = Duration::from_secs(2);
/// A file that is written for longer than this is probably a log, and no longer delays scans.
const MAX_WRITE_DURATION: Duration = Duration::from_secs(10);

pub struct Notifications {
    /// `None` if the system has no notifications to offer.
    watcher: Option<RecommendedWatcher>,
    /// Each watched directory's inode. A directory that is replaced loses its watch.
    watched: BTreeMap<PathBuf, u64>,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wakeup {
    Notified,
    TimedOut,
}

#[derive(Default)]
struct Shared {
    activity: Mutex<Activity>,
    changed: Condvar,
}

#[derive(Default)]
struct Activity {
    /// The notifications since the last wakeup.
    burst: Option<TimeSpan>,
    /// The writes to each file that has not been closed yet.
    open_files: HashMap<PathBuf, TimeSpan>,
    unfinished: UnfinishedFiles,
}

#[derive(Clone, Copy)]
struct TimeSpan {
    first: Instant,
    last: Instant,
}

fn is_loadable(path: &Path) -> bool {
    is_rule_file(path) || has_plugin_extension(path)
}

impl Shared {
    fn record(&self, event: Event) {
        self.activity.lock().record(event);
        self.changed.notify_one();
    }
}

impl Activity {
    fn record(&mut self, event: Event) {
        // A close may be among the notifications that were lost.
        if event.need_rescan() {
            self.unfinished = UnfinishedFiles::default();
        }
        let mut relevant = event.paths;
        relevant.retain(|path| is_loadable(path));
        let now = Instant::now();
        let just_now = TimeSpan { first: now, last: now };
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(AccessKind::Close(AccessMode::Write))
                if relevant.is_empty() =>
            {
                return;
            }
            // Only Linux reports that a file was closed. Setting a file's time looks like a write with no close.
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                for path in relevant {
                    self.unfinished.record_write(&path);
                    self.open_files.entry(path).or_insert(just_now).last = now;
                }
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Remove(_)
            | EventKind::Modify(ModifyKind::Name(_)) => {
                self.open_files.retain(|path, _| !relevant.contains(path));
                relevant.iter().for_each(|path| self.unfinished.record_close(path));
            }
            // A scan's own reads cause these events.
            EventKind::Access(_) => return,
            _ => {}
        }
        self.burst.get_or_insert(just_now).last = now;
    }

    /// Returns the time until which open files delay a scan, or `None` if they do not.
    fn writes_deadline(&mut self) -> Option<Instant> {
        self.open_files.retain(|_, writes| writes.last.elapsed() < OPEN_FILE_TTL);
        let deadlines =
            self.open_files.values().map(|writes| (writes.last + OPEN_FILE_TTL).min(writes.first + MAX_WRITE_DURATION));
        deadlines.max().filter(|deadline| *deadline > Instant::now())
    }
}

impl Notifications {
    pub fn new() -> Self {
        let shared = Arc::<Shared>::default();
        let recorder = shared.clone();
        let watcher =
            notify::recommended_watcher(move |event: notify::Result<Event>| recorder.record(event.unwrap_or_default()));
        if let Err(error) = &watcher {
            tracing::warn!("no file notifications ({error}); changes are found by polling");
        }
        Self { watcher: watcher.ok(), watched: BTreeMap::new(), shared }
    }

    /// Watches `directories`, and stops watching all others.
    pub fn watch_only(&mut self, directories: BTreeSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else { return };
        let mut wanted = BTreeMap::new();
        for directory in directories {
            if let Ok(metadata) = directory.metadata() {
                wanted.insert(directory, metadata.ino());
            }
        }
        // Errors are ignored, because polling finds what a missing watch does not report.
        for (directory, inode) in &self.watched {
            if wanted.get(directory) != Some(inode) {
                let _ = watcher.unwatch(directory);
            }
        }
        for (directory, inode) in &wanted {
            if self.watched.get(directory) != Some(inode) {
                let _ = watcher.watch(directory, RecursiveMode::NonRecursive);
            }
        }
        self.watched = wanted;
    }

    /// Returns a function that wakes [`Self::wait`] for a change that is not to a file.
    pub fn waker(&self) -> impl Fn() + use<> {
        let shared = self.shared.clone();
        move || shared.record(Event::default())
    }

    /// Call this once the directories are watched, so that the close of each file that it finds is reported.
    pub fn find_earlier_writers(&self) {
        let is_watched =
            |path: &Path| is_loadable(path) && path.parent().is_some_and(|parent| self.watched.contains_key(parent));
        self.shared.activity.lock().unfinished.record_earlier_writers(is_watched);
    }

    pub fn unfinished_files(&self) -> BTreeSet<PathBuf> {
        self.shared.activity.lock().unfinished.paths()
    }

    pub fn record_read(&self, files: &BTreeSet<PathBuf>) {
        let real_paths = files.iter().filter_map(|file| file.canonicalize().ok()).collect();
        self.shared.activity.lock().unfinished.record_read(&real_paths);
    }

    pub fn is_write_in_progress(&self) -> bool {
        self.shared.activity.lock().writes_deadline().is_some()
    }

    /// Waits until a change looks complete, or for `timeout` if no change begins.
    pub fn wait(&self, timeout: Duration) -> Wakeup {
        let idle_deadline = Instant::now() + timeout;
        let mut activity = self.shared.activity.lock();
        loop {
            let mut deadline = match activity.burst {
                Some(burst) => (burst.last + DEBOUNCE_DELAY).min(burst.first + MAX_DEBOUNCE_DELAY),
                None => idle_deadline,
            };
            if let Some(writes_deadline) = activity.writes_deadline() {
                deadline = deadline.max(writes_deadline);
            }
            if deadline <= Instant::now() {
                return if activity.burst.take().is_some() { Wakeup::Notified } else { Wakeup::TimedOut };
            }
            self.shared.changed.wait_until(&mut activity, deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_never_closed_does_not_delay_reloads_for_ever() {
        let now = Instant::now();
        let writes = TimeSpan { first: now, last: now + MAX_WRITE_DURATION };
        let mut activity = Activity { open_files: [("new.yaml".into(), writes)].into(), ..Activity::default() };
        assert_eq!(activity.writes_deadline(), Some(now + MAX_WRITE_DURATION));
        activity.open_files = [("log.json".into(), TimeSpan { first: now - MAX_WRITE_DURATION, last: now })].into();
        assert_eq!(activity.writes_deadline(), None);
    }
}
