use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};

use super::places::{socket_for, state_root};
use super::{Line, Reply, Request};

/// The items that a host sends in answer to one request.
pub struct Answer(Lines<BufReader<Line>>);

impl Answer {
    pub async fn to(request: &Request, mut line: Line) -> anyhow::Result<Self> {
        line.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await.context("the host stopped")?;
        Ok(Self(BufReader::new(line).lines()))
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        let line = self.0.next_line().await.ok().flatten();
        // A line that does not parse was cut short.
        match line.and_then(|line| serde_json::from_str(&line).ok()).context("the host stopped")? {
            Reply::Item(item) => {
                serde_json::from_str(item.get()).map(Some).context("the host is another version of kreflex")
            }
            Reply::Done => Ok(None),
            Reply::Error(message) => bail!(message),
        }
    }

    pub async fn all<T: DeserializeOwned>(mut self) -> anyhow::Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(item) = self.next().await? {
            items.push(item);
        }
        Ok(items)
    }

    pub async fn one<T: DeserializeOwned>(mut self) -> anyhow::Result<T> {
        self.next().await?.context("the host gave no answer")
    }
}

/// Reaches the host that uses `state`, or else the only one that runs.
pub fn connect(state: Option<&Path>) -> anyhow::Result<Line> {
    let stream = state.map_or_else(find_only_host, connect_to)?;
    stream.set_nonblocking(true)?;
    Ok(Box::new(tokio::net::UnixStream::from_std(stream)?))
}

fn connect_to(state: &Path) -> anyhow::Result<UnixStream> {
    UnixStream::connect(socket_for(state)?).map_err(|error| {
        anyhow::anyhow!(
            "no host is running on the state in {} ({error}); start one with `kreflex run`",
            state.display()
        )
    })
}

fn find_only_host() -> anyhow::Result<UnixStream> {
    let folders = std::fs::read_dir(state_root()?).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut running: Vec<_> = folders.filter_map(|folder| Some((connect_to(&folder).ok()?, folder))).collect();
    if running.len() > 1 {
        let folders: Vec<_> = running.iter().map(|(_, folder)| folder.display().to_string()).collect();
        bail!("several hosts are running; pass --state with one of: {}", folders.join(", "));
    }
    running
        .pop()
        .map(|(stream, _)| stream)
        .context("no host is running; start one with `kreflex run`, or pass the --state that it was started with")
}
