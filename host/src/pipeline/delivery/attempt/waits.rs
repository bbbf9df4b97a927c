//! The phases that hold an event back or drop it: `for`, `dedupe` and `batch`.
//!
//! An event that is held back leaves the queue in the batch of writes that saves it in a record, and comes back in the one
//! that deletes that record. So a crash neither loses nor doubles it, and meanwhile it holds up nothing.

use super::Attempt;
use crate::pipeline::delivery::{Command, Dropped, End, Read, Wait, Write};
use crate::pipeline::journal::{Admission, Entry, Lane, Progress, Purpose, hash_key};
use crate::pipeline::timers::TimerId;
use crate::pipeline::waiting::Record;
use crate::pipeline::waiting::batch::{self, OpenBatch};
use crate::pipeline::waiting::episode::{self, Episode};
use crate::rule::Batching;
use crate::util::clock::{self, Millis};

impl Attempt {
    pub(super) fn after_filters(&mut self) -> Command {
        match self.entry.purpose {
            Purpose::EndEpisode => {
                self.end_episode(episode::id_of(self.event()));
                self.finish(End::Done)
            }
            Purpose::EpisodeDue(id) => Read::Episode(id).into(),
            Purpose::BatchDue => Read::Batch.into(),
            _ if self.has_begun() || !self.awaits_for(&self.entry) => self.debounce(),
            _ if self.event().is_removal() => {
                self.end_episode(episode::id_of(self.event()));
                self.finish(End::Dropped(Dropped::ByFor))
            }
            _ => Read::Episode(episode::id_of(self.event())).into(),
        }
    }

    /// Ends an attempt whose event a filter has stopped.
    pub(super) fn stop(&mut self) -> Command {
        if self.awaits_for(&self.entry) {
            self.end_episode(episode::id_of(self.event()));
        }
        self.finish(End::Filtered)
    }

    /// An event that a trigger has begun on goes on, even if an edit has added a wait since.
    fn has_begun(&self) -> bool {
        self.progress.phase.is_acting() || !self.progress.done_triggers.is_empty()
    }

    pub(super) fn awaits_for(&self, entry: &Entry) -> bool {
        self.rule.delivery.for_.is_some()
            && may_wait(entry)
            && entry.event.object.is_some()
            && entry.admission < Admission::PastFor
    }

    fn awaits_dedupe(&self, entry: &Entry) -> bool {
        self.rule.dedupe_key.is_some() && may_wait(entry) && entry.admission < Admission::PastDedupe
    }

    pub(super) fn has_wait_ahead(&self, entry: &Entry) -> bool {
        self.awaits_for(entry) || self.awaits_dedupe(entry)
    }

    pub(super) fn continue_episode(&mut self, id: u64, episode: Option<Episode>, now: Millis) -> Command {
        let period = self.rule.delivery.for_.map_or(0, |period| clock::millis(period.0));
        let time_left = |since: Millis| period.saturating_sub(now.saturating_sub(since));
        match (self.entry.purpose == Purpose::Event, episode) {
            (true, Some(Episode::Delivered)) => self.finish(End::Dropped(Dropped::ByFor)),
            (true, episode) => {
                let since = match episode {
                    Some(Episode::Waiting { since, .. }) => since,
                    _ => self.arrival(now),
                };
                self.writes.push(Write::Record(episode::waiting(id, since, &self.entry)));
                self.set_timer(TimerId::episode(id), time_left(since), episode::due(id, &self.entry));
                self.finish(End::Waiting(Wait::For))
            }
            (false, Some(Episode::Waiting { since, entry })) if since > now => {
                // The clock was set back while the host was down.
                self.writes.push(Write::Record(episode::waiting(id, now, &entry)));
                self.check_again_in(0)
            }
            (false, Some(Episode::Waiting { since, .. })) if time_left(since) > 0 => {
                self.check_again_in(time_left(since))
            }
            (false, Some(Episode::Waiting { since, entry })) => Command::Recheck { since, entry },
            (false, _) => self.finish(End::Done),
        }
    }

    /// Sets the timer that has queued this entry again.
    pub(super) fn check_again_in(&mut self, delay: Millis) -> Command {
        let id = match self.entry.purpose {
            Purpose::EpisodeDue(id) => TimerId::episode(id),
            _ => TimerId::batch(hash_key(&self.entry.key)),
        };
        self.set_timer(id, delay, self.entry.clone());
        self.finish(End::Done)
    }

    pub(super) fn end_wait(&mut self, held: Option<Box<Entry>>, now: Millis) -> Command {
        let Purpose::EpisodeDue(id) = self.entry.purpose else { return self.finish(End::Done) };
        match held {
            Some(entry) => {
                if self.rule.delivery.for_.is_some() {
                    self.save_records(episode::delivered(id, &entry));
                } else {
                    self.end_episode(id);
                }
                self.append(Entry { admission: Admission::PastFor, arrived: Some(now), ..*entry }, Progress::new(true));
            }
            None => self.end_episode(id),
        }
        self.finish(End::Done)
    }

    fn end_episode(&mut self, id: u64) {
        self.save_records(episode::ended(id));
        self.writes.push(Write::CancelTimer(TimerId::episode(id)));
    }

    pub(super) fn dedupe(&mut self) -> Command {
        if self.awaits_dedupe(&self.entry) && !self.has_begun() { Command::Dedupe } else { self.batch() }
    }

    pub(super) fn after_dedupe(&mut self, records: Option<Vec<Record>>) -> Command {
        let Some(records) = records else { return self.finish(End::Dropped(Dropped::Duplicate)) };
        self.save_records(records);
        // Otherwise a retry would be a duplicate of itself.
        self.entry_mut().admission = Admission::PastDedupe;
        self.save();
        self.batch()
    }

    fn batch(&mut self) -> Command {
        if self.rule.delivery.batch.is_some() && may_wait(&self.entry) && !self.has_begun() {
            return Read::Batch.into();
        }
        self.check_loop()
    }

    pub(super) fn continue_batch(&mut self, open: Option<OpenBatch>, now: Millis) -> Command {
        let is_timer = self.entry.purpose == Purpose::BatchDue;
        let (window, size) = match (self.rule.delivery.batch, open) {
            (Some(Batching { window, size }), _) => (clock::millis(window.0), size),
            (None, Some(open)) => return Read::Members(open).into(),
            (None, None) => return self.finish(End::Done),
        };
        if is_timer {
            return match open {
                None => self.finish(End::Done),
                Some(open) if open.count < size && (open.opened..open.opened + window).contains(&now) => {
                    self.check_again_in(open.opened + window - now)
                }
                Some(open) => Read::Members(open).into(),
            };
        }
        let open = open.unwrap_or(OpenBatch { opened: self.arrival(now), count: 0, bytes: 0 });
        if open.count + 1 >= size || !self.fits_in(open, now) {
            return Read::Members(open).into();
        }
        self.save_records(batch::add(open, &self.entry));
        if open.count == 0 {
            let time_left = window.saturating_sub(now - open.opened);
            self.set_timer(TimerId::batch(hash_key(&self.entry.key)), time_left, batch::due(&self.entry));
        }
        self.finish(End::Waiting(Wait::Batch))
    }

    /// A window goes by the events' arrival, so a backlog makes the batches that there would have been.
    fn fits_in(&self, open: OpenBatch, now: Millis) -> bool {
        let is_in_window = |batch: Batching| self.arrival(now) < clock::add(open.opened, batch.window.0);
        open.count == 0
            || (self.rule.delivery.batch.is_some_and(is_in_window)
                && open.bytes + batch::size_of(self.event()) <= batch::MAX_BYTES)
    }

    pub(super) fn close_batch(&mut self, open: OpenBatch, mut members: Vec<Entry>, now: Millis) -> Command {
        self.writes.extend(batch::closed(&self.entry.key, open.count).map(Write::Record));
        self.writes.push(Write::CancelTimer(TimerId::batch(hash_key(&self.entry.key))));
        let is_member = self.entry.purpose == Purpose::Event && self.fits_in(open, now);
        if is_member {
            members.push(self.entry.clone());
        }
        let entries = match self.rule.delivery.batch {
            // An edit may have lowered the size.
            Some(batching) => {
                members.chunks(batching.size).filter_map(|members| batch::entry_of(members, now)).collect()
            }
            // The triggers no longer expect a batch.
            None => members,
        };
        for entry in entries {
            self.append(entry, Progress::new(true));
        }
        match self.entry.purpose {
            Purpose::Event if is_member => self.finish(End::Waiting(Wait::Batch)),
            Purpose::Event => Read::Batch.into(),
            _ => self.finish(End::Done),
        }
    }

    pub fn arrival(&self, now: Millis) -> Millis {
        self.entry.arrived.map_or(now, |arrived| arrived.min(now))
    }

    fn set_timer(&mut self, id: TimerId, delay: Millis, entry: Entry) {
        self.writes.push(Write::SetTimer { id, delay, entry: Box::new(entry), is_shared: false });
    }

    fn save_records(&mut self, records: impl IntoIterator<Item = Record>) {
        self.writes.extend(records.into_iter().map(Write::Record));
    }

    pub(super) fn append(&mut self, entry: Entry, progress: Progress) {
        self.writes.push(Write::Append(Box::new(entry), Box::new(progress)));
    }
}

/// A deletion must not wait, and a trigger has asked for a requeue.
fn may_wait(entry: &Entry) -> bool {
    entry.purpose == Purpose::Event && entry.lane == Lane::Main && !entry.event.skips_filters()
}
