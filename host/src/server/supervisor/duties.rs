//! What a rule needs done as its versions come and go, apart from its watches and deliveries.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Host;
use crate::model::failure::Failure;
use crate::pipeline::delivery::Services;
use crate::pipeline::journal::{Entry, Journal};
use crate::pipeline::source::{ClusterBinding, EventSink, SourceEvent, Sources};
use crate::pipeline::{action, source};
use crate::rule::{Rule, SourceKind};
use crate::store::{Batch, StoreError, keys};
use crate::util::{clock, digest};

const VIEW_CHECK: Duration = Duration::from_secs(300);

/// The version that last ran, in this process or an earlier one.
#[derive(Serialize, Deserialize)]
struct Version {
    fingerprint: String,
    /// A digest of what decides which objects it hears of and holds.
    holding: String,
}

/// Ends only if the store fails.
pub async fn attend(
    journal: Arc<Journal>,
    sources: Arc<Sources>,
    binding: Arc<ClusterBinding>,
) -> Result<(), StoreError> {
    let mut versions = journal.versions.subscribe();
    let mut started = HashSet::new();
    loop {
        versions.mark_unchanged();
        let Some(rule) = journal.rule() else {
            let _ = versions.changed().await;
            continue;
        };
        take_over(&journal, &rule, &sources).await?;
        let sink: Arc<dyn EventSink> = journal.clone();
        let mut schedules = Vec::new();
        for signal in &rule.sources {
            match &signal.kind {
                SourceKind::Schedule(schedule) => {
                    schedules.push(source::run_schedule(&rule.name, signal, schedule, sink.clone(), &journal.store))
                }
                SourceKind::Startup if started.insert(signal.name.clone()) => {
                    let arrival = source::event_without_object(&rule.name, signal, &digest::nonce(), Value::Null);
                    journal.store.write(|batch| sink.clone().enqueue(arrival, batch));
                }
                SourceKind::Startup | SourceKind::Webhook(_) | SourceKind::Watch(_) => {}
            }
        }
        let upkeep = async {
            // A rule with a watch has that check which cluster this is.
            if rule.watches().next().is_none() {
                binding.confirm().await;
            }
            loop {
                tokio::time::sleep(VIEW_CHECK).await;
                if let Err(error) = sources.drop_read_caches(&rule.name, false) {
                    return error;
                }
            }
        };
        tokio::select! {
            _ = versions.changed() => {}
            Err(error) = try_join_all(schedules) => return Err(error),
            error = upkeep => return Err(error),
        }
    }
}

async fn take_over(journal: &Arc<Journal>, rule: &Rule, sources: &Sources) -> Result<(), StoreError> {
    let (store, key) = (&journal.store, keys::rule_meta(&rule.name, "version"));
    let watches: Vec<_> = rule.watches().collect();
    let version = Version {
        fingerprint: rule.fingerprint.clone(),
        holding: digest::id(&[&json!([rule.finalizer, watches]).to_string()]),
    };
    let last = store.get_json::<Version>(&key)?;
    if let Some(last) = &last {
        if rule.reconcile && last.fingerprint != version.fingerprint {
            sources.resync(&rule.name);
        }
        if !rule.reconcile {
            journal.forget_all_reads().await?;
        }
    }
    if last.is_none_or(|last| last.holding != version.holding) {
        for tied in [keys::finalizer(&rule.name, ""), keys::parent(&rule.name, "")] {
            let review = |key: &str, record: &[u8], batch: &mut Batch| {
                journal.recall(store.decoded(key, Entry::decode(record))?, batch);
                Ok(())
            };
            store.rewrite(&tied, true, review).await?;
        }
    }
    store.write(|batch| batch.put_json(key, &version));
    Ok(())
}

impl Host {
    /// Takes the finalizers of removed rules off their objects, and keeps at it until that has worked.
    pub(super) async fn release_for_removed_rules(&self) -> Result<(), StoreError> {
        let mut failures = 0;
        self.binding.confirmed().await;
        loop {
            let Some((rule, failure)) = self.release_orphans().await? else {
                failures = 0;
                self.removals.notified().await;
                continue;
            };
            if failures == 0 {
                tracing::warn!(%rule, "cannot release the removed rule's finalizers yet ({failure}); `kreflex release` does it with your own rights");
            }
            failures += 1;
            tokio::time::sleep(clock::backoff(failures, Duration::from_secs(1), Duration::from_secs(300))).await;
        }
    }

    /// Gives the last failure, with its rule.
    async fn release_orphans(&self) -> Result<Option<(String, Failure)>, StoreError> {
        let Services { store, cluster, redactor, .. } = &*self.services;
        let (mut after, mut failed) = (String::new(), None);
        while let Some((key, record)) = store.page(keys::FINALIZERS, &after, 1, true)?.pop() {
            let SourceEvent { event, origin, .. } = store.decoded(&key, Entry::decode(&record))?.arrival;
            if self.rule_runtime(&event.rule).is_some() {
                after = format!("{}{}", keys::finalizer(&event.rule, ""), char::MAX);
                continue;
            }
            let released = async {
                let (Some(object), Some(origin)) = (&event.object, &origin) else { return Ok(()) };
                match cluster.look_up(origin, object, redactor).await? {
                    Some(current) => {
                        store.verify_writer().await;
                        action::set_finalizer(cluster, origin, &current, &event.rule, false).await.map(drop)
                    }
                    None => Ok(()),
                }
            };
            match released.await {
                Ok(()) => _ = store.write(|batch| batch.delete(key.clone())),
                Err(failure) => failed = Some((event.rule.to_string(), failure)),
            }
            after = key;
        }
        Ok(failed)
    }
}
