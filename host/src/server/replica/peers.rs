//! Replicas announce to each other which shards they lead and could lead. Only balancing depends on this.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use super::spread::{Presence, spread};
use super::{ChangeSignal, ElectionTiming};
use crate::model::names::Shard;
use crate::store::nats::{Nats, NatsError};

const SUBJECT: &str = "presence";

/// The other replicas that have announced themselves recently.
pub struct Peers {
    by_name: Mutex<BTreeMap<String, Peer>>,
    timing: ElectionTiming,
    changes: ChangeSignal,
}

struct Peer {
    presence: Presence,
    received_at: Instant,
}

impl Peers {
    pub(super) fn new(timing: ElectionTiming, changes: ChangeSignal) -> Self {
        Self { by_name: Mutex::default(), timing, changes }
    }

    pub fn count(&self) -> usize {
        self.by_name.lock().len()
    }

    /// Receives the peers' announcements. Announces `own_presence` at an interval, whenever it changes,
    /// and whenever a new peer appears. Returns only if the connection closes for good.
    pub async fn exchange(
        &self,
        nats: &Nats,
        own_name: &str,
        own_presence: impl Fn() -> Presence,
    ) -> Result<(), NatsError> {
        let closed = || NatsError::Refused("the connection to NATS has closed".to_owned());
        let mut announcements = nats.client.subscribe(nats.subject(SUBJECT)).await.map_err(|_| closed())?;
        let mut changes = self.changes.subscribe();
        let mut heartbeats = tokio::time::interval(self.timing.poll_interval());
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_announced = None;
        loop {
            let mut must_announce = false;
            tokio::select! {
                message = announcements.next() => {
                    let message = message.ok_or_else(closed)?;
                    if let Ok(presence) = serde_json::from_slice::<Presence>(&message.payload)
                        && presence.name != own_name
                    {
                        must_announce = !self.by_name.lock().contains_key(&presence.name);
                        self.record(presence);
                    }
                }
                _ = heartbeats.tick() => {
                    self.by_name.lock().retain(|_, peer| peer.received_at.elapsed() < self.timing.peer_ttl());
                    must_announce = true;
                }
                _ = changes.changed() => {}
            }
            let presence = own_presence();
            if must_announce || last_announced.as_ref() != Some(&presence) {
                announce(nats, &presence).await;
                last_announced = Some(presence);
            }
        }
    }

    fn record(&self, presence: Presence) {
        let peer = Peer { presence: presence.clone(), received_at: Instant::now() };
        let previous = self.by_name.lock().insert(presence.name.clone(), peer);
        if previous.is_none_or(|previous| previous.presence != presence) {
            self.changes.notify();
        }
    }

    /// Returns the name of the replica that should lead `shard`, or `None` if no replica can run it.
    pub fn preferred_leader(&self, shard: &Shard, own: Presence) -> Option<String> {
        let mut replicas: Vec<_> = self.by_name.lock().values().map(|peer| peer.presence.clone()).collect();
        // A peer that has just resumed after a pause may still announce shards that it has lost.
        for peer in &mut replicas {
            peer.leads.retain(|shard| !own.leads.contains(shard));
        }
        replicas.push(own);
        spread(&replicas).get(shard).map(|name| (*name).to_owned())
    }
}

/// Sends a stopping replica's last announcement, so that its peers need not wait for it to time out.
pub async fn announce_and_flush(nats: &Nats, presence: &Presence) {
    announce(nats, presence).await;
    let _ = nats.client.flush().await;
}

async fn announce(nats: &Nats, presence: &Presence) {
    // The client would buffer a message during an outage, and deliver it when it is stale.
    if nats.check_connected().is_ok() {
        let _ = nats.client.publish(nats.subject(SUBJECT), serde_json::json!(presence).to_string().into()).await;
    }
}
