//! A rule's background work other than watches and delivery: schedules, startup events, and what a new version calls for.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::model::data::Data;
use crate::model::event::ResyncReason;
use crate::pipeline::journal::records;
use crate::pipeline::runtime::{RuleRuntime, SecretCheck};
use crate::pipeline::services::Services;
use crate::pipeline::source::{self, EventSink};
use crate::pipeline::waiting;
use crate::rule::{Rule, SourceKind};
use crate::store::{Batch, StoreError, keys, rule_state};
use crate::util::digest;

const SECRET_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const SECRET_RETRY_DELAY: Duration = Duration::from_secs(3);
const IDLE_CACHE_CHECK_INTERVAL: Duration = Duration::from_secs(300);

/// The stored form of the version that last ran, in this process or an earlier one.
#[derive(Serialize, Deserialize)]
struct VersionRecord {
    fingerprint: String,
    /// See [`source::selection_digest`].
    #[serde(rename = "holding")]
    selection: String,
}

pub async fn run(runtime: Arc<RuleRuntime>, services: Arc<Services>) {
    let mut version_changes = runtime.version_changes();
    // A `startup` source gives one event for each process, not one for each version.
    let mut started = HashSet::new();
    loop {
        version_changes.mark_unchanged();
        let Some(rule) = runtime.rule() else {
            let _ = version_changes.changed().await;
            continue;
        };
        // A store that has failed stops the host.
        if adopt_version(&runtime, &rule, &services).await.is_err() {
            return;
        }
        // This also keeps the account's caches for as long as the version runs.
        let services = services.acting_as(rule.account.as_ref());
        let sink: Arc<dyn EventSink> = runtime.clone();
        let mut schedules = Vec::new();
        for source in &rule.sources {
            match &source.kind {
                SourceKind::Schedule(schedule) => {
                    schedules.push(source::run_schedule(&rule.name, source, schedule, sink.clone(), &services.sources));
                }
                SourceKind::Startup => {
                    if started.insert(source.name.clone()) {
                        let event = source::event_without_object(&rule.name, source, &digest::nonce(), Data::default());
                        services.store.write(|batch| sink.clone().enqueue(event, batch));
                    }
                }
                // `Slot::configure_sources` starts watches, and `WebhookIntake` takes webhooks.
                SourceKind::Watch(_) | SourceKind::Webhook(_) => {}
            }
        }
        tokio::select! {
            _ = version_changes.changed() => {}
            Err(_) = try_join_all(schedules) => return,
            Err(_) = maintain(&runtime, &rule, &services) => return,
            never = check_secrets(&runtime, &rule, &services) => match never {},
        }
    }
}

/// Shows in the status if a `secretKeyRef` cannot be used, since a webhook's callers are not told why they are refused.
async fn check_secrets(runtime: &RuleRuntime, rule: &Rule, services: &Services) -> Infallible {
    loop {
        let error = match services.secrets.values(rule.secrets().collect(), None).await {
            Ok(values) => rule.check_secrets(&values).err().map(|error| error.to_string()),
            Err(failure) => Some(failure.message),
        };
        let check = SecretCheck { fingerprint: rule.fingerprint.clone(), error: error.clone() };
        let last = std::mem::replace(&mut *runtime.secret_check.lock(), check).error;
        if let Some(error) = error.as_ref().filter(|_| error != last) {
            tracing::warn!(rule = %rule.name, "{error}");
        }
        if rule.secrets().next().is_none() {
            return std::future::pending().await;
        }
        tokio::time::sleep(if error.is_some() { SECRET_RETRY_DELAY } else { SECRET_CHECK_INTERVAL }).await;
    }
}

async fn maintain(runtime: &RuleRuntime, rule: &Rule, services: &Services) -> Result<Infallible, StoreError> {
    // Informers check which cluster this is when they connect. A rule that has none must check here.
    if rule.watches().next().is_none() {
        services.binding.confirm().await;
    }
    loop {
        // Values expire without being counted, so the count is taken again.
        if let Some(usage) = &runtime.state_usage {
            usage.set(rule_state::size_of(&services.store, &rule.name).await?);
        }
        tokio::time::sleep(IDLE_CACHE_CHECK_INTERVAL).await;
        services.sources.drop_idle_read_caches(&rule.name)?;
    }
}

/// Compares `rule` with the version that last ran, and queues the resyncs and cleanups that the change needs.
async fn adopt_version(runtime: &RuleRuntime, rule: &Rule, services: &Services) -> Result<(), StoreError> {
    let store = &services.store;
    let key = keys::rule_meta(&rule.name, "version");

    let version = VersionRecord { fingerprint: rule.fingerprint.clone(), selection: source::selection_digest(rule) };
    let last = store.get_json::<VersionRecord>(&key)?;
    if let Some(last) = &last {
        if last.fingerprint != version.fingerprint {
            waiting::edits::apply(runtime, rule, services).await?;
        }
        if !rule.reconcile {
            runtime.clear_dependencies().await?;
        } else if last.fingerprint != version.fingerprint {
            services.sources.resync(&rule.name, ResyncReason::Reload);
        }
    }
    // Any object that has the finalizer or owns others may no longer be watched. Its cleanup finds out.
    if last.is_none_or(|last| last.selection != version.selection) {
        let queue_cleanup = |key: &str, record: &[u8], batch: &mut Batch| {
            runtime.enqueue_follow_up(store.decoded(key, records::decode_entry(record))?, batch);
            Ok(())
        };
        for prefix in [keys::finalizer(&rule.name, ""), keys::parent(&rule.name, "")] {
            store.rewrite(&prefix, true, queue_cleanup).await?;
        }
    }
    // The finalizers that were released while the rule was away are added again by a cleanup.
    let take_back = |key: &str, record: &[u8], batch: &mut Batch| {
        let cleanup = store.decoded(key, records::decode_entry(record))?;
        batch.delete(key.to_owned());
        batch.put(keys::finalizer(&rule.name, cleanup.parent()), record.to_vec());
        runtime.enqueue_follow_up(cleanup, batch);
        Ok(())
    };
    store.rewrite(&keys::released(&rule.name, ""), true, take_back).await?;
    store.write(|batch| batch.put_json(key, &version));
    Ok(())
}
