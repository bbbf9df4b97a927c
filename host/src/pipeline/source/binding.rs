//! Ties the saved state to one cluster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Health;
use crate::k8s::{ApiError, Cluster, Identity};
use crate::store::{BufferedStore, StoreError, keys};
use crate::util::digest;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    identity: Identity,
    /// Changes when the state moves to another cluster, so that each feed knows to start over.
    tenure: String,
}

#[derive(Clone)]
enum Standing {
    Unchecked(Option<Record>),
    Confirmed(Record),
    Refused(String),
}

pub struct ClusterBinding {
    cluster: Arc<Cluster>,
    store: Arc<BufferedStore>,
    may_move: bool,
    /// Why it could not be checked, for rules that have no watch to say so.
    problem: parking_lot::Mutex<Option<String>>,
    standing: watch::Sender<Standing>,
}

impl ClusterBinding {
    /// With `may_move`, state from another cluster is taken over at the start.
    pub fn open(cluster: Arc<Cluster>, store: Arc<BufferedStore>, may_move: bool) -> Result<Arc<Self>, StoreError> {
        let standing = watch::Sender::new(Standing::Unchecked(store.get_json(keys::CLUSTER)?));
        Ok(Arc::new(Self { cluster, store, may_move, standing, problem: Default::default() }))
    }

    /// Checks that the server is still that cluster's, and gives the tenure. If it is not, this never returns.
    pub(super) async fn verify(&self) -> Result<String, ApiError> {
        let identity = self.cluster.identity().await?;
        let standing = self.standing.borrow().clone();
        let (saved, may_move) = match standing {
            Standing::Unchecked(saved) => (saved, self.may_move),
            Standing::Confirmed(saved) => (Some(saved), false),
            Standing::Refused(_) => return std::future::pending().await,
        };
        let record = match &saved {
            Some(saved) if !identity.differs_from(&saved.identity) => {
                Record { identity: identity.completed_by(&saved.identity), tenure: saved.tenure.clone() }
            }
            Some(saved) if !may_move => {
                self.standing.send_replace(Standing::Refused(format!(
                    "the saved state belongs to another cluster (last seen at {}) than the one now at {}; use another --state, or pass --rebaseline to start over on this one",
                    saved.identity.server, identity.server
                )));
                return std::future::pending().await;
            }
            _ => Record { identity, tenure: digest::nonce() },
        };
        if saved.as_ref() != Some(&record) {
            self.store.write(|batch| batch.put_json(keys::CLUSTER.to_owned(), &record));
        }
        self.standing.send_replace(Standing::Confirmed(record.clone()));
        Ok(record.tenure)
    }

    /// Keeps trying until the check has been made.
    pub async fn confirm(&self) {
        let mut failures = 0;
        while self.health() != Health::Ready
            && let Err(error) = self.verify().await
        {
            if self.problem.lock().replace(error.to_string()).is_none() {
                tracing::warn!("waiting: {error}");
            }
            failures += 1;
            tokio::time::sleep(super::list_watch::wait_after(failures, Some(&error))).await;
        }
    }

    pub(super) fn health(&self) -> Health {
        match *self.standing.borrow() {
            Standing::Confirmed(_) => Health::Ready,
            _ => self.problem.lock().clone().map_or(Health::Starting, Health::Waiting),
        }
    }

    /// Returns once it is safe to act on saved events.
    pub async fn confirmed(&self) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.standing.subscribe().wait_for(|standing| matches!(standing, Standing::Confirmed(_))).await;
    }

    /// Returns if the server turns out to be another cluster's.
    pub async fn mismatch(&self) -> String {
        let mut standing = self.standing.subscribe();
        loop {
            if let Standing::Refused(message) = &*standing.borrow_and_update() {
                return message.clone();
            }
            let _ = standing.changed().await;
        }
    }
}
