//! What became of one event, told in one piece.

use std::collections::VecDeque;

use crate::authoring::terminal::{Lines, Style};
use crate::model::event::Event;
use crate::util::output::print;

pub enum Ending {
    Passed,
    /// By this filter.
    Stopped(String),
    Merged,
    Failed(String),
}

pub struct Story {
    pub event: Event,
    /// Logs and actions.
    pub lines: Lines,
    pub ending: Ending,
}

impl Story {
    pub fn print(&self) {
        let Self { event, lines, ending } = self;
        let verdict = match ending {
            Ending::Passed => Style::Green.on("passed"),
            Ending::Stopped(filter) => Style::Yellow.on(format!("stopped by the filter {filter}")),
            Ending::Merged => Style::Dim.on("merged with a later event"),
            Ending::Failed(_) => Style::Red.on("failed"),
        };
        let title = Style::Bold.on(format!("{} {}", event.type_, event.subject()));
        print(format_args!("{title} {} {verdict}", Style::Dim.on(format!("[{}]", event.rule))));
        let mut lines = lines.clone();
        if let Ending::Failed(error) = ending {
            lines.add(Style::Red, format!("error: {error}"));
        }
        lines.print(2);
    }
}

/// The latest stories, oldest first. Those that a filter stopped are counted apart, so that a busy
/// kind cannot crowd out the few that matter.
pub struct Recent {
    limit: usize,
    stories: VecDeque<Story>,
}

impl Recent {
    pub fn new(limit: usize) -> Self {
        Self { limit, stories: VecDeque::new() }
    }

    pub fn add(&mut self, story: Story) {
        let is_stopped = |story: &Story| matches!(story.ending, Ending::Stopped(_));
        let stopped = is_stopped(&story);
        self.stories.retain(|old| (&old.event.id, &old.event.rule) != (&story.event.id, &story.event.rule));
        self.stories.push_back(story);
        let alike: Vec<_> = (0..self.stories.len()).filter(|at| is_stopped(&self.stories[*at]) == stopped).collect();
        if alike.len() > self.limit {
            self.stories.remove(alike[0]);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Story> {
        self.stories.iter()
    }
}
