//! Whose turn it is. Entries that share a key form a lane, and only a lane's oldest can be worked on.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use crate::util::clock::Millis;

/// A key that never goes quiet is still delivered after this many debounce periods.
const LONGEST_DEBOUNCE: Millis = 10;
/// Of this many turns, retries are first in line for one and bulk events for another.
const ROUND: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Live,
    Bulk,
    Resync,
}

/// Where an entry stands. It is also the entry's key in the store, so the queue is rebuilt from keys alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// A digest of the key. Keys that collide share a lane, which costs no order.
    pub lane: u64,
    pub number: u64,
    pub class: Class,
}

impl Position {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let (number, lane, class) = (parts.next()??, parts.next()??, parts.next()??);
        Some(Self {
            number,
            lane,
            class: *[Class::Live, Class::Bulk, Class::Resync].get(usize::try_from(class).ok()?)?,
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}-{}", self.number, self.lane, self.class as u8)
    }
}

/// The lines in which lanes wait for a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Line {
    Live,
    Retry,
    Bulk,
}

#[derive(Clone, Copy, Debug)]
enum Lane {
    Ready {
        line: Line,
        rank: u64,
    },
    /// Waiting to go quiet.
    Settling {
        due: Millis,
        latest: Millis,
    },
    BackingOff {
        due: Millis,
    },
    Busy {
        last_arrival: Option<Millis>,
    },
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// The lane's oldest entry, whichever that now is, can be worked on.
    Next,
    NotBefore(Millis),
}

#[derive(Default)]
pub struct Queue {
    entries: BTreeSet<Position>,
    lanes: HashMap<u64, Lane>,
    /// By line, as (rank, lane).
    ready: [BTreeSet<(u64, u64)>; 3],
    /// As (due, lane).
    timers: BTreeSet<(Millis, u64)>,
    debounce: Option<Millis>,
    turns: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Looks at every entry, so it is not for the path of events.
    pub fn oldest(&self) -> Option<Position> {
        self.entries.iter().copied().min_by_key(|position| position.number)
    }

    /// A lane's entries, oldest first.
    pub fn lane(&self, lane: u64) -> impl Iterator<Item = Position> {
        self.entries
            .range(Position { lane, number: 0, class: Class::Live }..)
            .copied()
            .take_while(move |position| position.lane == lane)
    }

    /// Whether the lane's newest entry is a resync that has not been taken up.
    pub fn holds_resync(&self, lane: u64) -> bool {
        let mut newest = self
            .entries
            .range(..=Position { lane, number: u64::MAX, class: Class::Resync })
            .rev()
            .take_while(|p| p.lane == lane);
        let waiting =
            matches!(self.lanes.get(&lane), Some(Lane::Ready { line: Line::Bulk, .. } | Lane::Settling { .. }));
        newest.next().is_some_and(|position| position.class == Class::Resync) && (waiting || newest.next().is_some())
    }

    pub fn push(&mut self, position: Position, now: Millis) {
        self.entries.insert(position);
        let lane = position.lane;
        let next = match (self.lanes.get(&lane).copied(), self.debounce) {
            (Some(Lane::Busy { .. }), _) => Lane::Busy { last_arrival: Some(now) },
            (Some(Lane::Settling { latest, .. }), Some(quiet)) => {
                Lane::Settling { due: (now + quiet).min(latest), latest }
            }
            (None, Some(quiet)) => settling(now, quiet),
            (None, None) => ready(position),
            // A live change takes the bulk entries before it along.
            (Some(Lane::Ready { line: Line::Bulk, .. }), _) if position.class == Class::Live => ready(position),
            (Some(unchanged), _) => unchanged,
        };
        self.set(lane, Some(next));
    }

    pub fn remove(&mut self, position: Position) {
        self.entries.remove(&position);
    }

    /// Hands out the oldest entry of a lane whose turn it is. The lane is busy until it is released.
    pub fn take(&mut self, now: Millis) -> Option<Position> {
        while let Some(&(due, lane)) = self.timers.first().filter(|(due, _)| *due <= now) {
            let next = match self.lanes.get(&lane) {
                Some(Lane::BackingOff { .. }) => Some(Lane::Ready { line: Line::Retry, rank: due }),
                _ => self.readiness(lane),
            };
            self.set(lane, next);
        }
        let first = match self.turns % ROUND {
            0 => Line::Retry,
            1 => Line::Bulk,
            _ => Line::Live,
        };
        let (_, lane) =
            *[first, Line::Live, Line::Retry, Line::Bulk].iter().find_map(|line| self.ready[*line as usize].first())?;
        self.turns += 1;
        self.set(lane, Some(Lane::Busy { last_arrival: None }));
        self.lane(lane).next()
    }

    pub fn release(&mut self, lane: u64, release: Release) {
        let next = self.readiness(lane).map(|ready| match (release, self.lanes.get(&lane), self.debounce) {
            (Release::NotBefore(due), _, _) => Lane::BackingOff { due },
            (Release::Next, Some(Lane::Busy { last_arrival: Some(arrival) }), Some(quiet)) => settling(*arrival, quiet),
            (Release::Next, _, _) => ready,
        });
        self.set(lane, next);
        if self.lanes.len() < self.lanes.capacity() / 8 {
            self.lanes.shrink_to(self.lanes.len() * 2 + 16);
        }
    }

    /// Gives a lane that is backing off an early turn.
    pub fn hasten(&mut self, lane: u64) {
        if matches!(self.lanes.get(&lane), Some(Lane::BackingOff { .. })) {
            self.set(lane, Some(Lane::BackingOff { due: 0 }));
        }
    }

    /// When a lane that is waiting now will be ready.
    pub fn next_due(&self) -> Option<Millis> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Takes a new version's `debounce`, and gives the lanes that were backing off a turn with it.
    pub fn reconfigure(&mut self, debounce: Option<Millis>) {
        let same_debounce = std::mem::replace(&mut self.debounce, debounce) == debounce;
        for (_, lane) in self.timers.clone() {
            match self.lanes.get(&lane) {
                Some(Lane::BackingOff { .. }) => self.hasten(lane),
                _ if same_debounce => {}
                _ => self.set(lane, self.readiness(lane)),
            }
        }
    }

    /// A lane is as urgent as the more urgent of its two ends.
    fn readiness(&self, lane: u64) -> Option<Lane> {
        let oldest = self.lane(lane).next()?;
        let newest = self.entries.range(..=Position { lane, number: u64::MAX, class: Class::Resync }).next_back()?;
        Some(ready(Position { class: oldest.class.min(newest.class), ..oldest }))
    }

    fn set(&mut self, lane: u64, next: Option<Lane>) {
        let old = match next {
            Some(next) => self.lanes.insert(lane, next),
            None => self.lanes.remove(&lane),
        };
        if let Some((index, rank)) = old.and_then(|old| self.index_of(old)) {
            index.remove(&(rank, lane));
        }
        if let Some((index, rank)) = next.and_then(|next| self.index_of(next)) {
            index.insert((rank, lane));
        }
    }

    fn index_of(&mut self, lane: Lane) -> Option<(&mut BTreeSet<(u64, u64)>, u64)> {
        match lane {
            Lane::Ready { line, rank } => Some((&mut self.ready[line as usize], rank)),
            Lane::Settling { due, .. } | Lane::BackingOff { due } => Some((&mut self.timers, due)),
            Lane::Busy { .. } => None,
        }
    }
}

fn ready(position: Position) -> Lane {
    Lane::Ready { line: if position.class == Class::Live { Line::Live } else { Line::Bulk }, rank: position.number }
}

fn settling(arrival: Millis, quiet: Millis) -> Lane {
    Lane::Settling { due: arrival + quiet, latest: arrival + quiet * LONGEST_DEBOUNCE }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(number: u64, lane: u64, class: Class) -> Position {
        Position { number, lane, class }
    }

    fn finish(queue: &mut Queue, now: Millis) -> Option<u64> {
        let position = queue.take(now)?;
        queue.remove(position);
        queue.release(position.lane, Release::Next);
        Some(position.number)
    }

    #[test]
    fn backoff_holds_up_only_its_own_lane() {
        let mut queue = Queue::default();
        [at(0, 1, Class::Live), at(1, 1, Class::Live), at(2, 2, Class::Live)]
            .into_iter()
            .for_each(|p| queue.push(p, 0));
        assert_eq!(queue.take(0).unwrap().number, 0);
        queue.release(1, Release::NotBefore(50));
        assert_eq!([finish(&mut queue, 0), finish(&mut queue, 49)], [Some(2), None]);
        assert_eq!([finish(&mut queue, 50), finish(&mut queue, 50), finish(&mut queue, 50)], [Some(0), Some(1), None]);
        assert!(queue.lanes.is_empty() && queue.next_due().is_none());
    }

    #[test]
    fn live_changes_overtake_a_first_list_but_not_their_own_key() {
        let mut queue = Queue { turns: 2, ..Queue::default() };
        (0..1000).for_each(|n| queue.push(at(n, n, Class::Bulk), 0));
        queue.push(at(1000, 999, Class::Live), 0);
        assert_eq!([(); 3].map(|()| finish(&mut queue, 0).unwrap()), [999, 1000, 0]);
    }

    #[test]
    fn a_busy_key_is_debounced_but_not_for_ever() {
        let mut queue = Queue::default();
        queue.reconfigure(Some(100));
        for now in (0..1000).step_by(50) {
            queue.push(at(now, 1, Class::Live), now);
            assert_eq!(queue.take(now), None);
        }
        assert_eq!(queue.take(1000).unwrap().number, 0);
    }

    #[test]
    fn any_schedule_delivers_everything_once_and_each_lane_in_order() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut queue, mut busy, mut last, mut delivered) =
            (Queue::default(), Vec::<Position>::new(), HashMap::new(), 0);
        for now in 0..30_000 {
            if now < 2000 {
                let position = at(now, random.u64(..30), [Class::Live, Class::Bulk, Class::Resync][random.usize(..3)]);
                assert_eq!(Position::parse(&position.to_string()), Some(position));
                queue.push(position, now);
            }
            match random.u8(..20) {
                0 => queue.reconfigure(random.bool().then_some(5)),
                1..10 => busy.extend(
                    queue.take(now).inspect(|taken| assert!(busy.iter().all(|other| other.lane != taken.lane))),
                ),
                _ if busy.is_empty() => {}
                10..13 => {
                    queue.release(busy.swap_remove(random.usize(..busy.len())).lane, Release::NotBefore(now + 20))
                }
                _ => {
                    let position = busy.swap_remove(random.usize(..busy.len()));
                    assert!(last.insert(position.lane, position.number) < Some(position.number));
                    queue.remove(position);
                    queue.release(position.lane, Release::Next);
                    delivered += 1;
                }
            }
        }
        assert_eq!((delivered, queue.len()), (2000, 0));
    }
}
