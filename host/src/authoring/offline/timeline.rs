//! Takes one rule through a series of events offline. Time passes only between them.

use std::sync::Arc;

use super::evaluation::evaluate;
use super::routing::selects;
use super::{Evaluation, Fixtures, route};
use crate::model::event::Event;
use crate::model::object::{Object, ObjectError};
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::delivery::Attempt;
use crate::pipeline::executor::SimulatedJournal;
use crate::pipeline::journal::{Entry, Progress};
use crate::pipeline::key;
use crate::pipeline::waiting::{self, episode};
use crate::rule::Rule;
use crate::util::clock::{self, Millis};
use crate::util::digest;

/// Each event that was attempted, and what became of it.
pub type Evaluations = Vec<(Event, Evaluation)>;

pub struct Timeline {
    rule: Arc<Rule>,
    backend: QueryBackend,
    fixtures: Arc<Fixtures>,
    journal: SimulatedJournal,
    fired_timers: usize,
}

impl Timeline {
    pub fn new(rule: Arc<Rule>, backend: QueryBackend, fixtures: Arc<Fixtures>) -> Self {
        Self { rule, backend, fixtures, journal: SimulatedJournal::default(), fired_timers: 0 }
    }

    /// A recording has the requeues that there were, but a test case does not.
    pub fn firing_requeues(mut self) -> Self {
        self.journal.fires_requeues = true;
        self
    }

    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn now(&self) -> Millis {
        self.journal.now
    }

    /// Whether `for` or `batch` holds an event back.
    pub fn is_waiting(&self) -> bool {
        self.journal.records.under(waiting::EVENTS).next().is_some()
    }

    /// Lets time pass until the event's, and then gives it to the sources that want it. `namespace` is as for [`route`].
    pub async fn play(&mut self, event: &Event, namespace: Option<&Object>) -> Result<Evaluations, ObjectError> {
        let mut evaluations = self.pass_time(clock::parse_rfc3339(&event.time).unwrap_or_default()).await;
        if self.journal.fires_requeues || self.rule.delivery.for_.is_some() {
            self.fixtures.observe(event);
            self.end_episodes(event);
        }
        evaluations.extend(self.deliver(route(&self.rule, event, namespace)?).await);
        Ok(evaluations)
    }

    /// Takes an event that its source has given already.
    pub async fn play_routed(&mut self, event: Event) -> Evaluations {
        self.fixtures.observe(&event);
        self.deliver(vec![event]).await
    }

    async fn deliver(&mut self, events: Vec<Event>) -> Evaluations {
        for event in events {
            // Delivery evaluates the key again, and reports a failure.
            let key = key::evaluate(&self.rule, &event).await.unwrap_or_default();
            self.journal.queue.push_back((Entry { key, ..Entry::detached(event) }, Progress::new(false)));
        }
        let mut evaluations = Vec::new();
        self.drain(&mut evaluations).await;
        evaluations
    }

    /// An object's going ends its episodes, whether or not a source wants an event for it.
    fn end_episodes(&mut self, event: &Event) {
        let Some(object) = &event.object else { return };
        for (source, _) in
            self.rule.named_watches().into_iter().filter(|(_, watch)| event.is_removal() || !selects(watch, object))
        {
            for record in episode::ended(episode::id_of(&Event { source, ..event.clone() })) {
                self.journal.records.save(record);
            }
        }
    }

    pub async fn pass_time(&mut self, until: Millis) -> Evaluations {
        let mut evaluations = Vec::new();
        while self.fire_next_timer(until, &mut evaluations).await {}
        self.journal.now = self.journal.now.max(until);
        evaluations
    }

    /// Delivers what is held back, as if no more events came.
    pub async fn finish(&mut self) -> Evaluations {
        let mut evaluations = Vec::new();
        while self.is_waiting() && self.fire_next_timer(Millis::MAX, &mut evaluations).await {}
        evaluations
    }

    /// Returns `false` if no timer is due by `until`.
    pub async fn fire_next_timer(&mut self, until: Millis, evaluations: &mut Evaluations) -> bool {
        let Some(mut entry) = self.journal.pop_due(until) else { return false };
        self.fired_timers += 1;
        entry.event.id = digest::id(&[&self.rule.name, &self.fired_timers.to_string()]);
        entry.event.time = clock::rfc3339(self.journal.now);
        entry.event.attempt = 1;
        self.journal.queue.push_back((entry, Progress::new(true)));
        self.drain(evaluations).await;
        true
    }

    async fn drain(&mut self, evaluations: &mut Evaluations) {
        while let Some((entry, progress)) = self.journal.queue.pop_front() {
            let mut attempt = Attempt::new(self.rule.clone(), entry, progress, "offline");
            let evaluation = evaluate(&mut attempt, self.backend.clone(), &self.fixtures, &mut self.journal).await;
            evaluations.push((attempt.event().clone(), evaluation));
        }
    }
}
