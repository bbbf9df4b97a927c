//! A private temporary directory for local copies of state, which are of no use once the process has ended.

use std::fs;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::Context;
use tempfile::TempDir;

use super::Sqlite;

const PREFIX: &str = "kreflex-copies-";

/// The directory is locked while this value lives. An unlocked directory was left by a killed process, and the next
/// [`Scratch::new`] deletes it.
pub struct Scratch {
    directory: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> anyhow::Result<Self> {
        let root = std::env::temp_dir();
        let user = rustix::process::geteuid().as_raw();
        for entry in fs::read_dir(&root).into_iter().flatten().flatten() {
            let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user);
            if is_ours && File::open(entry.path().join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let create = || {
            let private = fs::Permissions::from_mode(0o700);
            let directory = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&root)?;
            // The file is named `lock` only once it is locked, so that no other host takes it for abandoned.
            let lock = File::create(directory.path().join("new"))?;
            lock.lock()?;
            fs::rename(directory.path().join("new"), directory.path().join("lock"))?;
            std::io::Result::Ok(Self { directory, _lock: lock })
        };
        create()
            .with_context(|| format!("cannot write to {}; set TMPDIR to a directory with free space", root.display()))
    }

    /// Returns an empty store and its directory. Dropping the directory deletes the store's files.
    pub fn store(&self) -> anyhow::Result<(Sqlite, TempDir)> {
        let directory =
            tempfile::tempdir_in(&self.directory).context("cannot make a directory for a copy of the state")?;
        Ok((Sqlite::open_scratch(directory.path())?, directory))
    }
}
