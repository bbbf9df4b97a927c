use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;

use super::places::socket_for;
use super::{Line, Reply, Request, dead, tap};
use crate::server::http::webhooks::WebhookReceiver;
use crate::server::supervisor::Host;

const LONGEST_REQUEST: u64 = 4 << 20;

pub struct Server {
    listener: UnixListener,
    path: PathBuf,
}

impl Server {
    /// The caller holds the state folder's lock, so a socket that is there is a dead host's.
    pub fn bind(state: &Path) -> anyhow::Result<Self> {
        let path = socket_for(state)?;
        let _ = fs::remove_file(&path);
        let listener =
            UnixListener::bind(&path).with_context(|| format!("cannot open the socket {}", path.display()))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(Self { listener, path })
    }

    pub async fn serve(self, host: Arc<Host>) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(converse(Box::new(stream), host.clone()))),
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Whoever answers requests: a host, or a replica on behalf of every shard.
#[async_trait::async_trait]
pub trait Desk: Send + Sync {
    async fn answer(&self, request: Request, replies: &mut Replies) -> anyhow::Result<()>;
}

#[async_trait::async_trait]
impl Desk for Host {
    async fn answer(&self, request: Request, replies: &mut Replies) -> anyhow::Result<()> {
        match request {
            Request::Status => replies.item(&self.status()).await,
            Request::Dead(task, choice) => dead::handle(self, &choice, task, replies).await,
            Request::Tap(rules) => tap::follow(self, rules, replies).await,
            Request::Webhook(call) => replies.item(&self.receive(call).await).await,
        }
    }
}

pub struct Replies(BufReader<Line>);

impl Replies {
    pub async fn item(&mut self, item: &impl Serialize) -> anyhow::Result<()> {
        self.send(&Reply::Item(serde_json::value::to_raw_value(item)?)).await
    }

    /// Returns once the client has gone.
    pub async fn hang_up(&mut self) {
        let _ = self.0.read_u8().await;
    }

    async fn send(&mut self, reply: &Reply) -> anyhow::Result<()> {
        // Outside a string a line break is only white space, and inside one it is escaped.
        Ok(self.0.write_all((serde_json::to_string(reply)?.replace('\n', " ") + "\n").as_bytes()).await?)
    }
}

pub async fn converse(line: Line, desk: Arc<dyn Desk>) -> anyhow::Result<()> {
    let (mut replies, mut request) = (Replies(BufReader::new(line)), String::new());
    (&mut replies.0).take(LONGEST_REQUEST).read_line(&mut request).await?;
    let ended = match serde_json::from_str(&request) {
        Ok(request) => desk.answer(request, &mut replies).await,
        Err(_) => Err(anyhow::anyhow!("the host does not know this request; use the same version of kreflex for both")),
    };
    replies.send(&ended.map_or_else(|error| Reply::Error(format!("{error:#}")), |()| Reply::Done)).await
}
