//! Carries control connections to a shard's leader, whether that is this replica or a peer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;

use super::Replica;
use super::shards::RunningShard;
use super::tunnel::{self, Target, TunnelListener};
use crate::model::names::Shard;
use crate::server::control::{self, Connection, ControlHandler, Request, ResponseWriter};
use crate::server::supervisor::{Host, Status};
use crate::store::nats::{Nats, NatsError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a shard to be handed over to another leader.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(8);
pub const RETRY_DELAY: Duration = Duration::from_millis(100);
const LOCAL_BUFFER_BYTES: usize = 64 << 10;

/// Accepts connections from commands such as `kreflex status`.
pub async fn serve_commands(replica: Arc<Replica>, nats: &Nats) -> Result<(), NatsError> {
    let mut listener = TunnelListener::bind(nats, Target::AnyReplica).await?;
    while let Some(stream) = listener.accept().await {
        tokio::spawn(control::serve_connection(Box::new(stream), replica.clone()));
    }
    Ok(())
}

/// Accepts the peers' connections to a shard that this replica leads.
pub async fn serve_shard(nats: Nats, shard: Shard, running: RunningShard) -> Result<(), NatsError> {
    let mut listener = TunnelListener::bind(&nats, Target::LeaderOf(&shard)).await?;
    while let Some(stream) = listener.accept().await {
        serve_on_pipeline_thread(&running, Box::new(stream));
    }
    Ok(())
}

/// Connects to the shard's leader. Returns `None` if no leader responds.
pub async fn try_connect(replica: &Replica, shard: &Shard) -> anyhow::Result<Option<Connection>> {
    if let Some(running) = replica.shards.running(shard) {
        let (client, server) = tokio::io::duplex(LOCAL_BUFFER_BYTES);
        serve_on_pipeline_thread(&running, Box::new(server));
        return Ok(Some(Box::new(client)));
    }
    let stream = tunnel::connect(&replica.connection.nats()?, Target::LeaderOf(shard), CONNECT_TIMEOUT).await?;
    Ok(stream.map(|stream| Box::new(stream) as Connection))
}

/// Connects to the shard's leader, waiting for a handover if necessary.
pub async fn connect(replica: &Replica, shard: &Shard) -> anyhow::Result<Connection> {
    let started = Instant::now();
    while started.elapsed() < HANDOVER_TIMEOUT {
        if let Some(connection) = try_connect(replica, shard).await? {
            return Ok(connection);
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
    bail!("no replica runs the shard {shard} now")
}

/// Requests may change the host's state, so even this replica's own go through here.
fn serve_on_pipeline_thread(running: &RunningShard, connection: Connection) {
    running.pipeline_thread.spawn(control::serve_connection(connection, Arc::new(running.clone())));
}

#[async_trait::async_trait]
impl ControlHandler for RunningShard {
    async fn handle(&self, request: Request, writer: &mut ResponseWriter) -> anyhow::Result<()> {
        let Request::Status = request else { return ControlHandler::handle(&*self.host, request, writer).await };
        let Status { mut rules, removed, .. } = Host::status(&self.host);
        // Errors that belong to no rule are the same in every shard, so the requesting replica adds them once.
        rules.retain(|rule| self.host.rule_runtime(&rule.name).is_some());
        writer.send_item(&Status { replica: Some(self.replica.clone()), rules, removed }).await
    }
}
