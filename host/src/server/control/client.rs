//! The client side of the control protocol.

use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, bail};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};

use super::paths::{socket_path, state_root};
use super::{BEFORE_ITEM, Connection, LastLine, Request};

pub async fn send(mut connection: Connection, request: &Request) -> anyhow::Result<Response> {
    connection.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await.context("the host stopped")?;
    Ok(Response(BufReader::new(connection).lines()))
}

/// The stream of items that a host sends for one request.
pub struct Response(Lines<BufReader<Connection>>);

impl Response {
    /// Returns the next item, or `None` at the end of a successful response.
    pub async fn next<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        let Some(item) = self.next_json().await? else { return Ok(None) };
        serde_json::from_str(&item).map(Some).context("the host is another version of kreflex")
    }

    /// Like [`Self::next`], for an item that may be nested too deeply to parse.
    pub async fn next_json(&mut self) -> anyhow::Result<Option<String>> {
        let line = self.0.next_line().await.ok().flatten().unwrap_or_default();
        if let Some(item) = line.strip_prefix(BEFORE_ITEM).and_then(|rest| rest.strip_suffix('}'))
            && serde_json::from_str::<IgnoredAny>(item).is_ok()
        {
            return Ok(Some(item.to_owned()));
        }
        // A line that does not parse was truncated when the host stopped.
        match serde_json::from_str(&line).ok().context("the host stopped")? {
            LastLine::Done => Ok(None),
            LastLine::Error(message) => bail!(message),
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
        self.next().await?.context("the host's response was empty")
    }
}

/// Connects to the host that uses the state directory `state`. Without one, connects to the only host
/// that runs on a default state directory.
pub fn connect(state: Option<&Path>) -> anyhow::Result<Connection> {
    let stream = state.map_or_else(find_only_host, connect_to)?;
    stream.set_nonblocking(true)?;
    Ok(Box::new(tokio::net::UnixStream::from_std(stream)?))
}

fn connect_to(state: &Path) -> anyhow::Result<UnixStream> {
    UnixStream::connect(socket_path(state)?).map_err(|error| {
        anyhow::anyhow!(
            "no host is running on the state in {} ({error}); start one with `kreflex run`",
            state.display()
        )
    })
}

fn find_only_host() -> anyhow::Result<UnixStream> {
    let entries = std::fs::read_dir(state_root()?).into_iter().flatten().flatten();
    let mut streams = Vec::new();
    let mut directories = Vec::new();
    for directory in entries.map(|entry| entry.path()) {
        if let Ok(stream) = connect_to(&directory) {
            streams.push(stream);
            directories.push(directory.display().to_string());
        }
    }
    if streams.len() > 1 {
        bail!("several hosts are running; pass --state with one of: {}", directories.join(", "));
    }
    streams
        .pop()
        .context("no host is running; start one with `kreflex run`, or pass the --state that it was started with")
}
