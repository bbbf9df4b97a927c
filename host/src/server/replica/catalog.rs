//! The catalog: what an instance's shards share. It is one JSON document in NATS, updated by compare-and-swap.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::k8s::Identity;
use crate::model::names::Shard;
use crate::store::nats::{Appended, Nats, NatsError, Stream};
use crate::store::{FORMAT_VERSION, HALF_IMPORTED};

const MAX_CONFLICTS: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    /// The newest format that this document or any log may have. A replica that reads only older ones stops.
    format: u32,
    #[serde(rename = "home")]
    pub lease_location: Option<LeaseLocation>,
    /// The key for digests of Secret values, in hex. Shards share it so that rules can move between them.
    #[serde(rename = "redaction")]
    pub redaction_key: String,
    /// True from the start of an import until it completes.
    pub importing: bool,
    /// The shards that have a log.
    pub shards: BTreeSet<Shard>,
    /// The shard that has each rule's state, by rule.
    pub rules: BTreeMap<String, Shard>,
}

/// Where the Leases are. Replicas with Leases in two locations would elect two leaders, which would
/// keep fencing each other.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseLocation {
    pub cluster: Identity,
    pub namespace: String,
}

impl Catalog {
    /// Returns an empty catalog if none has been saved.
    pub async fn read(nats: &Nats) -> Result<Self, NatsError> {
        let stream = Stream::catalog(nats);
        match stream.last().await? {
            Some((_, json)) => Self::decode(&json, &stream),
            None => Ok(Self::default()),
        }
    }

    /// Applies `change` and returns the new catalog. After a conflicting write, `change` is called again.
    pub async fn update(
        nats: &Nats,
        mut change: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<Self, NatsError> {
        let stream = Stream::catalog(nats);
        for _ in 0..MAX_CONFLICTS {
            let (sequence, before) = match stream.last().await? {
                Some((sequence, json)) => (sequence, Self::decode(&json, &stream)?),
                None => {
                    stream.create().await?;
                    // A purged stream continues from its last sequence number.
                    match stream.sequences().await? {
                        Some(sequences) if sequences.is_empty() => (*sequences.end(), Self::default()),
                        _ => continue,
                    }
                }
            };
            let mut after = Self { format: FORMAT_VERSION, ..before.clone() };
            change(&mut after).map_err(NatsError::Refused)?;
            let json = serde_json::json!(after).to_string();
            if after == before || stream.append(json.into(), Some(sequence)).await? != Appended::Conflict {
                return Ok(after);
            }
        }
        Err(nats.unavailable("the catalog keeps changing"))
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

    pub fn format(&self) -> u32 {
        self.format
    }

    pub fn check_not_importing(&self) -> Result<(), String> {
        if self.importing { Err(HALF_IMPORTED.to_owned()) } else { Ok(()) }
    }

    /// Returns the shard that has the rule's state. The label decides only for a rule without state.
    pub fn shard_of<'a>(&'a self, rule: &str, label: &'a Shard) -> &'a Shard {
        self.rules.get(rule).unwrap_or(label)
    }
}
