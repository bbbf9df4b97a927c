//! A private folder for copies of state that are of no use once the process has gone.

use std::fs;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::Context;
use tempfile::TempDir;

use super::Sqlite;

const PREFIX: &str = "kreflex-copies-";

/// Its folder is locked while it lives, so that those of killed processes can be told and deleted.
pub struct Scratch {
    folder: TempDir,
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
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&root)?;
            // It gets its name only once it is locked.
            let lock = File::create(folder.path().join("new"))?;
            lock.lock()?;
            fs::rename(folder.path().join("new"), folder.path().join("lock"))?;
            std::io::Result::Ok(Self { folder, _lock: lock })
        };
        create().with_context(|| format!("cannot write to {}; set TMPDIR to a folder with room", root.display()))
    }

    /// An empty store, whose files go with the folder that comes with it.
    pub fn store(&self) -> anyhow::Result<(Sqlite, TempDir)> {
        let folder = tempfile::tempdir_in(&self.folder).context("cannot make a folder for a copy of the state")?;
        Ok((Sqlite::open_scratch(folder.path())?, folder))
    }
}
