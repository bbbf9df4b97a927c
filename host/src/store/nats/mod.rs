//! An installation's connection to NATS, and the names that it uses there.

mod options;
mod stream;

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, jetstream};

pub use self::options::{Address, Options};
pub use self::stream::{Appended, Stream};
use crate::model::names::{Instance, Shard};
use crate::store::StoreError;
use crate::util::{digest, text};

/// How long one request may take.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, thiserror::Error)]
pub enum NatsError {
    /// The same request may work later.
    #[error("{0}")]
    Away(String),
    /// It takes a person to mend.
    #[error("{0}")]
    Refused(String),
}

impl From<NatsError> for StoreError {
    fn from(error: NatsError) -> Self {
        match error {
            NatsError::Away(message) => Self::Unavailable(message),
            NatsError::Refused(message) => Self::Fatal(message),
        }
    }
}

/// Reconnects by itself for as long as it lives. Its clones share one connection, and work on any thread.
#[derive(Clone)]
pub struct Nats {
    pub client: Client,
    jetstream: jetstream::Context,
    address: Address,
    installation: String,
    copies: Option<u8>,
}

impl Nats {
    pub async fn connect(address: &Address, options: &Options, instance: &Instance) -> Result<Self, NatsError> {
        let settings = options.settings(address).map_err(|error| NatsError::Refused(format!("{error:#}")))?;
        let client = settings.connect(address.servers()).await.map_err(|error| {
            let cause = text::clip(&error.to_string(), 300).into_owned();
            let refused = |fix| NatsError::Refused(format!("cannot connect to NATS at {address}: {cause}; {fix}"));
            match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    refused("check --nats-user and --nats-password, --nats-token, --nats-creds or --nats-nkey")
                }
                // A failed handshake may come as an I/O error.
                kind if kind == ConnectErrorKind::Tls
                    || ["certificate", "fatal alert"].iter().any(|sign| cause.contains(sign)) =>
                {
                    refused("check the server's TLS settings against --nats-ca, --nats-cert and --nats-key")
                }
                ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => refused("check --state"),
                _ => NatsError::Away(format!("cannot reach NATS at {address}: {cause}; check that it is up")),
            }
        })?;
        Ok(Self {
            jetstream: jetstream::ContextBuilder::new().timeout(PATIENCE).ack_timeout(PATIENCE).build(client.clone()),
            client,
            address: address.clone(),
            installation: installation(instance),
            copies: options.nats_replicas,
        })
    }

    /// Fails at once while there is no connection, where a request would wait for its deadline.
    pub fn check_connected(&self) -> Result<(), NatsError> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(NatsError::Away(format!("the connection to NATS at {} is lost", self.address))),
        }
    }

    pub fn subject(&self, rest: &str) -> String {
        format!("kreflex.{}.{rest}", self.installation)
    }

    pub fn lease_name(&self, shard: &Shard) -> String {
        self.subject(shard.as_str())
    }

    /// The most that goes in one message, which leaves ample room for headers.
    pub fn part_size(&self) -> usize {
        (self.client.max_payload() / 2).clamp(256, 512 << 10)
    }

    /// Three where there is a cluster to hold them.
    fn copies(&self) -> usize {
        let is_clustered = self.client.try_server_info().is_some_and(|server| server.cluster.is_some());
        self.copies.map_or(if is_clustered { 3 } else { 1 }, usize::from)
    }

    pub fn away(&self, cause: impl std::fmt::Display) -> NatsError {
        self.check_connected().err().unwrap_or_else(|| {
            NatsError::Away(format!(
                "NATS at {} does not take the request ({}); check that JetStream is on, has room, and has most of its servers",
                self.address,
                text::clip(&cause.to_string(), 300)
            ))
        })
    }
}

/// An id that would not do in a subject, a stream's name or a Lease's gives way to its digest,
/// which is longer than any that is kept.
fn installation(instance: &Instance) -> String {
    match instance.as_str() {
        "" => "default".to_owned(),
        id if id != "default" && id.parse::<Shard>().is_ok() => id.to_owned(),
        id => digest::id(&[id]),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_instance_id_has_a_plain_name_of_its_own() {
        let digest = digest::id(&["a.b"]);
        let ids = ["", "default", "a-b", "a.b", "a_b", "A-b", &digest];
        let names: BTreeSet<_> = ids.iter().map(|id| installation(&id.parse().unwrap())).collect();
        assert_eq!(names.len(), ids.len());
        assert!(names.contains("a-b") && names.contains("default"));
        assert!(names.iter().all(|name| !name.contains(['.', '_']) && *name == name.to_lowercase()));
    }
}
