//! Checkpoints SQLite's write-ahead log (WAL) on a background thread.
//!
//! SQLite's automatic checkpoint runs inside a commit, which delays the action that waits for that commit by tens
//! of milliseconds. It remains as the fallback for a load so steady that the background thread never catches up.

use std::path::PathBuf;
use std::thread;
use std::thread::JoinHandle;

use rusqlite::{Connection, OpenFlags};

/// The WAL size at which SQLite's automatic checkpoint runs.
pub const MAX_WAL_PAGES: usize = 2000;
/// Commits this large come from a backlog, where throughput matters more than latency.
const BULK_COMMIT_RECORDS: usize = 100;
/// About how many pages a commit writes besides one for each record.
const PAGES_PER_COMMIT: usize = 6;

pub struct Checkpoints {
    file: PathBuf,
    /// An estimate of the pages written to the WAL since the last checkpoint.
    pages: usize,
    running: Option<JoinHandle<()>>,
}

impl Checkpoints {
    pub fn new(file: PathBuf) -> Self {
        Self { file, pages: 0, running: None }
    }

    /// Counts a commit of `records` records whose values fill `value_pages`, and starts a checkpoint if the WAL is about half full.
    pub fn after_commit(&mut self, records: usize, value_pages: usize) {
        if records >= BULK_COMMIT_RECORDS {
            return;
        }
        self.pages += records.max(value_pages) + PAGES_PER_COMMIT;
        if self.pages < MAX_WAL_PAGES / 2 || self.running.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        self.pages = 0;
        let file = self.file.clone();
        // Errors can be ignored: the WAL then grows until the automatic checkpoint runs in a commit.
        let checkpoint = move || {
            let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE);
            let statements = "PRAGMA fullfsync = ON; PRAGMA wal_checkpoint(PASSIVE)";
            let _ = connection.and_then(|connection| connection.execute_batch(statements));
        };
        self.running = thread::Builder::new().name("store-checkpoint".into()).spawn(checkpoint).ok();
    }

    /// Waits for a running checkpoint to finish.
    pub fn finish(&mut self) {
        if let Some(thread) = self.running.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.finish();
    }
}
