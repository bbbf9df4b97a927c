//! What an installation's shards have in common: one JSON document, changed by compare-and-swap.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::k8s::Identity;
use crate::model::names::Shard;
use crate::store::FORMAT_VERSION;
use crate::store::nats::{Appended, Nats, NatsError, Stream};

const MOST_RACES: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    /// Of this document, of the logs and of the records in them.
    format: u32,
    pub home: Option<LeaseLocation>,
    /// The key for digests of Secret values, in hex. Shards share it so that rules can move between them.
    pub redaction: String,
    /// An import has begun and not ended.
    pub importing: bool,
    /// Those that have a log.
    pub shards: BTreeSet<Shard>,
    /// Where each rule's state is.
    pub rules: BTreeMap<String, Shard>,
}

/// Where the Leases are. Replicas that held Leases elsewhere would fence these for ever.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseLocation {
    pub cluster: Identity,
    pub namespace: String,
}

impl Catalog {
    /// Empty if there is none yet.
    pub async fn read(nats: &Nats) -> Result<Self, NatsError> {
        let stream = Stream::catalog(nats);
        stream.last().await?.map_or_else(|| Ok(Self::default()), |(_, json)| Self::decode(&json, &stream))
    }

    /// Calls `change` again whenever another replica was quicker. Gives the catalog as it then is.
    pub async fn update(
        nats: &Nats,
        mut change: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<Self, NatsError> {
        let stream = Stream::catalog(nats);
        for _ in 0..MOST_RACES {
            let (number, before) = match stream.last().await? {
                Some((number, json)) => (number, Self::decode(&json, &stream)?),
                None => {
                    stream.create().await?;
                    // A purged stream goes on from its last number.
                    match stream.numbers().await? {
                        Some(numbers) if numbers.is_empty() => (*numbers.end(), Self::default()),
                        _ => continue,
                    }
                }
            };
            let mut after = Self { format: FORMAT_VERSION, ..before.clone() };
            change(&mut after).map_err(NatsError::Refused)?;
            let json = serde_json::json!(after).to_string();
            if after == before || stream.append(json.into(), Some(number)).await? != Appended::Refused {
                return Ok(after);
            }
        }
        Err(nats.away("the catalog keeps changing"))
    }

    fn decode(json: &[u8], stream: &Stream) -> Result<Self, NatsError> {
        let damaged = |_| {
            NatsError::Refused(format!(
                "the NATS stream {} is damaged; delete it and restore a backup with `kreflex state import --replace`",
                stream.name()
            ))
        };
        let document: serde_json::Value = serde_json::from_slice(json).map_err(damaged)?;
        match document["format"].as_u64().filter(|format| *format > FORMAT_VERSION.into()) {
            Some(format) => Err(NatsError::Refused(format!(
                "the state in NATS has format version {format}, which is newer than this kreflex reads ({FORMAT_VERSION}); upgrade kreflex, or use another --instance-id"
            ))),
            None => serde_json::from_value(document).map_err(damaged),
        }
    }

    pub fn check_whole(&self) -> Result<(), String> {
        if self.importing { Err(crate::store::HALF_IMPORTED.to_owned()) } else { Ok(()) }
    }

    /// A rule runs where its state is, and its label places it only when it has none.
    pub fn shard_of<'a>(&'a self, rule: &str, label: &'a Shard) -> &'a Shard {
        self.rules.get(rule).unwrap_or(label)
    }
}
