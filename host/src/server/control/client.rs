//! The client side of the control protocol.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};

use super::paths::{socket_path, state_root};
use super::{BEFORE_ITEM, Connection, LastLine, Request};
use crate::store::history;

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

fn default_states() -> anyhow::Result<Vec<PathBuf>> {
    Ok(std::fs::read_dir(state_root()?).into_iter().flatten().flatten().map(|entry| entry.path()).collect())
}

fn listed(directories: &[PathBuf]) -> String {
    directories.iter().map(|directory| directory.display().to_string()).collect::<Vec<_>>().join(", ")
}

/// Returns the default state directory on which a host runs.
fn running_state() -> anyhow::Result<Option<PathBuf>> {
    let mut running = default_states()?;
    running.retain(|directory| connect_to(directory).is_ok());
    if running.len() > 1 {
        bail!("several hosts are running; pass --state with one of: {}", listed(&running));
    }
    Ok(running.pop())
}

fn find_only_host() -> anyhow::Result<UnixStream> {
    let hint = "no host is running; start one with `kreflex run`, or pass the --state that it was started with";
    connect_to(&running_state()?.context(hint)?)
}

/// Returns the default state directory of the only host that runs, or else the only one that has a history.
pub fn find_state() -> anyhow::Result<PathBuf> {
    if let Some(running) = running_state()? {
        return Ok(running);
    }
    let mut with_history = default_states()?;
    with_history.retain(|directory| history::exists_in(directory));
    if with_history.len() > 1 {
        bail!(
            "no host is running, and several have left a history; pass --state with one of: {}",
            listed(&with_history)
        );
    }
    with_history.pop().context("no host is running or has left a history; pass the --state that it was started with")
}
