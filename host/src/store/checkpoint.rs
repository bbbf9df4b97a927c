//! Folds SQLite's write-ahead log into its main file on a thread of its own.
//!
//! Left to itself, SQLite does that inside a commit, and the action that waits for the commit is
//! late by tens of milliseconds. It still does under a load so steady that the log is never caught up with.

use std::path::PathBuf;
use std::thread;
use std::thread::JoinHandle;

use rusqlite::{Connection, OpenFlags};

/// How many pages of log make SQLite step in.
pub const LONGEST_LOG: usize = 2000;
/// Commits this large come from a backlog, where throughput matters more than delay.
const BULK: usize = 100;
/// About how many pages a commit writes besides one for each record.
const OVERHEAD: usize = 6;

pub struct Checkpoints {
    file: PathBuf,
    /// An estimate of those logged since the last checkpoint.
    pages: usize,
    running: Option<JoinHandle<()>>,
}

impl Checkpoints {
    pub fn new(file: PathBuf) -> Self {
        Self { file, pages: 0, running: None }
    }

    /// Follows each commit.
    pub fn note(&mut self, records: usize) {
        if records >= BULK {
            return;
        }
        self.pages += records + OVERHEAD;
        if self.pages < LONGEST_LOG / 2 || self.running.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        self.pages = 0;
        let file = self.file.clone();
        // After any failure here the log grows until a commit deals with it, and reports what is wrong.
        let checkpoint = move || {
            let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE);
            let _ = connection.and_then(|connection| connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
        };
        self.running = thread::Builder::new().name("store-checkpoint".into()).spawn(checkpoint).ok();
    }

    /// Waits for one that is under way.
    pub fn finish(&mut self) {
        drop(self.running.take().map(JoinHandle::join));
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.finish();
    }
}
