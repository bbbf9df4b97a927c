//! The first stage of the pipeline: turns changes in the cluster, schedules and webhook calls into events.
//!
//! ```text
//! API server -> list_watch -> Informer -+-> Subscription -> EventSink (the rule's journal)
//!                                       +-> ReadCache    -> queries and `own`
//! ```
//!
//! An informer is one list-and-watch, with its cursor and last known objects. Each watch source of each rule has a
//! subscription to every informer that it needs, and [`Sources`] is the registry of them all. All of this is
//! [`stored`], so a rule that fails to load goes on collecting its events.
//!
//! # Lock order
//!
//! 1. The registry, in [`Sources`].
//! 2. An informer's state. Under it, a subscription may lock the state of its informer of Namespaces, which is
//!    cluster-scoped and so never locks a third.
//! 3. The journal's locks, which the methods of [`EventSink`] take.
//! 4. The store's buffer.
//!
//! Code that has one of these locks may take only later ones. So an [`EventSink`] must not call [`Sources`], and the
//! journal must release its locks before it does. No lock is kept across an `await`.

mod binding;
mod change;
mod checksums;
mod classify;
mod configure;
mod handover;
mod informer;
mod list_queue;
mod list_watch;
mod missed_runs;
mod origin;
mod pause;
mod read_cache;
mod registry;
mod rename;
mod resolve;
mod schedule;
mod spec;
mod status;
mod stored;
mod subscription;
pub mod webhook;

use std::sync::Arc;

use tokio::sync::watch;

pub use self::binding::{ClusterBinding, Epoch};
pub use self::change::Change;
pub use self::classify::{Transition, classify};
pub use self::informer::delete_informer;
use self::list_queue::ListQueue;
pub use self::origin::{OriginError, was_saved_in};
pub use self::read_cache::ReadCache;
pub use self::registry::{Loading, Sources};
pub use self::schedule::{event_without_object, run_schedule};
pub use self::spec::InformerSpec;
pub use self::stored::selection_digest;
use crate::k8s::{Cluster, Selection};
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::model::object::Redactor;
use crate::store::{Batch, BufferedStore};

pub const PAST_SHARE: &str = "the rule's pending events and dead letters have filled its share of the store, so it gets only each object's net change; fix what it fails on, drop its dead letters, or raise --state-limit";

/// An event as its source passes it to an [`EventSink`].
#[derive(Clone, Debug)]
pub struct SourceEvent {
    pub event: Event,
    /// The selection through which the event's object can be read again, if there is an object.
    pub origin: Option<Arc<Selection>>,
    /// Set while it is not known whether the object was deleted or only left the selection.
    pub pending_removal: Option<PendingRemoval>,
    /// Whether the event is one of many from a baseline or a resync. Live changes are delivered first.
    pub is_bulk: bool,
}

/// Which of `Deleted` and `Left` the source wants, for an event that may turn out to be either.
#[derive(Clone, Copy, Debug)]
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

/// Receives a rule's events. The methods may run under an informer's or the registry's lock, and must not block.
pub trait EventSink: Send + Sync {
    /// Takes an event. Whatever is added to `batch` is committed together with the informer's cursor.
    fn enqueue(self: Arc<Self>, source_event: SourceEvent, batch: &mut Batch);

    /// Takes a `Modified` event that lacks its old object, which [`Change::old`] reads from the store on demand.
    fn enqueue_edit(self: Arc<Self>, mut source_event: SourceEvent, edit: &Change, batch: &mut Batch) {
        source_event.event.old_object = edit.old().cloned();
        self.enqueue(source_event, batch);
    }

    /// Takes an object that is to get the rule's finalizer, though the source wants no event for it.
    fn enqueue_for_finalizer(self: Arc<Self>, _object: SourceEvent, _batch: &mut Batch) {}

    /// Called for every `Deleted` or `Left`: after `enqueue`, or alone if the source does not want the event.
    fn on_object_gone(self: Arc<Self>, _removal: SourceEvent, _batch: &mut Batch) {}

    /// Called for every change in one of the rule's read caches.
    fn on_cache_change(self: Arc<Self>, _cache_id: &str, _change: &Change, _batch: &mut Batch) {}

    /// Called when one of the rule's read caches may have missed changes, or the cluster stops serving its kind's version.
    fn on_cache_invalid(self: Arc<Self>, _cache_id: &str, _batch: &mut Batch) {}

    /// Whether the key of an event that was enqueued still has anything to deliver.
    fn is_pending(&self, _event: &Event) -> bool {
        false
    }

    /// Past its share of the store, a rule gets only each object's net change.
    fn is_within_share(&self) -> bool {
        true
    }

    /// Whether to give the rule events that can wait: net changes, sweeps and schedules.
    fn takes_more(&self) -> bool {
        true
    }

    /// Whether the rule still needs the changes of a read cache, which keeps an idle cache running.
    fn depends_on(&self, _cache_id: &str) -> bool {
        false
    }
}

/// Ordered from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    Starting,
    /// Retrying after the error with this message.
    Waiting(String),
}

/// What all informers share.
struct Context {
    /// The host's own client. An informer has one that acts as its rules.
    host: Arc<Cluster>,
    store: Arc<BufferedStore>,
    redactor: Redactor,
    binding: Arc<ClusterBinding>,
    lists: ListQueue,
    /// Signals a change to the registry, an informer's health, a subscription or a set of namespaces.
    changes: watch::Sender<()>,
}

impl Context {
    fn notify_changed(&self) {
        self.changes.send_replace(());
    }
}
