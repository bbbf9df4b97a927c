//! Turns changes in the cluster into events.
//!
//! A [`feed`] is one list-and-watch with its cursor and last known objects. Each source of each
//! rule holds a [`subscription`] to the feeds that it needs. All of that is saved, so a rule that
//! fails to load goes on collecting its events.

mod binding;
mod change;
mod checksums;
mod classify;
mod informer;
mod list_watch;
mod read_cache;
mod registry;
mod schedule;
mod subscription;
mod webhook;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::binding::ClusterBinding;
pub use self::change::Change;
pub use self::classify::{Transition, classify};
pub use self::informer::InformerSpec;
pub use self::registry::Sources;
pub use self::schedule::{event_without_object, run_schedule};
pub use self::webhook::{is_authentic, webhook_data};
use crate::k8s::{Cluster, Selection};
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::object::Redactor;
use crate::store::{Batch, BufferedStore};

/// An event as its source hands it over.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceEvent {
    pub event: Event,
    /// Where its object can be read again, if it has one.
    pub origin: Option<Arc<Selection>>,
    /// Set while it is not known whether the object was deleted or only left the selection.
    pub departure: Option<PendingRemoval>,
    /// One of many from a first list or a resync, which give way to live changes.
    pub bulk: bool,
}

/// Which outcomes of a departure the source wants.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PendingRemoval {
    pub deleted: bool,
    pub left: bool,
}

impl PendingRemoval {
    /// Returns the event's real type, given whether the object still exists.
    pub fn event_type(still_exists: bool) -> EventType {
        if still_exists { EventType::Left } else { EventType::Deleted }
    }

    pub fn wants(self, type_: EventType) -> bool {
        if type_ == EventType::Left { self.left } else { self.deleted }
    }
}

/// Takes a rule's events.
pub trait EventSink: Send + Sync {
    /// Must not wait. What it adds to `batch` is saved together with the watch's cursor.
    fn enqueue(self: Arc<Self>, arrival: SourceEvent, batch: &mut Batch);

    /// The same for a Modified that lacks its old object, which `edit` can read from the store.
    fn enqueue_edit(self: Arc<Self>, mut arrival: SourceEvent, edit: &Change, batch: &mut Batch) {
        arrival.event.old_object = edit.old().cloned();
        self.enqueue(arrival, batch);
    }

    /// Follows every Deleted or Left, also one that the source does not want an event for.
    fn on_object_gone(self: Arc<Self>, _departure: SourceEvent, _batch: &mut Batch) {}

    /// Something has changed in a view that the rule holds.
    fn on_cache_change(self: Arc<Self>, _view: &str, _change: &Change, _batch: &mut Batch) {}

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
    store: Arc<BufferedStore>,
    redactor: Redactor,
    binding: Arc<ClusterBinding>,
    /// Signals that a feed, a subscription or a set of namespaces is no longer as it was.
    changes: watch::Sender<()>,
}

impl Context {
    fn announce(&self) {
        self.changes.send_replace(());
    }
}
