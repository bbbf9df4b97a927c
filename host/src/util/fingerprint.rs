//! Detects changes to files by their metadata, without reading them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// File times can be this coarse, so a younger file may change again and keep its metadata.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);

/// The metadata of a set of files. A missing file has `None`.
#[derive(Default, PartialEq)]
pub struct Fingerprint(BTreeMap<PathBuf, Option<FileStat>>);

#[derive(PartialEq)]
struct FileStat {
    inode: u64,
    size: u64,
    modified: SystemTime,
    ctime: i64,
    ctime_nanos: i64,
}

impl Fingerprint {
    pub fn of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut stats = BTreeMap::new();
        for file in files {
            stats.entry(file).or_insert_with_key(|file: &PathBuf| FileStat::of(file));
        }
        Self(stats)
    }

    /// Takes the files of `other` that this one lacks.
    pub fn extend(&mut self, other: Self) {
        for (file, stat) in other.0 {
            self.0.entry(file).or_insert(stat);
        }
    }

    /// Returns true if every file is old enough that its next change will alter the fingerprint.
    pub fn is_reliable(&self) -> bool {
        !self.0.values().flatten().any(|stat| stat.modified.elapsed().is_ok_and(|age| age < TIME_RESOLUTION))
    }
}

impl FileStat {
    fn of(file: &Path) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: metadata.modified().ok()?,
            ctime: metadata.ctime(),
            ctime_nanos: metadata.ctime_nsec(),
        })
    }
}
