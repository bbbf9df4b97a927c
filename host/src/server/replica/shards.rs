//! This replica's role in each shard, and the hosts of the shards that it leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::ChangeSignal;
use crate::model::names::Shard;
use crate::server::supervisor::Host;

/// Each shard costs its leader some threads, and each standby one request a second.
pub const MAX_SHARDS: usize = 64;

pub struct Shards {
    states: Mutex<BTreeMap<Shard, ShardState>>,
    changes: ChangeSignal,
}

#[derive(Clone, Default)]
pub struct ShardState {
    pub role: Role,
    /// Set once this replica, as the leader, has opened the shard's host.
    pub running: Option<RunningShard>,
    /// Why this replica cannot run the shard now.
    pub error: Option<String>,
    /// Why the shard's host last failed here. Cleared when the host starts again.
    pub last_failure: Option<String>,
    /// When this replica last wrote the Lease.
    pub renewed_at: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// The shard has no known leader.
    #[default]
    Candidate,
    Standby,
    Leader,
}

#[derive(Clone)]
pub struct RunningShard {
    /// This replica's name.
    pub replica: String,
    pub host: Arc<Host>,
    /// Every call that changes the host's state must run on this runtime.
    pub pipeline_thread: Handle,
}

impl Shards {
    pub(super) fn new(changes: ChangeSignal) -> Self {
        Self { states: Mutex::default(), changes }
    }

    /// Adds `shard` and returns true, unless the shard is known already or [`MAX_SHARDS`] is reached.
    pub fn try_add(&self, shard: &Shard) -> bool {
        let mut states = self.states.lock();
        if states.len() >= MAX_SHARDS || states.contains_key(shard) {
            return false;
        }
        states.insert(shard.clone(), ShardState::default());
        true
    }

    pub fn is_full(&self) -> bool {
        self.states.lock().len() >= MAX_SHARDS
    }

    pub fn get(&self, shard: &Shard) -> Option<ShardState> {
        self.states.lock().get(shard).cloned()
    }

    pub fn all(&self) -> BTreeMap<Shard, ShardState> {
        self.states.lock().clone()
    }

    pub fn running(&self, shard: &Shard) -> Option<RunningShard> {
        self.states.lock().get(shard)?.running.clone()
    }

    pub fn hosts(&self) -> Vec<Arc<Host>> {
        self.states.lock().values().filter_map(|state| Some(state.running.as_ref()?.host.clone())).collect()
    }

    /// Applies `change`, and signals it if it affects balancing.
    pub fn update(&self, shard: &Shard, change: impl FnOnce(&mut ShardState)) {
        let mut states = self.states.lock();
        let Some(state) = states.get_mut(shard) else { return };
        let old_role = state.role;
        let old_error = state.error.clone();
        change(state);
        if state.role != old_role || state.error != old_error {
            self.changes.notify();
        }
    }
}
