//! An instance's connection to NATS, and the names of its subjects.

mod options;
mod stream;

use std::error::Error;
use std::io;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, jetstream};
use serde_json::Value;

pub use self::options::{Address, Options};
pub use self::stream::{Appended, Stream};
use crate::model::names::{Instance, Shard};
use crate::store::StoreError;
use crate::util::{digest, text};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, thiserror::Error)]
pub enum NatsError {
    /// NATS is unavailable, and a retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// A retry cannot succeed until an operator fixes something.
    #[error("{0}")]
    Refused(String),
}

impl From<NatsError> for StoreError {
    fn from(error: NatsError) -> Self {
        match error {
            NatsError::Unavailable(message) => Self::Unavailable(message),
            NatsError::Refused(message) => Self::Fatal(message),
        }
    }
}

/// A connection that reconnects automatically. Clones share the connection, and work on any thread.
#[derive(Clone)]
pub struct Nats {
    pub client: Client,
    jetstream: jetstream::Context,
    address: Address,
    instance_name: String,
    replicas: Option<u8>,
}

impl Nats {
    pub async fn connect(address: &Address, options: &Options, instance: &Instance) -> Result<Self, NatsError> {
        let connect_options =
            options.connect_options(address).map_err(|error| NatsError::Refused(format!("{error:#}")))?;
        let client = connect_options.connect(address.servers()).await.map_err(|error| {
            let cause = text::clip(&error.to_string(), 300).into_owned();
            let refused = |fix| NatsError::Refused(format!("cannot connect to NATS at {address}: {cause}; {fix}"));
            match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    refused("check --nats-user and --nats-password, --nats-token, --nats-creds or --nats-nkey")
                }
                // async-nats reports some failed handshakes as I/O errors.
                kind if kind == ConnectErrorKind::Tls || is_tls_rejection(&error) => {
                    refused("check the server's TLS settings against --nats-ca, --nats-cert and --nats-key")
                }
                ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => refused("check --state"),
                _ => NatsError::Unavailable(format!("cannot reach NATS at {address}: {cause}; check that it is up")),
            }
        })?;
        Ok(Self {
            jetstream: jetstream::ContextBuilder::new()
                .timeout(REQUEST_TIMEOUT)
                .ack_timeout(REQUEST_TIMEOUT)
                .build(client.clone()),
            client,
            address: address.clone(),
            instance_name: instance_name(instance),
            replicas: options.nats_replicas,
        })
    }

    /// Returns an error at once if the connection is down, where a request would wait for its timeout.
    pub fn check_connected(&self) -> Result<(), NatsError> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(NatsError::Unavailable(format!("the connection to NATS at {} is lost", self.address))),
        }
    }

    pub fn subject(&self, rest: &str) -> String {
        format!("kreflex.{}.{rest}", self.instance_name)
    }

    pub fn lease_name(&self, shard: &Shard) -> String {
        self.subject(shard.as_str())
    }

    /// Returns the largest payload to send in one message, in bytes. This leaves ample space for headers.
    pub fn part_size(&self) -> usize {
        (self.client.max_payload() / 2).clamp(256, 512 << 10)
    }

    /// Returns how many bytes of messages the account may keep, if it has a limit.
    pub async fn storage_limit(&self) -> Result<Option<u64>, NatsError> {
        // async-nats' own type for this response requires fields that nats-server 2.9 does not send.
        let account: Value = self.jetstream.request("INFO", &()).await.map_err(|error| self.unavailable(error))?;
        let tier = account["tiers"].get(format!("R{}", self.replicas())).unwrap_or(&account);
        let limit = tier["limits"]["max_storage"].as_u64().filter(|bytes| *bytes > 0);
        Ok(limit.map(|bytes| bytes / self.replicas() as u64))
    }

    /// Returns the number of replicas for a new stream: `--nats-replicas`, or else three on a NATS cluster.
    fn replicas(&self) -> usize {
        let is_clustered = self.client.try_server_info().is_some_and(|server| server.cluster.is_some());
        self.replicas.map_or(if is_clustered { 3 } else { 1 }, usize::from)
    }

    /// Returns the error for a failed request that may succeed later.
    pub fn unavailable(&self, cause: impl std::fmt::Display) -> NatsError {
        self.check_connected().err().unwrap_or_else(|| {
            NatsError::Unavailable(format!(
                "NATS at {} does not take the request ({}); check that JetStream is on, has free space, and has most of its servers",
                self.address,
                text::clip(&cause.to_string(), 300)
            ))
        })
    }
}

/// Returns true if `error` was caused by either side rejecting the other in a TLS handshake.
fn is_tls_rejection(error: &(dyn Error + 'static)) -> bool {
    use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};

    if let Some(tls_error) = error.downcast_ref::<rustls::Error>() {
        return matches!(tls_error, AlertReceived(_) | InvalidCertificate(_) | NoCertificatesPresented);
    }
    match error.downcast_ref::<io::Error>() {
        // An I/O error's `source` skips the error that it wraps.
        Some(io_error) => io_error.get_ref().is_some_and(|wrapped| is_tls_rejection(wrapped)),
        None => error.source().is_some_and(is_tls_rejection),
    }
}

/// Returns the instance's name in subjects, stream names and Lease names.
///
/// An id that is not valid there is replaced by its digest. A digest is longer than any id that is used as it is,
/// so the two cannot collide.
fn instance_name(instance: &Instance) -> String {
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
    fn a_tls_rejection_is_recognised_by_its_type() {
        let connect_error = |cause: io::Error| async_nats::ConnectError::from(cause);
        let alert = rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired);
        assert!(is_tls_rejection(&connect_error(io::Error::new(io::ErrorKind::InvalidData, alert))));
        assert!(!is_tls_rejection(&connect_error(io::Error::other("no route to certificate.example"))));
    }

    #[test]
    fn every_instance_id_has_a_distinct_plain_name() {
        let digest = digest::id(&["a.b"]);
        let ids = ["", "default", "a-b", "a.b", "a_b", "A-b", &digest];
        let names: BTreeSet<_> = ids.iter().map(|id| instance_name(&id.parse().unwrap())).collect();
        assert_eq!(names.len(), ids.len());
        assert!(names.contains("a-b") && names.contains("default"));
        assert!(names.iter().all(|name| !name.contains(['.', '_']) && *name == name.to_lowercase()));
    }
}
