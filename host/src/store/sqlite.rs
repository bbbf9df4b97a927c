//! The embedded store: one SQLite file in a private folder.

use std::fs;
use std::fs::{File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::checkpoint::{Checkpoints, LONGEST_LOG};
use super::{Changes, FORMAT_VERSION, Store, StoreError};

const FILE: &str = "state.db";
const PAGE_SIZE: i64 = 4096;

pub struct Sqlite {
    folder: PathBuf,
    /// `None` where nothing is synced, so that a checkpoint is quick.
    checkpoints: Option<Mutex<Checkpoints>>,
    /// For reads during a commit, which do not wait for the disk, and for all those of a snapshot.
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    /// A snapshot has none.
    lock: Option<File>,
}

impl Sqlite {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let unusable = || {
            format!("cannot use the state folder {}; set --state to one that this user can write to", folder.display())
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(unusable)?;
        // The root of a mounted volume may belong to another user, and the files are private anyway.
        if fs::read_dir(folder).with_context(unusable)?.next().is_none() {
            let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        }
        let lock = private_file(&folder.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "the state folder {} is in use by another kreflex process; stop that one, or give this one its own --state",
                    folder.display()
                )
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        // SQLite gives its other files the same mode.
        drop(private_file(&folder.join(FILE)).with_context(unusable)?);
        Self::connect(folder, Some(lock))
    }

    /// One whose commits need not survive a power cut.
    pub fn open_scratch(folder: &Path) -> anyhow::Result<Self> {
        let store = Self { checkpoints: None, ..Self::open(folder)? };
        store.writer.lock().execute_batch("PRAGMA synchronous = OFF").map_err(|error| explain(folder, &error))?;
        Ok(store)
    }

    /// For reading only. It shows one moment, even while a host goes on writing.
    pub fn open_snapshot(folder: &Path) -> anyhow::Result<Self> {
        if !folder.join(FILE).is_file() {
            bail!("there is no state in {}; give the --state that the host runs with", folder.display());
        }
        let store = Self::connect(folder, None)?;
        store.reader.lock().execute_batch("BEGIN").map_err(|error| explain(folder, &error))?;
        // The first read fixes the moment.
        store.get("")?;
        Ok(store)
    }

    fn connect(folder: &Path, lock: Option<File>) -> anyhow::Result<Self> {
        let connect = || Connection::open(folder.join(FILE)).map_err(|error| explain(folder, &error));
        let store = Self {
            folder: folder.to_owned(),
            checkpoints: Some(Mutex::new(Checkpoints::new(folder.join(FILE)))),
            writer: Mutex::new(connect()?),
            reader: Mutex::new(connect()?),
            lock,
        };
        store.prepare()?;
        Ok(store)
    }

    fn prepare(&self) -> anyhow::Result<()> {
        let writer = self.writer.lock();
        let failed = |error| explain(&self.folder, &error);
        let version: u32 = writer.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        if version > FORMAT_VERSION {
            bail!(
                "the state in {} has format version {version}, which is newer than this kreflex reads ({FORMAT_VERSION}); upgrade kreflex, or use another --state",
                self.folder.display()
            );
        }
        let verdict: String = writer.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(failed)?;
        if verdict != "ok" {
            return Err(damaged(&self.folder, verdict.lines().last().unwrap_or_default()).into());
        }
        if version == 0 {
            let create = format!(
                "PRAGMA page_size = {PAGE_SIZE};
                 PRAGMA auto_vacuum = INCREMENTAL;
                 BEGIN;
                 CREATE TABLE records (key TEXT NOT NULL UNIQUE, checksum INTEGER NOT NULL, value BLOB NOT NULL);
                 PRAGMA user_version = {FORMAT_VERSION};
                 COMMIT;"
            );
            writer.execute_batch(&create).map_err(failed)?;
        }
        // Secure deletion keeps Secret values from lingering in free space, where that costs no write.
        let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;
                        PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY;";
        writer.execute_batch(settings).map_err(failed)?;
        Ok(writer.execute_batch(&format!("PRAGMA wal_autocheckpoint = {LONGEST_LOG}")).map_err(failed)?)
    }

    /// The writer's connection while that is free: each commit empties the page cache of any other.
    fn for_reading(&self) -> rusqlite::Result<MutexGuard<'_, Connection>> {
        let Some(writer) = self.lock.as_ref().and_then(|_| self.writer.try_lock()) else {
            return Ok(self.reader.lock());
        };
        // All the reads between two commits share a transaction, and so its file locks.
        if writer.is_autocommit() {
            run(&writer, "BEGIN")?;
        }
        Ok(writer)
    }

    fn verified(&self, key: &str, checksum: u32, value: Vec<u8>) -> Result<Bytes, StoreError> {
        if checksum == checksum_of(key, &value) {
            Ok(value.into())
        } else {
            Err(damaged(&self.folder, &format!("the record {key:?} fails its checksum")))
        }
    }
}

fn private_file(path: &Path) -> std::io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    // A restored copy may have lost its mode. One owned by another user cannot be changed.
    let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
    Ok(file)
}

fn checksum_of(key: &str, value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key.as_bytes());
    hasher.update(value);
    hasher.finalize()
}

fn damaged(folder: &Path, cause: &str) -> StoreError {
    StoreError::Fatal(format!(
        "the state in {} is damaged ({cause}); restore the folder from a backup, or move it aside to start from a new baseline",
        folder.display()
    ))
}

fn explain(folder: &Path, error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            damaged(folder, &error.to_string())
        }
        Some(_) => StoreError::Unavailable(format!(
            "{error} in {}; check that the disk has room and can be written to",
            folder.display()
        )),
    }
}

impl Store for Sqlite {
    fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let reader = self.for_reading().map_err(|error| explain(&self.folder, &error))?;
        let found = reader
            .prepare_cached("SELECT checksum, value FROM records WHERE key = ?1")
            .and_then(|mut select| select.query_row([key], |row| Ok((row.get(0)?, row.get(1)?))).optional())
            .map_err(|error| explain(&self.folder, &error))?;
        found.map(|(checksum, value)| self.verified(key, checksum, value)).transpose()
    }

    fn scan(&self, after: &str, before: &str, limit: usize, values: bool) -> Result<Vec<(String, Bytes)>, StoreError> {
        let query = match values {
            true => "SELECT key, checksum, value FROM records WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT ?3",
            false => "SELECT key, 0, x'' FROM records WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT ?3",
        };
        let reader = self.for_reading().map_err(|error| explain(&self.folder, &error))?;
        let rows: Vec<(String, u32, Vec<u8>)> = reader
            .prepare_cached(query)
            .and_then(|mut select| {
                select.query_map(params![after, before, limit as i64], |row| row.try_into())?.collect()
            })
            .map_err(|error| explain(&self.folder, &error))?;
        let record = |(key, checksum, value): (String, _, _)| {
            let value = if values { self.verified(&key, checksum, value)? } else { Bytes::new() };
            Ok((key, value))
        };
        rows.into_iter().map(record).collect()
    }

    /// Folds the write-ahead log into the main file, so that a copy of that file alone is whole.
    fn close(&self) {
        self.checkpoints.iter().for_each(|checkpoints| checkpoints.lock().finish());
        let writer = self.writer.lock();
        let _ = leave_transaction(&writer).and_then(|()| writer.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
    }

    fn commit(&self, changes: &Changes) -> Result<u64, StoreError> {
        let size = write(&self.writer.lock(), changes).map_err(|error| explain(&self.folder, &error))?;
        self.checkpoints.iter().for_each(|checkpoints| checkpoints.lock().note(changes.len()));
        Ok(size)
    }
}

/// Unlike rusqlite's own transactions, this does not parse the statement anew each time.
fn run(connection: &Connection, statement: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(statement)?.execute([]).map(drop)
}

fn leave_transaction(connection: &Connection) -> rusqlite::Result<()> {
    if connection.is_autocommit() { Ok(()) } else { run(connection, "ROLLBACK") }
}

fn write(connection: &Connection, changes: &Changes) -> rusqlite::Result<u64> {
    // The log can start over only for a transaction that began after its checkpoint.
    leave_transaction(connection)?;
    run(connection, "BEGIN")?;
    let size = apply(connection, changes).and_then(|size| run(connection, "COMMIT").map(|()| size));
    size.inspect_err(|_| drop(leave_transaction(connection)))
}

/// Gives the bytes in use.
fn apply(transaction: &Connection, changes: &Changes) -> rusqlite::Result<u64> {
    /// Free space beyond this many pages goes back to the file system.
    const SPARE_PAGES: i64 = 1024;

    let mut put = transaction.prepare_cached(
        "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET checksum = ?2, value = ?3",
    )?;
    let mut delete = transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?;
    for (key, value) in changes {
        match value {
            Some(value) => put.execute(params![key, checksum_of(key, value), &value[..]])?,
            None => delete.execute([key])?,
        };
    }
    let number = |pragma| transaction.prepare_cached(pragma)?.query_row([], |row| row.get::<_, i64>(0));
    let free = number("PRAGMA freelist_count")?;
    let used = (number("PRAGMA page_count")? - free) * PAGE_SIZE;
    if free > 2 * SPARE_PAGES {
        // It frees one page for each row that is read.
        let pages = (free - SPARE_PAGES).min(4 * SPARE_PAGES);
        let mut vacuum = transaction.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
        let mut rows = vacuum.query([])?;
        while rows.next()?.is_some() {}
    }
    Ok(used.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_value_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Sqlite::open(folder.path()).unwrap();
        store.commit(&[("k".to_owned(), Some(Bytes::from("right")))].into()).unwrap();
        store.writer.lock().execute("UPDATE records SET value = x'00'", []).unwrap();
        assert!(matches!(store.get("k"), Err(StoreError::Fatal(message)) if message.contains("damaged")));
    }

    #[test]
    fn small_commits_reach_the_main_file_without_waiting_for_a_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let store = Sqlite::open(folder.path()).unwrap();
        store.writer.lock().execute_batch("PRAGMA wal_autocheckpoint = 0").unwrap();
        for round in 0..LONGEST_LOG / 50 {
            let records = (0..50).map(|n| (format!("{round}/{n}"), Some(vec![1; 3000].into())));
            store.commit(&records.collect()).unwrap();
        }
        store.checkpoints.as_ref().unwrap().lock().finish();
        assert!(fs::metadata(folder.path().join(FILE)).unwrap().len() > 2 << 20);
        assert_eq!(store.scan("", "z", usize::MAX >> 1, true).unwrap().len(), LONGEST_LOG);
    }

    #[test]
    fn the_file_shrinks_after_a_backlog() {
        let folder = tempfile::tempdir().unwrap();
        let store = Sqlite::open(folder.path()).unwrap();
        let all = |value: Option<Bytes>| (0..16).map(|n| (n.to_string(), value.clone())).collect();
        assert!(store.commit(&all(Some(vec![1; 1 << 20].into()))).unwrap() > 16 << 20);
        assert!(store.commit(&all(None)).unwrap() < 1 << 20);
        drop(store);
        assert!(fs::metadata(folder.path().join(FILE)).unwrap().len() < 6 << 20);
    }
}
