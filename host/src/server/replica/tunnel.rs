//! A two-way byte stream over NATS requests, so that replicas can use the control protocol with
//! each other whatever the size of a message. Each part is acknowledged before the next is sent.

use std::time::Duration;

use async_nats::{Request, RequestErrorKind, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use crate::model::names::Shard;
use crate::store::nats::{Nats, NatsError};
use crate::util::digest;

const BUFFER: usize = 64 << 10;
/// A side that has nothing to say shows this often that it is there.
const KEEPALIVE: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const DATA: u8 = 0;
const END: u8 = 1;

/// Takes calls for as long as it lives.
pub struct Doorway {
    nats: Nats,
    knocks: Subscriber,
}

impl Nats {
    /// The door of a shard's holder, or without one that of every replica.
    fn door(&self, shard: Option<&Shard>) -> String {
        self.subject(&shard.map_or_else(|| "door".to_owned(), |shard| format!("door.{shard}")))
    }

    pub async fn doorway(&self, shard: Option<&Shard>) -> Result<Doorway, NatsError> {
        let knocks = self.client.subscribe(self.door(shard)).await.map_err(|error| self.away(error))?;
        Ok(Doorway { nats: self.clone(), knocks })
    }

    /// Connects to whoever answers first, if anyone does. The caller must be the first to write.
    pub async fn call(&self, shard: Option<&Shard>, patience: Duration) -> Result<Option<DuplexStream>, NatsError> {
        self.check_connected()?;
        let id = match self.client.send_request(self.door(shard), Request::new().timeout(Some(patience))).await {
            Ok(answer) => hex::encode(answer.payload.slice(..answer.payload.len().min(16))),
            Err(error) if matches!(error.kind(), RequestErrorKind::NoResponders | RequestErrorKind::TimedOut) => {
                return Ok(None);
            }
            Err(error) => return Err(self.away(error)),
        };
        self.join(&id, "caller", "callee").await.map(Some)
    }

    async fn join(&self, id: &str, ours: &str, theirs: &str) -> Result<DuplexStream, NatsError> {
        let subject = |side| self.subject(&format!("call.{id}.{side}"));
        let inbox = self.client.subscribe(subject(ours)).await.map_err(|error| self.away(error))?;
        let (near, far) = tokio::io::duplex(BUFFER);
        tokio::spawn(self.clone().carry(far, inbox, subject(theirs)));
        Ok(near)
    }

    /// Either side's end, or any fault, closes the whole stream.
    async fn carry(self, stream: DuplexStream, mut inbox: Subscriber, peer: String) {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let send = async {
            let mut part = vec![DATA; 1 + self.part_size().min(BUFFER)];
            loop {
                let length = match timeout(KEEPALIVE, reader.read(&mut part[1..])).await {
                    Ok(Ok(0) | Err(_)) => return self.client.publish(peer, Bytes::from_static(&[END])).await.ok(),
                    Ok(Ok(length)) => length,
                    Err(_) => 0,
                };
                let request = Request::new().payload(part[..=length].to_vec().into()).timeout(Some(LONGEST_SILENCE));
                self.client.send_request(peer.clone(), request).await.ok()?;
            }
        };
        let receive = async {
            loop {
                let message = timeout(LONGEST_SILENCE, inbox.next()).await.ok()??;
                writer.write_all(message.payload.strip_prefix(&[DATA])?).await.ok()?;
                self.client.publish(message.reply?, Bytes::new()).await.ok()?;
            }
        };
        let _: Option<()> = tokio::select! {
            ended = send => ended,
            ended = receive => ended,
        };
    }
}

impl Doorway {
    pub async fn accept(&mut self) -> Option<DuplexStream> {
        loop {
            let Some(reply) = self.knocks.next().await?.reply else { continue };
            let id = digest::nonce();
            let stream = self.nats.join(&hex::encode(&id), "callee", "caller").await.ok()?;
            if self.nats.client.publish(reply, id.into()).await.is_ok() {
                return Some(stream);
            }
        }
    }
}
