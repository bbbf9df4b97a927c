//! `kreflex run --events`

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::mpsc;

use super::args::loading;
use super::{CommandResult, Exit};
use crate::authoring::offline::{Ending, Evaluation, Player, RecordingError, Splitter};
use crate::model::event::{Event, log_event};
use crate::model::names::Instance;
use crate::pipeline::observer::log_for_rule;
use crate::plugin::Runtime;
use crate::util::output;
use crate::util::text::count;

#[derive(Default)]
struct Totals {
    read: usize,
    matched: usize,
    filtered: usize,
    actions: usize,
    failed: usize,
}

pub async fn run(directory: &Path, instance: &Instance, events: &Path, runtime: &Arc<Runtime>) -> CommandResult {
    let mut input = read_in_background(events)?;
    let loaded = loading::load_for(Some(instance), None, directory, runtime).await?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    for error in &loaded.errors {
        tracing::error!("cannot load a rule: {error}");
    }
    if loaded.rules.is_empty() {
        return Ok(Exit::Failure);
    }

    let input_name = if events == "-" { "stdin".to_owned() } else { events.display().to_string() };
    let mut player = Player::new(&loaded.rules);
    let mut totals = Totals::default();
    while let Some(item) = input.recv().await {
        match player.play(item).await {
            Ok(played) => {
                totals.read += 1;
                for (event, evaluation) in played.into_iter().flat_map(|played| played.evaluations) {
                    report(&event, evaluation, &mut totals);
                }
            }
            Err(error) => {
                tracing::error!("{}", error.in_file(&input_name));
                totals.failed += 1;
            }
        }
    }
    for (event, evaluation) in player.finish().await {
        report(&event, evaluation, &mut totals);
    }
    let Totals { read, matched, filtered, actions, failed } = totals;
    tracing::info!(
        "{} read, {matched} matched a source, {filtered} filtered out, {failed} failed; {}",
        count(read, "event"),
        count(actions, "action")
    );
    Ok(Exit::failure_unless(failed == 0 && loaded.errors.is_empty()))
}

fn report(event: &Event, Evaluation { ending, outcomes, logs }: Evaluation, totals: &mut Totals) {
    for (plugin, line) in &logs {
        log_for_rule(event, Some(plugin), line.level, &line.text);
    }
    for step in outcomes.iter().flat_map(|(_, steps)| steps) {
        output::print(step.to_json(event));
        totals.actions += 1;
    }
    match ending {
        Ending::Ignored => return,
        Ending::Delivered | Ending::Waiting(_) => {}
        Ending::Filtered(_) => totals.filtered += 1,
        Ending::Failed(failure) => {
            log_event!(error, event, "{} failed: {failure}", event.type_);
            totals.failed += 1;
        }
    }
    totals.matched += 1;
}

/// Events are played as they come, so that kubectl can be piped in.
fn read_in_background(path: &Path) -> anyhow::Result<mpsc::Receiver<Result<(usize, String), RecordingError>>> {
    let splitter = if path == "-" {
        Splitter::new(std::io::stdin())
    } else {
        let file = File::open(path).map_err(|error| {
            anyhow!("cannot read the events in {}: {error}; give a file, or - for stdin", path.display())
        })?;
        Splitter::new(file)
    };
    let (sender, receiver) = mpsc::channel(16);
    std::thread::Builder::new().name("events".into()).spawn(move || {
        for item in splitter {
            if sender.blocking_send(item).is_err() {
                break;
            }
        }
    })?;
    Ok(receiver)
}
