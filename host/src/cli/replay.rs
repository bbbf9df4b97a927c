//! `kreflex run --events`

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::mpsc;

use super::Verdict;
use super::args::loading;
use crate::authoring::offline;
use crate::authoring::offline::splitter::EventError;
use crate::authoring::offline::{Fixtures, Recording, Splitter};
use crate::model::event::{Event, log_event};
use crate::model::names::Instance;
use crate::pipeline::context::EventContext;
use crate::plugin::Runtime;
use crate::rule::Rule;
use crate::util::output;
use crate::util::text::count;

#[derive(Default)]
struct Tally {
    read: usize,
    matched: usize,
    filtered: usize,
    actions: usize,
    failed: usize,
}

pub async fn run(folder: &Path, instance: &Instance, events: &Path, runtime: &Arc<Runtime>) -> Verdict {
    let mut input = read_in_background(events)?;
    let loaded = loading::load_for(Some(instance), folder, runtime).await?;
    loaded.warnings.iter().for_each(|notice| tracing::warn!("{notice}"));
    loaded.errors.iter().for_each(|error| tracing::error!("cannot load a rule: {error}"));
    if loaded.rules.is_empty() {
        return Ok(false);
    }

    let place = if events == "-" { "stdin".to_owned() } else { events.display().to_string() };
    let (fixtures, mut recording, mut tally) = (Arc::<Fixtures>::default(), Recording::default(), Tally::default());
    while let Some(item) = input.recv().await {
        let routed = item.and_then(|(line, json)| {
            route(&loaded.rules, &mut recording, &json).map_err(|cause| EventError::new(line, cause))
        });
        match routed {
            Ok(routed) => {
                tally.read += 1;
                for (rule, event) in routed {
                    play(EventContext::new(rule, event, fixtures.clone()), &fixtures, &mut tally).await;
                }
            }
            Err(problem) => {
                tracing::error!("{}", problem.in_file(&place));
                tally.failed += 1;
            }
        }
    }
    let Tally { read, matched, filtered, actions, failed } = tally;
    tracing::info!(
        "{} read, {matched} matched a source, {filtered} filtered out, {failed} failed; {}",
        count(read, "event"),
        count(actions, "action")
    );
    Ok(failed == 0 && loaded.errors.is_empty())
}

/// An event that names one of the rules goes to that rule alone.
fn route(rules: &[Arc<Rule>], recording: &mut Recording, json: &str) -> Result<Vec<(Arc<Rule>, Event)>, String> {
    let Some(event) = recording.read(json)? else {
        return Ok(Vec::new());
    };
    let is_addressed = rules.iter().any(|rule| rule.name == event.rule);
    let mut routed = Vec::new();
    for rule in rules.iter().filter(|rule| !is_addressed || rule.name == event.rule) {
        let events = offline::route(rule, &event, recording.namespace_of(&event)).map_err(|error| error.to_string())?;
        routed.extend(events.into_iter().map(|event| (rule.clone(), event)));
    }
    Ok(routed)
}

async fn play(scope: Arc<EventContext>, fixtures: &Fixtures, tally: &mut Tally) {
    let event = &scope.event;
    let trial = offline::try_event(&scope, |change| fixtures.set_state(&event.rule, change)).await;
    scope.write_logs();
    tally.matched += 1;
    for step in trial.results.iter().flat_map(|(_, steps)| steps) {
        output::print(step.to_json(event));
        tally.actions += 1;
    }
    if let Some(filter) = trial.stopped_by {
        log_event!(debug, event, "{} stopped by the filter {filter}", event.type_);
        tally.filtered += 1;
    }
    if let Some(failure) = trial.failure {
        log_event!(error, event, "{} failed: {failure}", event.type_);
        tally.failed += 1;
    }
}

/// Events are played as they come, so that kubectl can be piped in.
fn read_in_background(path: &Path) -> anyhow::Result<mpsc::Receiver<Result<(usize, String), EventError>>> {
    let reader: Box<dyn BufRead + Send> = if path == "-" {
        Box::new(BufReader::new(std::io::stdin()))
    } else {
        let file = std::fs::File::open(path).map_err(|error| {
            anyhow!("cannot read the events in {}: {error}; give a file, or - for stdin", path.display())
        })?;
        Box::new(BufReader::new(file))
    };
    let (sender, receiver) = mpsc::channel(16);
    std::thread::Builder::new()
        .name("events".into())
        .spawn(move || Splitter::new(reader).try_for_each(|item| sender.blocking_send(item).ok()))?;
    Ok(receiver)
}
