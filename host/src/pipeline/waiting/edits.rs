//! Brings a rule's waits in line with a new version of it.

use super::{Seen, batch, episode};
use crate::pipeline::journal::{Entry, Progress, records};
use crate::pipeline::outdated;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::timers::TimerId;
use crate::rule::Rule;
use crate::store::{Batch, StoreError, keys};

/// Each wait's timer fires at once, and its entry then decides by the new version.
pub async fn apply(runtime: &RuleRuntime, rule: &Rule, services: &Services) -> Result<(), StoreError> {
    let store = &services.store;
    let prefix = |prefix| keys::rule_meta(&rule.name, prefix);
    let number_in =
        |key: &str| store.decoded(key, key.rsplit('/').next().and_then(|id| u64::from_str_radix(id, 16).ok()));
    // An episode's id has its source's name, which the edit may have changed.
    let updated = |mut entry: Entry| {
        outdated::update(&mut entry, &mut Progress::new(true), rule, services);
        entry
    };
    let end = |id, batch: &mut Batch| episode::ended(id).map(|record| runtime.journal.save_record(record, batch));

    let update_waiting = |key: &str, record: &[u8], batch: &mut Batch| {
        let (id, mut timers) = (number_in(key)?, runtime.timers.borrow_mut());
        let Some((since, entry)) = episode::decode(record) else { return Ok(()) };
        let entry = updated(entry);
        let new_id = episode::id_of(&entry.event);
        if new_id != id {
            end(id, batch);
            timers.cancel(TimerId::episode(id), batch);
            runtime.journal.save_record(episode::waiting(new_id, since, &entry), batch);
        }
        timers.set(TimerId::episode(new_id), 0, &episode::due(new_id, &entry), batch);
        Ok(())
    };
    store.rewrite(&prefix(episode::WAITING), true, update_waiting).await?;

    let update_delivered = |key: &str, record: &[u8], batch: &mut Batch| {
        let id = number_in(key)?;
        // No event says that an edit has taken an object out of the watch.
        let entry = records::decode_entry(record).map(updated).filter(|entry| {
            let watched = rule.watch(&entry.event.source).zip(entry.event.object.as_ref());
            rule.delivery.for_.is_some()
                && watched
                    .is_some_and(|(watch, object)| watch.matches_name(object) && watch.label_selector.matches(object))
        });
        let new_id = entry.as_ref().map(|entry| episode::id_of(&entry.event));
        if new_id != Some(id) {
            end(id, batch);
            for record in new_id.zip(entry).into_iter().flat_map(|(id, entry)| episode::delivered(id, &entry)) {
                runtime.journal.save_record(record, batch);
            }
        }
        Ok(())
    };
    store.rewrite(&prefix(episode::DELIVERED), true, update_delivered).await?;

    let update_batch = |key: &str, _: &[u8], batch: &mut Batch| {
        runtime.timers.borrow_mut().fire_now(TimerId::batch(number_in(key)?), batch)
    };
    store.rewrite(&prefix(batch::OPEN), false, update_batch).await?;

    if rule.delivery.dedupe.is_none() {
        *runtime.seen.borrow_mut() = Seen::default();
        store.clear(&prefix(Seen::PREFIX)).await?;
    }
    runtime.journal.wake.notify_one();
    Ok(())
}
