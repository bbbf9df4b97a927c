//! Notices when the author saves a file. It polls, which works on every kind of mount.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::authoring::build::Project;
use crate::plugin::has_plugin_extension;
use crate::rule::{RuleDirectory, RuleFiles};
use crate::util::fingerprint::Fingerprint;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// In a large directory, polling slows down so as to use at most 1/N of a core.
const IDLE_SHARE: u32 = 20;
const DATA_EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "jsonl", "ndjson"];

/// The directory at one moment.
#[derive(Default, PartialEq)]
pub struct Snapshot {
    /// By the directory of the project that they belong to.
    pub sources: BTreeMap<PathBuf, Fingerprint>,
    /// Rules, compiled plugins, test cases and what those read.
    pub inputs: Fingerprint,
}

pub struct WatchedFiles {
    dir: PathBuf,
    /// Files that matter wherever they are.
    others: BTreeSet<PathBuf>,
}

impl WatchedFiles {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), others: BTreeSet::new() }
    }

    /// Watches these files too from now on, and adds the new ones to `seen`.
    pub fn add(&mut self, files: impl IntoIterator<Item = PathBuf>, seen: &mut Snapshot) {
        let files = files.into_iter().filter_map(|file| file.canonicalize().or(std::path::absolute(&file)).ok());
        seen.inputs.extend(Fingerprint::of(files.filter(|file| self.others.insert(file.clone()))));
    }

    /// A directory that cannot be read looks empty. Loading the rules reports the error.
    pub fn snapshot(&self) -> Snapshot {
        let directory = RuleDirectory::open(&self.dir).unwrap_or_default();
        let entries =
            directory.directories.iter().filter_map(|directory| directory.read_dir().ok()).flatten().flatten();
        let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let files: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();

        // A project is in the root directory, or in a rule's.
        let mut project_dirs: BTreeSet<PathBuf> =
            directory.rule_files().iter().filter_map(|file| Some(file.parent()?.to_owned())).collect();
        project_dirs.insert(self.dir.clone());
        let mut sources: BTreeMap<PathBuf, Fingerprint> = BTreeMap::new();
        for project_dir in project_dirs {
            if sources.keys().any(|outer| project_dir.starts_with(outer)) {
                continue;
            }
            let fingerprint = match Project::detect(&project_dir) {
                Ok(Some(project)) => Fingerprint::of(files.iter().filter(|file| project.is_source(file)).cloned()),
                Ok(None) => continue,
                // The build will report the error.
                Err(_) => Fingerprint::default(),
            };
            sources.insert(project_dir, fingerprint);
        }

        let is_input = |file: &PathBuf| {
            has_plugin_extension(file)
                || file.extension().is_some_and(|end| DATA_EXTENSIONS.iter().any(|data| end == *data))
        };
        Snapshot {
            sources,
            inputs: Fingerprint::of(files.into_iter().filter(is_input).chain(self.others.iter().cloned())),
        }
    }

    /// Waits until the directory differs from `seen` and has stopped changing.
    pub async fn changed_from(&self, seen: &Snapshot) -> Snapshot {
        const MAX_POLLS_PER_SAVE: usize = 10;
        let mut previous = None;
        let mut polls = 0;
        loop {
            let started = Instant::now();
            let now = self.snapshot();
            polls = if now == *seen { 0 } else { polls + 1 };
            if polls > MAX_POLLS_PER_SAVE || (polls > 0 && previous.as_ref() == Some(&now)) {
                return now;
            }
            previous = Some(now);
            tokio::time::sleep(POLL_INTERVAL.max(started.elapsed() * IDLE_SHARE)).await;
        }
    }
}
