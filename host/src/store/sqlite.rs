//! The embedded store: one SQLite file in a private state directory.

use std::fs;
use std::fs::{File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::checkpoint::{Checkpoints, MAX_WAL_PAGES};
use super::{Changes, FORMAT_VERSION, SCAN_BYTES, Store, StoreError, keys};

const DATABASE_FILE: &str = "state.db";
const PAGE_BYTES: i64 = 4096;

pub struct Sqlite {
    directory: PathBuf,
    /// `None` in a scratch store, which never syncs, so that SQLite's automatic checkpoints are quick.
    checkpoints: Option<Mutex<Checkpoints>>,
    /// Serves the reads during a commit, so that they do not wait for the disk, and all the reads of a snapshot.
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    /// The lock that keeps other writers out of the state directory. `None` in a snapshot.
    lock: Option<File>,
}

impl Sqlite {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let unusable = || {
            format!(
                "cannot use the state directory {}; set --state to one that this user can write to",
                directory.display()
            )
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(unusable)?;
        // The root of a mounted volume may belong to another user. The files are private even if this fails.
        if fs::read_dir(directory).with_context(unusable)?.next().is_none() {
            let _ = fs::set_permissions(directory, fs::Permissions::from_mode(0o700));
        }
        let lock = open_private_file(&directory.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "the state directory {} is in use by another kreflex process; stop that one, or give this one its own --state",
                    directory.display()
                )
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        // Creating the file here sets its mode, which SQLite copies to the WAL and its index.
        open_private_file(&directory.join(DATABASE_FILE)).with_context(unusable)?;
        Self::connect(directory, Some(lock))
    }

    /// Opens a store whose commits need not survive a power cut.
    pub fn open_scratch(directory: &Path) -> anyhow::Result<Self> {
        let store = Self { checkpoints: None, ..Self::open(directory)? };
        store
            .writer
            .lock()
            .execute_batch("PRAGMA synchronous = OFF")
            .map_err(|error| store_error(directory, &error))?;
        Ok(store)
    }

    pub fn exists_in(directory: &Path) -> bool {
        directory.join(DATABASE_FILE).is_file()
    }

    /// Opens a snapshot for reading. It does not change even while a host goes on writing.
    pub fn open_snapshot(directory: &Path) -> anyhow::Result<Self> {
        if !Self::exists_in(directory) {
            bail!("there is no state in {}; give the --state that the host runs with", directory.display());
        }
        let store = Self::connect(directory, None)?;
        store.reader.lock().execute_batch("BEGIN").map_err(|error| store_error(directory, &error))?;
        // A transaction takes its snapshot at its first read.
        store.get("")?;
        Ok(store)
    }

    fn connect(directory: &Path, lock: Option<File>) -> anyhow::Result<Self> {
        let connect =
            || Connection::open(directory.join(DATABASE_FILE)).map_err(|error| store_error(directory, &error));
        let store = Self {
            directory: directory.to_owned(),
            checkpoints: Some(Mutex::new(Checkpoints::new(directory.join(DATABASE_FILE)))),
            writer: Mutex::new(connect()?),
            reader: Mutex::new(connect()?),
            lock,
        };
        store.prepare()?;
        Ok(store)
    }

    /// Checks the file's version and integrity, creates the table in a new file, and configures the writer.
    fn prepare(&self) -> anyhow::Result<()> {
        let writer = self.writer.lock();
        let failed = |error| store_error(&self.directory, &error);
        let version: u32 = writer.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        if version > FORMAT_VERSION {
            bail!(
                "the state in {} has format version {version}, which is newer than this kreflex reads ({FORMAT_VERSION}); upgrade kreflex, or use another --state",
                self.directory.display()
            );
        }
        let integrity: String = writer.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(failed)?;
        if integrity != "ok" {
            return Err(damaged(&self.directory, integrity.lines().last().unwrap_or_default()).into());
        }
        if version == 0 {
            let create = format!(
                "PRAGMA page_size = {PAGE_BYTES};
                 PRAGMA auto_vacuum = INCREMENTAL;
                 BEGIN;
                 CREATE TABLE records (key TEXT NOT NULL UNIQUE, checksum INTEGER NOT NULL, value BLOB NOT NULL);
                 PRAGMA user_version = {FORMAT_VERSION};
                 COMMIT;"
            );
            writer.execute_batch(&create).map_err(failed)?;
        }
        // Secure deletion keeps Secret values from lingering in free space, where that costs no write.
        // On macOS only `fullfsync` makes the drive write out its cache.
        let settings = "PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;
                        PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY;";
        writer.execute_batch(settings).map_err(failed)?;
        Ok(writer.execute_batch(&format!("PRAGMA wal_autocheckpoint = {MAX_WAL_PAGES}")).map_err(failed)?)
    }

    /// Returns the writer's connection if it is free, because each commit empties every other connection's page
    /// cache.
    fn read_connection(&self) -> rusqlite::Result<MutexGuard<'_, Connection>> {
        let is_snapshot = self.lock.is_none();
        if is_snapshot {
            return Ok(self.reader.lock());
        }
        let Some(writer) = self.writer.try_lock() else {
            return Ok(self.reader.lock());
        };
        // All the reads between two commits share a transaction, so the file locks are taken only once.
        if writer.is_autocommit() {
            execute_cached(&writer, "BEGIN")?;
        }
        Ok(writer)
    }

    fn verified(&self, key: &str, checksum: u32, value: Vec<u8>) -> Result<Bytes, StoreError> {
        if checksum == checksum_of(key, &value) {
            Ok(value.into())
        } else if keys::is_of_one_event(key) {
            // No decoder takes this, so the event becomes a dead letter.
            Ok([b"(fails its checksum) ", &value[..]].concat().into())
        } else {
            Err(damaged(&self.directory, &format!("the record {key:?} fails its checksum")))
        }
    }
}

fn open_private_file(path: &Path) -> std::io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    // A restored copy may have lost its mode. This fails for a file that another user owns.
    let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
    Ok(file)
}

fn checksum_of(key: &str, value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key.as_bytes());
    hasher.update(value);
    hasher.finalize()
}

fn damaged(directory: &Path, cause: &str) -> StoreError {
    StoreError::Fatal(format!(
        "the state in {} is damaged ({cause}); restore the directory from a backup, or move it aside to start from a new baseline",
        directory.display()
    ))
}

fn store_error(directory: &Path, error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            damaged(directory, &error.to_string())
        }
        Some(_) => StoreError::Unavailable(format!(
            "{error} in {}; check that the disk has free space and can be written to",
            directory.display()
        )),
    }
}

impl Store for Sqlite {
    fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let reader = self.read_connection().map_err(|error| store_error(&self.directory, &error))?;
        let found = reader
            .prepare_cached("SELECT checksum, value FROM records WHERE key = ?1")
            .and_then(|mut select| select.query_row([key], |row| Ok((row.get(0)?, row.get(1)?))).optional())
            .map_err(|error| store_error(&self.directory, &error))?;
        found.map(|(checksum, value)| self.verified(key, checksum, value)).transpose()
    }

    fn scan(
        &self,
        after: &str,
        before: &str,
        limit: usize,
        with_values: bool,
    ) -> Result<Vec<(String, Bytes)>, StoreError> {
        let query = if with_values {
            "SELECT key, checksum, value FROM records WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT ?3"
        } else {
            "SELECT key, 0, x'' FROM records WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT ?3"
        };
        let reader = self.read_connection().map_err(|error| store_error(&self.directory, &error))?;
        let rows = reader
            .prepare_cached(query)
            .and_then(|mut select| {
                let (mut rows, mut bytes) = (Vec::new(), 0);
                let mut found = select.query_map(params![after, before, limit as i64], |row| row.try_into())?;
                while bytes < SCAN_BYTES
                    && let Some(row) = found.next()
                {
                    let row: (String, u32, Vec<u8>) = row?;
                    bytes += row.2.len();
                    rows.push(row);
                }
                Ok(rows)
            })
            .map_err(|error| store_error(&self.directory, &error))?;
        let record = |(key, checksum, value): (String, _, _)| {
            let value = if with_values { self.verified(&key, checksum, value)? } else { Bytes::new() };
            Ok((key, value))
        };
        rows.into_iter().map(record).collect()
    }

    /// Checkpoints the write-ahead log, so that a copy of the main file alone is complete.
    fn close(&self) {
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.lock().finish();
        }
        let writer = self.writer.lock();
        let _ = roll_back(&writer).and_then(|()| writer.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
    }

    fn commit(&self, changes: &Changes) -> Result<u64, StoreError> {
        let size = write(&self.writer.lock(), changes).map_err(|error| store_error(&self.directory, &error))?;
        if let Some(checkpoints) = &self.checkpoints {
            let bytes: usize = changes.values().flatten().map(Bytes::len).sum();
            checkpoints.lock().after_commit(changes.len(), bytes / PAGE_BYTES as usize);
        }
        Ok(size)
    }
}

/// Runs a cached statement. rusqlite's own transactions would parse `BEGIN` and `COMMIT` each time.
fn execute_cached(connection: &Connection, statement: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(statement)?.execute([]).map(drop)
}

/// Ends the connection's transaction, if it has one.
fn roll_back(connection: &Connection) -> rusqlite::Result<()> {
    if connection.is_autocommit() { Ok(()) } else { execute_cached(connection, "ROLLBACK") }
}

fn write(connection: &Connection, changes: &Changes) -> rusqlite::Result<u64> {
    // Ends the shared read transaction: SQLite can restart the write-ahead log only in a transaction that began
    // after the checkpoint.
    roll_back(connection)?;
    execute_cached(connection, "BEGIN")?;
    let size = apply(connection, changes).and_then(|size| execute_cached(connection, "COMMIT").map(|()| size));
    if size.is_err() {
        let _ = roll_back(connection);
    }
    size
}

/// Applies the changes, and returns the bytes in use.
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
    if changes.contains_key(keys::FORMAT) {
        // From this commit on, a kreflex that reads only older formats must refuse the file.
        transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    }
    let number = |pragma| transaction.prepare_cached(pragma)?.query_row([], |row| row.get::<_, i64>(0));
    let free = number("PRAGMA freelist_count")?;
    let used = number("PRAGMA page_count")? - free;
    // A vacuum moves pages that are in use, so it waits until most of a backlog has gone.
    if free > (2 * SPARE_PAGES).max(used / 2) {
        // The pragma frees one page for each row that is read.
        let pages = (free - SPARE_PAGES).min(4 * SPARE_PAGES);
        let mut vacuum = transaction.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
        let mut rows = vacuum.query([])?;
        while rows.next()?.is_some() {}
    }
    Ok((used * PAGE_BYTES).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_corrupted_value_fails_its_checksum() {
        let directory = tempfile::tempdir().unwrap();
        let store = Sqlite::open(directory.path()).unwrap();
        store.commit(&[("k".to_owned(), Some(Bytes::from("right")))].into()).unwrap();
        store.writer.lock().execute("UPDATE records SET value = x'00'", []).unwrap();
        assert!(matches!(store.get("k"), Err(StoreError::Fatal(message)) if message.contains("damaged")));
    }

    #[test]
    fn small_commits_reach_the_main_file_without_waiting_for_a_checkpoint() {
        let directory = tempfile::tempdir().unwrap();
        let store = Sqlite::open(directory.path()).unwrap();
        store.writer.lock().execute_batch("PRAGMA wal_autocheckpoint = 0").unwrap();
        for round in 0..MAX_WAL_PAGES / 50 {
            let records = (0..50).map(|n| (format!("{round}/{n}"), Some(vec![1; 3000].into())));
            store.commit(&records.collect()).unwrap();
        }
        store.checkpoints.as_ref().unwrap().lock().finish();
        assert!(fs::metadata(directory.path().join(DATABASE_FILE)).unwrap().len() > 2 << 20);
        assert_eq!(store.scan("", "z", usize::MAX >> 1, false).unwrap().len(), MAX_WAL_PAGES);
    }

    #[test]
    fn the_file_shrinks_after_a_backlog() {
        let directory = tempfile::tempdir().unwrap();
        let store = Sqlite::open(directory.path()).unwrap();
        let all = |value: Option<Bytes>| (0..16).map(|n| (n.to_string(), value.clone())).collect();
        assert!(store.commit(&all(Some(vec![1; 1 << 20].into()))).unwrap() > 16 << 20);
        assert!(store.commit(&all(None)).unwrap() < 1 << 20);
        drop(store);
        assert!(fs::metadata(directory.path().join(DATABASE_FILE)).unwrap().len() < 6 << 20);
    }
}
