//! Gives a shard's host its own rules, and keeps the catalog true about which those are.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Replica;
use crate::model::names::Shard;
use crate::rule::Scan;
use crate::server::reload;
use crate::server::reload::RuleSources;
use crate::server::replica::Catalog;
use crate::server::supervisor::{Host, Loader};
use crate::store::nats::{Nats, NatsError};

const RETRY: Duration = Duration::from_millis(500);

type Labels = BTreeMap<String, Shard>;

pub async fn supply(
    replica: &Replica,
    nats: &Nats,
    origins: &RuleSources,
    shard: &Shard,
    host: &Host,
    scans: mpsc::Sender<Scan>,
) -> anyhow::Result<Infallible> {
    let place = async |labels: &Labels| loop {
        let change = |catalog: &mut Catalog| {
            settle(catalog, shard, labels, host.rule_names());
            Ok(())
        };
        match Catalog::update(nats, change).await {
            Err(NatsError::Away(_)) => tokio::time::sleep(RETRY).await,
            placed => break placed.inspect(|catalog| replica.note_catalog(catalog.clone())),
        }
    };
    let (mut loads, mut catalogs) = (host.load_changes(), replica.catalog.subscribe());
    let (mut scan, mut later) = reload::watch_all(origins.clone())?;
    loop {
        let labels = scan.shards.clone();
        let ours = rules_in(&place(&labels).await?, shard, &labels);
        scan.keep(|rule| ours.contains(rule));
        scan.warnings.extend(labels.iter().filter(|(rule, label)| ours.contains(*rule) && *label != shard).map(|(rule, label)| {
            format!(
                "the rule `{rule}` goes on running in the shard {shard}, which has its state; to move it to {label}, stop the replicas and run `kreflex state export` and `kreflex state import --replace`"
            )
        }));
        // This fails only while the host stops.
        let _ = scans.send(scan).await;
        scan = loop {
            tokio::select! {
                Some(next) = later.recv() => break next,
                _ = loads.changed() => replica.load_changes.send_replace(()),
                _ = catalogs.changed() => {}
            }
            // A removed rule leaves the catalog, and one that another shard let go may now be ours.
            let known = catalogs.borrow_and_update().clone();
            let mut settled = known.clone();
            settle(&mut settled, shard, &labels, host.rule_names());
            if (settled != known || rules_in(&known, shard, &labels) != ours)
                && rules_in(&place(&labels).await?, shard, &labels) != ours
            {
                let first;
                (first, later) = reload::watch_all(origins.clone())?;
                break first;
            }
        };
    }
}

/// `saved` are the rules that the shard has state for.
fn settle(catalog: &mut Catalog, shard: &Shard, labels: &Labels, saved: BTreeSet<String>) {
    catalog.shards.insert(shard.clone());
    catalog.rules.retain(|rule, place| place != shard || labels.contains_key(rule) || saved.contains(rule));
    let labelled = labels.iter().filter(|(_, label)| *label == shard).map(|(rule, _)| rule.clone());
    for rule in labelled.chain(saved) {
        catalog.rules.entry(rule).or_insert_with(|| shard.clone());
    }
}

fn rules_in(catalog: &Catalog, shard: &Shard, labels: &Labels) -> BTreeSet<String> {
    labels.keys().filter(|rule| catalog.rules.get(*rule) == Some(shard)).cloned().collect()
}
