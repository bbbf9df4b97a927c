//! What goes into the delivery state machine, and what comes out.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::contract::{Outcome, SetState};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::pipeline::action::Step;
use crate::pipeline::journal::{Entry, NextAttempt, OwnObject, Position, Progress};
use crate::pipeline::timers::TimerId;
use crate::pipeline::waiting::batch::{self, OpenBatch};
use crate::pipeline::waiting::episode::{self, Episode};
use crate::pipeline::waiting::{Record, Records, release};
use crate::rule::{Rule, TriggerId};
use crate::util::clock::Millis;

/// The caller saves `writes` in one atomic batch, and then carries out `command`.
#[derive(Debug)]
pub struct Output {
    pub writes: Vec<Write>,
    pub command: Command,
}

#[derive(Debug)]
pub enum Write {
    /// Saves the attempt's entry as it is now.
    Entry,
    /// Saves the attempt's progress as it is now.
    Progress,
    Outcome(Outcome),
    RuleState(SetState),
    /// If the timer `is_shared` between objects, the entry's object gets a share in it.
    SetTimer {
        id: TimerId,
        delay: Millis,
        entry: Box<Entry>,
        is_shared: bool,
    },
    CancelTimer(TimerId),
    /// Leaves a timer to the other objects that share it.
    HandOverTimer(TimerId),
    /// The same, and cancels the timer if there are none.
    LeaveTimer(TimerId),
    /// Drops all that this trigger has read for the entry's object.
    DropDependencies(TriggerId),
    /// Drops this trigger's dead letters for the entry's object.
    ResolveDeadLetters(TriggerId),
    /// Removes a later entry of the same key, which debouncing has dealt with.
    RemoveLater(Position),
    /// Removes a later requeue of this trigger, whose work the attempt takes over.
    RemoveRequeue(Position, TriggerId),
    /// Changes a record of `for`, `dedupe`, `batch` or a release.
    Record(Record),
    /// Queues another entry. If that is acting, it gets a copy of the attempt's saved outcome.
    Append(Box<Entry>, Box<Progress>),
    /// Removes the attempt's entry from the journal.
    Remove,
    /// Moves the attempt's entry to the dead letters.
    DeadLetter {
        error: String,
    },
}

/// Each command names the [`Input`] that reports its success. Any can also end in [`Input::Failed`].
#[derive(Debug)]
pub enum Command {
    /// Runs the filters. `Filtered`.
    Filter,
    /// Looks at the key's next entry, and runs its filters if it could be merged. `Later` or `NoLater`.
    /// `superseded` is the event that the last merge has replaced, for observers.
    Debounce {
        superseded: Option<Box<Event>>,
    },
    /// Looks for a later entry that [`Attempt::relation_to`](super::Attempt::relation_to) has a use for. `Newer`.
    FindNewer,
    Read(Read),
    /// Fetches the object of the event that an episode holds, and runs the filters again if it has changed.
    /// `StillHolds`, or `CatchingUp` if changes from before the host's start may be on their way.
    Recheck {
        since: Millis,
        entry: Box<Entry>,
    },
    /// Evaluates `dedupe.key`, and then makes the request `Admit`.
    Dedupe,
    /// Asks the trigger at this position for its outcome, and checks that. `Planned`, or `Skipped` if its `when` is false.
    RunTrigger(usize),
    /// Loads the trigger's saved outcome, and checks it again, since `allow` may have changed. `Planned`.
    ResumeTrigger(usize),
    /// Performs the step. If it or the one before is external, all writes so far must be durable first. `Performed`.
    /// With `in_doubt`, an earlier attempt may have performed it already.
    Perform {
        step: Box<Step>,
        in_doubt: bool,
    },
    Request(Request),
    End(End),
}

/// The commands that read [`Records`].
#[derive(Debug)]
pub enum Read {
    /// `Episode`.
    Episode(u64),
    /// Reads the open batch of the entry's key. `Batch`.
    Batch,
    /// Reads the events of that batch. `Members`.
    Members(OpenBatch),
    /// Has every trigger handled the `Deleting` or the `Left`, in whichever lane? `OtherLanes`.
    OtherLanes,
}

impl Read {
    pub fn perform(self, records: &dyn Records, entry: &Entry, rule: &Rule) -> Result<Input, Failure> {
        Ok(match self {
            Self::Episode(id) => Input::Episode(id, episode::load(records, id)?),
            Self::Batch => Input::Batch(batch::load(records, &entry.key)?),
            Self::Members(open) => Input::Members(open, batch::load_members(records, &entry.key, open.count)?),
            Self::OtherLanes => Input::OtherLanes { are_done: release::are_all_finished(records, entry, rule)? },
        })
    }
}

/// The commands that only an executor can answer.
#[derive(Debug)]
pub enum Request {
    /// Does the event's source still select the object? `WatchChecked`.
    CheckWatched,
    /// Is this hash of a `dedupe.key` new? `Admitted`.
    Admit { value: u64, time: Millis, within: Millis },
    /// Which other lanes does the entry's key have entries in? `Lanes`.
    FindLanes,
    /// Have our own writes caused the event? `LoopChecked`.
    CheckLoop,
    /// Counts the attempt towards `rateLimit`. `RateChecked`.
    CheckRate,
    /// Is a missing permission the cause? `PermissionsChecked`.
    CheckPermissions(Failure),
    /// Fetches the object as its source has it now, and lets the next change queue another requeue. `RequeueBegun`.
    BeginRequeue(TriggerId),
    /// Fetches the object, if it still waits for the rule's finalizer. `TerminatingFetched`.
    FetchTerminating,
    /// Fetches the object after a conflict. `Refetched`.
    Refetch,
    /// `FinalizerAdded`.
    AddFinalizer,
    /// After a `Left`, the finalizer stays if the rule watches the object again. `FinalizerRemoved`.
    RemoveFinalizer,
    /// Does the work of a cleanup or a prune entry. `CleanedUp`.
    CleanUp,
}

#[derive(Debug)]
pub enum Input {
    Start,
    Filtered {
        passed: bool,
    },
    /// The key's next entry. `entry` is `None` if the filters have stopped it.
    Later {
        position: Position,
        entry: Option<Box<Entry>>,
    },
    NoLater,
    /// The event's source turns out not to want it, which says nothing of the filters.
    Unwanted,
    Episode(u64, Option<Episode>),
    /// `None` if the object has gone, or fails the filters now.
    StillHolds(Option<Box<Entry>>),
    CatchingUp {
        until: Millis,
    },
    /// `None` for a duplicate.
    Admitted(Option<Vec<Record>>),
    Batch(Option<OpenBatch>),
    Members(OpenBatch, Vec<Entry>),
    Lanes(Backlogs),
    OtherLanes {
        are_done: bool,
    },
    Skipped,
    Newer(Option<Newer>),
    Planned {
        outcome: Outcome,
        steps: Vec<Step>,
    },
    Performed(Effects),
    WatchChecked {
        is_watched: bool,
    },
    LoopChecked {
        delay: Option<Duration>,
    },
    RateChecked {
        admitted: bool,
    },
    /// `restored_at` is when the rule last stopped missing a permission.
    PermissionsChecked {
        failure: Failure,
        are_missing: bool,
        restored_at: Millis,
    },
    /// `None` if the source no longer has the object, or if it was not fetched.
    RequeueBegun(Option<Object>),
    TerminatingFetched(Option<Object>),
    Refetched(Option<Object>),
    /// Not `added` if the object is gone, terminating or no longer watched.
    FinalizerAdded {
        added: bool,
    },
    FinalizerRemoved,
    CleanedUp,
    Failed(Failure),
}

/// The lanes, other than the main one, in which a key has entries.
#[derive(Debug, Default)]
pub struct Backlogs {
    pub own: BTreeSet<TriggerId>,
    pub has_shared: bool,
    /// The [`Entry::forked`] of the newest event in the shared lane. The other triggers have yet to get that event.
    pub forked_from_shared: Option<BTreeSet<TriggerId>>,
}

/// What an action leaves for later actions and triggers.
#[derive(Debug, Default)]
pub struct Effects {
    /// The response that `saveAs` asks to keep.
    pub state: Option<SetState>,
    pub own_object: Option<OwnObject>,
}

/// A later entry for the object of an entry that is failing under `reconcile`.
#[derive(Debug)]
pub enum Newer {
    /// An event or a deletion, which replaces the failing entry.
    Replacement,
    /// The object may have left the watch.
    Removal,
    /// A requeue of the failing trigger.
    Requeue { position: Position, caused_by: Option<String> },
}

/// How an attempt has ended.
#[derive(Debug)]
pub enum End {
    Delivered,
    /// The filters have stopped the event.
    Filtered,
    /// No trigger has run, because the event is out of date.
    Ignored,
    /// A newer event for the same object is delivered in its place.
    Replaced,
    /// `for` or `batch` holds the event back.
    Waiting(Wait),
    /// `for` or `dedupe` has dropped the event.
    Dropped(Dropped),
    /// The entry has gone on to other lanes, or it runs no trigger and its work is done.
    Done,
    /// The entry stays in the journal, and this does not count as an attempt.
    Postponed(NextAttempt),
    Retry {
        failure: Failure,
        delay: Duration,
        not_before: Millis,
    },
    DeadLetter(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    For,
    Batch,
}

impl Wait {
    pub fn field(self) -> &'static str {
        match self {
            Self::For => "`delivery.for`",
            Self::Batch => "`delivery.batch`",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dropped {
    /// Its episode has been delivered, or has ended with its object's going.
    ByFor,
    Duplicate,
}

impl Dropped {
    pub fn field(self) -> &'static str {
        match self {
            Self::ByFor => "`delivery.for`",
            Self::Duplicate => "`delivery.dedupe`",
        }
    }
}

impl End {
    pub fn next_attempt(&self) -> NextAttempt {
        match self {
            Self::Postponed(next) => *next,
            Self::Retry { not_before, .. } => NextAttempt::NotBefore(*not_before),
            Self::Delivered
            | Self::Filtered
            | Self::Ignored
            | Self::Replaced
            | Self::Done
            | Self::Waiting(_)
            | Self::Dropped(_)
            | Self::DeadLetter(_) => NextAttempt::Now,
        }
    }
}

impl From<Request> for Command {
    fn from(request: Request) -> Self {
        Self::Request(request)
    }
}

impl From<Read> for Command {
    fn from(read: Read) -> Self {
        Self::Read(read)
    }
}

impl From<End> for Command {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}
