//! What became of a case's event, and how that compares with what the case expects.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::case_error;
use super::given::{DEFAULT_TIME, GivenStep};
use super::spec::{Expect, Verdict};
use crate::authoring::offline::{Ending, Evaluation, Evaluations, Fixtures, Timeline};
use crate::authoring::terminal;
use crate::authoring::terminal::{Lines, Style};
use crate::model::contract::{Action, EventType};
use crate::model::event::Event;
use crate::model::object::Object;
use crate::pipeline::backend::QueryBackend;
use crate::plugin::LogLine;
use crate::rule::{Rule, RuleError};
use crate::util::clock;
use crate::util::units::Period;

const MAX_ATTEMPTS: usize = 10_000;

#[derive(Default)]
pub struct Observed {
    verdict: Verdict,
    actions: Vec<Action>,
    requeue_after: Option<Period>,
    error: Option<String>,
    stopped_by: Option<String>,
    logs: Vec<(String, LogLine)>,
}

/// An expectation as it is compared, shown and written.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    actions: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requeue_after: Option<Period>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logs: Vec<String>,
}

impl From<&Expect> for Summary {
    fn from(expect: &Expect) -> Self {
        Self {
            verdict: expect.verdict.unwrap_or(if expect.error.is_some() { Verdict::Error } else { Verdict::Pass }),
            error: expect.error.clone(),
            actions: expect.actions.as_deref().map(comparable),
            requeue_after: expect.requeue_after,
            logs: expect.logs.clone(),
        }
    }
}

impl Observed {
    pub async fn run(
        rule: &Arc<Rule>,
        first: Event,
        steps: Vec<GivenStep>,
        fixtures: Fixtures,
    ) -> Result<Self, RuleError> {
        // No case may depend on what an earlier one left in a plugin's memory.
        for plugin in rule.plugins().filter_map(|used| used.plugin().ok()) {
            plugin.reset();
        }
        let fixtures = Arc::new(fixtures);
        let mut timeline =
            Timeline::new(rule.clone(), QueryBackend::new(&fixtures), fixtures.clone()).firing_requeues();
        let mut evaluations = play(&mut timeline, &first, &fixtures).await?;
        for GivenStep { wait, objects, event, has_type } in steps {
            let time = event
                .as_ref()
                .filter(|event| event.time != DEFAULT_TIME)
                .and_then(|event| clock::parse_rfc3339(&event.time));
            let until = clock::add(timeline.now(), wait).max(time.unwrap_or_default());
            while timeline.fire_next_timer(until, &mut evaluations).await {
                if evaluations.len() > MAX_ATTEMPTS {
                    return Err(case_error(format!("the case makes over {MAX_ATTEMPTS} attempts"))
                        .with_hint("shorten its `wait`"));
                }
            }
            timeline.pass_time(until).await;
            if let Some(objects) = objects {
                *fixtures.objects.lock() = objects;
            }
            let Some(mut event) = event else { continue };
            if time.is_none() {
                event.time = clock::rfc3339(until);
            }
            let is_change = event.type_ == EventType::Modified || !has_type;
            let earlier = fixtures
                .latest(&event.subject())
                .filter(|old| event.object.as_ref().is_some_and(|new| new.uid == old.uid));
            if is_change && event.old_object.is_none() && earlier.is_some() {
                (event.type_, event.old_object) = (EventType::Modified, earlier);
            }
            evaluations.extend(play(&mut timeline, &event, &fixtures).await?);
        }
        let mut observed = Self::default();
        evaluations.into_iter().for_each(|(_, evaluation)| observed.add(evaluation));
        if timeline.is_waiting() {
            observed.verdict = observed.verdict.max(Verdict::Waiting);
        }
        Ok(observed)
    }

    /// An event can reach several of the rule's sources. The case then sees all their actions, and the first error.
    fn add(&mut self, Evaluation { ending, outcomes, logs }: Evaluation) {
        let verdict = match ending {
            Ending::Ignored => Verdict::Ignored,
            Ending::Delivered => Verdict::Pass,
            Ending::Filtered(filter) => {
                self.stopped_by.get_or_insert(filter);
                Verdict::Filtered
            }
            // If the wait ends with no delivery, it has stopped the event.
            Ending::Waiting(field) => {
                self.stopped_by.get_or_insert_with(|| field.to_owned());
                Verdict::Filtered
            }
            Ending::Failed(failure) => {
                self.error.get_or_insert(failure.message);
                Verdict::Error
            }
        };
        self.verdict = self.verdict.max(verdict);
        for (outcome, _) in outcomes {
            self.actions.extend(outcome.actions);
            let asked = outcome.requeue_after.and_then(|period| period.parse().ok());
            self.requeue_after = self.requeue_after.into_iter().chain(asked).min_by_key(|period| period.0);
        }
        self.logs.extend(logs);
    }

    /// Returns what happened, in as much detail as `expected` has. The two are equal if the case passes.
    pub fn in_terms_of(&self, expected: &Summary) -> Summary {
        let mut summary = self.summary(expected);
        if summary.verdict == expected.verdict {
            if expected.error.is_none() {
                summary.error = None;
            }
            if expected.actions.is_none() {
                summary.actions = None;
                if expected.requeue_after.is_none() {
                    summary.requeue_after = None;
                }
            }
        }
        summary
    }

    /// Returns all that happened. A part of an error or a log line that `expected` picks is kept if it still matches.
    pub fn summary(&self, expected: &Summary) -> Summary {
        let error = self.error.as_ref().map(|error| {
            let part = expected.error.as_deref().filter(|part| error.contains(part));
            part.or(error.lines().next()).unwrap_or_default().to_owned()
        });
        let lines = || self.logs.iter().map(|(_, line)| &line.text);
        let mut logs = expected.logs.clone();
        logs.retain(|part| lines().any(|line| line.contains(part)));
        if logs.len() < expected.logs.len() {
            let unclaimed: Vec<_> = lines().filter(|line| !logs.iter().any(|part| line.contains(part))).collect();
            logs.extend(unclaimed.into_iter().cloned());
        }
        let has_actions = self.verdict == Verdict::Pass
            || !self.actions.is_empty()
            || (self.verdict == expected.verdict && expected.actions.is_some());
        let actions = has_actions.then(|| comparable(&self.actions));
        Summary { verdict: self.verdict, error, actions, requeue_after: self.requeue_after, logs }
    }

    /// Returns the difference, and whatever may explain it.
    pub fn explain(&self, expected: Option<&Summary>, actual: &Summary) -> Lines {
        let mut lines = Lines::default();
        lines.add(Style::Dim, "(- expected, + actual)");
        lines.add_diff(&expected.map(terminal::yaml).unwrap_or_default(), &terminal::yaml(actual));
        match (self.verdict, &self.error, &self.stopped_by) {
            (_, Some(error), _) => lines.add(Style::Red, format!("error: {error}")),
            (Verdict::Filtered, _, Some(filter)) => lines.add(Style::Yellow, format!("stopped by the filter {filter}")),
            (Verdict::Waiting, ..) => {
                lines.add(Style::Yellow, "an event is still held back; let time pass with `then: [{wait: 5m}]`")
            }
            (Verdict::Ignored, ..) => lines.add(
                Style::Yellow,
                "no source wants the event; compare it with their kinds, selectors, `events` and `changed`",
            ),
            _ => {}
        }
        lines.add_logs(&self.logs);
        lines
    }
}

async fn play(timeline: &mut Timeline, event: &Event, fixtures: &Fixtures) -> Result<Evaluations, RuleError> {
    let name = event.object.as_ref().and_then(|object| object.namespace());
    let is_its_namespace = |object: &&Arc<Object>| object.kind == "Namespace" && Some(&*object.name) == name;
    let namespace = fixtures.objects.lock().iter().find(is_its_namespace).cloned();
    timeline.play(event, namespace.as_deref()).await.map_err(case_error)
}

fn comparable(actions: &[Action]) -> Value {
    let mut actions = json!(actions);
    drop_zero_fractions(&mut actions);
    actions.sort_all_objects();
    actions
}

/// Languages differ on whether they write `1.0` or `1`, and JSON does not tell the two apart.
fn drop_zero_fractions(value: &mut Value) {
    const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;
    match value {
        Value::Array(items) => {
            for item in items {
                drop_zero_fractions(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                drop_zero_fractions(field);
            }
        }
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= MAX_EXACT_INTEGER) {
                *value = json!(whole as i64);
            }
        }
        _ => {}
    }
}
