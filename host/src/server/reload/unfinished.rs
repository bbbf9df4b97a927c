//! Tracks the files that a writer has changed and not closed. Half of a file can be a valid rule that allows more than
//! the whole, so such a file is not read, however long its writer pauses. Only Linux reports that a file was closed.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// All paths are real ones.
#[derive(Default)]
pub struct UnfinishedFiles {
    /// The inode of each file that has been written since it was last closed.
    written: HashMap<PathBuf, u64>,
    /// Each file's length when it was last whole. Setting a file's time looks like a write with no close, but keeps this.
    whole_lengths: HashMap<PathBuf, u64>,
}

impl UnfinishedFiles {
    pub fn record_write(&mut self, path: &Path) {
        if let Ok(metadata) = path.metadata() {
            self.written.insert(path.to_owned(), metadata.ino());
        }
    }

    /// The file has been closed, renamed or removed.
    pub fn record_close(&mut self, path: &Path) {
        self.written.remove(path);
        match path.metadata() {
            Ok(metadata) => self.whole_lengths.insert(path.to_owned(), metadata.len()),
            Err(_) => self.whole_lengths.remove(path),
        };
    }

    /// Takes the files that a scan has read to be whole, unless they are being written.
    pub fn record_read(&mut self, paths: &BTreeSet<PathBuf>) {
        for path in paths {
            if !self.written.contains_key(path) && !self.whole_lengths.contains_key(path) {
                self.record_close(path);
            }
        }
    }

    /// Finds the writers that had opened any of these files before notifications began, among the visible processes.
    pub fn record_earlier_writers(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
        for descriptor in entries("/proc".into()).flat_map(|process| entries(process.path().join("fd"))) {
            // A descriptor's link has the mode that the file was opened with.
            if let Ok(path) = fs::read_link(descriptor.path())
                && is_wanted(&path)
                && descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            {
                self.record_write(&path);
            }
        }
    }

    pub fn paths(&self) -> BTreeSet<PathBuf> {
        let is_unfinished = |(path, inode): &(&PathBuf, &u64)| {
            path.metadata().is_ok_and(|now| now.ino() == **inode && self.whole_lengths.get(*path) != Some(&now.len()))
        };
        self.written.iter().filter(is_unfinished).map(|(path, _)| path.clone()).collect()
    }
}
