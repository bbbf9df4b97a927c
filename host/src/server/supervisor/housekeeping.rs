//! Background work that belongs to no running rule.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::rule_set::RuleSet;
use crate::model::failure::Failure;
use crate::pipeline::action;
use crate::pipeline::journal::{Entry, records};
use crate::pipeline::services::Services;
use crate::store::{BufferedStore, StoreError, keys, rule_state};
use crate::util::clock;

const GARBAGE_INTERVAL: Duration = Duration::from_secs(30);
/// Looking for expired rule state reads all of it, so only one round in this many does.
const ROUNDS_PER_EXPIRY: u64 = 20;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

/// Deletes the objects of informers that have ended, and rule state that has expired.
pub async fn collect_garbage(store: &BufferedStore) -> Result<Infallible, StoreError> {
    let mut round = 0;
    loop {
        while let Some((key, _)) = store.page(keys::TRASH, "", 1, false)?.pop() {
            store.clear(&key[keys::TRASH.len()..]).await?;
            store.write(|batch| batch.delete(key));
        }
        if round % ROUNDS_PER_EXPIRY == 0 {
            rule_state::drop_expired(store).await?;
        }
        round += 1;
        tokio::time::sleep(GARBAGE_INTERVAL).await;
    }
}

/// Removes the finalizers of stopped and removed rules from their objects, and retries until that has worked.
pub async fn remove_orphaned_finalizers(services: &Services, rules: &RuleSet) -> Result<Infallible, StoreError> {
    services.binding.confirmed().await;
    let mut failures = 0;
    loop {
        let Some((rule, failure)) = remove_each(services, rules).await? else {
            failures = 0;
            rules.removals.notified().await;
            continue;
        };
        if failures == 0 {
            tracing::warn!(%rule, "cannot release the removed rule's finalizers yet ({failure}); `kreflex release` does it with your own permissions");
        }
        failures += 1;
        tokio::time::sleep(clock::backoff(failures, FIRST_RETRY_DELAY, MAX_RETRY_DELAY)).await;
    }
}

/// Goes through the finalizer records once. Returns the last failure, with its rule's name.
pub async fn remove_each(services: &Services, rules: &RuleSet) -> Result<Option<(Arc<str>, Failure)>, StoreError> {
    let store = &services.store;
    let mut after = String::new();
    let mut last_failure = None;
    while let Some((key, record)) = store.page(keys::FINALIZERS, &after, 1, true)?.pop() {
        let entry = store.decoded(&key, records::decode_entry(&record))?;
        let rule = &entry.event.rule;
        if rules.unstopped(rule).is_some() {
            // The rule still exists, so all of its records are skipped.
            after = format!("{}{}", keys::finalizer(rule, ""), char::MAX);
            continue;
        }
        match remove_one(services, &entry).await {
            Ok(()) => {
                store.write(|batch| match (rules.unstopped(rule), rules.runtime(rule)) {
                    // The rule has come back meanwhile, and its cleanup adds the finalizer again.
                    (Some(runtime), _) => runtime.enqueue_follow_up(entry.clone(), batch),
                    (None, Some(_)) => {
                        batch.delete(key.clone());
                        batch.put(keys::released(rule, entry.parent()), record);
                    }
                    (None, None) => batch.delete(key.clone()),
                });
            }
            Err(failure) => last_failure = Some((rule.clone(), failure)),
        }
        after = key;
    }
    Ok(last_failure)
}

async fn remove_one(services: &Services, entry: &Entry) -> Result<(), Failure> {
    let (Some(object), Some(origin)) = (&entry.event.object, &entry.origin) else { return Ok(()) };
    let Some(current) = services.cluster.look_up(origin, object, &services.redactor).await? else { return Ok(()) };
    services.store.verify_writer().await;
    action::remove_finalizer(&services.cluster, origin, &current, &entry.event.rule).await
}
