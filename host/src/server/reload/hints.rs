//! File notifications, boiled down to "look now".

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::{Condvar, Mutex};

use crate::plugin::has_plugin_extension;
use crate::rule::is_rule_file;

/// A save is often several steps. It is taken to be over after this much quiet.
const QUIET: Duration = Duration::from_millis(25);
const LONGEST_BURST: Duration = Duration::from_millis(200);
/// How long after its last write a file that is still open holds up a scan.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// One that is written to for longer than this is some log, and holds up nothing.
const LONGEST_WRITE: Duration = Duration::from_secs(10);

pub struct Hints {
    watcher: Option<RecommendedWatcher>,
    /// With each folder's inode, since a folder that is replaced loses its watch.
    followed: BTreeMap<PathBuf, u64>,
    heard: Arc<(Mutex<Heard>, Condvar)>,
}

#[derive(Default)]
struct Heard {
    /// The first and the last hint since the last look.
    burst: Option<(Instant, Instant)>,
    /// Files that have been written to and not yet closed, each with its first and last write.
    open: HashMap<PathBuf, (Instant, Instant)>,
}

impl Heard {
    fn note(&mut self, event: Event) {
        let ours =
            event.paths.into_iter().filter(|path| is_rule_file(path) || has_plugin_extension(path)).collect::<Vec<_>>();
        let now = Instant::now();
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(AccessKind::Close(AccessMode::Write))
                if ours.is_empty() =>
            {
                return;
            }
            // Only Linux says when a file is closed. Setting a file's time looks like a write that never is.
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                ours.into_iter().for_each(|path| self.open.entry(path).or_insert((now, now)).1 = now);
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Remove(_)
            | EventKind::Modify(ModifyKind::Name(_)) => {
                self.open.retain(|path, _| !ours.contains(path));
            }
            // Our own reads come back as these.
            EventKind::Access(_) => return,
            _ => {}
        }
        self.burst = Some((self.burst.map_or(now, |(first, _)| first), now));
    }

    fn written_until(&mut self) -> Option<Instant> {
        self.open.retain(|_, (_, last)| last.elapsed() < LONGEST_PAUSE);
        let until = self.open.values().map(|(first, last)| (*last + LONGEST_PAUSE).min(*first + LONGEST_WRITE));
        until.max().filter(|until| *until > Instant::now())
    }
}

impl Hints {
    pub fn new() -> Self {
        let heard = Arc::<(Mutex<Heard>, Condvar)>::default();
        let shared = heard.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            shared.0.lock().note(event.unwrap_or_default());
            shared.1.notify_one();
        });
        let watcher = watcher
            .inspect_err(|error| tracing::warn!("no file notifications ({error}); changes are found by polling"))
            .ok();
        Self { watcher, followed: BTreeMap::new(), heard }
    }

    pub fn follow(&mut self, folders: BTreeSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        let wanted: BTreeMap<_, _> = folders
            .into_iter()
            .filter_map(|folder| Some((folder.metadata().ok()?.ino(), folder)))
            .map(|(inode, folder)| (folder, inode))
            .collect();
        // Where either of these fails, the poll makes up for it.
        for (folder, _) in self.followed.iter().filter(|(folder, inode)| wanted.get(*folder) != Some(inode)) {
            let _ = watcher.unwatch(folder);
        }
        for (folder, _) in wanted.iter().filter(|(folder, inode)| self.followed.get(*folder) != Some(inode)) {
            let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
        self.followed = wanted;
    }

    /// Gives a way to say "look now" about something other than files.
    pub fn bell(&self) -> impl Fn() + use<> {
        let heard = self.heard.clone();
        move || {
            heard.0.lock().note(Event::default());
            heard.1.notify_one();
        }
    }

    pub fn any_being_written(&self) -> bool {
        self.heard.0.lock().written_until().is_some()
    }

    /// Waits until a change looks complete, or for `longest` if none begins. Says whether there was one.
    pub fn wait(&self, longest: Duration) -> bool {
        let timeout = Instant::now() + longest;
        let mut heard = self.heard.0.lock();
        loop {
            let quiet = heard.burst.map_or(timeout, |(first, last)| (last + QUIET).min(first + LONGEST_BURST));
            let until = heard.written_until().map_or(quiet, |written| written.max(quiet));
            if until <= Instant::now() {
                return heard.burst.take().is_some();
            }
            self.heard.1.wait_until(&mut heard, until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_never_closed_does_not_hold_up_reloads_for_ever() {
        let now = Instant::now();
        let mut heard = Heard { open: [("new.yaml".into(), (now, now + LONGEST_WRITE))].into(), burst: None };
        assert_eq!(heard.written_until(), Some(now + LONGEST_WRITE));
        heard.open = [("log.json".into(), (now - LONGEST_WRITE, now))].into();
        assert_eq!(heard.written_until(), None);
    }
}
