//! Binds the saved state to one cluster, so that a changed kubeconfig cannot send its pending events to another.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Health;
use super::list_watch::retry_delay;
use super::stored::StoredBinding;
use crate::k8s::{ApiError, Cluster};
use crate::store::{BufferedStore, StoreError, keys};
use crate::util::digest;

#[derive(Clone)]
enum BindingState {
    /// The server has not been reached yet. Contains the stored binding, if any.
    Unchecked(Option<StoredBinding>),
    Confirmed(StoredBinding),
    /// The server belongs to another cluster, as this message explains. This state is final.
    Mismatch(String),
}

/// The epoch to put on new events, so that they are never delivered to a later cluster. While it is not known which
/// cluster the state will belong to, it is a new one, which the first check then records.
#[derive(Clone, Default)]
pub struct Epoch(Arc<Mutex<Arc<str>>>);

impl Epoch {
    pub fn get(&self) -> Arc<str> {
        self.0.lock().clone()
    }

    fn set(&self, epoch: &str) {
        *self.0.lock() = epoch.into();
    }
}

pub struct ClusterBinding {
    pub epoch: Epoch,
    cluster: Arc<Cluster>,
    store: Arc<BufferedStore>,
    may_rebind: bool,
    /// Why the cluster could not be checked, for the status of rules that have no watch.
    error: Mutex<Option<String>>,
    state: watch::Sender<BindingState>,
}

impl ClusterBinding {
    /// With `may_rebind`, the first check binds state from another cluster to this one.
    pub fn open(cluster: Arc<Cluster>, store: Arc<BufferedStore>, may_rebind: bool) -> Result<Arc<Self>, StoreError> {
        let saved: Option<StoredBinding> = store.get_json(keys::CLUSTER)?;
        let epoch = Epoch::default();
        match &saved {
            Some(saved) if !may_rebind => epoch.set(&saved.epoch),
            _ => epoch.set(&digest::nonce()),
        }
        let state = watch::Sender::new(BindingState::Unchecked(saved));
        Ok(Arc::new(Self { epoch, cluster, store, may_rebind, state, error: Mutex::default() }))
    }

    /// Checks that the server belongs to the bound cluster, and returns the binding's epoch. On a mismatch this never
    /// returns, and [`Self::mismatch`] does.
    pub(super) async fn verify(&self) -> Result<String, ApiError> {
        let identity = self.cluster.identity().await?;
        let state = self.state.borrow().clone();
        let (saved, may_rebind) = match state {
            BindingState::Unchecked(saved) => (saved, self.may_rebind),
            BindingState::Confirmed(saved) => (Some(saved), false),
            BindingState::Mismatch(_) => return std::future::pending().await,
        };
        let epoch = self.epoch.get().to_string();
        let record = match &saved {
            Some(saved) if !identity.differs_from(&saved.identity) => {
                let mut record = StoredBinding { identity: identity.completed_by(&saved.identity), ..saved.clone() };
                if epoch != record.epoch {
                    record.other_epochs.push(epoch);
                }
                record
            }
            Some(saved) if !may_rebind => {
                self.state.send_replace(BindingState::Mismatch(format!(
                    "the saved state belongs to another cluster (last seen at {}) than the one now at {}; use another --state, or pass --rebaseline to start over on this one",
                    saved.identity.address(), identity.address()
                )));
                return std::future::pending().await;
            }
            Some(saved) => {
                let former_epochs =
                    [&saved.former_epochs, &saved.other_epochs, std::slice::from_ref(&saved.epoch)].concat();
                StoredBinding { identity, epoch, other_epochs: Vec::new(), former_epochs }
            }
            None => StoredBinding { identity, epoch, other_epochs: Vec::new(), former_epochs: Vec::new() },
        };
        if saved.as_ref() != Some(&record) {
            self.store.write(|batch| batch.put_json(keys::CLUSTER.to_owned(), &record));
        }
        self.epoch.set(&record.epoch);
        self.state.send_replace(BindingState::Confirmed(record.clone()));
        Ok(record.epoch)
    }

    /// Retries the check until it succeeds. An informer checks whenever it connects, so only a rule without a watch
    /// needs this.
    pub async fn confirm(&self) {
        let mut failures = 0;
        while self.health() != Health::Ready
            && let Err(error) = self.verify().await
        {
            if self.error.lock().replace(error.to_string()).is_none() {
                tracing::warn!("waiting: {error}");
            }
            failures += 1;
            tokio::time::sleep(retry_delay(failures, Some(&error))).await;
        }
    }

    /// Whether an event with this epoch comes from a cluster that the state has left. Events of format 1 have none, and
    /// are older than any former epoch.
    pub fn is_former(&self, epoch: Option<&str>) -> bool {
        let BindingState::Confirmed(binding) = &*self.state.borrow() else { return false };
        binding.former_epochs.iter().any(|former| epoch.is_none_or(|epoch| epoch == former))
    }

    pub(super) fn health(&self) -> Health {
        match *self.state.borrow() {
            BindingState::Confirmed(_) => Health::Ready,
            _ => self.error.lock().clone().map_or(Health::Starting, Health::Waiting),
        }
    }

    /// Waits until the cluster is confirmed, after which it is safe to deliver saved events.
    pub async fn confirmed(&self) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.state.subscribe().wait_for(|state| matches!(state, BindingState::Confirmed(_))).await;
    }

    /// Waits until the server turns out to belong to another cluster, and returns the error message.
    pub async fn mismatch(&self) -> String {
        let mut state = self.state.subscribe();
        loop {
            if let BindingState::Mismatch(message) = &*state.borrow_and_update() {
                return message.clone();
            }
            let _ = state.changed().await;
        }
    }
}
