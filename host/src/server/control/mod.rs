//! How commands reach a running host: one request and its replies, as JSON lines on a Unix socket
//! that only the host's user can open. Replicas speak the same through NATS.

mod client;
mod dead;
mod places;
mod server;
mod tap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::client::{Answer, connect};
pub use self::dead::{Choice, Summary, Task};
pub use self::places::{default_cache, default_state};
pub use self::server::{Desk, Replies, Server, converse};
pub use self::tap::{TapLine, check_known};
use crate::server::http::webhooks::WebhookCall;

/// A socket, or a tunnel through NATS.
pub type Line = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Status,
    Dead(Task, Choice),
    /// One that another replica has taken.
    Webhook(WebhookCall),
    /// For these rules, or for all if none is named.
    Tap(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Reply {
    Item(Box<RawValue>),
    Done,
    Error(String),
}
