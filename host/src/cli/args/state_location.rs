//! What `--state` names, and how commands reach the host that uses it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use crate::model::names::Instance;
use crate::server::control;
use crate::server::control::{Answer, Line, Request};
use crate::store::nats;
use crate::store::nats::{Address, Nats};

pub enum Place {
    Folder(PathBuf),
    Nats(Address),
}

impl Place {
    /// This is not left to clap, whose errors would quote a password.
    pub fn parse(state: &Path) -> anyhow::Result<Self> {
        match state.to_str().filter(|text| text.contains("://")) {
            Some(address) => address.parse().map(Self::Nats),
            None => Ok(Self::Folder(state.to_owned())),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Nats(address) => address.fmt(f),
        }
    }
}

#[derive(clap::Args)]
pub struct HostOption {
    /// The state that the host was started with [default: that of the one host that runs without --state]
    #[arg(long, global = true, env = "KREFLEX_STATE", hide_env_values = true, value_name = "DIR|nats://…")]
    state: Option<PathBuf>,
    /// On NATS, the id that the replicas were started with
    #[arg(long, global = true, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
    #[command(flatten)]
    nats: nats::Options,
}

impl HostOption {
    pub fn place(&self) -> anyhow::Result<Option<Place>> {
        self.state.as_deref().map(Place::parse).transpose()
    }

    pub async fn connect(&self, address: &Address) -> anyhow::Result<Nats> {
        Ok(Nats::connect(address, &self.nats, &self.instance_id.clone().unwrap_or_default()).await?)
    }

    pub async fn ask(&self, request: &Request) -> anyhow::Result<Answer> {
        let line: Line = match self.place()? {
            None => control::connect(None)?,
            Some(Place::Folder(folder)) => control::connect(Some(&folder))?,
            Some(Place::Nats(address)) => {
                let line = self.connect(&address).await?.call(None, Duration::from_secs(5)).await?;
                Box::new(line.with_context(|| {
                    format!("no replica answers on {address}; start one, or give the --instance-id that they run with")
                })?)
            }
        };
        Answer::to(request, line).await
    }
}
