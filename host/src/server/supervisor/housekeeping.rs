//! Background work that belongs to no running rule.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::rule_set::RuleSet;
use crate::k8s::NamespaceState;
use crate::model::failure::Failure;
use crate::model::names::{RuleAccount, tenant_of};
use crate::pipeline::action;
use crate::pipeline::journal::{Entry, records};
use crate::pipeline::services::Services;
use crate::store::{BufferedStore, StoreError, keys, rule_state};
use crate::util::clock;

const GARBAGE_INTERVAL: Duration = Duration::from_secs(30);
/// Looking for expired rule state reads all of it, so only one round in this many does.
const ROUNDS_PER_EXPIRY: u64 = 20;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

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
pub async fn remove_orphaned_finalizers(services: &Arc<Services>, rules: &RuleSet) -> Result<Infallible, StoreError> {
    let mut rounds = 0;
    loop {
        let failures = remove_each(services, rules).await?;
        rounds = if failures.is_empty() { 0 } else { rounds + 1 };
        let earlier = std::mem::replace(&mut rules.lock().release_failures, failures.clone());
        for (rule, failure) in failures.iter().filter(|(rule, _)| !earlier.contains_key(*rule)) {
            tracing::warn!(%rule, "cannot release the removed rule's finalizers yet ({failure}); `kreflex release` does it with your own permissions");
        }
        rules.load_changes.send_replace(());
        tokio::select! {
            () = rules.removals.notified() => {}
            () = tokio::time::sleep(clock::backoff(rounds.max(1), FIRST_RETRY_DELAY, MAX_RETRY_DELAY)), if rounds > 0 => {}
        }
    }
}

/// Goes through the finalizer records once. Returns the last failure of each rule that has any.
pub async fn remove_each(host: &Arc<Services>, rules: &RuleSet) -> Result<BTreeMap<Arc<str>, Failure>, StoreError> {
    let store = &host.store;
    let mut after = String::new();
    let mut failures = BTreeMap::<Arc<str>, Failure>::new();
    let mut accounts = HashMap::<Option<RuleAccount>, _>::new();
    while let Some((key, record)) = store.page(keys::FINALIZERS, &after, 1, true)?.pop() {
        let entry = store.decoded(&key, records::decode_entry(&record))?;
        let rule = &entry.event.rule;
        if rules.unstopped(rule).is_some() {
            // The rule still exists, so all of its records are skipped.
            after = format!("{}{}", keys::finalizer(rule, ""), char::MAX);
            continue;
        }
        // No running rule may be left to check which cluster this is.
        host.binding.confirm().await;
        // A tenant never acts as the host, even if the record has been lost.
        let account = store.get_json(&keys::account(rule))?.or(tenant_of(rule).map(RuleAccount::default_of));
        let services = accounts.entry(account).or_insert_with_key(|account| host.acting_as(account.as_ref()));
        match remove_one(services, host, &entry).await {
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
            Err(failure) => drop(failures.insert(rule.clone(), failure)),
        }
        after = key;
    }
    Ok(failures)
}

/// `services` act as the rule.
async fn remove_one(services: &Services, host: &Services, entry: &Entry) -> Result<(), Failure> {
    let (Some(object), Some(origin)) = (&entry.event.object, &entry.origin) else { return Ok(()) };
    let current = match services.cluster.look_up(origin, object, &services.redactor).await {
        // The rule's account may have gone with the namespace, and cannot tell.
        Err(failure) if host.cluster.namespace_state(failure.forbidden_in.as_deref()).await == NamespaceState::Gone => {
            None
        }
        current => current?,
    };
    let Some(current) = current else { return Ok(()) };
    services.store.verify_writer().await;
    action::remove_finalizer(&services.cluster, origin, &current, &entry.event.rule).await
}
