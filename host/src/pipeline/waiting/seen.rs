//! `delivery.dedupe`: the values that a rule has seen lately.

use std::collections::{BTreeSet, HashMap};

use super::Record;
use crate::util::clock::Millis;

/// Past this many the oldest value is forgotten, which can only let a duplicate through.
const MAX_VALUES: usize = 100_000;
/// Expired values are deleted a few at a time, along with new ones.
const MAX_DELETED_AT_ONCE: usize = 64;

/// A value is kept as its hash, with the time of the event that was delivered for it.
#[derive(Default)]
pub struct Seen {
    times: HashMap<u64, Millis>,
    by_time: BTreeSet<(Millis, u64)>,
}

impl Seen {
    /// Followed by the hash. The record is the time.
    pub const PREFIX: &str = "seen/";

    /// Takes a stored record, whose name is without the prefix.
    pub fn restore(&mut self, name: &str, record: &[u8]) -> Option<()> {
        self.insert(u64::from_str_radix(name, 16).ok()?, str::from_utf8(record).ok()?.parse().ok()?);
        Some(())
    }

    /// Returns `None` for a duplicate. Otherwise it remembers the value, and the caller must save the records.
    pub fn admit(&mut self, value: u64, time: Millis, within: Millis) -> Option<Vec<Record>> {
        // Keys are delivered in parallel, so an event may be older than the one that it repeats.
        if self.times.get(&value).is_some_and(|first| first.abs_diff(time) < within) {
            return None;
        }
        let name = |value: u64| format!("{}{value:016x}", Self::PREFIX);
        let mut records = Vec::new();
        while let Some(&(first, oldest)) = self.by_time.first()
            && (self.times.len() >= MAX_VALUES || first.saturating_add(within) <= time)
            && records.len() < MAX_DELETED_AT_ONCE
        {
            self.by_time.pop_first();
            self.times.remove(&oldest);
            records.push(Record::deleted(name(oldest)));
        }
        self.insert(value, time);
        records.push(Record::new(name(value), time.to_string().into_bytes()));
        Some(records)
    }

    fn insert(&mut self, value: u64, time: Millis) {
        if let Some(replaced) = self.times.insert(value, time) {
            self.by_time.remove(&(replaced, value));
        }
        self.by_time.insert((time, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_values_make_room() {
        let mut seen = Seen::default();
        let mut stored = 0;
        for value in 0..MAX_VALUES as u64 + 10 {
            let records = seen.admit(value, value, Millis::MAX / 2).unwrap();
            stored = stored + 2 - records.len();
        }
        assert_eq!((seen.times.len(), seen.by_time.len(), stored), (MAX_VALUES, MAX_VALUES, MAX_VALUES));
        assert!(seen.admit(10, 0, Millis::MAX / 2).is_none() && seen.admit(9, 0, Millis::MAX / 2).is_some());
    }
}
