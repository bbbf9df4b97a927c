//! A rule's pending events as an operator sees them, and the retry or drop of one, for `kreflex queue`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::delivery::Wait;
use super::history::{Outcome, Recorder};
use super::journal::{Entry, NextAttempt, Phase, Position, Progress, Purpose, Turn, hash_key, records};
use super::runtime::RuleRuntime;
use super::timers::TimerId;
use super::waiting::{self, Records, batch, episode};
use crate::model::contract::EventType;
use crate::model::failure::Failure;
use crate::store::{Batch, keys};
use crate::util::clock::{self, Millis};

const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub enum Place {
    Queue(Position),
    /// The name of the record in which `for` or `batch` holds the event back.
    Held(Wait, String),
}

pub struct Pending {
    pub entry: Entry,
    progress: Progress,
    /// When its episode began or its batch was opened.
    held_since: Option<Millis>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingSummary {
    pub id: String,
    pub rule: String,
    #[serde(rename = "type")]
    pub type_: EventType,
    pub object: String,
    /// When the event came.
    pub time: String,
    pub phase: String,
    /// The attempts that have failed.
    pub attempts: u32,
    pub error: String,
    /// Set if the event waits for a time alone.
    pub next_attempt: Option<String>,
    /// What else it waits for.
    pub waits_for: Option<String>,
    /// Why it was not retried or dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// Keeps attempts off one key until it is dropped.
pub struct Pause<'a> {
    runtime: &'a RuleRuntime,
    pub key_hash: u64,
}

impl Pause<'_> {
    /// Waits for the attempt that is under way, which has the key's entries in memory.
    async fn begin(&self) {
        while !self.runtime.journal.queue.lock().pause(self.key_hash) {
            tokio::time::sleep(PAUSE_POLL_INTERVAL).await;
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.runtime.journal.queue.lock().resume(self.key_hash);
        self.runtime.journal.wake.notify_one();
    }
}

impl RuleRuntime {
    pub async fn pending_places(&self) -> Result<Vec<Place>, Failure> {
        let mut places: Vec<_> =
            self.journal.queue.lock().in_order_of_arrival().into_iter().map(Place::Queue).collect();
        let skipped = keys::rule_meta(&self.name, "").len();
        let collect = |key: &str, _: &[u8], _: &mut Batch| {
            let name = &key[skipped..];
            let wait = if name.starts_with(episode::WAITING) { Wait::For } else { Wait::Batch };
            places.push(Place::Held(wait, name.to_owned()));
            Ok(())
        };
        self.store.rewrite(&keys::rule_meta(&self.name, waiting::EVENTS), false, collect).await?;
        Ok(places)
    }

    /// Returns `None` if the event is no longer there.
    pub fn pending_at(&self, place: &Place) -> Result<Option<Pending>, Failure> {
        let (wait, name) = match place {
            Place::Held(wait, name) => (*wait, name),
            Place::Queue(position) => {
                let loaded = self.journal.peek(*position)?;
                return Ok(loaded.map(|(entry, progress)| Pending { entry, progress, held_since: None }));
            }
        };
        let Some(record) = self.journal.record(name)? else { return Ok(None) };
        let held = if wait == Wait::For {
            episode::decode(&record).map(|(since, entry)| (Some(since), entry))
        } else if let Some(entry) = records::decode_entry(&record) {
            Some((batch::load(&*self.journal, &entry.key)?.map(|open| open.opened), entry))
        } else {
            None
        };
        Ok(held.map(|(held_since, entry)| Pending { entry, progress: Progress::new(true), held_since }))
    }

    pub fn summarise(&self, place: &Place, pending: &Pending) -> PendingSummary {
        let Pending { entry, progress, .. } = pending;
        let phase = match (place, &entry.purpose, &progress.phase) {
            (Place::Held(Wait::For, _), ..) => "for",
            (Place::Held(Wait::Batch, _), ..) => "batch",
            (_, Purpose::Event | Purpose::Requeue { .. }, phase) => match phase {
                Phase::Unfiltered => "unfiltered",
                Phase::Ready { .. } => "ready",
                Phase::Acting { .. } => "acting",
                Phase::Releasing => "releasing",
            },
            _ => "cleanup",
        };
        let next = self.next_attempt(place, pending);
        let as_text = |due: Millis| clock::rfc3339(clock::add(clock::wall_time(), clock::until(due)));
        PendingSummary {
            id: entry.dead_letter_id(),
            rule: self.name.to_string(),
            type_: entry.event.type_,
            object: entry.event.subject(),
            time: entry.event.time.clone(),
            phase: phase.to_owned(),
            attempts: progress.retry.failures,
            error: progress.retry.last_error.clone().unwrap_or_default(),
            next_attempt: next.ok().map(as_text),
            waits_for: next.err().map(str::to_owned),
            refusal: None,
        }
    }

    /// The error is what the event waits for other than a time.
    fn next_attempt(&self, place: &Place, pending: &Pending) -> Result<Millis, &'static str> {
        let rule = self.rule().ok_or("a version of its rule that runs")?;
        if rule.suspend {
            return Err("the end of `suspend`");
        }
        let position = match place {
            Place::Queue(position) => *position,
            Place::Held(wait, _) => {
                let period = match wait {
                    Wait::For => rule.delivery.for_,
                    Wait::Batch => rule.delivery.batch.map(|batch| batch.window),
                };
                return Ok(pending.held_since.zip(period).map_or(0, |(since, period)| clock::add(since, period.0)));
            }
        };
        match self.journal.queue.lock().turn_of(position) {
            Turn::Running => Err("the attempt that is under way"),
            Turn::Paused => Err("a `queue drop`, which has paused its key"),
            Turn::Behind => Err("an earlier event of its key"),
            Turn::Next(NextAttempt::WhenPermitted) => Err("a permission"),
            Turn::Next(NextAttempt::Now) => Err("its turn, or what `kreflex status` names"),
            Turn::Next(NextAttempt::NotBefore(due)) | Turn::Debouncing(due) => Ok(due),
        }
    }

    /// Ends the backoff of the event's key. Returns why not, if that cannot be done.
    pub fn retry_pending(&self, place: &Place) -> Result<Option<&'static str>, Failure> {
        let Place::Queue(Position { key_hash, .. }) = *place else {
            return Ok(Some("`for` or `batch` holds it back; shorten that wait in the rule"));
        };
        let Some(oldest) = self.journal.queue.lock().entries_of(key_hash).next() else { return Ok(None) };
        match self.journal.queue.lock().turn_of(oldest) {
            Turn::Running | Turn::Paused => return Ok(None),
            Turn::Debouncing(_) => return Ok(Some("`debounce` holds it back; shorten that wait in the rule")),
            Turn::Behind | Turn::Next(_) => {}
        }
        if let Some((_, mut progress)) = self.journal.peek(oldest)?.filter(|(_, progress)| !progress.is_fresh) {
            progress.retry.not_before = 0;
            self.store.write(|batch| self.journal.save_progress(oldest, &progress, batch));
        }
        self.journal.queue.lock().retry_now(key_hash);
        self.journal.wake.notify_one();
        Ok(None)
    }

    pub fn pause(&self, key_hash: u64) -> Pause<'_> {
        Pause { runtime: self, key_hash }
    }

    /// Drops the event at `place`, if that is still the one with this id. Returns why not, if that cannot be done.
    pub async fn drop_pending(
        &self,
        place: &Place,
        id: &str,
        pause: &Pause<'_>,
    ) -> Result<Option<&'static str>, Failure> {
        pause.begin().await;
        let pending = self.pending_at(place)?.filter(|pending| pending.entry.dead_letter_id() == id);
        let Some(Pending { entry, progress, .. }) = pending else { return Ok(Some("it is no longer pending")) };
        let rule = self.rule();
        let has_finalizer = rule.as_ref().is_none_or(|rule| rule.finalizer);
        let mut batch = Batch::default();
        match (place, &entry.purpose, entry.event.type_) {
            (Place::Held(Wait::For, _), ..) => {
                // The episode counts as delivered, or the object's next change would begin another.
                let id = episode::id_of(&entry.event);
                for record in episode::delivered(id, &entry) {
                    self.journal.save_record(record, &mut batch);
                }
                self.timers.borrow_mut().cancel(TimerId::episode(id), &mut batch);
            }
            (Place::Held(Wait::Batch, _), ..) => {
                return Ok(Some("it is in an open batch; drop that once it is queued"));
            }
            (_, Purpose::Event, EventType::Deleting) => return Ok(Some(HOLDS_FINALIZER)),
            (_, Purpose::Event, EventType::Left) if has_finalizer => return Ok(Some(HOLDS_FINALIZER)),
            (Place::Queue(position), Purpose::Event, _) => self.journal.remove(*position, &mut batch),
            (Place::Queue(position), Purpose::Requeue { trigger, .. }, _) => {
                self.begin_requeue(&entry.reader(trigger));
                self.journal.remove(*position, &mut batch);
            }
            _ => return Ok(Some("it is the host's own cleanup, without which something would be left behind")),
        }
        self.store.stage(batch);
        self.journal.expect_success();
        let recorder = Recorder::for_entry(&self.observer, rule.as_deref(), &entry, &progress);
        recorder.write_manual(&entry.event, Outcome::Dropped, "by `kreflex queue drop`");
        Ok(None)
    }
}

const HOLDS_FINALIZER: &str = "its object would keep the finalizer for ever; `kreflex release` takes that off";

impl Pending {
    /// Identifies the queue whose attempts may change this event.
    pub fn key_hash(&self, place: &Place) -> u64 {
        match place {
            Place::Queue(position) => position.key_hash,
            Place::Held(..) => hash_key(&self.entry.key),
        }
    }
}
