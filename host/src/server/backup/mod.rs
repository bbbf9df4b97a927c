//! Exports all saved state to a file and imports it, for backups and for moves between stores or shards.

mod file;
mod plan;

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use tempfile::TempDir;

use self::plan::Plan;
use crate::model::names::Shard;
use crate::server::replica::Catalog;
use crate::server::replica::tunnel::{self, Target};
use crate::server::state_location::StateLocation;
use crate::store::bulk::{BatchWriter, MAX_ATTEMPTS, RETRY_DELAY, for_each_record};
use crate::store::jetstream::{JetStream, WriterClaim};
use crate::store::nats::{Nats, Stream};
use crate::store::{self, HALF_IMPORTED, Scratch, Sqlite, Store, StoreError, jetstream, keys};

/// How long an import waits for a running replica to respond.
const REPLICA_PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const NOT_EMPTY: &str = "there is state there already; add --replace to delete it, or import somewhere else";

/// Writes a consistent snapshot of each shard to `output`, in the format that the state has. Returns the number of rules.
pub async fn export(location: &StateLocation, output: impl Write) -> anyhow::Result<usize> {
    match location {
        StateLocation::Directory(directory) => {
            let store = Sqlite::open_snapshot(directory)?;
            ensure!(store.get(keys::IMPORTING)?.is_none(), HALF_IMPORTED);
            let mut writer = file::Writer::new(output, store::format_of(&store)?)?;
            writer.write_shard(&Shard::default(), &store)?;
            writer.finish()
        }
        StateLocation::Nats(location) => {
            let nats = location.connect().await?;
            let catalog = Catalog::read(&nats).await?;
            let scratch = Scratch::new()?;
            catalog.check_not_importing().map_err(anyhow::Error::msg)?;
            ensure!(
                !catalog.shards.is_empty(),
                "there is no state there; give the --instance-id that the replicas run with"
            );
            let mut writer = file::Writer::new(output, catalog.format())?;
            for shard in &catalog.shards {
                let (copy, _directory) = download_shard(&nats, shard, &scratch).await?;
                writer.write_shard(shard, &copy)?;
            }
            writer.finish()
        }
    }
}

/// Replays a shard's log into a temporary store.
async fn download_shard(nats: &Nats, shard: &Shard, scratch: &Scratch) -> anyhow::Result<(Sqlite, TempDir)> {
    let mut attempts = 1;
    loop {
        let (copy, directory) = scratch.store()?;
        match jetstream::replay(&Stream::log(nats, shard), None, &copy).await {
            Ok(_) => return Ok((copy, directory)),
            Err(StoreError::Unavailable(_)) if attempts < MAX_ATTEMPTS => tokio::time::sleep(RETRY_DELAY).await,
            Err(error) => return Err(error.into()),
        }
        attempts += 1;
    }
}

/// Imports an export, and returns the number of rules. Nothing changes until the whole input has been
/// read and verified, and no host starts on the state of an import that was interrupted.
pub async fn import(input: impl Read, location: &StateLocation, replace: bool) -> anyhow::Result<usize> {
    let scratch = Scratch::new()?;
    let read_plan = || {
        let (sources, directories): (Vec<_>, Vec<_>) = file::read(input, &scratch)?.into_iter().unzip();
        // The shards of one export can be in different formats, and the plan may merge them.
        for source in &sources {
            store::migrate(source)?;
        }
        anyhow::Ok((Plan::new(sources, location.is_nats())?, directories))
    };
    match location {
        StateLocation::Directory(directory) => {
            let (plan, _directories) = read_plan()?;
            import_into_directory(&plan, directory, replace)?;
            Ok(plan.rules.len())
        }
        StateLocation::Nats(location) => {
            // A wrong address is reported before the input, which may be a pipe, is used up.
            let nats = location.connect().await?;
            let (plan, _directories) = read_plan()?;
            import_into_nats(&plan, &nats, replace, &scratch).await?;
            Ok(plan.rules.len())
        }
    }
}

fn import_into_directory(plan: &Plan, directory: &Path, replace: bool) -> anyhow::Result<()> {
    let store = Sqlite::open(directory)?;
    ensure!(replace || store.scan("", &char::MAX.to_string(), 1, false)?.is_empty(), NOT_EMPTY);
    store.commit(&[(keys::IMPORTING.to_owned(), Some(Bytes::new()))].into())?;
    let mut writer = BatchWriter::new(&store);
    for_each_record(&store, "", |key, _| if key == keys::IMPORTING { Ok(()) } else { writer.delete(key) })?;
    for shard_plan in plan.by_shard().values() {
        shard_plan.copy(&mut writer)?;
    }
    writer.delete(keys::IMPORTING)?;
    writer.flush()?;
    store.close();
    Ok(())
}

async fn import_into_nats(plan: &Plan, nats: &Nats, replace: bool, scratch: &Scratch) -> anyhow::Result<()> {
    if tunnel::connect(nats, Target::AnyReplica, REPLICA_PROBE_TIMEOUT).await?.is_some() {
        bail!("a replica is running on that state; stop them all first, or import under another --instance-id");
    }
    let shard_plans = plan.by_shard();
    let begin = |catalog: &mut Catalog| {
        if !replace && !catalog.shards.is_empty() {
            return Err(NOT_EMPTY.to_owned());
        }
        catalog.importing = true;
        catalog.shards.extend(shard_plans.keys().cloned());
        Ok(())
    };
    for shard in &Catalog::update(nats, begin).await?.shards {
        let Some(shard_plan) = shard_plans.get(shard).cloned() else {
            Stream::log(nats, shard).delete().await?;
            continue;
        };
        let (copy, _directory) = scratch.store()?;
        let store = JetStream::replace(WriterClaim::acquire(Stream::log(nats, shard)).await?, copy).await?;
        // Commits block, and this thread must keep driving the NATS connection.
        tokio::task::spawn_blocking(move || {
            let mut writer = BatchWriter::new(&store);
            shard_plan.copy(&mut writer)?;
            writer.flush()
        })
        .await??;
    }
    let redaction_key = plan.redaction_key()?.map(hex::encode).unwrap_or_default();
    let finish = |catalog: &mut Catalog| {
        catalog.shards = shard_plans.keys().cloned().collect();
        catalog.rules.clone_from(&plan.rules);
        catalog.lease_location = None;
        catalog.redaction_key.clone_from(&redaction_key);
        catalog.importing = false;
        Ok(())
    };
    Catalog::update(nats, finish).await?;
    Ok(())
}
