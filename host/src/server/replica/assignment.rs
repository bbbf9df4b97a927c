//! Assigns rules to a shard in the catalog, and sends the shard's host only those rules.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc;

use super::rules::ShardLabels;
use super::{Catalog, Replica};
use crate::model::names::Shard;
use crate::rule::Scan;
use crate::server::reload::{self, RuleSources, Scans};
use crate::server::supervisor::{Host, Loader};
use crate::store::nats::{Nats, NatsError};

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Sends `host` a scan whenever the rules or their assignment to `shard` change.
pub async fn send_rules(
    replica: &Replica,
    nats: &Nats,
    sources: &RuleSources,
    shard: &Shard,
    host: &Host,
    sender: mpsc::Sender<Scan>,
) -> anyhow::Result<Infallible> {
    let mut load_changes = host.load_changes();
    let mut catalogs = replica.connection.watch_catalog();
    let Scans { first: mut scan, mut later } = reload::watch_all(sources.clone())?;
    loop {
        let labels = scan.shards.clone();
        let assigned = save_assignment(replica, nats, shard, host, &labels).await?;
        scan.retain_rules(|rule| assigned.contains(rule));
        for (rule, label) in &labels {
            if assigned.contains(rule) && label != shard {
                scan.warnings.push(format!(
                    "the rule `{rule}` goes on running in the shard {shard}, which has its state; to move it to {label}, stop the replicas and run `kreflex state export` and `kreflex state import --replace`"
                ));
            }
        }
        // Sending fails only while the host is stopping.
        let _ = sender.send(scan).await;
        scan = loop {
            tokio::select! {
                Some(next) = later.recv() => break next,
                _ = load_changes.changed() => replica.rules.notify_load_change(),
                _ = catalogs.changed() => {}
            }
            // A removed rule leaves the catalog, and a rule that another shard dropped may now belong here.
            let cached = catalogs.borrow_and_update().clone();
            let mut wanted = cached.clone();
            assign(&mut wanted, shard, &labels, host.rule_names());
            let may_have_changed = wanted != cached || assigned_rules(&cached, shard, &labels) != assigned;
            if may_have_changed && save_assignment(replica, nats, shard, host, &labels).await? != assigned {
                // The last scan went to the host, so the new assignment needs a new scan.
                let scans = reload::watch_all(sources.clone())?;
                later = scans.later;
                break scans.first;
            }
        };
    }
}

/// Updates the catalog, retrying through outages. Returns the rules in `labels` that belong to `shard`.
async fn save_assignment(
    replica: &Replica,
    nats: &Nats,
    shard: &Shard,
    host: &Host,
    labels: &ShardLabels,
) -> Result<BTreeSet<String>, NatsError> {
    loop {
        let change = |catalog: &mut Catalog| {
            assign(catalog, shard, labels, host.rule_names());
            Ok(())
        };
        match Catalog::update(nats, change).await {
            Ok(catalog) => {
                let assigned = assigned_rules(&catalog, shard, labels);
                replica.connection.set_catalog(catalog);
                return Ok(assigned);
            }
            Err(NatsError::Unavailable(_)) => tokio::time::sleep(RETRY_DELAY).await,
            Err(error) => return Err(error),
        }
    }
}

/// Gives `shard` the unassigned rules that are labelled for it or have state in it, and takes away
/// its rules that neither exist nor have state.
fn assign(catalog: &mut Catalog, shard: &Shard, labels: &ShardLabels, with_state: BTreeSet<String>) {
    catalog.shards.insert(shard.clone());
    catalog.rules.retain(|rule, assigned| assigned != shard || labels.contains_key(rule) || with_state.contains(rule));
    let labelled = labels.iter().filter(|(_, label)| *label == shard).map(|(rule, _)| rule.clone());
    for rule in labelled.chain(with_state) {
        catalog.rules.entry(rule).or_insert_with(|| shard.clone());
    }
}

fn assigned_rules(catalog: &Catalog, shard: &Shard, labels: &ShardLabels) -> BTreeSet<String> {
    labels.keys().filter(|rule| catalog.rules.get(*rule) == Some(shard)).cloned().collect()
}
