//! Takes events from a rule's sources into its journal.
//!
//! This runs inside an informer, and never waits. Most events stop at a filter here, and are not stored.
//! If a filter cannot answer at once, the event is queued unfiltered, and delivery runs the filters.

use std::sync::Arc;

use super::filter::{self, Verdict};
use super::history::Recorder;
use super::journal::{Entry, Progress, Purpose, hash_key, records};
use super::key::{Assigned, UNKEYED};
use super::observer::{PipelineObserver, Stage};
use super::runtime::RuleRuntime;
use super::source::{Change, EventSink, SourceEvent};
use super::timers::TimerId;
use super::waiting::episode;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::rule::Rule;
use crate::store::{Batch, keys};

impl EventSink for RuleRuntime {
    fn enqueue(self: Arc<Self>, source_event: SourceEvent, batch: &mut Batch) {
        filter_and_enqueue(&self, source_event, None, batch);
    }

    fn enqueue_edit(self: Arc<Self>, source_event: SourceEvent, edit: &Change, batch: &mut Batch) {
        filter_and_enqueue(&self, source_event, Some(edit), batch);
    }

    fn enqueue_for_finalizer(self: Arc<Self>, source_event: SourceEvent, batch: &mut Batch) {
        let entry = keyed_entry(&self, source_event);
        self.enqueue_follow_up(Entry { purpose: Purpose::Finalizer, ..entry }, batch);
    }

    fn on_object_gone(self: Arc<Self>, source_event: SourceEvent, batch: &mut Batch) {
        let may_have_episode = match self.rule() {
            Some(rule) => rule.delivery.for_.is_some(),
            None => episode::exists(&*self.journal, episode::id_of(&source_event.event)),
        };
        if may_have_episode {
            end_episode(&self, &Entry::new(source_event.clone(), self.epoch.get()), batch);
        }
        let version = self.version.read();
        let shares_timers = version.key.is_some();
        let needs_cleanup = version.needs_cleanup;
        drop(version);
        if !shares_timers && !needs_cleanup {
            return;
        }
        let entry = keyed_entry(&self, source_event);
        if shares_timers && let Some(rule) = self.rule() {
            for trigger in &rule.triggers {
                self.timers.borrow_mut().remove_share(
                    TimerId::requeue(&entry.key, trigger.id()),
                    entry.parent(),
                    batch,
                );
            }
        }
        if needs_cleanup {
            self.enqueue_follow_up(whole_if_unkeyed(entry.cleanup(), &entry), batch);
        }
    }

    fn on_cache_invalid(self: Arc<Self>, informer: &str, batch: &mut Batch) {
        let readers = self.dependencies.borrow_mut().all_readers_of(informer);
        // After an error the store saves nothing more, and the host stops.
        let _ = self.requeue(readers, None, batch);
    }

    fn on_cache_change(self: Arc<Self>, informer: &str, change: &Change, batch: &mut Batch) {
        // After an error the store saves nothing more, and the host stops.
        let _ = self.requeue_readers(informer, change, batch);
        if (!change.present || change.object.awaits_finalizer(&self.name))
            && self.version.read().needs_cleanup
            && let Ok(Some(record)) = self.store.get(&keys::followed(&self.name, &change.object.uid))
            && let Some(cleanup) = records::decode_entry(&record)
        {
            self.enqueue_follow_up(cleanup, batch);
        }
    }

    fn is_pending(&self, event: &Event) -> bool {
        self.journal.is_pending(&self.key_without_waiting(event).key, self.rule().as_deref())
    }

    fn is_within_share(&self) -> bool {
        self.journal.is_within_share()
    }

    fn takes_more(&self) -> bool {
        self.journal.takes_more()
    }

    fn depends_on(&self, informer: &str) -> bool {
        let follows_any =
            || self.store.page(&keys::followed(&self.name, ""), "", 1, false).is_ok_and(|page| !page.is_empty());
        self.dependencies.borrow_mut().uses_informer(informer) || follows_any()
    }
}

fn keyed_entry(runtime: &RuleRuntime, source_event: SourceEvent) -> Entry {
    Entry { key: runtime.key_without_waiting(&source_event.event).key, ..Entry::new(source_event, runtime.epoch.get()) }
}

/// With an `edit`, the event lacks its old object, which is read from the store only if something needs it.
fn filter_and_enqueue(runtime: &RuleRuntime, source_event: SourceEvent, edit: Option<&Change>, batch: &mut Batch) {
    let mut entry = Entry::new(source_event, runtime.epoch.get());
    let rule = rule_for(runtime, &entry);
    let observer = &Recorder::new(&runtime.observer, rule.as_deref());
    if let Some(edit) = edit
        && (observer.needs_old_objects()
            || rule.as_ref().is_some_and(|rule| filter::reads_old_object(rule, &entry.event)))
    {
        entry.event.old_object = edit.old().cloned();
    }
    observer.reached(&entry.event, Stage::Received);

    let mut is_filtered = false;
    if let Some(rule) = &rule
        && entry.pending_removal.is_none()
    {
        match filter::run_without_waiting(rule, &entry.event, observer) {
            Some(Verdict::StoppedBy(filter)) => {
                filter::report_stopped(&entry.event, filter, observer);
                if rule.delivery.for_.is_some() {
                    end_episode(runtime, &entry, batch);
                }
                return;
            }
            Some(Verdict::Pass) => is_filtered = true,
            None => {}
        }
    }
    if let Some(edit) = edit {
        entry.event.old_object = edit.old().cloned();
    }

    let Assigned { key, has_failed } = runtime.key_without_waiting(&entry.event);
    entry.key = key;
    is_filtered &= !has_failed;

    let journal = &runtime.journal;
    let is_resync = entry.event.type_ == EventType::Resync;
    let shares_key = is_resync && runtime.version.read().key.is_some();
    let has_waiting_resync = if shares_key {
        runtime.resyncs.borrow_mut().covers(&entry, journal)
    } else {
        is_resync && journal.queue.lock().has_waiting_resync(hash_key(&entry.key))
    };
    if has_waiting_resync {
        return observer.reached(&entry.event, Stage::Merged);
    }
    if is_filtered {
        observer.reached(&entry.event, Stage::Passed);
    }
    entry.queued_while_unloaded = rule.is_none();
    let position = journal.append(&entry, &Progress::new(is_filtered), batch);
    if shares_key {
        runtime.resyncs.borrow_mut().insert(&entry, position, journal);
    }
}

/// Queues the end of the object's episode, if it has one or a pending event may begin one.
fn end_episode(runtime: &RuleRuntime, entry: &Entry, batch: &mut Batch) {
    if entry.event.object.is_none() {
        return;
    }
    let key = runtime.key_without_waiting(&entry.event).key;
    let may_have_one = key == UNKEYED
        || runtime.journal.has_entries_of(&key)
        || episode::exists(&*runtime.journal, episode::id_of(&entry.event));
    if may_have_one {
        runtime.enqueue_follow_up(whole_if_unkeyed(Entry { key, ..episode::ending(entry) }, entry), batch);
    }
}

/// A follow-up has only its object's metadata, but a key that has yet to be evaluated may depend on more.
fn whole_if_unkeyed(mut follow_up: Entry, original: &Entry) -> Entry {
    if follow_up.key == UNKEYED {
        follow_up.event.object.clone_from(&original.event.object);
    }
    follow_up
}

/// Returns the version whose source gave the event, if that version runs.
fn rule_for(runtime: &RuleRuntime, entry: &Entry) -> Option<Arc<Rule>> {
    let version = runtime.version.read();
    let is_from_watch = entry.origin.is_some();
    if is_from_watch && version.has_outdated_sources {
        return None;
    }
    version.rule.clone().filter(|rule| !entry.has_refused_source(rule))
}
