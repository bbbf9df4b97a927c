//! The control protocol, by which commands reach a running host.
//!
//! A connection carries one request and its response, as JSON lines. A single host listens on a Unix
//! socket that only its user can open. Replicas use the same protocol through NATS, and two versions
//! do so during a rollout, so the serialised names must not change.

mod choice;
mod client;
mod dead;
mod paths;
mod queue;
mod server;
mod tap;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::choice::{Choice, Listed, Task};
pub use self::client::{Response, connect, find_state, send};
pub use self::dead::Summary;
pub use self::paths::{default_cache, default_state};
pub use self::server::{ControlHandler, ResponseWriter, Server, serve_connection};
pub use self::tap::{TapLine, check_known};
use crate::server::http::webhooks::WebhookCall;

/// A socket, or a tunnel through NATS.
pub type Connection = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Status,
    Dead(Task, Choice),
    Queue(Task, Choice),
    /// The response is the number of the rule's watches.
    Resync(String),
    /// Writes the history that is still in memory. The response is whether history is turned on.
    FlushHistory,
    /// Deletes a removed rule's state. The response is the number of its dead letters.
    Forget(String),
    /// A webhook call that another replica received.
    Webhook(WebhookCall),
    /// Follows these rules, or all rules if none is named.
    Tap(Vec<String>),
}

/// A response is any number of lines of the form `{"item":JSON}`, and then a [`LastLine`].
const BEFORE_ITEM: &str = r#"{"item":"#;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum LastLine {
    Done,
    Error(String),
}
