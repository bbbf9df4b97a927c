//! Runs past events through the newest version of the rules. It performs nothing.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::preview;
use super::preview::Baseline;
use super::report::{Ending, Recent, Story};
use crate::authoring::offline;
use crate::authoring::offline::splitter::EventError;
use crate::authoring::offline::{Fixtures, Recording, Splitter};
use crate::authoring::terminal::{Lines, Style};
use crate::k8s::Selection;
use crate::model::contract::{Http, HttpResponse};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::pipeline::context::{EventContext, QueryBackend};
use crate::pipeline::delivery::Services;
use crate::rule::{Endpoint, Rule};
use crate::util::output::print;
use crate::util::text::count;

/// Past this many, the objects of a recording are forgotten, and writes to them show no diff.
const MOST_REMEMBERED: usize = 50_000;

/// Queries see the cluster as it is now.
pub async fn recent(rules: &[Arc<Rule>], events: Vec<Event>, services: &Arc<Services>) {
    let state = Arc::<Fixtures>::default();
    let world: Arc<dyn QueryBackend> = Arc::new(Rehearsal { services: services.clone(), state: state.clone() });
    let mut stories = Vec::new();
    for event in events {
        for rule in rules.iter().filter(|rule| rule.name == event.rule) {
            for event in offline::route(rule, &event, None).unwrap_or_default() {
                stories.push(
                    play(EventContext::new(rule.clone(), event, world.clone()), &state, Baseline::Cluster(services))
                        .await,
                );
            }
        }
    }
    if !stories.is_empty() {
        print(Style::Dim.on(format!("Running {} again", count(stories.len(), "recent event"))));
    }
    stories.iter().for_each(Story::print);
}

/// Plays every event in the file, so that state builds up, and shows the latest.
pub async fn recording(rules: &[Arc<Rule>], path: &Path, shown: usize) {
    let file = match File::open(path) {
        Ok(file) => file,
        Err(error) => return print(Style::Red.on(format!("cannot read {}: {error}", path.display()))),
    };
    let mut player = Player { rules, ..Player::default() };
    let (mut recent, mut unreadable) = (Recent::new(shown), 0);
    for item in Splitter::new(BufReader::new(file)) {
        let played = match item {
            Ok((line, json)) => player.play(&json, &mut recent).await.map_err(|cause| EventError::new(line, cause)),
            Err(problem) => Err(problem),
        };
        if let Err(problem) = played {
            unreadable += 1;
            if unreadable <= shown.max(1) {
                print(Style::Red.on(problem.in_file(path.display())));
            }
        }
        // Ctrl-C is heard only between turns.
        tokio::task::consume_budget().await;
    }
    recent.iter().for_each(Story::print);
    let Player { read, passed, filtered, failed, .. } = player;
    let hidden = match recent.iter().len() {
        shown if shown < passed + filtered + failed => format!("; {shown} shown (see --recent)"),
        _ => String::new(),
    };
    let (read, failed) = (count(read + unreadable, "recorded event"), failed + unreadable);
    let tint = if failed == 0 { Style::Green } else { Style::Red };
    print(tint.on(format!("{read}: {passed} passed, {filtered} filtered out, {failed} failed{hidden}")));
}

#[derive(Default)]
struct Player<'a> {
    rules: &'a [Arc<Rule>],
    recording: Recording,
    fixtures: Arc<Fixtures>,
    objects: HashMap<String, Arc<Object>>,
    read: usize,
    passed: usize,
    filtered: usize,
    failed: usize,
}

impl Player<'_> {
    /// An event that names one of the rules goes to that rule alone.
    async fn play(&mut self, json: &str, recent: &mut Recent) -> Result<(), String> {
        let Some(event) = self.recording.read(json)? else {
            return Ok(());
        };
        self.remember(&event)?;
        let is_addressed = self.rules.iter().any(|rule| rule.name == event.rule);
        for rule in self.rules.iter().filter(|rule| !is_addressed || rule.name == event.rule) {
            let routed = offline::route(rule, &event, self.recording.namespace_of(&event));
            for event in routed.map_err(|error| error.to_string())? {
                let scope = EventContext::new(rule.clone(), event, self.fixtures.clone());
                let story = play(scope, &self.fixtures, Baseline::Recorded(&self.objects)).await;
                *match story.ending {
                    Ending::Failed(_) => &mut self.failed,
                    Ending::Stopped(_) => &mut self.filtered,
                    _ => &mut self.passed,
                } += 1;
                recent.add(story);
            }
        }
        self.read += 1;
        Ok(())
    }

    fn remember(&mut self, event: &Event) -> Result<(), String> {
        if self.objects.len() >= MOST_REMEMBERED {
            self.objects.clear();
        }
        match &event.object {
            Some(object) if event.is_removal() => self.objects.remove(&object.to_string()),
            Some(object) => {
                let redacted = object.redacted(&Fixtures::redactor()).map_err(|error| error.to_string())?;
                self.objects.insert(object.to_string(), Arc::new(redacted))
            }
            None => None,
        };
        Ok(())
    }
}

async fn play(scope: Arc<EventContext>, state: &Fixtures, baseline: Baseline<'_>) -> Story {
    let trial = offline::try_event(&scope, |change| state.set_state(&scope.rule.name, change)).await;
    let mut lines = Lines::default();
    lines.add_logs(&scope.take_logs());
    for (outcome, steps) in &trial.results {
        lines.append(preview::describe(&scope, outcome, steps, baseline).await);
    }
    let failed = trial.failure.map(|failure| Ending::Failed(failure.message));
    let ending = failed.or(trial.stopped_by.map(Ending::Stopped)).unwrap_or(Ending::Passed);
    Story { event: scope.event.clone(), lines, ending }
}

/// The live world with state of its own. With the host's, a rule that remembers what it has done
/// would have nothing to show the second time.
struct Rehearsal {
    services: Arc<Services>,
    state: Arc<Fixtures>,
}

#[async_trait::async_trait]
impl QueryBackend for Rehearsal {
    async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        self.services.resolve(api_version, kind).await
    }

    async fn means(&self, name: &str, resource: &Resource) -> Result<bool, Failure> {
        self.services.means(name, resource).await
    }

    fn default_namespace(&self) -> &str {
        self.services.default_namespace()
    }

    async fn get(&self, selection: &Selection, name: &str) -> Result<Option<Object>, Failure> {
        self.services.get(selection, name).await
    }

    async fn list(&self, selection: &Selection) -> Result<Vec<Object>, Failure> {
        self.services.list(selection).await
    }

    fn state(&self, rule: &str, key: &str) -> Result<Value, Failure> {
        self.state.state(rule, key)
    }

    async fn http(&self, endpoint: &Endpoint, request: &Http) -> Result<HttpResponse, Failure> {
        self.services.http(endpoint, request).await
    }
}
