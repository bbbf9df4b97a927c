//! The server side of the control protocol.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;

use super::paths::socket_path;
use super::{BEFORE_ITEM, Connection, LastLine, Request, dead, queue, tap};
use crate::model::event::Event;
use crate::rule::Webhook;
use crate::server::http::webhooks::WebhookReceiver;
use crate::server::supervisor::Host;
use crate::util::panics;

/// The largest request is a webhook call, in base64.
const MAX_REQUEST_BYTES: u64 = Webhook::MAX_BODY_BYTES as u64 / 3 * 4 + (1 << 20);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The control socket of a single host. Dropping it removes the socket's file.
pub struct Server {
    listener: UnixListener,
    path: PathBuf,
}

impl Server {
    /// The caller must have locked the state directory, so any existing socket is stale and is replaced.
    pub fn bind(state: &Path) -> anyhow::Result<Self> {
        let path = socket_path(state)?;
        let _ = fs::remove_file(&path);
        let listener =
            UnixListener::bind(&path).with_context(|| format!("cannot open the socket {}", path.display()))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(Self { listener, path })
    }

    /// Must run on the host's pipeline thread, because requests change the host's state.
    pub async fn serve(self, host: Arc<Host>) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(serve_connection(Box::new(stream), host.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Handles control requests: a host for its own rules, or a replica for every shard.
#[async_trait::async_trait]
pub trait ControlHandler: Send + Sync {
    async fn handle(&self, request: Request, writer: &mut ResponseWriter) -> anyhow::Result<()>;
}

#[async_trait::async_trait]
impl ControlHandler for Host {
    async fn handle(&self, request: Request, writer: &mut ResponseWriter) -> anyhow::Result<()> {
        match request {
            Request::Status => writer.send_item(&self.status()).await,
            Request::Dead(task, choice) => dead::handle(self, &choice, task, writer).await,
            Request::Queue(task, choice) => queue::handle(self, &choice, task, writer).await,
            Request::Resync(rule) => writer.send_item(&self.resync(&rule).await?).await,
            Request::FlushHistory => {
                self.history.flush().await;
                writer.send_item(&self.history.is_on()).await
            }
            Request::Forget(rule) => writer.send_item(&self.forget(&rule).await?).await,
            Request::Tap(rules) => tap::follow(self, rules, writer).await,
            Request::Webhook(call) => writer.send_item(&self.receive(call).await).await,
        }
    }
}

/// Writes a response to the client.
pub struct ResponseWriter(BufReader<Connection>);

impl ResponseWriter {
    pub async fn send_item(&mut self, item: &impl Serialize) -> anyhow::Result<()> {
        self.send_json(&serde_json::to_string(item)?).await
    }

    /// Sends `summary` with one more field. The event may be nested too deeply to go through serde.
    pub async fn send_with_event(&mut self, summary: &impl Serialize, event: &Event) -> anyhow::Result<()> {
        let fields = serde_json::to_string(summary)?;
        self.send_json(&format!(r#"{},"event":{}}}"#, fields.trim_end_matches('}'), event.to_json("{}"))).await
    }

    pub async fn send_json(&mut self, item: &str) -> anyhow::Result<()> {
        self.send(&format!("{BEFORE_ITEM}{item}}}")).await
    }

    /// Returns once the client has disconnected.
    pub async fn disconnected(&mut self) {
        let _ = self.0.read_u8().await;
    }

    async fn send(&mut self, line: &str) -> anyhow::Result<()> {
        // Raw JSON may contain line breaks, but only as white space: inside strings they are escaped.
        Ok(self.0.write_all((line.replace('\n', " ") + "\n").as_bytes()).await?)
    }
}

/// Reads one request from `connection`, and writes the response.
pub async fn serve_connection(connection: Connection, handler: Arc<dyn ControlHandler>) -> anyhow::Result<()> {
    let mut reader = BufReader::new(connection);
    let mut request = String::new();
    (&mut reader).take(MAX_REQUEST_BYTES).read_line(&mut request).await?;
    let mut writer = ResponseWriter(reader);
    let parsed = serde_json::from_str(&request);
    drop(request);
    let result = match parsed {
        Ok(request) => panics::contain_future(Box::pin(handler.handle(request, &mut writer)))
            .await
            .unwrap_or_else(|panicked| Err(panicked.into())),
        Err(_) => Err(anyhow::anyhow!("the host does not know this request; use the same version of kreflex for both")),
    };
    let last_line = match result {
        Ok(()) => LastLine::Done,
        Err(error) => LastLine::Error(format!("{error:#}")),
    };
    writer.send(&serde_json::to_string(&last_line)?).await
}
