//! A JetStream stream with one subject, used as a numbered list of messages.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::context::{CreateStreamErrorKind, DeleteStreamErrorKind, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RawMessageErrorKind};
use async_nats::jetstream::{ErrorCode, stream};
use bytes::Bytes;
use futures::StreamExt;

use super::{Nats, NatsError};
use crate::model::names::Shard;

/// The limit of a new stream, in an account that requires one.
const FIRST_MAX_BYTES: i64 = 2 << 20;
/// The description of a stream with such a limit. Any other limit is an operator's, and stays.
const GROWS: &str = "kreflex raises max_bytes as needed";
/// More than the headers and the record of one message.
const MESSAGE_OVERHEAD_BYTES: i64 = 4 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Stream {
    pub nats: Nats,
    config: Config,
}

#[derive(Debug, PartialEq)]
pub enum Appended {
    At(u64),
    /// The stream has a different last message than expected, or does not exist.
    Conflict,
}

impl Stream {
    /// The stream that contains a shard's state.
    pub fn log(nats: &Nats, shard: &Shard) -> Self {
        let config = Config {
            name: format!("kreflex_{}_{shard}", nats.instance_name),
            subjects: vec![nats.subject(&format!("log.{shard}"))],
            // At a limit that an operator has set, NATS must refuse new messages and not discard old state.
            discard: DiscardPolicy::New,
            allow_direct: true,
            ..Config::default()
        };
        Self { nats: nats.clone(), config }
    }

    /// The stream whose only message is the instance's catalog.
    pub fn catalog(nats: &Nats) -> Self {
        let name = format!("kreflex_{}", nats.instance_name);
        let subjects = vec![nats.subject("catalog")];
        Self { nats: nats.clone(), config: Config { name, subjects, max_messages: 1, ..Config::default() } }
    }

    /// A stream of the instance's history.
    pub fn history(nats: &Nats, class: &str) -> Self {
        let name = format!("kreflex_{}_history_{class}", nats.instance_name);
        let subjects = vec![nats.subject(&format!("history.{class}"))];
        Self { nats: nats.clone(), config: Config { name, subjects, discard: DiscardPolicy::Old, ..Config::default() } }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Creates the stream. An existing stream keeps its settings.
    pub async fn create(&self) -> Result<(), NatsError> {
        self.nats.check_connected()?;
        let replicas = self.nats.replicas();
        let config = Config { num_replicas: replicas, ..self.config.clone() };
        let mut created = self.nats.jetstream.get_or_create_stream(config.clone()).await;
        if let Err(CreateStreamErrorKind::JetStream(cause)) = created.as_ref().map_err(|error| error.kind())
            && cause.error_code() == ErrorCode::STREAM_MAX_BYTES_REQUIRED
        {
            let limited = Config { max_bytes: FIRST_MAX_BYTES, description: Some(GROWS.to_owned()), ..config };
            created = self.nats.jetstream.get_or_create_stream(limited).await;
        }
        created.map(drop).map_err(|error| {
            self.nats.unavailable(format_args!(
                "creating the stream {} with --nats-replicas {replicas}: {error}",
                self.name()
            ))
        })
    }

    /// Creates the stream, or changes only the limit of the one that exists.
    pub async fn create_with_limit(&self, max_bytes: u64) -> Result<(), NatsError> {
        let max_bytes = i64::try_from(max_bytes).unwrap_or(i64::MAX).max(1);
        let failed = |error| self.nats.unavailable(format_args!("creating the stream {}: {error}", self.name()));
        let config = Config { num_replicas: self.nats.replicas(), max_bytes, ..self.config.clone() };
        let stream = self.nats.jetstream.get_or_create_stream(config).await.map_err(failed)?;
        let config = &stream.cached_info().config;
        if config.max_bytes != max_bytes {
            self.nats.jetstream.update_stream(Config { max_bytes, ..config.clone() }).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Passes each message that the stream has now to `visit`. A stream that does not exist has none.
    pub async fn read_all(&self, visit: &mut impl FnMut(&[u8])) -> Result<(), NatsError> {
        let Some(sequences) = self.sequences().await?.filter(|sequences| !sequences.is_empty()) else { return Ok(()) };
        let consumer = self.handle().await?.create_consumer(OrderedConfig::default()).await;
        let consumer = consumer.map_err(|error| self.nats.unavailable(error))?;
        let mut messages = consumer.messages().await.map_err(|error| self.nats.unavailable(error))?;
        loop {
            let next = tokio::time::timeout(READ_TIMEOUT, messages.next()).await.ok().flatten();
            let message = next.ok_or_else(|| self.nats.unavailable("it has stopped sending"))?;
            let message = message.map_err(|error| self.nats.unavailable(error))?;
            visit(&message.payload);
            if message.info().is_ok_and(|info| info.pending == 0 || info.stream_sequence >= *sequences.end()) {
                return Ok(());
            }
        }
    }

    /// Raises a limit that `create` has set, if `bytes` more do not fit. Returns whether it has done so.
    ///
    /// An account reserves each stream's limit, so one that started at the most that a shard could need would leave no
    /// room for other shards.
    async fn make_room_for(&self, bytes: usize) -> Result<bool, NatsError> {
        let stream = self.nats.jetstream.get_stream(self.name()).await.map_err(|error| self.nats.unavailable(error))?;
        let stream::Info { config, state, .. } = stream.cached_info();
        let needed = (state.bytes + bytes as u64) as i64 + MESSAGE_OVERHEAD_BYTES;
        if config.description.as_deref() != Some(GROWS) || needed <= config.max_bytes {
            return Ok(false);
        }
        let raise_to = |max_bytes| self.nats.jetstream.update_stream(Config { max_bytes, ..config.clone() });
        if raise_to(needed / 2 * 3).await.is_err() {
            raise_to(needed).await.map_err(|error| {
                self.nats.unavailable(format_args!("raising max_bytes of the stream {}: {error}", self.name()))
            })?;
        }
        Ok(true)
    }

    pub async fn delete(&self) -> Result<(), NatsError> {
        match self.nats.jetstream.delete_stream(self.name()).await {
            Err(error) if !matches!(error.kind(), DeleteStreamErrorKind::JetStream(cause) if is_missing(&cause)) => {
                Err(self.nats.unavailable(error))
            }
            _ => Ok(()),
        }
    }

    /// Appends a message. With `after`, NATS appends only if that is the last sequence number. After an error, the
    /// message may still have been appended.
    pub async fn append(&self, payload: Bytes, after: Option<u64>) -> Result<Appended, NatsError> {
        self.nats.check_connected()?;
        let (mut message, bytes) = (PublishMessage::build(), payload.len());
        if let Some(sequence) = after {
            message = message.expected_last_sequence(sequence);
        }
        let message = message.payload(payload);
        let send =
            async || self.nats.jetstream.send_publish(self.config.subjects.concat(), message.clone()).await?.await;
        let mut sent = send().await;
        if sent.as_ref().is_err_and(|error| error.kind() == PublishErrorKind::Other)
            && self.make_room_for(bytes).await?
        {
            sent = send().await;
        }
        match sent {
            Ok(acknowledgement) => Ok(Appended::At(acknowledgement.sequence)),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(Appended::Conflict),
            // A stream without a leader causes the same error as a missing stream.
            Err(error) if error.kind() == PublishErrorKind::StreamNotFound => match self.sequences().await? {
                None => Ok(Appended::Conflict),
                Some(_) => Err(self.nats.unavailable("the stream has no leader")),
            },
            Err(error) => Err(self.nats.unavailable(error)),
        }
    }

    /// Returns the range of the messages' sequence numbers, or `None` if the stream does not exist.
    pub async fn sequences(&self) -> Result<Option<RangeInclusive<u64>>, NatsError> {
        use async_nats::jetstream::context::GetStreamErrorKind::JetStream;
        self.nats.check_connected()?;
        match self.nats.jetstream.get_stream(self.name()).await {
            Ok(stream) => {
                let state = &stream.cached_info().state;
                Ok(Some(state.first_sequence.max(1)..=state.last_sequence))
            }
            Err(error) if matches!(error.kind(), JetStream(cause) if is_missing(&cause)) => Ok(None),
            Err(error) => Err(self.nats.unavailable(error)),
        }
    }

    /// Returns a message. Messages never change, so any server may supply one, but only the stream's leader is
    /// trusted to report that a message does not exist.
    pub async fn get(&self, sequence: u64) -> Result<Option<Bytes>, NatsError> {
        let stream = self.handle().await?;
        match stream.direct_get(sequence).await {
            Ok(message) => Ok(Some(message.payload)),
            Err(_) => Ok(self.message_or_none(stream.get_raw_message(sequence).await)?.map(|(_, payload)| payload)),
        }
    }

    /// Returns the last message and its sequence number.
    pub async fn last(&self) -> Result<Option<(u64, Bytes)>, NatsError> {
        // nats-server 2.9.10 crashes if asked for a message of a stream that it is still making.
        if self.sequences().await?.is_none_or(|sequences| sequences.is_empty()) {
            return Ok(None);
        }
        self.message_or_none(self.handle().await?.get_last_raw_message_by_subject(&self.config.subjects.concat()).await)
    }

    pub async fn purge_before(&self, sequence: u64) -> Result<(), NatsError> {
        // NATS treats a purge up to sequence number 1 as a purge of everything.
        if sequence <= 1 {
            return Ok(());
        }
        self.handle().await?.purge().sequence(sequence).await.map(drop).map_err(|error| self.nats.unavailable(error))
    }

    async fn handle(&self) -> Result<stream::Stream<()>, NatsError> {
        self.nats.check_connected()?;
        self.nats.jetstream.get_stream_no_info(self.name()).await.map_err(|error| self.nats.unavailable(error))
    }

    fn message_or_none(
        &self,
        response: Result<async_nats::jetstream::message::StreamMessage, stream::RawMessageError>,
    ) -> Result<Option<(u64, Bytes)>, NatsError> {
        match response.map_err(|error| (error.kind(), error)) {
            Ok(message) => Ok(Some((message.sequence, message.payload))),
            Err((RawMessageErrorKind::NoMessageFound, _)) => Ok(None),
            Err((RawMessageErrorKind::JetStream(cause), _)) if is_missing(&cause) => Ok(None),
            Err((_, error)) => Err(self.nats.unavailable(error)),
        }
    }
}

fn is_missing(error: &async_nats::jetstream::Error) -> bool {
    error.error_code() == ErrorCode::STREAM_NOT_FOUND
}
