//! A two-way byte stream over NATS requests, which carries the control protocol whatever the size
//! of its messages. Each part is acknowledged before the next is sent.

use std::time::Duration;

use async_nats::{Request, RequestErrorKind, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use crate::model::names::Shard;
use crate::store::nats::{Nats, NatsError};
use crate::util::digest;

const BUFFER_BYTES: usize = 64 << 10;
const MAX_ID_BYTES: usize = 16;
/// A side with no data sends an empty part this often.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// The first byte of each message is `DATA` or `END`.
const DATA: u8 = 0;
const END: u8 = 1;
/// The last token of the subject on which each side receives.
const CLIENT: &str = "caller";
const SERVER: &str = "callee";

#[derive(Clone, Copy)]
pub enum Target<'a> {
    AnyReplica,
    LeaderOf(&'a Shard),
}

impl Target<'_> {
    /// Replicas and commands of other versions use these subjects too, so they cannot be renamed.
    fn subject(self, nats: &Nats) -> String {
        match self {
            Self::AnyReplica => nats.subject("door"),
            Self::LeaderOf(shard) => nats.subject(&format!("door.{shard}")),
        }
    }
}

/// Accepts connections until it is dropped.
pub(super) struct TunnelListener {
    nats: Nats,
    requests: Subscriber,
}

impl TunnelListener {
    pub async fn bind(nats: &Nats, target: Target<'_>) -> Result<Self, NatsError> {
        let requests = nats.client.subscribe(target.subject(nats)).await.map_err(|error| nats.unavailable(error))?;
        Ok(Self { nats: nats.clone(), requests })
    }

    /// Returns `None` once the NATS client has closed.
    pub async fn accept(&mut self) -> Option<DuplexStream> {
        loop {
            let Some(reply_subject) = self.requests.next().await?.reply else { continue };
            let id = digest::nonce();
            let stream = open(&self.nats, &hex::encode(&id), SERVER, CLIENT).await.ok()?;
            if self.nats.client.publish(reply_subject, id.into()).await.is_ok() {
                return Some(stream);
            }
        }
    }
}

/// Connects to the first listener that responds, or returns `None` if none does. The caller must write first.
pub async fn connect(nats: &Nats, target: Target<'_>, timeout: Duration) -> Result<Option<DuplexStream>, NatsError> {
    nats.check_connected()?;
    let id = match nats.client.send_request(target.subject(nats), Request::new().timeout(Some(timeout))).await {
        Ok(response) => hex::encode(response.payload.slice(..response.payload.len().min(MAX_ID_BYTES))),
        Err(error) if matches!(error.kind(), RequestErrorKind::NoResponders | RequestErrorKind::TimedOut) => {
            return Ok(None);
        }
        Err(error) => return Err(nats.unavailable(error)),
    };
    open(nats, &id, CLIENT, SERVER).await.map(Some)
}

async fn open(nats: &Nats, id: &str, own_side: &str, peer_side: &str) -> Result<DuplexStream, NatsError> {
    let subject = |side| nats.subject(&format!("call.{id}.{side}"));
    let inbox = nats.client.subscribe(subject(own_side)).await.map_err(|error| nats.unavailable(error))?;
    let (stream, relayed) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(relay(nats.clone(), relayed, inbox, subject(peer_side)));
    Ok(stream)
}

/// Copies bytes both ways. The end of either direction, or any error, closes the whole stream.
async fn relay(nats: Nats, stream: DuplexStream, mut inbox: Subscriber, peer_subject: String) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let send = async {
        let mut part = vec![DATA; 1 + nats.part_size().min(BUFFER_BYTES)];
        loop {
            let length = match timeout(KEEPALIVE_INTERVAL, reader.read(&mut part[1..])).await {
                Ok(Ok(0) | Err(_)) => return nats.client.publish(peer_subject, Bytes::from_static(&[END])).await.ok(),
                Ok(Ok(length)) => length,
                Err(_) => 0,
            };
            let request = Request::new().payload(part[..=length].to_vec().into()).timeout(Some(IDLE_TIMEOUT));
            nats.client.send_request(peer_subject.clone(), request).await.ok()?;
        }
    };
    let receive = async {
        loop {
            let message = timeout(IDLE_TIMEOUT, inbox.next()).await.ok()??;
            writer.write_all(message.payload.strip_prefix(&[DATA])?).await.ok()?;
            nats.client.publish(message.reply?, Bytes::new()).await.ok()?;
        }
    };
    let _: Option<()> = tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    };
}
