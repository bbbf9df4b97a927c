//! A JetStream stream with one subject, used as a numbered list of messages.

use std::ops::RangeInclusive;

use async_nats::jetstream::context::{DeleteStreamErrorKind, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RawMessageErrorKind};
use async_nats::jetstream::{ErrorCode, stream};
use bytes::Bytes;

use super::{Nats, NatsError};
use crate::model::names::Shard;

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

    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Creates the stream. An existing stream keeps its settings.
    pub async fn create(&self) -> Result<(), NatsError> {
        self.nats.check_connected()?;
        let replicas = self.nats.replicas();
        let created =
            self.nats.jetstream.get_or_create_stream(Config { num_replicas: replicas, ..self.config.clone() });
        created.await.map(drop).map_err(|error| {
            self.nats.unavailable(format_args!(
                "creating the stream {} with --nats-replicas {replicas}: {error}",
                self.name()
            ))
        })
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
        let mut message = PublishMessage::build();
        if let Some(sequence) = after {
            message = message.expected_last_sequence(sequence);
        }
        let subject = self.config.subjects.concat();
        let sent = self.nats.jetstream.send_publish(subject, message.payload(payload));
        match async { sent.await?.await }.await {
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
