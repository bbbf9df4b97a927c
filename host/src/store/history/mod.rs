//! Where history is kept: lines of text, apart from the [`Store`](super::Store), with a bound of their own.
//!
//! Nothing waits for history. Lines are buffered, and written twice a second. If that fails or falls behind, they are lost.

mod directory;
mod streams;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::directory::exists_in;
use super::nats::Nats;
use crate::util::units::Size;

const WRITE_DELAY: Duration = Duration::from_millis(500);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// For each class.
const MAX_BUFFERED_BYTES: usize = 8 << 20;

/// Each class has its own part of the limit, so that no flood of filtered events pushes out the record of a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Events that led to a write or a call, or that failed.
    Acted,
    /// All others.
    Quiet,
}

impl Class {
    pub const ALL: [Self; 2] = [Self::Acted, Self::Quiet];

    fn name(self) -> &'static str {
        match self {
            Self::Acted => "acted",
            Self::Quiet => "quiet",
        }
    }

    fn part_of(self, limit: u64) -> u64 {
        match self {
            Self::Acted => limit - limit / 4,
            Self::Quiet => limit / 4,
        }
    }
}

pub enum Location {
    /// The state directory.
    Directory(PathBuf),
    Nats(Box<Nats>),
}

impl Location {
    /// Passes the class's lines to `visit`, oldest first and many at a time. Returns how many files could not be read.
    pub async fn read(&self, class: Class, visit: &mut impl FnMut(&[u8])) -> anyhow::Result<usize> {
        match self {
            Self::Directory(state) => directory::read(state, class, visit),
            Self::Nats(nats) => streams::read(nats, class, visit).await.map(|()| 0),
        }
    }
}

/// The writing side. All shards of a process share one. The default is turned off.
#[derive(Default)]
pub struct History {
    limit: u64,
    location: OnceLock<Location>,
    buffers: Mutex<[Vec<u8>; 2]>,
    has_lines: Notify,
    has_overflowed: AtomicBool,
    writers: tokio::sync::Mutex<[WriterState; 2]>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum WriterState {
    #[default]
    New,
    Working,
    Failing,
}

impl History {
    pub fn new(limit: Size) -> Arc<Self> {
        Arc::new(Self { limit: limit.0, ..Self::default() })
    }

    pub fn is_on(&self) -> bool {
        self.limit > 0
    }

    /// Lines stay in memory until this is called.
    pub fn set_location(&self, location: Location) {
        let _ = self.location.set(location);
    }

    /// `write` adds one line, without a line break.
    pub fn append(&self, class: Class, write: impl FnOnce(&mut Vec<u8>)) {
        let buffer = &mut self.buffers.lock()[class as usize];
        if buffer.len() >= MAX_BUFFERED_BYTES {
            return self.has_overflowed.store(true, Relaxed);
        }
        if buffer.is_empty() {
            self.has_lines.notify_one();
        }
        // The break comes first, so that a line which a crash has cut short does not spoil the next.
        buffer.push(b'\n');
        write(buffer);
    }

    /// Writes lines as they come. Never returns.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.has_lines.notified().await;
            tokio::time::sleep(WRITE_DELAY).await;
            self.write().await;
        }
    }

    /// Writes what is buffered, unless that takes too long.
    pub async fn flush(self: &Arc<Self>) {
        let history = self.clone();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, tokio::spawn(async move { history.write().await })).await;
    }

    async fn write(&self) {
        let mut writers = self.writers.lock().await;
        let location = match self.location.get() {
            Some(Location::Nats(nats)) if nats.check_connected().is_err() => None,
            location => location,
        };
        let Some(location) = location else { return self.has_lines.notify_one() };
        if self.has_overflowed.swap(false, Relaxed) {
            tracing::warn!("some events are missing from the history, which could not be written fast enough");
        }
        for (class, state) in Class::ALL.into_iter().zip(&mut *writers) {
            if self.buffers.lock()[class as usize].is_empty() {
                continue;
            }
            let written = self.write_class(location, class, *state).await;
            match (&written, *state == WriterState::Failing) {
                (Err(error), false) => tracing::warn!("cannot write the history, so it may have a gap: {error:#}"),
                (Ok(()), true) => tracing::info!("the history is written again"),
                _ => {}
            }
            *state = if written.is_ok() { WriterState::Working } else { WriterState::Failing };
        }
    }

    async fn write_class(&self, location: &Location, class: Class, state: WriterState) -> anyhow::Result<()> {
        let take = || std::mem::take(&mut self.buffers.lock()[class as usize]);
        match location {
            Location::Directory(directory) => directory::append(directory.clone(), class, self.limit, take()).await,
            Location::Nats(nats) => {
                // Until there is a stream the lines are kept for another try, since none of them has been sent.
                if state != WriterState::Working {
                    streams::create(nats, class, self.limit).await.inspect_err(|_| self.has_lines.notify_one())?;
                }
                streams::append(nats, class, self.limit, take()).await
            }
        }
    }
}

/// Cuts `lines` between lines, into pieces of up to `max_bytes`. A longer line is a piece by itself.
fn pieces(mut lines: &[u8], max_bytes: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let after_first = lines.get(1..)?;
        let end = match after_first.get(..max_bytes) {
            Some(room) => memchr::memrchr(b'\n', room).or_else(|| memchr::memchr(b'\n', after_first)),
            None => None,
        };
        lines.split_off(..end.map_or(lines.len(), |end| end + 1))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn lines(state: &std::path::Path, class: Class) -> Vec<String> {
        let mut text = String::new();
        let mut visit = |lines: &[u8]| text += &String::from_utf8_lossy(lines);
        Location::Directory(state.to_owned()).read(class, &mut visit).await.unwrap();
        text.lines().skip(1).map(str::to_owned).collect()
    }

    #[test]
    fn pieces_end_between_lines() {
        let cut = |max_bytes| pieces(b"\na\nbbbbbb\nc\nd", max_bytes).map(<[u8]>::to_vec).collect::<Vec<_>>();
        assert_eq!(cut(4), [&b"\na"[..], b"\nbbbbbb", b"\nc\nd"]);
        assert_eq!(cut(9), [&b"\na\nbbbbbb"[..], b"\nc\nd"]);
        assert_eq!(cut(0).len(), 4);
    }

    #[tokio::test]
    async fn each_class_keeps_its_newest_lines_within_its_part_of_the_limit() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(Size(16_000));
        history.set_location(Location::Directory(state.path().to_owned()));
        history.append(Class::Acted, |line| line.extend(b"write"));
        for number in 0..3000 {
            history.append(Class::Quiet, |line| line.extend(format!("{number:09}").bytes()));
            if number % 37 == 0 || number == 2999 {
                history.write().await;
            }
        }
        let quiet = lines(state.path(), Class::Quiet).await;
        assert!((300..=400).contains(&quiet.len()), "{}", quiet.len());
        assert_eq!(quiet, (3000 - quiet.len()..3000).map(|number| format!("{number:09}")).collect::<Vec<_>>());
        assert_eq!(lines(state.path(), Class::Acted).await, ["write"]);
    }

    #[test]
    fn a_writer_that_is_stuck_bounds_the_memory() {
        let history = History::new(Size(1 << 30));
        for _ in 0..100 {
            history.append(Class::Quiet, |line| line.resize(line.len() + (1 << 20), b'x'));
        }
        assert!(history.buffers.lock()[Class::Quiet as usize].len() <= MAX_BUFFERED_BYTES + (1 << 20));
    }
}
