//! Watches a host's rules, and scans them again whenever they change.
//!
//! A file notification only prompts a check. The files' metadata decides whether they have changed,
//! and is also polled, because some mounts send no notifications.

pub mod configmaps;
mod mounts;
mod notifications;
mod plugin_config_maps;
mod resources;
mod sources;
mod unfinished;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

pub use self::mounts::refuse_sub_paths;
use self::notifications::{Notifications, Wakeup};
use self::plugin_config_maps::Followed;
pub use self::plugin_config_maps::PluginConfigMaps;
pub use self::resources::ResourceScanner;
pub use self::sources::RuleSources;
use crate::rule::{RuleDirectory, RuleFiles, Scan, Unreadable};
use crate::util::fingerprint::Fingerprint;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The wait before repeating a scan during which files changed.
const RESCAN_DELAY: Duration = Duration::from_millis(20);
/// Parsing rules needs more stack than a thread has by default.
const STACK_BYTES: usize = 16 << 20;

/// The rules as they are now, and again after each change.
pub struct Scans {
    pub first: Scan,
    pub later: mpsc::Receiver<Scan>,
}

/// Scans once, and then watches on a separate thread until [`Scans::later`] is dropped.
pub fn watch_all(sources: RuleSources) -> anyhow::Result<Scans> {
    let notifications = Notifications::new();
    let directory = sources.open_directory()?;
    let changes = sources.changes();
    sources.configmaps.iter().for_each(|snapshots| wake_on_change(snapshots.clone(), &notifications));
    changes.iter().for_each(|changes| wake_on_change(changes.clone(), &notifications));
    let mut watcher = Watcher {
        sources,
        changes,
        notifications,
        requested_files: BTreeSet::new(),
        _followed: Vec::new(),
        last_scan: None,
    };
    watcher.update_watches(&directory);
    watcher.notifications.find_earlier_writers();
    let first = watcher.scan(directory).scan;
    let (sender, later) = mpsc::channel(1);
    std::thread::Builder::new().name("reload".into()).stack_size(STACK_BYTES).spawn(move || watcher.run(&sender))?;
    Ok(Scans { first, later })
}

fn wake_on_change<T: Send + Sync + 'static>(mut changes: watch::Receiver<T>, notifications: &Notifications) {
    let wake = notifications.waker();
    tokio::spawn(async move {
        while changes.changed().await.is_ok() {
            wake();
        }
    });
}

struct Watcher {
    sources: RuleSources,
    /// See [`RuleSources::changes`].
    changes: Vec<watch::Receiver<()>>,
    /// Keeps the ConfigMaps that the last scan read up to date.
    _followed: Vec<Arc<Followed>>,
    notifications: Notifications,
    /// The files that the last scan read or looked for.
    requested_files: BTreeSet<PathBuf>,
    last_scan: Option<LastScan>,
}

/// The files as they were just before the last scan.
struct LastScan {
    fingerprint: Fingerprint,
    /// [`Fingerprint::is_reliable`] at that time.
    was_reliable: bool,
    unfinished_files: BTreeSet<PathBuf>,
    unreadable: Vec<Unreadable>,
}

struct CheckedScan {
    scan: Scan,
    /// False if files changed during the scan, which may then mix old and new content.
    is_consistent: bool,
}

impl Watcher {
    fn run(&mut self, scans: &mpsc::Sender<Scan>) {
        let mut timeout = Duration::ZERO;
        while !scans.is_closed() {
            let wakeup = self.notifications.wait(timeout);
            timeout = POLL_INTERVAL;
            // The rules that came from the directory go on running, and their status has the error.
            let directory = self.sources.open_directory().unwrap_or_else(|error| {
                RuleDirectory::unreadable(self.sources.directory.as_deref().unwrap_or(Path::new("")), error.to_string())
            });
            if !self.needs_scan(&directory, wakeup) {
                self.update_watches(&directory);
                continue;
            }
            let CheckedScan { scan, is_consistent } = self.scan(directory);
            if is_consistent {
                // Sending fails only if the receiver is gone, which ends the loop.
                let _ = scans.blocking_send(scan);
            } else {
                self.last_scan = None;
                timeout = RESCAN_DELAY;
            }
        }
    }

    fn needs_scan(&self, directory: &RuleDirectory, wakeup: Wakeup) -> bool {
        let Some(last) = &self.last_scan else { return true };
        // An unreliable fingerprint may hide a change, so the next poll scans regardless.
        let may_hide_change = !last.was_reliable && wakeup == Wakeup::TimedOut;
        may_hide_change
            || last.fingerprint != self.fingerprint(directory)
            || last.unreadable != directory.unreadable
            || self.sources.configmaps_have_changed()
            || self.changes.iter().any(|changes| changes.has_changed().unwrap_or(false))
            || last.unfinished_files != self.notifications.unfinished_files()
    }

    fn fingerprint(&self, directory: &RuleDirectory) -> Fingerprint {
        Fingerprint::of(directory.rule_files().into_iter().chain(self.requested_files.iter().cloned()))
    }

    fn scan(&mut self, mut directory: RuleDirectory) -> CheckedScan {
        self.update_watches(&directory);
        let before = self.fingerprint(&directory);
        directory.unfinished_files = self.notifications.unfinished_files();
        self.changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
        let (scan, followed) = self.sources.scan(&mut directory);
        self._followed = followed;
        let is_consistent = before == self.fingerprint(&directory) && !self.notifications.is_write_in_progress();
        self.requested_files = std::mem::take(&mut directory.requested_files);
        self.update_watches(&directory);
        self.notifications.record_read(&self.requested_files);
        let RuleDirectory { unfinished_files, unreadable, .. } = directory;
        self.last_scan =
            Some(LastScan { was_reliable: before.is_reliable(), fingerprint: before, unfinished_files, unreadable });
        CheckedScan { scan, is_consistent }
    }

    /// Watches the rule directories, and also the directories of plugins that are elsewhere or behind links.
    fn update_watches(&mut self, directory: &RuleDirectory) {
        let mut watched: BTreeSet<PathBuf> = directory.directories.iter().cloned().collect();
        watched.extend(self.sources.directory.as_ref().and_then(|root| root.canonicalize().ok()));
        let link_targets = self.requested_files.iter().filter_map(|file| file.canonicalize().ok());
        let files = self.requested_files.iter().cloned().chain(link_targets);
        watched.extend(files.filter_map(|file| std::path::absolute(file).ok()?.parent()?.canonicalize().ok()));
        self.notifications.watch_only(watched);
    }
}
