//! Watches a host's rules, and scans them again whenever they have changed.
//!
//! Notifications are only hints. What counts is whether the files' sizes and times differ, which is
//! also checked on a timer because some mounts send no notifications.

pub mod configmaps;
mod hints;
mod mounts;
mod sources;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;

use self::hints::Hints;
pub use self::mounts::warn_of_sub_paths;
pub use self::sources::RuleSources;
use crate::rule::{RuleDirectory, RuleFiles, Scan};

const POLL: Duration = Duration::from_secs(2);
/// File times can be this coarse, so a file that is younger may change again and look the same.
const TIME_GRAIN: Duration = Duration::from_secs(2);

/// Scans once, and then on a thread of its own for as long as the receiver lives.
pub fn watch_all(origins: RuleSources) -> anyhow::Result<(Scan, mpsc::Receiver<Scan>)> {
    let (hints, folder) = (Hints::new(), origins.open_folder()?);
    if let Some(mut snapshots) = origins.configmaps.clone() {
        let ring = hints.bell();
        tokio::spawn(async move {
            while snapshots.changed().await.is_ok() {
                ring();
            }
        });
    }
    let mut watcher = Watcher { origins, hints, consulted: BTreeSet::new(), seen: None };
    let first = watcher.scan(folder).0;
    let (sender, receiver) = mpsc::channel(1);
    std::thread::Builder::new().name("reload".into()).stack_size(16 << 20).spawn(move || watcher.run(&sender))?;
    Ok((first, receiver))
}

/// A file's inode, size, and times of modification and change.
type Stat = (u64, u64, SystemTime, i64, i64);

#[derive(PartialEq)]
struct Signature(Vec<(PathBuf, Option<Stat>)>);

impl Signature {
    fn of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let stat = |path: PathBuf| {
            let stat = path
                .metadata()
                .ok()
                .and_then(|m| Some((m.ino(), m.len(), m.modified().ok()?, m.ctime(), m.ctime_nsec())));
            (path, stat)
        };
        Self(files.into_iter().collect::<BTreeSet<_>>().into_iter().map(stat).collect())
    }

    fn is_settled(&self) -> bool {
        !self
            .0
            .iter()
            .filter_map(|(_, stat)| stat.as_ref())
            .any(|stat| stat.2.elapsed().is_ok_and(|age| age < TIME_GRAIN))
    }
}

struct Watcher {
    origins: RuleSources,
    hints: Hints,
    /// The files that the last scan read, or looked for.
    consulted: BTreeSet<PathBuf>,
    /// How they were before that scan, and whether they were old enough for that to be relied on.
    seen: Option<(Signature, bool)>,
}

impl Watcher {
    fn run(&mut self, scans: &mpsc::Sender<Scan>) {
        let mut complaint = None;
        let mut wait = Duration::ZERO;
        while !scans.is_closed() {
            let hinted = self.hints.wait(std::mem::replace(&mut wait, POLL));
            let folder = match self.origins.open_folder() {
                Ok(folder) => folder,
                Err(error) => {
                    if complaint.replace(error.to_string()) != complaint {
                        tracing::error!("{error}; the rules that are loaded go on running");
                    }
                    continue;
                }
            };
            complaint = None;
            let signature = self.signature(&folder);
            let same_files =
                self.seen.as_ref().is_some_and(|(seen, settled)| *seen == signature && (*settled || hinted));
            if same_files && !self.origins.configmaps_have_changed() {
                self.follow(&folder);
                continue;
            }
            match self.scan(folder) {
                (scan, true) => drop(scans.blocking_send(scan)),
                (_, false) => (self.seen, wait) = (None, Duration::from_millis(20)),
            }
        }
    }

    fn signature(&self, folder: &RuleDirectory) -> Signature {
        Signature::of(folder.rule_files().into_iter().chain(self.consulted.iter().cloned()))
    }

    /// Also says whether the files held still meanwhile, so that the scan shows one moment.
    fn scan(&mut self, mut folder: RuleDirectory) -> (Scan, bool) {
        self.follow(&folder);
        let before = self.signature(&folder);
        let scan = self.origins.scan(&mut folder);
        let held_still = before == self.signature(&folder) && !self.hints.any_being_written();
        self.consulted = std::mem::take(&mut folder.consulted);
        self.follow(&folder);
        let settled = before.is_settled();
        self.seen = Some((before, settled));
        (scan, held_still)
    }

    /// Plugins may live outside the walked folders, or behind links.
    fn follow(&mut self, folder: &RuleDirectory) {
        let targets = self.consulted.iter().filter_map(|file| file.canonicalize().ok());
        let files = self
            .consulted
            .iter()
            .cloned()
            .chain(targets)
            .chain(self.origins.folder.iter().map(|root| root.join("any")));
        let parents = files.filter_map(|file| std::path::absolute(file).ok()?.parent()?.canonicalize().ok());
        self.hints.follow(parents.chain(folder.folders.iter().cloned()).collect());
    }
}
