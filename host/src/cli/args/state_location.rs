//! The flags with which a command finds an instance's state, and the host or replicas that use it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use crate::model::names::Instance;
use crate::server::control::{self, Connection, Request, Response};
use crate::server::replica::tunnel::{self, Target};
use crate::server::state_location::StateLocation;
use crate::server::supervisor::Status;
use crate::store::nats;

const REPLICA_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct StateLocationArgs {
    /// The state that the host was started with [default: that of the one host that runs without --state]
    #[arg(long, global = true, env = "KREFLEX_STATE", hide_env_values = true, value_name = "DIR|nats://…")]
    state: Option<PathBuf>,
    /// On NATS, the id that the replicas were started with
    #[arg(long, global = true, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
    #[command(flatten)]
    nats: nats::Options,
}

impl StateLocationArgs {
    /// Returns `None` if `--state` was not given.
    pub fn location(&self) -> anyhow::Result<Option<StateLocation>> {
        let Some(state) = &self.state else { return Ok(None) };
        StateLocation::parse(state, &self.nats, self.instance_id.clone().unwrap_or_default()).map(Some)
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        self.send(&Request::Status).await?.one().await
    }

    /// Fails if the host has no rule of this name, running or removed.
    pub async fn check_rule(&self, rule: &str) -> anyhow::Result<()> {
        let status = self.status().await?;
        if status.removed.iter().any(|removed| removed.name == rule) {
            return Ok(());
        }
        control::check_known(&[rule.to_owned()], &status)
    }

    /// Sends `request` to the host that uses the state, or to any of its replicas.
    pub async fn send(&self, request: &Request) -> anyhow::Result<Response> {
        let connection: Connection = match self.location()? {
            None => control::connect(None)?,
            Some(StateLocation::Directory(directory)) => control::connect(Some(&directory))?,
            Some(StateLocation::Nats(location)) => {
                let nats = location.connect().await?;
                let stream = tunnel::connect(&nats, Target::AnyReplica, REPLICA_CONNECT_TIMEOUT).await?;
                Box::new(stream.with_context(|| {
                    format!("no replica answers on {location}; start one, or give the --instance-id that they run with")
                })?)
            }
        };
        control::send(connection, request).await
    }
}
