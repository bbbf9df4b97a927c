//! Files in a cache directory that several hosts may share: atomic writes and least-recently-used eviction.
//!
//! A file's modification time records its last use.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use tempfile::NamedTempFile;

/// Opens a cached file and marks it as recently used.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    // A read-only cache is still worth reading.
    let _ = file.set_modified(SystemTime::now());
    Ok(file)
}

/// Replaces `path` by a rename, so that no reader sees a partial file and no open or mapped file changes.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Deletes the least recently used entries until the rest fit in `max_bytes`, and returns their paths.
/// Files for which `is_entry` is false are neither counted nor deleted.
pub fn evict(directory: &Path, max_bytes: u64, is_entry: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for file in fs::read_dir(directory)?.flatten() {
        let path = file.path();
        if is_entry(&path)
            && let Ok(metadata) = fs::metadata(&path)
            && let Ok(last_used) = metadata.modified()
        {
            entries.push((last_used, metadata.len(), path));
        }
    }
    entries.sort();
    let mut total_bytes = 0;
    let mut evicted = Vec::new();
    for (_, size, path) in entries.into_iter().rev() {
        total_bytes += size;
        // Another host may have deleted the file already.
        if total_bytes > max_bytes && fs::remove_file(&path).is_ok() {
            evicted.push(path);
        }
    }
    Ok(evicted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_files_are_evicted_first() {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["a", "b", "c"].map(|name| directory.path().join(name));
        for path in &paths {
            write(path, b"12345").unwrap();
            File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        open(&paths[0]).unwrap();
        evict(directory.path(), 9, |_| true).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, false, false]);
    }
}
