//! What ties a rule to an object beyond one event: its finalizer, its children and its timers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::attempt::Attempt;
use super::own::Owner;
use super::reading::Reading;
use crate::k8s::{KindError, Selection};
use crate::model::contract::{EventType, Outcome, Own};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::{Object, finalizer_of};
use crate::pipeline::action;
use crate::pipeline::context::{EventContext, QueryBackend};
use crate::pipeline::journal::{Entry, Purpose};
use crate::rule::{Trigger, Watch};
use crate::store::{Batch, keys};
use crate::util::units::Period;
use crate::util::{clock, digest};

/// How often an object that has left the watch is looked for, while it still has children.
const ABSENT_PARENT: Duration = Duration::from_secs(600);
/// The least that a `requeueAfter` waits, so that it cannot spin.
const SHORTEST_REQUEUE: Duration = Duration::from_millis(100);

impl Attempt<'_> {
    /// Gets the event ready for its triggers, and says whether they are to run.
    pub(super) async fn prepare(&mut self) -> Result<bool, Failure> {
        let untouched = self.progress.actions_done.is_none();
        match self.entry.purpose.clone() {
            Purpose::Farewell => return self.say_farewell().await.map(|()| false),
            Purpose::Recall { trigger, gone, .. } if untouched => {
                self.journal.begin_recall(&self.entry, trigger);
                self.progress.trigger = trigger;
                if !gone && !self.refresh_recalled().await? {
                    self.journal.retain_reads(&self.entry.reader(trigger), |_| false)?;
                    return Ok(false);
                }
            }
            _ => {}
        }
        if self.event().type_ == EventType::Deleting {
            // An earlier event, or a person, may have finished the job.
            let Some(current) =
                self.current_object().await?.filter(|current| current.awaits_finalizer(&self.rule.name))
            else {
                return Ok(false);
            };
            self.replace_object(current);
            if !self.rule.finalizer {
                self.release().await?;
            }
            return Ok(self.rule.finalizer);
        }
        let is_first = untouched && self.progress.trigger == 0 && self.entry.purpose == Purpose::Event;
        if self.rule.finalizer && is_first && !self.event().is_removal() { self.hold_object().await } else { Ok(true) }
    }

    /// The event's object as `source` would show it now, if it still would.
    async fn as_watched_by(&self, watch: &Watch) -> Result<Option<Object>, Failure> {
        let (Some(object), Some(origin)) = (&self.event().object, &self.entry.arrival.origin) else { return Ok(None) };
        let is_its_kind = match self.services.cluster.resolve(watch.api_version(), &watch.kind).await {
            Ok(resource) => resource.same_kind(&origin.resource),
            Err(KindError::Missing { .. } | KindError::Ambiguous(_)) => origin.resource.answers_to(&watch.kind),
            Err(error) => return Err(error.into()),
        };
        if !is_its_kind || !watch.matches_name(object) {
            return Ok(None);
        }
        if let Some(namespace) = object.namespace().filter(|_| !watch.namespace_selector.is_empty()) {
            let named = Selection::all(Resource::assume("v1", "Namespace", false), None).named(namespace);
            if self
                .services
                .list(&Selection { labels: watch.namespace_selector.to_string(), ..named })
                .await?
                .is_empty()
            {
                return Ok(None);
            }
        }
        let named = Selection::all(origin.resource.clone(), object.namespace()).named(&object.name);
        let selection = Selection {
            labels: watch.label_selector.to_string(),
            fields: format!("{},{}", named.fields, String::from(watch.field_selector.clone()))
                .trim_end_matches(',')
                .to_owned(),
            metadata_only: watch.metadata_only,
            secret_data: watch.secret_data,
            ..named
        };
        Ok(self.services.list(&selection).await?.pop().filter(|found| found.uid == object.uid))
    }

    async fn as_its_source_has_it(&self) -> Result<Option<Object>, Failure> {
        match self.rule.watch(&self.event().source) {
            Some(source) => self.as_watched_by(source).await,
            None => Ok(None),
        }
    }

    /// Reads the object again, and says whether the source still has it.
    async fn refresh_recalled(&mut self) -> Result<bool, Failure> {
        if self.event().object.is_none() {
            return Ok(self.rule.source(&self.event().source).is_some());
        }
        let Some(current) = self.as_its_source_has_it().await? else { return Ok(false) };
        if current.awaits_finalizer(&self.rule.name) {
            let event = &mut self.entry.arrival.event;
            (event.type_, event.data) = (EventType::Deleting, Value::Null);
            (self.entry.purpose, self.progress.trigger) = (Purpose::Event, 0);
        }
        self.replace_object(current);
        Ok(true)
    }

    /// Says whether the finalizer is on. If not, no `Deleting` would follow, so no trigger may run.
    async fn hold_object(&mut self) -> Result<bool, Failure> {
        let (Some(object), Some(origin)) = (&self.event().object, &self.entry.arrival.origin) else { return Ok(true) };
        let key = keys::finalizer(&self.rule.name, &object.uid);
        let is_recorded = self.services.store.get(&key)?.is_some();
        if self.services.dry_run || (is_recorded && object.finalizers().contains(&finalizer_of(&self.rule.name))) {
            return Ok(true);
        }
        // The event may be old, and nothing would release an object that is no longer watched.
        let Some(current) = self.as_its_source_has_it().await? else { return Ok(false) };
        if !is_recorded {
            let record = self.entry.farewell().encode(Vec::new());
            self.services.store.wait_until_saved(self.services.store.write(|batch| batch.put(key, record))).await;
        }
        Ok(action::set_finalizer(&self.services.cluster, origin, &current, &self.rule.name, true).await?.is_some())
    }

    pub(super) async fn release(&self) -> Result<(), Failure> {
        let (Some(object), Some(origin)) = (&self.event().object, &self.entry.arrival.origin) else { return Ok(()) };
        if !self.services.dry_run {
            self.services.store.verify_writer().await;
            action::set_finalizer(&self.services.cluster, origin, object, &self.rule.name, false).await?;
        }
        self.services.store.write(|batch| batch.delete(keys::finalizer(&self.rule.name, &object.uid)));
        Ok(())
    }

    /// Undoes the rule's ties to an object, as far as it is gone or is no longer watched.
    async fn say_farewell(&mut self) -> Result<(), Failure> {
        let (store, rule) = (&self.services.store, self.rule.clone());
        let parent = self.entry.parent().to_owned();
        let is_parent = store.get(&keys::parent(&rule.name, &parent))?.is_some();
        let is_held = store.get(&keys::finalizer(&rule.name, &parent))?.is_some();
        let may_live = self.event().type_ != EventType::Deleted && (is_held || is_parent);
        let Some(current) = (if may_live { self.current_object().await? } else { None }) else {
            self.entry.arrival.event.type_ = EventType::Deleted;
            self.journal.retain_reads(&parent, |_| false)?;
            let (reading, scope) = (Reading::new(self.services, self.journal, None), self.scope(None));
            Owner { services: self.services, scope: &scope, reading: &reading, parent: &parent }.prune_all().await?;
            store.write(|batch| {
                batch.delete(keys::finalizer(&rule.name, &parent));
                batch.delete(keys::parent(&rule.name, &parent));
            });
            return Ok(());
        };
        self.replace_object(current);

        let mut is_watched = false;
        for source in rule.watches() {
            is_watched = is_watched || self.as_watched_by(source).await?.is_some();
        }
        if is_held && !(is_watched && rule.finalizer) {
            self.release().await?;
        }
        if !is_watched {
            self.journal.retain_reads(&parent, |_| false)?;
            let timer = is_parent.then(|| (clock::after(ABSENT_PARENT), self.entry.farewell()));
            store.write(|batch| self.journal.set_timer(&parent, usize::MAX, timer, batch));
        }
        Ok(())
    }

    /// What the current trigger reads through. Its reads are dependencies if the rule reconciles.
    pub(super) fn reading(&self) -> Arc<Reading> {
        let depends = self.rule.reconcile && !self.entry.is_gone();
        let dependent: Option<(Entry, usize)> = depends.then(|| (self.entry.clone(), self.progress.trigger));
        Reading::new(self.services, self.journal, dependent)
    }

    pub(super) fn scope(&self, reading: Option<Arc<Reading>>) -> Arc<EventContext> {
        let world: Arc<dyn QueryBackend> = reading.unwrap_or_else(|| Reading::new(self.services, self.journal, None));
        EventContext::new(self.rule.clone(), self.event().clone(), world)
    }

    pub(super) async fn own(&self, scope: &EventContext, reading: &Reading, own: &Own) -> Result<(), Failure> {
        let trigger = self.progress.trigger;
        // By plugin and not by position, so that a new trigger does not inherit another's children and prune them.
        let paths: Vec<_> = self.rule.triggers.iter().take(trigger + 1).map(Trigger::plugin_path).collect();
        let path = paths.last().copied().flatten();
        let occurrence = paths.iter().filter(|other| **other == path).count();
        let set =
            digest::id(&[path.unwrap_or_default(), &occurrence.to_string(), own.set.as_deref().unwrap_or_default()]);
        let parent = self.entry.parent();
        let record = keys::parent(&self.rule.name, parent);
        if self.event().object.is_some() && !own.objects.is_empty() && self.services.store.get(&record)?.is_none() {
            self.services.store.write(|batch| batch.put(record, self.entry.farewell().encode(Vec::new())));
        }
        let pruned = Owner { services: self.services, scope, reading, parent }.sync(&set, own).await?;
        if !pruned.is_empty() {
            let made = reading.made.lock().clone();
            let is_pruned = |read: &crate::pipeline::journal::Read| {
                read.owned && pruned.contains(&(read.namespace.clone(), read.name.clone()))
            };
            self.journal
                .retain_reads(&self.entry.reader(trigger), |read| !is_pruned(read) || made.contains(&read.id()))?;
        }
        Ok(())
    }

    /// Each result replaces or cancels its key's timer.
    pub(super) fn set_timer(&mut self, outcome: &Outcome, batch: &mut Batch) {
        let wait = outcome.requeue_after.as_ref().and_then(|wait| wait.parse::<Period>().ok());
        let trigger = self.progress.trigger;
        let timer = wait
            .map(|Period(wait)| (clock::after(wait.max(SHORTEST_REQUEUE)), self.entry.recalled(trigger, "requeue")));
        self.progress.requeued |= timer.is_some();
        // Another object with the same key must not cancel the timer that a deletion is waiting on.
        let owner = if self.event().type_ == EventType::Deleting { self.entry.parent() } else { &self.entry.key };
        self.journal.set_timer(owner, trigger, timer, batch);
    }
}
