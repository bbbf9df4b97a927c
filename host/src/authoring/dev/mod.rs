//! The author's loop: after each save it builds, reloads, tests, and runs recent events again.

mod changes;
mod host;
mod preview;
mod replay;
mod report;
mod reporter;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;

use self::changes::{Snapshot, Watched};
pub use self::host::Stage;
use crate::authoring::build::Project;
use crate::authoring::terminal::{Lines, Style};
use crate::authoring::test;
use crate::authoring::test::Suite;
use crate::plugin::Runtime;
use crate::rule;
use crate::rule::{Rule, RuleDirectory};
use crate::util::output::print;

/// Where events come from.
pub enum Feed {
    Nothing,
    Recording { path: PathBuf, shown: usize },
    Cluster(Stage),
}

pub struct Session<'a> {
    dir: &'a Path,
    runtime: &'a Arc<Runtime>,
    feed: &'a Feed,
    watched: Watched,
    seen: Snapshot,
    /// The last good version of each.
    rules: Vec<Arc<Rule>>,
    /// The projects whose last build failed.
    unbuilt: BTreeSet<PathBuf>,
}

impl<'a> Session<'a> {
    pub fn new(dir: &'a Path, runtime: &'a Arc<Runtime>, feed: &'a Feed) -> Self {
        let (watched, seen) = (Watched::new(dir), Snapshot::default());
        Self { dir, runtime, feed, watched, seen, rules: Vec::new(), unbuilt: BTreeSet::new() }
    }

    /// Never returns: whatever goes wrong is shown, and may be mended by the next save.
    pub async fn run(mut self) {
        if let Feed::Recording { path, .. } = self.feed {
            self.watched.add([path.clone()], &mut Snapshot::default());
        }
        let mut now = self.watched.look();
        loop {
            self.round(now).await;
            let also = match self.feed {
                Feed::Cluster(stage) => format!(" and {}", stage.describe()),
                _ => String::new(),
            };
            let dir = if self.dir == "." { "this folder".into() } else { self.dir.to_string_lossy() };
            print(Style::Dim.on(format!("Watching {dir}{also}. Ctrl-C stops.")));
            now = self.watched.changed_from(&self.seen).await;
            print("");
        }
    }

    async fn round(&mut self, now: Snapshot) {
        self.unbuilt.retain(|home| now.sources.contains_key(home));
        let mut any_failed = false;
        for (home, sources) in &now.sources {
            // What was missing for the last build, such as a package, may be there by now.
            if self.seen.sources.get(home) != Some(sources) || self.unbuilt.remove(home) {
                let built = build(home).await;
                any_failed |= !built;
                self.unbuilt.retain(|other| other != home);
                self.unbuilt.extend((!built).then(|| home.clone()));
            }
        }
        // Sources count as they were before the build, so that a save during it is not missed.
        let before = std::mem::replace(&mut self.seen, Snapshot { sources: now.sources, ..self.watched.look() });
        if !any_failed || before.inputs != self.seen.inputs {
            self.try_out().await;
        }
        if any_failed && !self.rules.is_empty() {
            print(Style::Yellow.on("The last good build keeps running."));
        }
    }

    async fn try_out(&mut self) {
        // Taken first, since those that come later meet the new version anyway.
        let recent = if let Feed::Cluster(stage) = self.feed { stage.recent_events() } else { Vec::new() };
        match self.reload().await {
            Ok(true) => self.test().await,
            Ok(false) => {}
            Err(error) => return print(Style::Red.on(format!("{error:#}"))),
        }
        match self.feed {
            _ if self.rules.is_empty() => {}
            Feed::Nothing => {}
            Feed::Recording { path, shown } => replay::recording(&self.rules, path, *shown).await,
            Feed::Cluster(stage) => stage.replay(&self.rules, recent).await,
        }
    }

    /// Says whether any rule has loaded. One that does not load keeps its last good version.
    async fn reload(&mut self) -> anyhow::Result<bool> {
        let mut folder = RuleDirectory::open(self.dir)?;
        let scan = rule::scan(&mut folder);
        self.watched.add(std::mem::take(&mut folder.consulted), &mut self.seen);
        let found = scan.require_rules(self.dir);
        let mut problems = Lines::default();
        scan.warnings.iter().for_each(|notice| problems.add(Style::Yellow, notice));

        let mut failures = scan.errors;
        let mut loaded = Vec::new();
        for draft in scan.rules {
            draft.warnings.iter().for_each(|notice| problems.add(Style::Yellow, notice));

            match draft.load(self.runtime).await {
                Ok(rule) => loaded.push(rule),
                Err(error) => failures.push(error),
            }
        }
        failures.iter().for_each(|message| problems.add(Style::Red, format!("cannot load a rule: {message}")));
        self.rules.retain(|rule| {
            !loaded.iter().any(|new| new.name == rule.name)
                && failures
                    .iter()
                    .any(|error| error.rule.as_ref().map_or(error.file == rule.file, |name| **name == *rule.name))
        });
        for rule in &self.rules {
            problems.add(Style::Yellow, format!("The last good version of {} keeps running.", rule.name));
        }
        match self.feed {
            // The host logs the problems itself.
            Feed::Cluster(stage) => stage.take(rule::scan(&mut folder), &loaded).await,
            _ => problems.print(0),
        }
        let any_loaded = !loaded.is_empty();
        self.rules.extend(loaded);
        found.map(|()| any_loaded)
    }

    async fn test(&self) {
        let mut files = Vec::new();
        match Suite::open(self.dir, self.runtime, test::Options::default()) {
            Ok(mut suite) => {
                while let Some(file) = suite.next().await {
                    file.print(false);
                    files.push(file);
                }
            }
            Err(error) => return print(Style::Red.on(format!("{error:#}"))),
        }
        print(if files.is_empty() { Style::Dim.on("No *.test.yaml files") } else { test::totals(&files) });
    }
}

/// Says whether it worked.
async fn build(home: &Path) -> bool {
    print(Style::Dim.on(if home == "." { "Building".to_owned() } else { format!("Building {}", home.display()) }));
    let (home, started) = (home.to_owned(), Instant::now());
    let work = move || Project::detect(&home)?.context("its sources have gone")?.build();
    let built = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    let mut lines = Lines::default();
    match &built {
        Ok(plugin) => {
            let plugin = plugin.strip_prefix(".").unwrap_or(plugin);
            lines.add(Style::Green, format!("Built {} in {:.1}s", plugin.display(), started.elapsed().as_secs_f64()));
        }
        Err(error) => {
            let message = format!("{error:#}");
            let (headline, said) = message.split_once('\n').unwrap_or((&message, ""));
            lines.add(Style::Plain, without_colours(said));
            lines.add(Style::Red, format!("error: {headline}"));
        }
    }
    lines.print(0);
    built.is_ok()
}

/// Some compilers colour their messages even into a pipe.
fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or(piece, |(_, rest)| rest));
    [first].into_iter().chain(rest).collect()
}
