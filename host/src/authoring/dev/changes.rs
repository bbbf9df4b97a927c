//! Tells when the author has saved something. It polls, which works on every kind of mount.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::authoring::build::Project;
use crate::plugin::has_plugin_extension;
use crate::rule::{RuleDirectory, RuleFiles};

const POLL: Duration = Duration::from_millis(100);
/// In a large folder, polling slows down so as to take no more than one part in this many of a core.
const IDLE_SHARE: u32 = 20;
const DATA_EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "jsonl", "ndjson"];

/// Each file's inode, size and time of modification.
pub type Stats = BTreeMap<PathBuf, (u64, u64, SystemTime)>;

/// The folder at one moment.
#[derive(Default, PartialEq)]
pub struct Snapshot {
    /// By the folder of the project that they belong to.
    pub sources: BTreeMap<PathBuf, Stats>,
    /// Rules, compiled plugins, test cases and what those read.
    pub inputs: Stats,
}

pub struct Watched {
    dir: PathBuf,
    /// Files that matter wherever they are.
    others: BTreeSet<PathBuf>,
}

impl Watched {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), others: BTreeSet::new() }
    }

    /// Watches these too from now on, and adds the new ones to `seen`.
    pub fn add(&mut self, files: impl IntoIterator<Item = PathBuf>, seen: &mut Snapshot) {
        let files = files.into_iter().filter_map(|file| file.canonicalize().or(std::path::absolute(&file)).ok());
        for (file, stat) in stats(files.filter(|file| self.others.insert(file.clone()))) {
            seen.inputs.entry(file).or_insert(stat);
        }
    }

    /// A folder that cannot be read looks empty. Loading it says why.
    pub fn look(&self) -> Snapshot {
        let folder = RuleDirectory::open(&self.dir).unwrap_or_default();
        let entries = folder.folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let files: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();

        // A project stands at the top, or beside a rule.
        let mut homes: BTreeSet<PathBuf> =
            folder.rule_files().iter().filter_map(|file| Some(file.parent()?.to_owned())).collect();
        homes.insert(self.dir.clone());
        let mut sources: BTreeMap<PathBuf, Stats> = BTreeMap::new();
        for home in homes {
            if sources.keys().any(|outer| home.starts_with(outer)) {
                continue;
            }
            match Project::detect(&home) {
                Ok(Some(project)) => {
                    sources.insert(home, stats(files.iter().filter(|file| project.is_source(file)).cloned()))
                }
                Ok(None) => None,
                // Building it says what is wrong.
                Err(_) => sources.insert(home, Stats::new()),
            };
        }

        let is_input = |file: &PathBuf| {
            has_plugin_extension(file)
                || file.extension().is_some_and(|end| DATA_EXTENSIONS.iter().any(|data| end == *data))
        };
        Snapshot { sources, inputs: stats(files.into_iter().filter(is_input).chain(self.others.iter().cloned())) }
    }

    /// Waits until the folder differs from `seen` and has stopped changing.
    pub async fn changed_from(&self, seen: &Snapshot) -> Snapshot {
        const MOST_POLLS_OF_A_SAVE: usize = 10;
        let (mut previous, mut polls) = (None, 0);
        loop {
            let started = Instant::now();
            let now = self.look();
            polls = if now == *seen { 0 } else { polls + 1 };
            if polls > MOST_POLLS_OF_A_SAVE || (polls > 0 && previous.as_ref() == Some(&now)) {
                return now;
            }
            previous = Some(now);
            tokio::time::sleep(POLL.max(started.elapsed() * IDLE_SHARE)).await;
        }
    }
}

fn stats(files: impl Iterator<Item = PathBuf>) -> Stats {
    let stat = |file: PathBuf| {
        let metadata = file.metadata().ok()?;
        Some((file, (metadata.ino(), metadata.len(), metadata.modified().ok()?)))
    };
    files.filter_map(stat).collect()
}
