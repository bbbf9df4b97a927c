//! `kreflex dev`: after each save it builds, reloads, tests, and runs recent events again.

mod changes;
mod host;
pub mod preview;
mod replay;
mod report;
mod reporter;
pub mod server_dry_run;
mod write;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;

use self::changes::{Snapshot, WatchedFiles};
pub use self::host::DevHost;
use crate::authoring::build::Project;
use crate::authoring::terminal::{self, Lines, Style};
use crate::authoring::test;
use crate::authoring::test::Suite;
use crate::plugin::Runtime;
use crate::rule;
use crate::rule::{Rule, RuleDirectory};
use crate::util::output::print;

/// Where events come from.
pub enum EventInput {
    Nothing,
    Recording { path: PathBuf, shown: usize },
    Cluster(DevHost),
}

pub struct Session<'a> {
    dir: &'a Path,
    runtime: &'a Arc<Runtime>,
    input: &'a EventInput,
    watched: WatchedFiles,
    seen: Snapshot,
    /// The last good version of each rule.
    rules: Vec<Arc<Rule>>,
    /// The projects whose last build failed.
    failed_builds: BTreeSet<PathBuf>,
}

impl<'a> Session<'a> {
    pub fn new(dir: &'a Path, runtime: &'a Arc<Runtime>, input: &'a EventInput) -> Self {
        Self {
            dir,
            runtime,
            input,
            watched: WatchedFiles::new(dir),
            seen: Snapshot::default(),
            rules: Vec::new(),
            failed_builds: BTreeSet::new(),
        }
    }

    /// Never returns: whatever goes wrong is shown, and may be fixed by the next save.
    pub async fn run(mut self) {
        if let EventInput::Recording { path, .. } = self.input {
            self.watched.add([path.clone()], &mut Snapshot::default());
        }
        let mut now = self.watched.snapshot();
        loop {
            self.on_change(now).await;
            let also = match self.input {
                EventInput::Cluster(host) => format!(" and {}", host.describe()),
                _ => String::new(),
            };
            let dir = if self.dir == "." { "this directory".into() } else { self.dir.to_string_lossy() };
            print(Style::Dim.on(format!("Watching {dir}{also}. Ctrl-C stops.")));
            now = self.watched.changed_from(&self.seen).await;
            print("");
        }
    }

    async fn on_change(&mut self, now: Snapshot) {
        self.failed_builds.retain(|project_dir| now.sources.contains_key(project_dir));
        let mut any_failed = false;
        for (project_dir, sources) in &now.sources {
            // What was missing for the last build, such as a package, may be there by now.
            let has_failed = self.failed_builds.remove(project_dir);
            let has_changed = self.seen.sources.get(project_dir) != Some(sources);
            if (has_failed || has_changed) && !build(project_dir).await {
                any_failed = true;
                self.failed_builds.insert(project_dir.clone());
            }
        }
        // Sources count as they were before the build, so that a save during it is not missed.
        let before = std::mem::replace(&mut self.seen, Snapshot { sources: now.sources, ..self.watched.snapshot() });
        if !any_failed || before.inputs != self.seen.inputs {
            self.reload_and_replay().await;
        }
        if any_failed && !self.rules.is_empty() {
            print(Style::Yellow.on("The last good build keeps running."));
        }
    }

    async fn reload_and_replay(&mut self) {
        // Events that come after the reload meet the new version anyway, so these are taken first.
        let recent = if let EventInput::Cluster(host) = self.input { host.recent_events() } else { Vec::new() };
        match self.reload().await {
            Ok(true) => self.test().await,
            Ok(false) => {}
            Err(error) => return print(Style::Red.on(format!("{error:#}"))),
        }
        match self.input {
            _ if self.rules.is_empty() => {}
            EventInput::Nothing => {}
            EventInput::Recording { path, shown } => replay::recording(&self.rules, path, *shown).await,
            EventInput::Cluster(host) => host.replay(&self.rules, recent).await,
        }
    }

    /// Returns whether any rule has loaded. A rule that does not load keeps its last good version.
    async fn reload(&mut self) -> anyhow::Result<bool> {
        let mut directory = RuleDirectory::open(self.dir)?;
        let scan = rule::scan(&mut directory);
        self.watched.add(std::mem::take(&mut directory.requested_files), &mut self.seen);
        let found = scan.require_rules(self.dir);
        let mut messages = Lines::default();
        for warning in &scan.warnings {
            messages.add(Style::Yellow, warning);
        }

        let mut failures = scan.errors;
        let mut loaded = Vec::new();
        for parsed in scan.rules {
            for warning in &parsed.warnings {
                messages.add(Style::Yellow, warning);
            }

            match parsed.load(self.runtime).await {
                Ok(rule) => loaded.push(Arc::new(rule)),
                Err(error) => failures.push(error),
            }
        }
        for error in &failures {
            messages.add(Style::Red, format!("cannot load a rule: {error}"));
        }
        self.rules.retain(|rule| {
            !loaded.iter().any(|new| new.name == rule.name)
                && failures
                    .iter()
                    .any(|error| error.rule.as_ref().map_or(error.file == rule.file, |name| **name == *rule.name))
        });
        for rule in &self.rules {
            messages.add(Style::Yellow, format!("The last good version of {} keeps running.", rule.name));
        }
        match self.input {
            // The host logs errors and warnings itself.
            EventInput::Cluster(host) => host.load(rule::scan(&mut directory), &loaded).await,
            _ => messages.print(0),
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

/// Returns whether the build has worked.
async fn build(project_dir: &Path) -> bool {
    print(Style::Dim.on(if project_dir == "." {
        "Building".to_owned()
    } else {
        format!("Building {}", project_dir.display())
    }));
    let project_dir = project_dir.to_owned();
    let started = Instant::now();
    let work = move || Project::detect(&project_dir)?.context("its sources have gone")?.build();
    let built = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    let mut lines = Lines::default();
    match &built {
        Ok(plugin) => {
            let plugin = plugin.strip_prefix(".").unwrap_or(plugin);
            lines.add(Style::Green, format!("Built {} in {:.1}s", plugin.display(), started.elapsed().as_secs_f64()));
        }
        Err(error) => {
            let message = format!("{error:#}");
            let (headline, output) = message.split_once('\n').unwrap_or((&message, ""));
            lines.add(Style::Plain, terminal::strip_colours(output));
            lines.add(Style::Red, format!("error: {headline}"));
        }
    }
    lines.print(0);
    built.is_ok()
}
