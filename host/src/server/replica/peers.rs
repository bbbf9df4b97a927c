//! Replicas tell each other what they run and could run. Nothing but evenness depends on it.

use std::time::{Duration, Instant};

use futures::StreamExt;

use super::spread::{Presence, spread};
use super::{Replica, Role, lease};
use crate::model::names::Shard;
use crate::store::nats::{Nats, NatsError};

/// How long a newcomer listens before it acts. The others answer it at once.
pub const GREETING: Duration = Duration::from_millis(300);
const BEAT: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub struct Peer {
    presence: Presence,
    heard: Instant,
}

impl Replica {
    pub(super) async fn keep_in_touch(&self, nats: &Nats) -> Result<(), NatsError> {
        let closed = || NatsError::Refused("the connection to NATS has closed".to_owned());
        let mut news = nats.client.subscribe(nats.subject("presence")).await.map_err(|_| closed())?;
        let (mut stirs, mut beats) = (self.stir.subscribe(), tokio::time::interval(BEAT));
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut said = None;
        loop {
            let must_speak = tokio::select! {
                message = news.next() => {
                    let presence = serde_json::from_slice(&message.ok_or_else(closed)?.payload);
                    presence.is_ok_and(|presence| self.hear(presence))
                }
                _ = beats.tick() => {
                    self.peers.lock().retain(|_, peer| peer.heard.elapsed() < LONGEST_SILENCE);
                    true
                }
                _ = stirs.changed() => false,
            };
            let presence = self.public_presence();
            if must_speak || said.as_ref() != Some(&presence) {
                say(nats, said.insert(presence)).await;
            }
        }
    }

    /// Says whether it is a newcomer's.
    fn hear(&self, presence: Presence) -> bool {
        if presence.name == self.name {
            return false;
        }
        let peer = Peer { presence: presence.clone(), heard: Instant::now() };
        let before = self.peers.lock().insert(presence.name.clone(), peer);
        if before.as_ref().is_none_or(|before| before.presence != presence) {
            self.stir();
        }
        before.is_none()
    }

    pub(super) async fn say_goodbye(&self, nats: &Nats) {
        say(nats, &self.presence()).await;
        let _ = nats.client.flush().await;
    }

    fn presence(&self) -> Presence {
        let is_able = !self.stopping.is_cancelled() && self.trouble().is_none();
        let (with_rules, seats) = (self.shards_with_rules(), self.seats.lock());
        let holds = seats.iter().filter(|(_, seat)| seat.role == Role::Holder).map(|(shard, _)| shard.clone());
        // A holder stays able through any trouble but its own end: the others may have the same.
        let can_run = with_rules.into_iter().filter(|shard| {
            seats.get(shard).is_some_and(|seat| match seat.role {
                Role::Holder => !self.stopping.is_cancelled(),
                _ => is_able && seat.problem.is_none(),
            })
        });
        Presence { name: self.name.clone(), holds: holds.collect(), can_run: can_run.collect() }
    }

    /// Less the shards whose Lease has run out on us. Others may have those by now, and must not
    /// hand them back to a replica that cannot reach the API server.
    fn public_presence(&self) -> Presence {
        let mut presence = self.presence();
        for (shard, seat) in self.seats.lock().iter() {
            if seat.renewed.is_some_and(|renewed| renewed.elapsed() > lease::DURATION) && presence.holds.remove(shard) {
                presence.can_run.remove(shard);
            }
        }
        presence
    }

    /// The replica that should run the shard, if any can.
    pub(super) fn chosen_for(&self, shard: &Shard) -> Option<String> {
        let own = self.presence();
        let mut all: Vec<_> = self.peers.lock().values().map(|peer| peer.presence.clone()).collect();
        // One that has just woken from a pause may not know yet what it has lost.
        all.iter_mut().for_each(|peer| peer.holds.retain(|shard| !own.holds.contains(shard)));
        all.push(own);
        spread(&all).get(shard).map(|name| (*name).to_owned())
    }
}

async fn say(nats: &Nats, presence: &Presence) {
    // What was queued while NATS was away would be old news.
    if nats.check_connected().is_ok() {
        let _ = nats.client.publish(nats.subject("presence"), serde_json::json!(presence).to_string().into()).await;
    }
}
