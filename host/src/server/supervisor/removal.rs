//! Deletes what a removed rule has stored.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;

use super::slot::RuleRecord;
use crate::pipeline::journal::Journal;
use crate::pipeline::source;
use crate::pipeline::thread::PipelineThread;
use crate::store::{BufferedStore, StoreError, keys};

/// Deletes all of a rule's records but its dead letters, inventories and finalizer records, and the identities of its
/// triggers if any of those refer to them. Pending events become dead letters. Returns the number of dead letters.
pub(super) async fn delete_state(
    store: &BufferedStore,
    rule: &str,
    journal: &Arc<Journal>,
) -> Result<usize, StoreError> {
    journal.drain().await?;
    delete_records(store, rule, journal.dead_letters() > 0).await?;
    Ok(journal.dead_letters())
}

pub(super) async fn delete_records(
    store: &BufferedStore,
    rule: &str,
    has_dead_letters: bool,
) -> Result<(), StoreError> {
    for prefix in [
        keys::source(rule, ""),
        keys::subscriptions(rule),
        keys::handovers(rule),
        keys::rule_meta(rule, ""),
        keys::rule_state(rule, ""),
        keys::rule_state(&keys::webhook_ids_of(rule), ""),
    ] {
        store.clear(&prefix).await?;
    }
    if !has_dead_letters && store.page(&keys::children(rule), "", 1, false)?.is_empty() {
        store.write(|batch| batch.delete(keys::triggers(rule)));
    }
    if store.page(&keys::finalizer(rule, ""), "", 1, false)?.is_empty() {
        store.write(|batch| batch.delete(keys::account(rule)));
    }
    store.write(|batch| batch.delete(keys::rule(rule)));
    Ok(())
}

/// Deletes a rule's pending events and dead letters. Its journal is of no more use afterwards.
pub(super) async fn discard_events(store: &BufferedStore, rule: &str) -> Result<(), StoreError> {
    for prefix in keys::events(rule) {
        store.clear(&prefix).await?;
    }
    Ok(())
}

/// Forgets a removed rule in a store that no host has open. Returns the number of its dead letters.
pub async fn forget_in(store: &Arc<BufferedStore>, rule: &str) -> anyhow::Result<usize> {
    let mut record: RuleRecord = store.get_json(&keys::rule(rule))?.with_context(|| no_state(rule))?;
    let file = Path::new(&record.file);
    anyhow::ensure!(
        record.vanished.is_some() || (file.is_absolute() && file.try_exists().is_ok_and(|exists| !exists)),
        "the rule `{rule}` was loaded when the host last ran; remove it, and let the host see that"
    );
    // If this is interrupted, the next host finishes it.
    record.vanished = Some(0);
    store.write(|batch| batch.put_json(keys::rule(rule), &record));

    let mut own = BTreeSet::new();
    let mut of_others = BTreeSet::new();
    for prefix in [keys::SUBSCRIPTIONS, keys::RULE_META] {
        let collect = |key: &str, _: &[u8], _: &mut _| {
            let informers = if keys::rule_of(key).as_deref() == Some(rule) { &mut own } else { &mut of_others };
            informers.extend(keys::informer_of(key).map(str::to_owned));
            Ok(())
        };
        store.rewrite(prefix, false, collect).await?;
    }
    let journal = Journal::open(rule.into(), store.clone(), &PipelineThread::current())?;
    let dead_letters = delete_state(store, rule, &journal).await?;
    for informer in own.difference(&of_others) {
        source::delete_informer(store, informer).await?;
    }
    Ok(dead_letters)
}

pub fn no_state(rule: &str) -> String {
    format!("no state is kept for a rule `{rule}`; `kreflex status` lists the removed rules")
}
