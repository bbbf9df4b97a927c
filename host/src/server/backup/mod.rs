//! Copies all saved state out to a file and back, for backups and for moves between stores or shards.

mod file;
mod plan;

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;

use self::plan::{Part, Plan};
use crate::model::names::Shard;
use crate::server::replica::Catalog;
use crate::store::jetstream::{Claim, JetStream};
use crate::store::nats::{Nats, Stream};
use crate::store::{Changes, HALF_IMPORTED, Scratch, Sqlite, Store, StoreError, jetstream, keys};

const GROUP_BYTES: usize = 4 << 20;
const TRIES: u32 = 5;
const RETRY: Duration = Duration::from_secs(1);
const OCCUPIED: &str = "there is state there already; add --replace to delete it, or import somewhere else";

/// Where state is kept.
pub enum Depot {
    Folder(PathBuf),
    Nats(Box<Nats>),
}

/// Gives the number of rules. Each shard is taken as it was at one moment.
pub async fn export(depot: &Depot, output: impl Write) -> anyhow::Result<usize> {
    let mut writer = file::Writer::new(output);
    match depot {
        Depot::Folder(folder) => {
            let store = Sqlite::open_snapshot(folder)?;
            ensure!(store.get(keys::IMPORTING)?.is_none(), HALF_IMPORTED);
            writer.shard(&Shard::default(), &store)?;
        }
        Depot::Nats(nats) => {
            let (catalog, scratch) = (Catalog::read(nats).await?, Scratch::new()?);
            catalog.check_whole().map_err(anyhow::Error::msg)?;
            ensure!(
                !catalog.shards.is_empty(),
                "there is no state there; give the --instance-id that the replicas run with"
            );
            for shard in &catalog.shards {
                for tries in 1.. {
                    let (copy, _folder) = scratch.store()?;
                    match jetstream::replay(&Stream::log(nats, shard), None, &copy).await {
                        Err(StoreError::Unavailable(_)) if tries < TRIES => {
                            tokio::time::sleep(RETRY).await;
                            continue;
                        }
                        replayed => replayed?,
                    };
                    writer.shard(shard, &copy)?;
                    break;
                }
            }
        }
    }
    writer.finish()
}

/// Gives the number of rules. Nothing is changed until the whole input has been read and found right,
/// and no host starts on an import that was cut short.
pub async fn import(input: impl BufRead, depot: &Depot, replace: bool) -> anyhow::Result<usize> {
    let scratch = Scratch::new()?;
    let (sources, _folders): (Vec<_>, Vec<_>) = file::read(input, &scratch)?.into_iter().unzip();
    let plan = Plan::new(sources, matches!(depot, Depot::Nats(_)))?;
    match depot {
        Depot::Folder(folder) => into_folder(&plan, folder, replace)?,
        Depot::Nats(nats) => into_nats(&plan, nats, replace, &scratch).await?,
    }
    Ok(plan.rules.len())
}

fn into_folder(plan: &Plan, folder: &Path, replace: bool) -> anyhow::Result<()> {
    let store = Sqlite::open(folder)?;
    ensure!(replace || store.scan("", &char::MAX.to_string(), 1, false)?.is_empty(), OCCUPIED);
    store.commit(&[(keys::IMPORTING.to_owned(), Some(Bytes::new()))].into())?;
    let mut filler = Filler::new(&store);
    each(&store, "", |key, _| if key == keys::IMPORTING { Ok(()) } else { filler.set(key, None) })?;
    plan.parts().values().try_for_each(|part| part.copy(&mut filler))?;
    filler.set(keys::IMPORTING, None)?;
    filler.flush()?;
    store.close();
    Ok(())
}

async fn into_nats(plan: &Plan, nats: &Nats, replace: bool, scratch: &Scratch) -> anyhow::Result<()> {
    if nats.call(None, Duration::from_secs(3)).await?.is_some() {
        bail!("a replica is running on that state; stop them all first, or import under another --instance-id");
    }
    let parts: BTreeMap<Shard, Part> = plan.parts();
    let begun = Catalog::update(nats, |catalog| {
        if !(replace || catalog.shards.is_empty()) {
            return Err(OCCUPIED.to_owned());
        }
        catalog.importing = true;
        catalog.shards.extend(parts.keys().cloned());
        Ok(())
    });
    for shard in &begun.await?.shards {
        let Some(part) = parts.get(shard).cloned() else {
            Stream::log(nats, shard).delete().await?;
            continue;
        };
        let (copy, _folder) = scratch.store()?;
        let store = JetStream::replace(Claim::stake(Stream::log(nats, shard)).await?, copy).await?;
        // Commits block, and this thread must go on serving the connection.
        tokio::task::spawn_blocking(move || {
            let mut filler = Filler::new(&store);
            part.copy(&mut filler).and_then(|()| filler.flush())
        })
        .await??;
    }
    let redaction = plan.redaction()?.map(hex::encode).unwrap_or_default();
    let ended = Catalog::update(nats, |catalog| {
        (catalog.shards, catalog.rules) = (parts.keys().cloned().collect(), plan.rules.clone());
        (catalog.home, catalog.redaction, catalog.importing) = (None, redaction.clone(), false);
        Ok(())
    });
    Ok(ended.await.map(drop)?)
}

/// Calls `visit` with each record under `prefix`.
fn each(
    store: &dyn Store,
    prefix: &str,
    mut visit: impl FnMut(&str, Bytes) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut after, end) = (prefix.to_owned(), format!("{prefix}{}", char::MAX));
    loop {
        let page = store.scan(&after, &end, 64, true)?;
        if page.is_empty() {
            return Ok(());
        }
        for (key, value) in page {
            visit(&key, value)?;
            after = key;
        }
    }
}

/// Writes to a store in groups.
struct Filler<'a> {
    store: &'a dyn Store,
    changes: Changes,
    bytes: usize,
}

impl<'a> Filler<'a> {
    fn new(store: &'a dyn Store) -> Self {
        Self { store, changes: Changes::new(), bytes: 0 }
    }

    fn set(&mut self, key: &str, value: Option<Bytes>) -> anyhow::Result<()> {
        self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        self.changes.insert(key.to_owned(), value);
        if self.bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        for tries in 1.. {
            match self.store.commit(&self.changes) {
                Err(StoreError::Unavailable(_)) if tries < TRIES => std::thread::sleep(RETRY),
                committed => {
                    committed?;
                    break;
                }
            }
        }
        *self = Self::new(self.store);
        Ok(())
    }
}
