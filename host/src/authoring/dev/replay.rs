//! Runs past events through the newest version of the rules, offline.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::preview::{self, DiffBase};
use super::report::{EventReport, RecentReports, Status};
use super::server_dry_run::ServerDryRun;
use crate::authoring::offline::{Ending, Evaluation, Evaluations, Fixtures, Player, Splitter, Timeline};
use crate::authoring::terminal::{Lines, Style};
use crate::model::event::Event;
use crate::model::object::Object;
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::services::Services;
use crate::rule::Rule;
use crate::util::bounded;
use crate::util::output::print;
use crate::util::text::count;

/// Past this many, the objects of a recording are forgotten, and writes to them show no diff.
const MAX_REMEMBERED_OBJECTS: usize = 50_000;

/// Queries see the cluster as it is now. Rule state starts empty: with the host's, a rule that
/// remembers what it has done would have nothing to show the second time.
pub async fn recent(rules: &[Arc<Rule>], events: Vec<Event>, services: &Arc<Services>, server: &ServerDryRun) {
    let state = Arc::<Fixtures>::default();
    let mut reports = Vec::new();
    for past in events {
        let Some(rule) = rules.iter().find(|rule| rule.name == past.rule) else { continue };
        let backend = QueryBackend::new(&services.acting_as(rule.account.as_ref())).without_effects();
        let server = server.acting_as(rule.account.as_ref());
        let mut timeline = Timeline::new(rule.clone(), backend, state.clone());
        let mut evaluations = timeline.play(&past, None).await.unwrap_or_default();
        evaluations.extend(timeline.finish().await);
        for (event, evaluation) in evaluations {
            reports.extend(report(event, evaluation, DiffBase::Cluster(&server)).await);
        }
    }
    if !reports.is_empty() {
        print(Style::Dim.on(format!("Running {} again", count(reports.len(), "recent event"))));
    }
    for report in &reports {
        report.print();
    }
}

#[derive(Default)]
struct Totals {
    read: usize,
    unreadable: usize,
    passed: usize,
    filtered: usize,
    failed: usize,
}

/// Plays every event in the file, so that rule state builds up, and shows the latest.
pub async fn recording(rules: &[Arc<Rule>], path: &Path, shown: usize) {
    let file = match File::open(path) {
        Ok(file) => file,
        Err(error) => return print(Style::Red.on(format!("cannot read {}: {error}", path.display()))),
    };
    let mut player = Player::new(rules);
    let mut objects = HashMap::new();
    let mut recent = RecentReports::new(shown);
    let mut totals = Totals::default();
    for item in Splitter::new(file) {
        // Ctrl-C is noticed only when this task yields.
        tokio::task::consume_budget().await;
        let played = match player.play(item).await {
            Ok(Some(played)) => played,
            Ok(None) => continue,
            Err(error) => {
                totals.unreadable += 1;
                if totals.unreadable <= shown.max(1) {
                    print(Style::Red.on(error.in_file(path.display())));
                }
                continue;
            }
        };
        totals.read += 1;
        remember(&played.recorded, &mut objects);
        totals.add(played.evaluations, &objects, &mut recent).await;
    }
    totals.add(player.finish().await, &objects, &mut recent).await;
    for report in recent.iter() {
        report.print();
    }
    totals.print(recent.iter().len());
}

impl Totals {
    async fn add(
        &mut self,
        evaluations: Evaluations,
        objects: &HashMap<String, Arc<Object>>,
        recent: &mut RecentReports,
    ) {
        for (event, evaluation) in evaluations {
            let Some(report) = report(event, evaluation, DiffBase::Recorded(objects)).await else { continue };
            match report.status {
                Status::Failed(_) => self.failed += 1,
                Status::Filtered(_) => self.filtered += 1,
                Status::Passed | Status::Merged | Status::Waiting(_) => self.passed += 1,
            }
            recent.add(report);
        }
    }

    fn print(&self, shown: usize) {
        let Self { passed, filtered, .. } = self;
        let read = count(self.read + self.unreadable, "recorded event");
        let failed = self.failed + self.unreadable;
        let mut line = format!("{read}: {passed} passed, {filtered} filtered out, {failed} failed");
        if shown < passed + filtered + self.failed {
            line += &format!("; {shown} shown (see --recent)");
        }
        print(if failed == 0 { Style::Green } else { Style::Red }.on(line));
    }
}

/// Keeps the event's object, redacted, to show the diffs of writes to it.
fn remember(event: &Event, objects: &mut HashMap<String, Arc<Object>>) {
    let Some(object) = &event.object else { return };
    objects.remove(&object.to_string());
    if !event.is_removal()
        && let Ok(redacted) = object.redacted(&Fixtures::redactor())
    {
        bounded::clear_if_full(objects, MAX_REMEMBERED_OBJECTS);
        objects.insert(object.to_string(), Arc::new(redacted));
    }
}

/// Returns `None` for an event that the rule ignores or holds back.
async fn report(
    event: Event,
    Evaluation { ending, outcomes, logs }: Evaluation,
    base: DiffBase<'_>,
) -> Option<EventReport> {
    let status = match ending {
        Ending::Ignored | Ending::Waiting(_) => return None,
        Ending::Delivered => Status::Passed,
        Ending::Filtered(filter) => Status::Filtered(filter),
        Ending::Failed(failure) => Status::Failed(failure.message),
    };
    let mut lines = Lines::default();
    lines.add_logs(&logs);
    for (outcome, steps) in &outcomes {
        lines.append(preview::describe(&event, outcome, steps, base).await);
    }
    Some(EventReport { event, lines, status })
}
