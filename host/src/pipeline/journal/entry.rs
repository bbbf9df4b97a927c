//! An entry of the journal: an event, and what is to be done with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Class, Position, hash_key};
use crate::k8s::Selection;
use crate::model::contract::EventType;
use crate::model::event::{Event, ResyncReason};
use crate::pipeline::source::{PendingRemoval, SourceEvent};
use crate::rule::{Rule, TriggerId};
use crate::util::clock::{self, Millis};

#[derive(Clone, Debug)]
pub struct Entry {
    pub event: Event,
    /// Entries with the same key are delivered in order.
    pub key: String,
    pub purpose: Purpose,
    /// The watch through which the event's object can be read again.
    pub origin: Option<Arc<Selection>>,
    /// Set until it is known whether the object was deleted or only left the watch.
    pub pending_removal: Option<PendingRemoval>,
    /// The event is one of many from a baseline or a resync, which live changes overtake.
    pub is_bulk: bool,
    /// No version of the rule ran when the event came, so the one that delivers it may not want it.
    pub queued_while_unloaded: bool,
    /// The entry goes back to a `Left`, so its object may still exist.
    pub follows_left: bool,
    /// The epoch of the cluster that the event came from; see [`Epoch`](crate::pipeline::source::Epoch).
    pub epoch: Option<Arc<str>>,
    /// When the event came, which `for`, `dedupe` and `batch` count from. `None` stands for now.
    pub arrived: Option<Millis>,
    pub admission: Admission,
    pub lane: Lane,
    /// The triggers whose own lanes this entry has nothing more to do with.
    pub forked: BTreeSet<TriggerId>,
}

/// How far an event has got through `delivery.for` and `delivery.dedupe`. This type is **stored**.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Admission {
    #[default]
    New,
    PastFor,
    PastDedupe,
}

/// One of the queues of a key. Lanes do not wait for each other. This type is **stored**.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lane {
    /// Where every entry starts. In a rule with an independent trigger, no trigger runs here.
    #[default]
    Main,
    /// For the other triggers of such a rule.
    Shared,
    /// For one independent trigger.
    Own(TriggerId),
}

impl Lane {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Main => None,
            Self::Shared => Some(""),
            Self::Own(trigger) => Some(trigger.as_str()),
        }
    }

    /// Returns 0 for the main lane alone.
    pub fn number(&self) -> u32 {
        self.name().map_or(0, |name| crc32fast::hash(name.as_bytes()) | 1)
    }

    /// Identifies the queue that `key` has in this lane.
    pub fn key_hash(&self, key: &str) -> u64 {
        match self.name() {
            Some(name) => hash_key(&format!("\0{name}/{key}")),
            None => hash_key(key),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// Runs the filters, and then every trigger.
    Event,
    /// Runs one trigger again. The object is fetched first, unless it `is_gone`: then the saved copy is used.
    Requeue { trigger: TriggerId, is_gone: bool },
    /// Runs no trigger. Removes what the rule keeps for an object that was deleted or is no longer watched:
    /// its finalizer, its owned objects and its dependencies.
    Cleanup,
    /// Runs no trigger. Adds the finalizer if the object passes the filters.
    Finalizer,
    /// Runs no trigger. Prunes the children that one trigger no longer lists, and no other has taken over.
    Prune,
    /// Runs no trigger. Queues the event that this [episode](crate::pipeline::waiting::episode) holds, if it is due.
    EpisodeDue(u64),
    /// Runs no trigger. The object has failed the filters or gone, which ends its episode.
    EndEpisode,
    /// Runs no trigger. Queues the key's open batch, if it is due.
    BatchDue,
}

impl Entry {
    pub fn new(SourceEvent { event, origin, pending_removal, is_bulk }: SourceEvent, epoch: Arc<str>) -> Self {
        Self {
            origin,
            pending_removal,
            is_bulk,
            epoch: Some(epoch),
            arrived: Some(clock::now()),
            ..Self::detached(event)
        }
    }

    /// An entry that is in no journal and has no key, as in an offline run.
    pub fn detached(event: Event) -> Self {
        Self {
            event,
            key: String::new(),
            purpose: Purpose::Event,
            origin: None,
            pending_removal: None,
            is_bulk: false,
            queued_while_unloaded: false,
            follows_left: false,
            epoch: None,
            arrived: None,
            admission: Admission::New,
            lane: Lane::Main,
            forked: BTreeSet::new(),
        }
    }

    /// What owned objects and dependencies are stored under: the object's UID, or else the source's name.
    pub fn parent(&self) -> &str {
        self.event.object.as_ref().map_or(&self.event.source, |object| &object.uid)
    }

    /// The name under which the reads of one trigger for this object are stored.
    pub fn reader(&self, trigger: &TriggerId) -> String {
        match self.event.object {
            Some(_) => format!("{}/{trigger}", self.parent()),
            None => format!("{}/{trigger}-{}", self.parent(), hash_key(&self.key)),
        }
    }

    /// Whether the source no longer has the event's object.
    pub fn is_gone(&self) -> bool {
        self.event.is_removal() || matches!(self.purpose, Purpose::Requeue { is_gone: true, .. })
    }

    /// Whether the event reports the deletion of its object, and no lookup is needed to be sure of that.
    pub fn is_deletion(&self) -> bool {
        self.event.type_ == EventType::Deleted && self.pending_removal.is_none()
    }

    /// Whether the entry is a deletion, or a requeue that one has asked for.
    pub fn follows_deletion(&self) -> bool {
        self.is_deletion() || (matches!(self.purpose, Purpose::Requeue { is_gone: true, .. }) && !self.follows_left)
    }

    /// Whether the entry's watch restricts the namespaces of a kind that has turned out to have none.
    pub fn has_refused_source(&self, rule: &Rule) -> bool {
        let Some(origin) = self.origin.as_ref().filter(|origin| !origin.resource.namespaced) else { return false };
        rule.watch(&self.event.source).is_some_and(|watch| watch.check_scope(&origin.resource).is_err())
    }

    /// Whether `trigger` runs for this entry, and not for its copy in another lane.
    pub fn is_for(&self, trigger: &TriggerId) -> bool {
        match &self.lane {
            Lane::Own(own) => own == trigger,
            Lane::Main | Lane::Shared => !self.forked.contains(trigger),
        }
    }

    /// The id of the entry's dead letter. One event can leave one in each lane.
    pub fn dead_letter_id(&self) -> String {
        match &self.lane {
            Lane::Own(trigger) if trigger.as_str().starts_with('@') => format!("{}{trigger}", self.event.id),
            Lane::Own(trigger) => format!("{}.{trigger}", self.event.id),
            Lane::Main | Lane::Shared => self.event.id.clone(),
        }
    }

    pub fn position(&self, number: u64) -> Position {
        Position { key_hash: self.lane.key_hash(&self.key), number, class: self.class(), lane: self.lane.number() }
    }

    pub fn class(&self) -> Class {
        if !self.is_bulk {
            Class::Live
        } else if self.event.type_ == EventType::Resync {
            Class::Resync
        } else {
            Class::Bulk
        }
    }

    /// Returns the entry that runs `trigger` again for the same object.
    pub fn requeue(&self, trigger: &TriggerId, reason: ResyncReason) -> Self {
        let mut entry =
            self.follow_up(Purpose::Requeue { trigger: trigger.clone(), is_gone: self.is_gone() }, EventType::Resync);
        entry.event.data = reason.to_data();
        entry
    }

    /// Returns the entry that cleans up after the same object.
    pub fn cleanup(&self) -> Self {
        let type_ = if self.event.type_ == EventType::Deleted { EventType::Deleted } else { EventType::Left };
        self.follow_up(Purpose::Cleanup, type_)
    }

    /// Returns the entry that prunes the same parent's unlisted children.
    pub fn prune(&self) -> Self {
        self.follow_up(Purpose::Prune, EventType::Resync)
    }

    /// Returns the `Deleting` for an object that no watch has any more.
    pub fn deleting(&self) -> Self {
        self.follow_up(Purpose::Event, EventType::Deleting)
    }

    /// The event of a follow-up gets its id and time when it is queued.
    pub fn follow_up(&self, purpose: Purpose, type_: EventType) -> Self {
        let mut object = self.event.object.clone();
        // To save space, only the metadata is kept of an object that will be fetched again.
        let is_last_copy = matches!(purpose, Purpose::Requeue { is_gone: true, .. });
        if !is_last_copy && let Some(Ok(metadata)) = object.as_ref().map(|object| object.metadata_only()) {
            object = Some(Arc::new(metadata));
        }
        let event = Event {
            type_,
            object,
            rule: self.event.rule.clone(),
            source: self.event.source.clone(),
            ..Event::default()
        };
        Self {
            key: self.key.clone(),
            purpose,
            origin: self.origin.clone(),
            follows_left: is_last_copy && !self.follows_deletion(),
            epoch: self.epoch.clone(),
            ..Self::detached(event)
        }
    }
}
