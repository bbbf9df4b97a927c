//! History in a state directory: numbered files, of which the oldest is deleted to make room.
//!
//! The directory is listed for each write, so the host gets over any file that is deleted or spoilt while it runs.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Class, pieces};

const DIRECTORY: &str = "history";
const SEGMENTS_IN_LIMIT: u64 = 16;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Segment {
    number: u64,
    path: PathBuf,
    /// `None` if this is not a regular file.
    bytes: Option<u64>,
}

pub fn exists_in(state: &Path) -> bool {
    state.join(DIRECTORY).is_dir()
}

/// Returns the class's files, oldest first.
fn segments(directory: &Path, class: Class) -> io::Result<Vec<Segment>> {
    let segment = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let number = name.strip_prefix(class.name())?.strip_prefix('-')?.strip_suffix(".log")?.parse().ok()?;
        let bytes = entry.metadata().ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len());
        Some(Segment { number, path: entry.path(), bytes })
    };
    let mut segments: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(segment).collect();
    segments.sort();
    Ok(segments)
}

pub(super) async fn append(state: PathBuf, class: Class, limit: u64, lines: Vec<u8>) -> anyhow::Result<()> {
    let directory = state.join(DIRECTORY);
    tokio::task::spawn_blocking(move || {
        pieces(&lines, (limit / SEGMENTS_IN_LIMIT) as usize)
            .try_for_each(|piece| append_piece(&directory, class, limit, piece))
            .with_context(|| directory.display().to_string())
    })
    .await?
}

fn append_piece(directory: &Path, class: Class, limit: u64, piece: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let segments = segments(directory, class)?;
    let added = piece.len() as u64;
    let mut total = added + segments.iter().filter_map(|segment| segment.bytes).sum::<u64>();
    for Segment { path, bytes, .. } in &segments {
        if let Some(bytes) = bytes.filter(|_| total > class.part_of(limit)) {
            fs::remove_file(path)?;
            total -= bytes;
        }
    }
    let open = |number: u64| {
        let path = directory.join(format!("{}-{number:010}.log", class.name()));
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)
    };
    let has_room = |last: &&Segment| last.bytes.is_some_and(|bytes| bytes + added <= limit / SEGMENTS_IN_LIMIT);
    let mut file = match segments.last().filter(has_room).and_then(|last| open(last.number).ok()) {
        Some(file) => file,
        None => open(segments.last().map_or(0, |last| last.number.wrapping_add(1)))?,
    };
    file.write_all(piece)
}

pub(super) fn read(state: &Path, class: Class, visit: &mut impl FnMut(&[u8])) -> anyhow::Result<usize> {
    let directory = state.join(DIRECTORY);
    let segments = match segments(&directory, class) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        segments => segments.with_context(|| format!("cannot read the history in {}", directory.display()))?,
    };
    let mut unreadable = 0;
    for segment in segments.iter().filter(|segment| segment.bytes.is_some()) {
        match fs::read(&segment.path) {
            Ok(lines) => visit(&lines),
            // A running host has just made room.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(_) => unreadable += 1,
        }
    }
    Ok(unreadable)
}
