//! `kreflex explain`: takes one live object through a rule, and changes nothing.

mod selection;

use std::sync::Arc;

use serde::Serialize;
use tempfile::TempDir;

use self::selection::{changed_paths, shown, unmet_selectors, unwanted_type};
use super::dev::preview::{self, DiffBase};
use super::dev::server_dry_run::ServerDryRun;
use super::offline::{Ending, Evaluation, Timeline, as_watched};
use super::terminal::{Lines, Style};
use crate::k8s::{Cluster, Selection};
use crate::model::contract::EventType;
use crate::model::event::{Event, ResyncReason};
use crate::model::kinds::Resource;
use crate::model::object::{Object, Redactor};
use crate::pipeline::backend::{ObjectReader, QueryBackend};
use crate::pipeline::services::Services;
use crate::rule::cel::{Expression, FalsePart};
use crate::rule::{Filter, Rule, Watch};
use crate::store::{BufferedStore, Sqlite};
use crate::util::units::Size;
use crate::util::{clock, digest};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// No watch gives the event.
    Unselected,
    Filtered,
    Failed,
    Delivered,
}

/// What one source of a rule does with some types of event.
pub struct Explanation {
    pub source: Option<Arc<str>>,
    /// Empty if this holds for every type.
    pub types: Vec<EventType>,
    pub verdict: Verdict,
    pub actions: Vec<String>,
    pub lines: Lines,
}

impl Explanation {
    fn unselected(reasons: impl IntoIterator<Item = String>) -> Self {
        let mut lines = Lines::default();
        reasons.into_iter().for_each(|reason| lines.add(Style::Plain, reason));
        Self { source: None, types: Vec::new(), verdict: Verdict::Unselected, actions: Vec::new(), lines }
    }
}

/// The object, and the event that is supposed for it.
pub struct Question {
    pub resource: Arc<Resource>,
    pub object: Arc<Object>,
    pub old_object: Option<Arc<Object>>,
    /// By default, each type that an object which stays can have.
    pub type_: Option<EventType>,
}

pub struct Explainer {
    /// These redact every Secret, even for a rule with `secretData`.
    pub services: Arc<Services>,
    server: ServerDryRun,
    _state: TempDir,
}

impl Explainer {
    pub fn open(cluster: Arc<Cluster>) -> anyhow::Result<Self> {
        let state = tempfile::Builder::new().prefix("kreflex-explain-").tempdir()?;
        let store = BufferedStore::open(Box::new(Sqlite::open(state.path())?), Size(u64::MAX))?;
        let redactor = Redactor::new(&Redactor::random_key()?).strict();
        let services = Services::open(cluster.clone(), store, redactor, Arc::default(), false, true)?;
        Ok(Self { services, server: ServerDryRun::new(cluster)?, _state: state })
    }

    pub async fn explain(&self, rule: &Arc<Rule>, question: &Question) -> anyhow::Result<Vec<Explanation>> {
        let mut explanations = Vec::new();
        for (source, watch) in rule.named_watches() {
            let resource = self.services.cluster.resolve(watch.api_version(), &watch.kind).await;
            if resource.map_or_else(|_| watch.names_kind(&question.resource), |it| it.same_kind(&question.resource)) {
                let of_watch = self.explain_watch(rule, &source, &watch, question).await?;
                explanations.extend(of_watch.into_iter().map(|it| Explanation { source: Some(source.clone()), ..it }));
            }
        }
        if explanations.is_empty() {
            let kinds: Vec<_> = rule.watches().map(|watch| watch.kind.as_str()).collect();
            let watched = if kinds.is_empty() { "nothing".to_owned() } else { kinds.join(", ") };
            let reason = format!("no watch has the `kind` {}; the rule watches {watched}", question.resource.kind);
            explanations.push(Explanation::unselected([reason]));
        }
        Ok(explanations)
    }

    async fn explain_watch(
        &self,
        rule: &Arc<Rule>,
        source: &Arc<str>,
        watch: &Watch,
        question: &Question,
    ) -> anyhow::Result<Vec<Explanation>> {
        let mut namespace = None;
        if let Some(name) = question.object.namespace().filter(|_| !watch.namespace_selector.is_empty()) {
            let namespaces = Selection::all(Resource::assume("v1", "Namespace", false), None);
            match self.services.get(&namespaces, name).await {
                Ok(found) => namespace = found,
                Err(failure) => tracing::warn!(rule = %rule.name, "taking `namespaceSelector` to match: {failure}"),
            }
        }
        let unmet = unmet_selectors(watch, &question.object, namespace.as_ref());
        if !unmet.is_empty() {
            return Ok(vec![Explanation::unselected(unmet)]);
        }
        let mut explanations: Vec<Explanation> = Vec::new();
        for type_ in types_to_try(rule, watch, question) {
            let explanation = self.explain_event(rule, source, watch, question, type_).await?;
            let is_alike = |other: &&mut Explanation| other.lines.plain() == explanation.lines.plain();
            match explanations.iter_mut().find(is_alike) {
                Some(alike) => alike.types.push(type_),
                None => explanations.push(Explanation { types: vec![type_], ..explanation }),
            }
        }
        Ok(explanations)
    }

    async fn explain_event(
        &self,
        rule: &Arc<Rule>,
        source: &Arc<str>,
        watch: &Watch,
        question: &Question,
        type_: EventType,
    ) -> anyhow::Result<Explanation> {
        if let Some(reason) = unwanted_type(watch, type_) {
            return Ok(Explanation::unselected([reason]));
        }
        let object = as_watched(watch, &question.object)?;
        let mut lines = Lines::default();
        let mut old_object = None;
        if type_ == EventType::Modified {
            let old = as_watched(watch, question.old_object.as_ref().unwrap_or(&question.object))?;
            match (question.old_object.is_some(), watch.changed.is_empty()) {
                (true, _) if watch.is_modified(&old, &object) => {}
                (true, true) => {
                    return Ok(Explanation::unselected(["--old does not differ from the object".to_owned()]));
                }
                (true, false) => {
                    let reason = format!("no path of `changed` differs: {}", changed_paths(watch, &object));
                    return Ok(Explanation::unselected([reason]));
                }
                (false, true) => {}
                (false, false) => {
                    let paths = changed_paths(watch, &object);
                    lines.add(Style::Yellow, format!("only if a path of `changed` differs: {paths}"));
                }
            }
            old_object = Some(old);
        }
        let event = Event {
            id: digest::id(&[&rule.name, &object.uid]),
            type_,
            rule: rule.name.clone(),
            source: source.clone(),
            time: clock::now_as_text(),
            attempt: 1,
            data: if type_ == EventType::Resync { ResyncReason::Manual.to_data() } else { Default::default() },
            object: Some(object),
            old_object,
            ..Event::default()
        };
        let mut explanation = Explanation { lines, ..Explanation::unselected([]) };
        let backend = QueryBackend::new(&self.services.acting_as(rule.account.as_ref())).without_effects();
        let mut timeline = Timeline::new(rule.clone(), backend, Arc::default());
        let mut evaluations = timeline.play_routed(event.clone()).await;
        evaluations.extend(timeline.finish().await);
        let mut delivered = None;
        for (event, evaluation) in evaluations {
            if matches!(evaluation.ending, Ending::Delivered) {
                delivered = Some(event.clone());
            }
            self.describe(rule, &event, evaluation, &mut explanation).await;
        }
        if let Some(event) = delivered {
            describe_skipped_triggers(rule, &event, &mut explanation.lines);
        }
        if question.old_object.is_none() && event.old_object.is_some() && compares_with_old(rule, source) {
            explanation
                .lines
                .add(Style::Dim, "`oldObject` is taken to be the same as the object; --old FILE gives another");
        }
        Ok(explanation)
    }

    async fn describe(&self, rule: &Rule, event: &Event, evaluation: Evaluation, explanation: &mut Explanation) {
        let Explanation { verdict, actions, lines, .. } = explanation;
        lines.add_logs(&evaluation.logs);
        let server = self.server.acting_as(rule.account.as_ref());
        for (outcome, steps) in &evaluation.outcomes {
            actions.extend(steps.iter().map(ToString::to_string));
            lines.append(preview::describe(event, outcome, steps, DiffBase::Cluster(&server)).await);
        }
        match evaluation.ending {
            Ending::Ignored => {}
            Ending::Waiting(field) => lines.add(Style::Yellow, format!("{field} holds it back first")),
            Ending::Delivered if *verdict == Verdict::Failed => {}
            Ending::Delivered => *verdict = Verdict::Delivered,
            Ending::Failed(failure) => {
                *verdict = Verdict::Failed;
                lines.add(Style::Red, failure.message);
            }
            Ending::Filtered(name) => {
                *verdict = Verdict::Filtered;
                match filters(rule, &event.source).find(|filter| filter.to_string() == name) {
                    Some(Filter::Cel(expression)) => describe_false("a CEL filter", expression, event, lines),
                    _ => lines.add(Style::Plain, format!("stopped by the filter {name}")),
                }
            }
        }
    }
}

fn types_to_try(rule: &Rule, watch: &Watch, question: &Question) -> Vec<EventType> {
    use EventType::{Added, Deleting, Existing, Modified, Resync};
    match question.type_ {
        Some(type_) => vec![type_],
        None if question.old_object.is_some() => vec![Modified],
        None if question.object.awaits_finalizer(&rule.name) => vec![Deleting],
        None => [Added, Modified, Existing].into_iter().chain(watch.resync.map(|_| Resync)).collect(),
    }
}

fn filters<'a>(rule: &'a Rule, source: &str) -> impl Iterator<Item = &'a Filter> {
    rule.source(source).into_iter().flat_map(|source| &source.filters).chain(&rule.filters)
}

fn compares_with_old(rule: &Rule, source: &str) -> bool {
    let of_filters = filters(rule, source).any(Filter::reads_old_object);
    of_filters || rule.triggers.iter().filter_map(|trigger| trigger.when.as_ref()).any(|when| when.reads_old_object())
}

fn describe_skipped_triggers(rule: &Rule, event: &Event, lines: &mut Lines) {
    for (index, trigger) in rule.triggers.iter().enumerate() {
        if let Some(when) = &trigger.when {
            describe_false(&format!("`when` of triggers[{index}]"), when, event, lines);
        }
    }
}

fn describe_false(what: &str, condition: &Expression, event: &Event, lines: &mut Lines) {
    for FalsePart { source, values } in condition.false_parts(event, &mut Expression::meter_for_load()) {
        lines.add(Style::Plain, format!("false in {what}: {source}"));
        for (path, value) in values {
            lines.add(Style::Dim, format!("  {path} is {}", shown(value)));
        }
    }
}
