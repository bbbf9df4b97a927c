//! Drives the real state machine, queue and stored records, with scripted triggers and actions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::k8s::ObjectRef;
use crate::model::contract::{Action, EventType, Log, Outcome, SetState};
use crate::model::event::{Event, ResyncReason};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::{Object, finalizer_of};
use crate::pipeline::action::{Eviction, Operation, Step};
use crate::pipeline::delivery::{Attempt, Backlogs, Command, End, Input, Newer, Output, Request, Write};
use crate::pipeline::journal::records::{self, ProgressRecord};
use crate::pipeline::journal::{DeadLetter, Entry, Lane, Phase, Position, Progress, Purpose, Queue, hash_key};
use crate::pipeline::testing;
use crate::pipeline::timers::TimerId;
use crate::pipeline::waiting::{RecordsInMemory, Seen};
use crate::rule::cel::Expression;
use crate::rule::{Rule, TriggerId, TriggerTable};
use crate::util::clock::{self, Millis};

/// What the store has. Entries and progress go through their stored form.
#[derive(Clone, Default)]
pub struct Disk {
    entries: BTreeMap<Position, Vec<u8>>,
    progress: HashMap<u64, ProgressRecord>,
    outcomes: HashMap<u64, Outcome>,
    pub timers: BTreeMap<TimerId, (Millis, Entry)>,
    pub dead_letters: Vec<Vec<u8>>,
    /// Every write of rule state, by key.
    pub state_writes: Vec<String>,
    pub records: RecordsInMemory,
}

/// One action that was begun.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub key: String,
    pub in_doubt: bool,
    pub event: Event,
    /// Since the simulation began.
    pub at: Duration,
    pub succeeded: bool,
}

type Filter = Box<dyn FnMut(&Event) -> Result<bool, Failure>>;
type Trigger = Box<dyn FnMut(&Event, usize) -> Result<Outcome, Failure>>;
type Target = Box<dyn FnMut(&str) -> Result<(), Failure>>;

pub struct Simulation {
    pub rule: Arc<Rule>,
    triggers: TriggerTable,
    pub trigger: Trigger,
    /// Decides what becomes of the action with this name.
    pub target: Target,
    pub filter: Filter,
    pub cluster: HashMap<String, Value>,
    pub missing_permissions_until: Millis,
    pub loop_delay: Option<Duration>,
    /// Is counted down by each step of the state machine. At zero the host crashes.
    pub steps_until_crash: Option<usize>,
    pub calls: Vec<Call>,
    /// Actions, finalizer changes and the ends of attempts, in order.
    pub log: Vec<String>,
    pub disk: Disk,
    /// What a crash may leave: the last durable state of the disk, and each state since.
    undurable: Vec<Disk>,
    queue: Queue,
    seen: Seen,
    next_number: u64,
    process: u32,
    started: Millis,
    random: fastrand::Rng,
}

/// An outcome with a `log` action for each name. A name that starts with `state` is a `setState`.
pub fn outcome(names: &[impl AsRef<str>]) -> Outcome {
    let action = |name: &str| {
        if name.starts_with("state") {
            Action::SetState(SetState { key: name.to_owned(), value: json!(true), ttl: None })
        } else {
            Action::Log(Log { message: name.to_owned(), level: Default::default() })
        }
    };
    Outcome { actions: names.iter().map(|name| action(name.as_ref())).collect(), ..Outcome::default() }
}

/// A target at which the action `name` fails with each of `failures`, and then works.
pub fn failing(name: &'static str, failures: impl IntoIterator<Item = Failure> + 'static) -> Target {
    let mut failures = failures.into_iter();
    Box::new(move |called| {
        if called == name
            && let Some(failure) = failures.next()
        {
            return Err(failure);
        }
        Ok(())
    })
}

impl Simulation {
    /// Every trigger returns the one action `act`, which works.
    pub async fn new(spec: Value, seed: u64) -> Self {
        fastrand::seed(seed);
        let mut simulation = Self {
            rule: Arc::new(testing::rule(spec.clone()).await),
            triggers: TriggerTable::default(),
            trigger: Box::new(|_, _| Ok(outcome(&["act"]))),
            target: Box::new(|_| Ok(())),
            filter: Box::new(|_| Ok(true)),
            cluster: HashMap::new(),
            missing_permissions_until: 0,
            loop_delay: None,
            steps_until_crash: None,
            calls: Vec::new(),
            log: Vec::new(),
            disk: Disk::default(),
            undurable: vec![Disk::default()],
            queue: Queue::default(),
            seen: Seen::default(),
            next_number: 0,
            process: 0,
            started: clock::now(),
            random: fastrand::Rng::with_seed(seed),
        };
        simulation.reload(testing::rule(spec).await);
        simulation
    }

    pub async fn with_spec(spec: Value) -> Self {
        Self::new(spec, 1).await
    }

    pub fn reload(&mut self, mut rule: Rule) {
        self.triggers.assign(&mut rule.triggers, &rule.fingerprint);
        self.rule = Arc::new(rule);
        self.configure_queue();
    }

    fn configure_queue(&mut self) {
        self.queue.reconfigure(self.rule.delivery.debounce.map(|period| clock::millis(period.0)), self.rule.reconcile);
    }

    /// Queues a requeue of the trigger at this position, as a change to one of its dependencies does.
    pub fn requeue(&mut self, name: &str, trigger: usize) {
        let mut entry = testing::entry(EventType::Added, name, 0)
            .requeue(self.rule.triggers[trigger].id(), ResyncReason::Dependency);
        entry.event.id = format!("requeue-{}", self.next_number);
        self.append(&entry, &Progress::new(true));
    }

    /// Writes a Pod to the cluster, and queues its event durably and unfiltered.
    pub fn change(&mut self, type_: EventType, name: &str, resource_version: u32) {
        let pod = self.cluster.entry(name.to_owned()).or_insert_with(|| testing::pod(name, resource_version));
        pod["metadata"]["resourceVersion"] = json!(resource_version.to_string());
        if type_ == EventType::Deleting {
            pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        } else if type_ == EventType::Deleted {
            self.cluster.remove(name);
        }
        let key = if self.rule.key.is_some() { "shared" } else { name }.to_owned();
        let entry = Entry { key, arrived: Some(clock::now()), ..testing::entry(type_, name, resource_version) };
        self.append(&entry, &Progress::new(false));
        self.flush();
    }

    pub fn clean_up(&mut self, name: &str) {
        self.append(&testing::entry(EventType::Deleted, name, 0).cleanup(), &Progress::new(true));
    }

    pub fn retry_dead_letter(&mut self) {
        let letter = records::decode_dead_letter(&self.disk.dead_letters.remove(0)).unwrap();
        self.append(&letter.entry, &letter.progress.for_manual_retry());
    }

    pub fn call_names(&self) -> Vec<&str> {
        self.calls.iter().map(|call| call.name.as_str()).collect()
    }

    pub fn pending(&self) -> usize {
        self.disk.entries.len()
    }

    /// Delivers what becomes due within `duration`, and returns once that has passed.
    pub async fn run_for(&mut self, duration: Duration) {
        let end = clock::after(duration);
        loop {
            self.fire_timers();
            if self.missing_permissions_until == clock::now() {
                self.queue.end_backoffs();
                self.missing_permissions_until -= 1;
            }
            if self.missing_permissions_until <= clock::now()
                && let Some(position) = self.queue.take(clock::now(), |_| true)
            {
                self.attempt(position);
                continue;
            }
            if clock::now() >= end {
                return;
            }
            let timers = self.disk.timers.values().map(|(due, _)| *due);
            let due = timers.chain(self.queue.next_due()).chain([self.missing_permissions_until, end]);
            tokio::time::sleep(clock::until(due.filter(|due| *due > clock::now()).min().unwrap())).await;
        }
    }

    /// Loses the memory, and any number of the latest writes that were not flushed.
    pub fn crash(&mut self) {
        self.log.push("crash".into());
        self.disk = self.undurable.swap_remove(self.random.usize(..self.undurable.len()));
        self.flush();
        self.process += 1;
        self.queue = Queue::default();
        self.seen = Seen::default();
        for (name, record) in self.disk.records.under(Seen::PREFIX) {
            self.seen.restore(name, record).unwrap();
        }
        for position in self.disk.entries.keys() {
            self.queue.push(*position, 0);
        }
        self.configure_queue();
    }

    fn flush(&mut self) {
        self.undurable = vec![self.disk.clone()];
    }

    fn append(&mut self, entry: &Entry, progress: &Progress) -> Position {
        let position = entry.position(self.next_number);
        self.next_number += 1;
        self.disk.entries.insert(position, records::encode_pending(entry, progress));
        self.disk.progress.insert(position.number, progress.into());
        self.queue.push(position, clock::now());
        position
    }

    fn load(&self, position: Position) -> (Entry, Progress) {
        records::decode_pending(&self.disk.entries[&position], self.disk.progress[&position.number].clone()).unwrap()
    }

    fn remove(&mut self, position: Position) {
        self.disk.entries.remove(&position);
        self.queue.remove(position);
    }

    fn fire_timers(&mut self) {
        loop {
            let Some((_, (_, mut entry))) = self.disk.timers.extract_if(.., |_, (due, _)| *due <= clock::now()).next()
            else {
                return;
            };
            entry.event.id = format!("requeue-{}", self.next_number);
            self.append(&entry, &Progress::new(true));
            self.undurable.push(self.disk.clone());
        }
    }

    fn attempt(&mut self, position: Position) {
        let (entry, progress) = self.load(position);
        let mut attempt = Attempt::new(self.rule.clone(), entry, progress, &self.process.to_string());
        let mut input = Input::Start;
        loop {
            if self.steps_until_crash == Some(0) {
                self.steps_until_crash = None;
                return self.crash();
            }
            self.steps_until_crash = self.steps_until_crash.map(|steps| steps - 1);
            let Output { writes, command } = attempt.step(input, clock::now());
            self.save(&attempt, position, writes);
            let result = match command {
                Command::Filter => (self.filter)(attempt.event()).map(|passed| Input::Filtered { passed }),
                Command::Debounce { .. } => Ok(self.look_behind(&attempt, position)),
                Command::FindNewer => Ok(Input::Newer(self.find_newer(&attempt, position))),
                Command::Read(read) => read.perform(&self.disk.records, attempt.entry(), &self.rule),
                Command::Recheck { entry, .. } => Ok(Input::StillHolds(self.current(&entry.event).map(|_| entry))),
                Command::Dedupe => Ok(self.dedupe(&attempt)),
                Command::RunTrigger(trigger) if !self.is_wanted(trigger, attempt.event()) => Ok(Input::Skipped),
                Command::RunTrigger(trigger) => (self.trigger)(attempt.event(), trigger)
                    .map(|outcome| plan(attempt.event(), self.rule.triggers[trigger].id(), outcome)),
                Command::ResumeTrigger(trigger) => Ok(plan(
                    attempt.event(),
                    self.rule.triggers[trigger].id(),
                    self.disk.outcomes[&position.number].clone(),
                )),
                Command::Perform { step, in_doubt } => self.perform(attempt.event(), &step, in_doubt),
                Command::Request(request) => self.respond(&attempt, request),
                Command::End(end) => return self.end(position, &end),
            };
            input = result.unwrap_or_else(Input::Failed);
        }
    }

    fn end(&mut self, position: Position, end: &End) {
        let name = match end {
            End::Delivered => "delivered",
            End::Filtered => "filtered",
            End::Ignored => "ignored",
            End::Replaced => "replaced",
            End::Done => "done",
            End::Waiting(_) => "waiting",
            End::Dropped(_) => "dropped",
            End::Postponed(_) => "postponed",
            End::Retry { .. } => "retry",
            End::DeadLetter(_) => "dead letter",
        };
        self.log.push(name.into());
        self.queue.done(position.key_hash, end.next_attempt());
    }

    fn save(&mut self, attempt: &Attempt, position: Position, writes: Vec<Write>) {
        let entry = attempt.entry();
        let progress = attempt.progress();
        for write in writes {
            match write {
                Write::Entry => {
                    self.disk.entries.insert(position, records::encode_pending(entry, progress));
                }
                Write::Progress => {
                    self.disk.progress.insert(position.number, progress.into());
                }
                Write::Outcome(outcome) => {
                    self.disk.outcomes.insert(position.number, outcome);
                }
                Write::RuleState(change) => self.disk.state_writes.push(change.key),
                Write::SetTimer { id, delay, entry, .. } => {
                    self.disk.timers.insert(id, (clock::now() + delay, *entry));
                }
                Write::HandOverTimer(_) | Write::ResolveDeadLetters(_) => {}
                Write::CancelTimer(id) | Write::LeaveTimer(id) => {
                    self.disk.timers.remove(&id);
                }
                Write::DropDependencies(_) => self.log.push("dependencies dropped".into()),
                Write::RemoveLater(later) | Write::RemoveRequeue(later, _) => self.remove(later),
                Write::Record(record) => self.disk.records.save(record),
                Write::Append(entry, progress) => {
                    let appended = self.append(&entry, &progress);
                    if progress.phase.is_acting() {
                        self.disk.outcomes.insert(appended.number, self.disk.outcomes[&position.number].clone());
                    }
                }
                Write::Remove => self.remove(position),
                Write::DeadLetter { error } => {
                    let letter = DeadLetter::new(position, entry.clone(), progress.clone(), None, error);
                    self.disk.dead_letters.push(records::encode_dead_letter(&letter));
                    self.remove(position);
                }
            }
        }
        self.undurable.push(self.disk.clone());
    }

    fn current(&self, event: &Event) -> Option<Object> {
        self.cluster.get(&event.object.as_ref()?.name).map(testing::object)
    }

    fn is_wanted(&self, trigger: usize, event: &Event) -> bool {
        let when = self.rule.triggers[trigger].when.as_ref();
        when.is_none_or(|when| when.is_true_for(event, &mut Expression::meter_for_load()).unwrap())
    }

    fn dedupe(&mut self, attempt: &Attempt) -> Input {
        let key = self.rule.dedupe_key.as_ref().unwrap().text_for(attempt.event(), &mut Expression::meter_for_load());
        let within = clock::millis(self.rule.delivery.dedupe.as_ref().unwrap().within.0);
        Input::Admitted(self.seen.admit(hash_key(&key.unwrap()), attempt.arrival(clock::now()), within))
    }

    fn backlogs(&self, key: &str) -> Backlogs {
        let entries_in = |lane: Lane| self.queue.entries_of(lane.key_hash(key));
        let triggers = self.rule.triggers.iter().map(|trigger| trigger.id().clone());
        let mut shared = entries_in(Lane::Shared).rev().map(|position| self.load(position).0);
        Backlogs {
            own: triggers.filter(|id| entries_in(Lane::Own(id.clone())).next().is_some()).collect(),
            has_shared: entries_in(Lane::Shared).next().is_some(),
            forked_from_shared: shared.find(|entry| entry.purpose == Purpose::Event).map(|entry| entry.forked),
        }
    }

    fn look_behind(&mut self, attempt: &Attempt, own: Position) -> Input {
        let Some(position) = self.queue.entries_of(own.key_hash).nth(1) else { return Input::NoLater };
        let (entry, progress) = self.load(position);
        if !attempt.can_merge(&entry, &progress) {
            return Input::NoLater;
        }
        let passes = progress.phase != Phase::Unfiltered || (self.filter)(&entry.event).unwrap();
        Input::Later { position, entry: passes.then(|| Box::new(entry)) }
    }

    fn find_newer(&self, attempt: &Attempt, own: Position) -> Option<Newer> {
        let later = self.queue.entries_of(own.key_hash).rev().filter(|position| *position != own);
        later.filter_map(|position| attempt.relation_to(position, &self.load(position).0)).next()
    }

    fn perform(&mut self, event: &Event, step: &Step, in_doubt: bool) -> Result<Input, Failure> {
        self.flush();
        let name = match &step.operation {
            Operation::Log(log) => Some(&log.message),
            Operation::Evict(evictions) => Some(&evictions[0].pod.name),
            _ => None,
        };
        if let Some(name) = name {
            let result = (self.target)(name);
            let at = Duration::from_millis(clock::now() - self.started);
            self.log.push(name.clone());
            self.calls.push(Call {
                name: name.clone(),
                key: step.key.clone(),
                in_doubt,
                event: event.clone(),
                at,
                succeeded: result.is_ok(),
            });
            result?;
        }
        Ok(Input::Performed(Default::default()))
    }

    fn respond(&mut self, attempt: &Attempt, request: Request) -> Result<Input, Failure> {
        let name = &attempt.entry().key;
        let current = self.current(attempt.event());
        Ok(match request {
            Request::CheckWatched => Input::WatchChecked { is_watched: current.is_some() },
            Request::Admit { .. } => unreachable!(),
            Request::FindLanes => Input::Lanes(self.backlogs(name)),
            Request::CheckLoop => Input::LoopChecked { delay: self.loop_delay },
            Request::CheckRate => Input::RateChecked { admitted: true },
            Request::CheckPermissions(failure) => {
                // The permission goes missing with the first failure.
                if failure.message.contains("403") {
                    self.missing_permissions_until = clock::after(Duration::from_secs(3600));
                }
                let restored_at = self.missing_permissions_until;
                Input::PermissionsChecked { failure, are_missing: restored_at > clock::now(), restored_at }
            }
            Request::BeginRequeue(_) => Input::RequeueBegun(current),
            Request::FetchTerminating => {
                Input::TerminatingFetched(current.filter(|object| object.awaits_finalizer("r")))
            }
            Request::Refetch => Input::Refetched(current),
            Request::AddFinalizer => Input::FinalizerAdded { added: self.add_finalizer(name, current) },
            Request::RemoveFinalizer => {
                self.flush();
                (self.target)("remove finalizer")?;
                self.log.push(format!("{name} released"));
                self.cluster.remove(name);
                Input::FinalizerRemoved
            }
            Request::CleanUp => {
                self.log.push("cleaned up".into());
                Input::CleanedUp
            }
        })
    }

    fn add_finalizer(&mut self, name: &str, current: Option<Object>) -> bool {
        let Some(current) = current else { return false };
        if current.finalizers().is_empty() {
            if current.is_terminating() {
                return false;
            }
            self.log.push(format!("{name} has the finalizer"));
            self.cluster.get_mut(name).unwrap()["metadata"]["finalizers"] = json!([finalizer_of("r")]);
        }
        true
    }
}

/// Like the real keys, these depend on the event, the trigger and the action's content.
fn plan(event: &Event, trigger: &TriggerId, outcome: Outcome) -> Input {
    let step = |action: &Action| Step {
        key: format!("{}/{trigger}/{}", event.id, json!(action)),
        operation: match action.clone() {
            Action::SetState(change) => Operation::SetState(change),
            Action::Log(log) => Operation::Log(log),
            Action::Evict(evict) => {
                let pod = |name| ObjectRef { resource: Resource::assume("v1", "Pod", true), namespace: None, name };
                Operation::Evict(
                    evict.targets.into_iter().map(|target| Eviction { pod: pod(target.name), uid: None }).collect(),
                )
            }
            other => panic!("{other:?} is not simulated"),
        },
    };
    Input::Planned { steps: outcome.actions.iter().map(step).collect(), outcome }
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
