//! Keeps a cache folder within its size.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Deletes the least recently used of the files that count, until the rest fit in `keep` bytes, and
/// gives their paths.
pub fn evict(folder: &Path, keep: u64, counts: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let stat = |path: PathBuf| {
        let metadata = fs::metadata(&path).ok().filter(|_| counts(&path))?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(|entry| stat(entry.path())).collect();
    files.sort();
    let (mut total, mut evicted) = (0, Vec::new());
    for (_, size, path) in files.into_iter().rev() {
        total += size;
        // Another host that shares the folder may have got there first.
        if total > keep && fs::remove_file(&path).is_ok() {
            evicted.push(path);
        }
    }
    Ok(evicted)
}
