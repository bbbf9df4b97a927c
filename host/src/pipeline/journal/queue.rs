//! A work queue that decides which entry is attempted next.
//!
//! Only the oldest entry of a key can be taken, and the key is busy until [`Queue::done`].
//!
//! ```text
//!            push                quiet for the `debounce` period
//! (no entry) ───▶ Debouncing ────────────────────────────────┐
//!      │                                                     ▼
//!      └─────────────────── push, with no `debounce` ───▶  Ready ◀── due ── BackingOff
//!                                                          │  ▲                 ▲
//!                                                     take ▼  │ done(Now)       │ done(NotBefore)
//!                                                          Busy ────────────────┘
//! ```

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use crate::util::clock::Millis;
use crate::util::digest;

/// A key that never goes quiet is still delivered after this many debounce periods.
const MAX_DEBOUNCE_PERIODS: Millis = 10;
/// Of this many takes, one prefers retries and one bulk events, so that live events starve neither.
const TAKES_PER_ROUND: u64 = 8;

/// Keys whose hashes collide are ordered as one key, which costs only concurrency. Store keys have this hash.
pub fn hash_key(key: &str) -> u64 {
    digest::number(&[key]) as u64
}

/// The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Live = 0,
    /// From a baseline.
    Bulk = 1,
    /// From a resync of all objects.
    Resync = 2,
}

/// Identifies an entry. As text it is the end of the entry's store key, so the queue is rebuilt from keys alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub key_hash: u64,
    /// Counts up in order of arrival.
    pub number: u64,
    pub class: Class,
    /// The [`Lane::number`](super::Lane::number). All entries of a key hash have the same.
    pub lane: u32,
}

impl Position {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let number = parts.next()??;
        let key_hash = parts.next()??;
        let class = match parts.next()?? {
            0 => Class::Live,
            1 => Class::Bulk,
            2 => Class::Resync,
            _ => return None,
        };
        let lane = parts.next().unwrap_or(Some(0))?.try_into().ok()?;
        Some(Self { key_hash, number, class, lane })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}-{}", self.number, self.key_hash, self.class as u8)?;
        if self.lane == 0 { Ok(()) } else { write!(f, "-{:08x}", self.lane) }
    }
}

/// When the oldest entry of a key, whichever that now is, may be attempted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextAttempt {
    Now,
    NotBefore(Millis),
    /// After [`Queue::end_backoffs`], which follows every change in the rule's permissions.
    WhenPermitted,
}

/// What an entry is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// The earlier entries of its key.
    Behind,
    Running,
    /// The key is paused, or will be when the attempt that is under way ends.
    Paused,
    Debouncing(Millis),
    Next(NextAttempt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Priority {
    Live,
    Retry,
    Bulk,
}

#[derive(Clone, Copy, Debug)]
enum KeyState {
    /// Within a priority, the lowest `rank` is taken first.
    Ready {
        priority: Priority,
        rank: u64,
        lane: u32,
    },
    /// Each new entry moves `due`, but never past `deadline`.
    Debouncing {
        due: Millis,
        deadline: Millis,
    },
    BackingOff {
        due: Millis,
    },
    /// `last_push` is set if an entry has arrived during the attempt.
    Busy {
        last_push: Option<Millis>,
    },
    /// Until [`Queue::resume`].
    Paused,
}

impl KeyState {
    fn ready(position: Position) -> Self {
        let priority = if position.class == Class::Live { Priority::Live } else { Priority::Bulk };
        Self::Ready { priority, rank: position.number, lane: position.lane }
    }

    fn debouncing(pushed: Millis, period: Millis) -> Self {
        Self::Debouncing { due: pushed + period, deadline: pushed + period * MAX_DEBOUNCE_PERIODS }
    }
}

#[derive(Default)]
pub struct Queue {
    entries: BTreeSet<Position>,
    /// By key hash.
    keys: HashMap<u64, KeyState>,
    /// By lane, the ready keys of each priority, as (rank, key hash).
    ready: BTreeMap<u32, [BTreeSet<(u64, u64)>; 3]>,
    /// How many entries are outside the main lane.
    in_other_lanes: usize,
    /// The keys that are debouncing or backing off, as (due, key hash).
    delayed: BTreeSet<(Millis, u64)>,
    debounce: Option<Millis>,
    /// Under `reconcile`, a new entry may replace the one that its key is backing off for.
    push_ends_backoff: bool,
    /// The busy keys that are to be paused when their attempt ends.
    pausing: BTreeSet<u64>,
    taken: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_lanes(&self) -> bool {
        self.in_other_lanes > 0
    }

    /// Looks at every entry, so do not call it for each event.
    pub fn oldest(&self) -> Option<Position> {
        self.entries.iter().copied().min_by_key(|position| position.number)
    }

    pub fn in_order_of_arrival(&self) -> Vec<Position> {
        let mut positions: Vec<_> = self.entries.iter().copied().collect();
        positions.sort_by_key(|position| position.number);
        positions
    }

    /// Returns a key's entries, oldest first.
    pub fn entries_of(&self, key_hash: u64) -> impl DoubleEndedIterator<Item = Position> {
        let first = Position { key_hash, number: 0, class: Class::Live, lane: 0 };
        let last = Position { key_hash, number: u64::MAX, class: Class::Resync, lane: u32::MAX };
        self.entries.range(first..=last).copied()
    }

    /// Returns whether the key's newest entry is a resync that has not been attempted yet.
    pub fn has_waiting_resync(&self, key_hash: u64) -> bool {
        self.entries_of(key_hash)
            .next_back()
            .is_some_and(|newest| newest.class == Class::Resync && self.is_waiting(newest))
    }

    /// Returns whether the entry is in the queue, and has not been attempted yet.
    pub fn is_waiting(&self, position: Position) -> bool {
        let is_behind_another = self.entries_of(position.key_hash).next() != Some(position);
        let is_untried = matches!(
            self.keys.get(&position.key_hash),
            Some(KeyState::Ready { priority: Priority::Bulk, .. } | KeyState::Debouncing { .. })
        );
        self.entries.contains(&position) && (is_behind_another || is_untried)
    }

    pub fn push(&mut self, position: Position, now: Millis) {
        if self.entries.insert(position) && position.lane != 0 {
            self.in_other_lanes += 1;
        }
        let state = match (self.keys.get(&position.key_hash).copied(), self.debounce_in(position.lane)) {
            (None, None) => KeyState::ready(position),
            (None, Some(period)) => KeyState::debouncing(now, period),
            (Some(KeyState::Debouncing { deadline, .. }), Some(period)) => {
                KeyState::Debouncing { due: (now + period).min(deadline), deadline }
            }
            (Some(KeyState::Busy { .. }), _) => KeyState::Busy { last_push: Some(now) },
            (Some(KeyState::BackingOff { .. }), _) if self.push_ends_backoff => KeyState::BackingOff { due: 0 },
            // A live change raises the priority of the bulk entries before it.
            (Some(KeyState::Ready { priority: Priority::Bulk, .. }), _) if position.class == Class::Live => {
                KeyState::ready(position)
            }
            (Some(unchanged), _) => unchanged,
        };
        self.set_state(position.key_hash, Some(state));
    }

    pub fn remove(&mut self, position: Position) {
        if self.entries.remove(&position) && position.lane != 0 {
            self.in_other_lanes -= 1;
        }
    }

    /// An entry in another lane has been debounced already.
    fn debounce_in(&self, lane: u32) -> Option<Millis> {
        self.debounce.filter(|_| lane == 0)
    }

    fn lane_of(&self, key_hash: u64) -> u32 {
        self.entries_of(key_hash).next().map_or(0, |position| position.lane)
    }

    /// Returns the oldest entry of the key that is next in a lane that `has_room`, and marks that key busy.
    pub fn take(&mut self, now: Millis, mut has_room: impl FnMut(u32) -> bool) -> Option<Position> {
        while let Some(&(due, key_hash)) = self.delayed.first()
            && due <= now
        {
            let state = match self.keys.get(&key_hash) {
                Some(KeyState::BackingOff { .. }) => {
                    Some(KeyState::Ready { priority: Priority::Retry, rank: due, lane: self.lane_of(key_hash) })
                }
                _ => self.ready_state(key_hash),
            };
            self.set_state(key_hash, state);
        }
        let preferred = match self.taken % TAKES_PER_ROUND {
            0 => Priority::Retry,
            1 => Priority::Bulk,
            _ => Priority::Live,
        };
        let order = [preferred, Priority::Live, Priority::Retry, Priority::Bulk];
        let next_in =
            |keys: &[BTreeSet<_>; 3]| order.iter().find_map(|priority| keys[*priority as usize].first().copied());
        let (_, key_hash) = self.ready.iter().find_map(|(lane, keys)| next_in(keys).filter(|_| has_room(*lane)))?;
        self.taken += 1;
        self.set_state(key_hash, Some(KeyState::Busy { last_push: None }));
        self.entries_of(key_hash).next()
    }

    /// Ends the attempt that `take` began.
    pub fn done(&mut self, key_hash: u64, next: NextAttempt) {
        if self.pausing.remove(&key_hash) {
            return self.set_state(key_hash, Some(KeyState::Paused));
        }
        let debounce = self.debounce_in(self.lane_of(key_hash));
        let state = self.ready_state(key_hash).map(|ready| match (next, self.keys.get(&key_hash), debounce) {
            (NextAttempt::NotBefore(due), _, _) => KeyState::BackingOff { due },
            (NextAttempt::WhenPermitted, _, _) => KeyState::BackingOff { due: Millis::MAX },
            (NextAttempt::Now, Some(KeyState::Busy { last_push: Some(pushed) }), Some(period)) => {
                KeyState::debouncing(*pushed, period)
            }
            (NextAttempt::Now, _, _) => ready,
        });
        self.set_state(key_hash, state);
        // Frees the memory that a burst has left behind.
        if self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to(self.keys.len() * 2 + 16);
        }
    }

    /// Keeps further attempts off a key. Returns `false` while one is still under way.
    pub fn pause(&mut self, key_hash: u64) -> bool {
        if matches!(self.keys.get(&key_hash), Some(KeyState::Busy { .. })) {
            self.pausing.insert(key_hash);
            return false;
        }
        self.set_state(key_hash, Some(KeyState::Paused));
        true
    }

    /// A backoff is in the entry's progress too, so the next attempt goes back to it.
    pub fn resume(&mut self, key_hash: u64) {
        self.pausing.remove(&key_hash);
        if matches!(self.keys.get(&key_hash), Some(KeyState::Paused)) {
            self.set_state(key_hash, self.ready_state(key_hash));
        }
    }

    pub fn turn_of(&self, position: Position) -> Turn {
        match self.keys.get(&position.key_hash) {
            _ if self.entries_of(position.key_hash).next() != Some(position) => Turn::Behind,
            Some(KeyState::Busy { .. }) if !self.pausing.contains(&position.key_hash) => Turn::Running,
            Some(KeyState::Busy { .. } | KeyState::Paused) => Turn::Paused,
            Some(KeyState::Debouncing { due, .. }) => Turn::Debouncing(*due),
            Some(KeyState::BackingOff { due: Millis::MAX }) => Turn::Next(NextAttempt::WhenPermitted),
            Some(KeyState::BackingOff { due }) => Turn::Next(NextAttempt::NotBefore(*due)),
            Some(KeyState::Ready { .. }) | None => Turn::Next(NextAttempt::Now),
        }
    }

    /// Ends a key's backoff early.
    pub fn retry_now(&mut self, key_hash: u64) {
        if matches!(self.keys.get(&key_hash), Some(KeyState::BackingOff { .. })) {
            self.set_state(key_hash, Some(KeyState::BackingOff { due: 0 }));
        }
    }

    /// Returns when the first of the delayed keys will be ready.
    pub fn next_due(&self) -> Option<Millis> {
        self.delayed.first().map(|(due, _)| *due).filter(|due| *due < Millis::MAX)
    }

    pub fn end_backoffs(&mut self) {
        for (_, key_hash) in self.delayed.clone() {
            self.retry_now(key_hash);
        }
    }

    /// Takes the settings of a new version of the rule. Every backoff ends, since that version may work.
    pub fn reconfigure(&mut self, debounce: Option<Millis>, reconcile: bool) {
        self.push_ends_backoff = reconcile;
        self.end_backoffs();
        if std::mem::replace(&mut self.debounce, debounce) == debounce {
            return;
        }
        for (_, key_hash) in self.delayed.clone() {
            if matches!(self.keys.get(&key_hash), Some(KeyState::Debouncing { .. })) {
                self.set_state(key_hash, self.ready_state(key_hash));
            }
        }
    }

    /// Returns `None` if the key has no entries. A key is live if its oldest or its newest entry is.
    fn ready_state(&self, key_hash: u64) -> Option<KeyState> {
        let oldest = self.entries_of(key_hash).next()?;
        let newest = self.entries_of(key_hash).next_back()?;
        Some(KeyState::ready(Position { class: oldest.class.min(newest.class), ..oldest }))
    }

    /// Keeps `ready` and `delayed` in step with `keys`.
    fn set_state(&mut self, key_hash: u64, state: Option<KeyState>) {
        let old = match state {
            Some(state) => self.keys.insert(key_hash, state),
            None => self.keys.remove(&key_hash),
        };
        if let Some((index, rank)) = old.and_then(|old| self.index_of(old)) {
            index.remove(&(rank, key_hash));
        }
        if let Some((index, rank)) = state.and_then(|state| self.index_of(state)) {
            index.insert((rank, key_hash));
        }
    }

    fn index_of(&mut self, state: KeyState) -> Option<(&mut BTreeSet<(u64, u64)>, u64)> {
        match state {
            KeyState::Ready { priority, rank, lane } => {
                Some((&mut self.ready.entry(lane).or_default()[priority as usize], rank))
            }
            KeyState::Debouncing { due, .. } | KeyState::BackingOff { due } => Some((&mut self.delayed, due)),
            KeyState::Busy { .. } | KeyState::Paused => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(number: u64, key_hash: u64, class: Class) -> Position {
        Position { number, key_hash, class, lane: 0 }
    }

    fn finish(queue: &mut Queue, now: Millis) -> Option<u64> {
        let position = queue.take(now, |_| true)?;
        queue.remove(position);
        queue.done(position.key_hash, NextAttempt::Now);
        Some(position.number)
    }

    #[test]
    fn backoff_delays_only_its_own_key() {
        let mut queue = Queue::default();
        for position in [at(0, 1, Class::Live), at(1, 1, Class::Live), at(2, 2, Class::Live)] {
            queue.push(position, 0);
        }
        assert_eq!(queue.take(0, |_| true).unwrap().number, 0);
        queue.done(1, NextAttempt::NotBefore(50));
        assert_eq!([finish(&mut queue, 0), finish(&mut queue, 49)], [Some(2), None]);
        assert_eq!([finish(&mut queue, 50), finish(&mut queue, 50), finish(&mut queue, 50)], [Some(0), Some(1), None]);
        assert!(queue.keys.is_empty() && queue.next_due().is_none());
    }

    #[test]
    fn a_lane_with_no_room_holds_up_no_other_and_only_the_main_one_is_debounced() {
        let mut queue = Queue::default();
        queue.reconfigure(Some(100), false);
        let [main, full, free] = [0, 1, 3].map(|lane| Position { lane, ..at(lane.into(), lane.into(), Class::Live) });
        for position in [main, full, free] {
            assert_eq!(Position::parse(&position.to_string()), Some(position));
            queue.push(position, 0);
        }
        assert_eq!([0, 0, 100].map(|now| queue.take(now, |lane| lane != 1)), [Some(free), None, Some(main)]);
    }

    #[test]
    fn live_changes_overtake_a_first_list_but_not_their_own_key() {
        let mut queue = Queue { taken: 2, ..Queue::default() };
        for number in 0..1000 {
            queue.push(at(number, number, Class::Bulk), 0);
        }
        queue.push(at(1000, 999, Class::Live), 0);
        assert_eq!([(); 3].map(|()| finish(&mut queue, 0).unwrap()), [999, 1000, 0]);
    }

    #[test]
    fn a_busy_key_is_debounced_but_not_for_ever() {
        let mut queue = Queue::default();
        queue.reconfigure(Some(100), false);
        for now in (0..1000).step_by(50) {
            queue.push(at(now, 1, Class::Live), now);
            assert_eq!(queue.take(now, |_| true), None);
        }
        assert_eq!(queue.take(1000, |_| true).unwrap().number, 0);
    }

    #[test]
    fn any_schedule_delivers_everything_once_and_each_key_in_order() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut queue = Queue::default();
        let mut busy = Vec::<Position>::new();
        let mut last = HashMap::new();
        let mut delivered = 0;
        for now in 0..30_000 {
            if now < 2000 {
                let position = at(now, random.u64(..30), [Class::Live, Class::Bulk, Class::Resync][random.usize(..3)]);
                assert_eq!(Position::parse(&position.to_string()), Some(position));
                queue.push(position, now);
            }
            match random.u8(..20) {
                0 => queue.reconfigure(random.bool().then_some(5), random.bool()),
                1..10 => {
                    if let Some(taken) = queue.take(now, |_| true) {
                        assert!(busy.iter().all(|other| other.key_hash != taken.key_hash));
                        busy.push(taken);
                    }
                }
                _ if busy.is_empty() => {}
                10..13 => {
                    queue.done(busy.swap_remove(random.usize(..busy.len())).key_hash, NextAttempt::NotBefore(now + 20))
                }
                _ => {
                    let position = busy.swap_remove(random.usize(..busy.len()));
                    assert!(last.insert(position.key_hash, position.number) < Some(position.number));
                    queue.remove(position);
                    queue.done(position.key_hash, NextAttempt::Now);
                    delivered += 1;
                }
            }
        }
        assert_eq!((delivered, queue.len()), (2000, 0));
    }
}
