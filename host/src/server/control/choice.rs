//! Which dead letters or pending events a command means, and what it does with them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Request;

#[derive(Clone, Copy, PartialEq)]
pub enum Listed {
    Dead,
    Pending,
}

impl Listed {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Dead => "dead letter",
            Self::Pending => "pending event",
        }
    }

    fn command(self) -> &'static str {
        match self {
            Self::Dead => "dead",
            Self::Pending => "queue",
        }
    }

    pub fn request(self, task: Task, choice: Choice) -> Request {
        match self {
            Self::Dead => Request::Dead(task, choice),
            Self::Pending => Request::Queue(task, choice),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    List,
    Show,
    Retry,
    Drop,
}

/// Without `ids`, all are meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choice {
    pub rule: Option<String>,
    /// Each is an id, or the start of exactly one.
    pub ids: Vec<String>,
    /// Lets an id match any number, as when several shards are asked.
    #[serde(default)]
    pub is_search: bool,
}

/// The whole ids that a choice has turned out to mean, or `None` for all that it may include.
pub struct Narrowed(Option<HashSet<String>>);

impl Narrowed {
    pub fn includes(&self, id: &str) -> bool {
        self.0.as_ref().is_none_or(|ids| ids.contains(id))
    }
}

impl Choice {
    pub fn may_include(&self, id: &str) -> bool {
        self.ids.is_empty() || self.ids.iter().any(|start| starts(id, start))
    }

    /// Fails unless each id picks exactly one of those `found`.
    pub fn narrowed<'a>(
        &self,
        listed: Listed,
        found: impl Iterator<Item = &'a str> + Clone,
    ) -> anyhow::Result<Narrowed> {
        if self.ids.is_empty() || self.is_search {
            return Ok(Narrowed(None));
        }
        let (noun, command) = (listed.noun(), listed.command());
        let mut whole = HashSet::new();
        for id in &self.ids {
            let matching: HashSet<_> = found.clone().filter(|found| starts(found, id)).collect();
            // A whole id is also the start of the ids that its event's independent triggers have.
            whole.insert(match Vec::from_iter(&matching)[..] {
                _ if matching.contains(id.as_str()) => id.clone(),
                [only] => (*only).to_owned(),
                [] => anyhow::bail!("no {noun} has the id {id}; `kreflex {command} list` shows them"),
                _ => anyhow::bail!("more than one {noun}'s id starts with {id}; give more of it"),
            });
        }
        Ok(Narrowed(Some(whole)))
    }
}

fn starts(id: &str, start: &str) -> bool {
    !start.is_empty() && id.starts_with(start)
}
