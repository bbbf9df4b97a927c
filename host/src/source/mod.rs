//! Turns changes in the cluster into events.
//!
//! A [`feed`] is one list-and-watch with its cursor and last known objects. Each source of each
//! rule holds a [`subscription`] to the feeds that it needs. All of that is saved, so a rule that
//! fails to load goes on collecting its events.

mod change;
mod checksums;
mod feed;
mod follow;
mod home;
mod registry;
mod signals;
mod subscription;
mod views;
mod webhook;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::change::Change;
pub use self::feed::FeedSpec;
pub use self::home::Home;
pub use self::registry::Sources;
pub use self::signals::{keep_schedule, signal_event};
pub use self::webhook::{data_of, is_authentic};
use crate::cluster::{Cluster, Selection};
use crate::event::Event;
use crate::object::Redactor;
use crate::store::{Batch, Ledger};

/// An event as its source hands it over.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arrival {
    pub event: Event,
    /// Where its object can be read again, if it has one.
    pub origin: Option<Arc<Selection>>,
    /// Set while it is not known whether the object was deleted or only left the selection.
    pub departure: Option<Departure>,
    /// One of many from a first list or a resync, which give way to live changes.
    pub bulk: bool,
}

/// Which outcomes of a departure the source wants.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Departure {
    pub deleted: bool,
    pub left: bool,
}

/// Takes a rule's events.
pub trait Sink: Send + Sync {
    /// Must not wait. What it adds to `batch` is saved together with the watch's cursor.
    fn offer(self: Arc<Self>, arrival: Arrival, batch: &mut Batch);

    /// The same for a Modified that lacks its old object, which `edit` can read from the store.
    fn offer_edit(self: Arc<Self>, mut arrival: Arrival, edit: &Change, batch: &mut Batch) {
        arrival.event.old_object = edit.old().cloned();
        self.offer(arrival, batch);
    }

    /// Follows every Deleted or Left, also one that the source does not want an event for.
    fn part_with(self: Arc<Self>, _departure: Arrival, _batch: &mut Batch) {}

    /// Something has changed in a view that the rule holds.
    fn hear_view(self: Arc<Self>, _view: &str, _change: &Change, _batch: &mut Batch) {}

    fn depends_on(&self, _view: &str) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    Starting,
    Waiting(String),
}

/// What all feeds share.
struct Context {
    cluster: Arc<Cluster>,
    ledger: Arc<Ledger>,
    redactor: Redactor,
    home: Arc<Home>,
    /// Signals that a feed, a subscription or a set of namespaces is no longer as it was.
    changes: watch::Sender<()>,
}

impl Context {
    fn announce(&self) {
        self.changes.send_replace(());
    }
}
