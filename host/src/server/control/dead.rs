//! The host's side of `kreflex dead`.

use std::time::Duration;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::server::ResponseWriter;
use crate::model::contract::EventType;
use crate::pipeline::journal::{DeadLetter, records};
use crate::pipeline::worker::FROM_FORMER_CLUSTER;
use crate::server::supervisor::Host;
use crate::store::{Batch, BufferedStore, keys};
use crate::util::{clock, text};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Which dead letters are meant. Without `ids`, all of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choice {
    pub rule: Option<String>,
    /// Each is an id, or the start of exactly one.
    pub ids: Vec<String>,
    /// Lets an id match any number of dead letters, as when several shards are asked.
    #[serde(default)]
    pub is_search: bool,
}

impl Choice {
    /// Fails unless each of its ids picks exactly one of those `found`.
    pub fn check<'a>(&self, found: impl Iterator<Item = &'a str> + Clone) -> anyhow::Result<()> {
        for id in &self.ids {
            if found.clone().any(|found| id_in(found) == id) {
                continue;
            }
            let mut matching = found.clone().filter(|found| has_id(found, id));
            matching
                .next()
                .with_context(|| format!("no dead letter has the id {id}; `kreflex dead list` shows them"))?;
            anyhow::ensure!(
                matching.next().is_none(),
                "more than one dead letter's id starts with {id}; give more of it"
            );
        }
        Ok(())
    }
}

/// `key` is an id, or a store key that ends in one.
fn id_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
}

fn has_id(key: &str, start: &str) -> bool {
    !start.is_empty() && id_in(key).starts_with(start)
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub rule: String,
    #[serde(rename = "type")]
    pub type_: EventType,
    pub object: String,
    pub error: String,
    pub attempts: u32,
    pub time: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    List,
    Show,
    Retry,
    Drop,
}

pub async fn handle(host: &Host, choice: &Choice, task: Task, writer: &mut ResponseWriter) -> anyhow::Result<()> {
    let store = &host.services.store;
    let chosen = choose(store, choice).await?;
    // A dead letter that is shown should be durable, but a full disk must not hide it.
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, store.wait_until_saved(store.stage(Batch::default()))).await;
    let rule_of = |key: &str| keys::rule_of(key).unwrap_or_default().into_owned();
    if task == Task::Retry
        && let Some(key) = chosen.iter().find(|key| host.rule_runtime(&rule_of(key)).is_none())
    {
        bail!(
            "the rule `{}` has been removed, so nothing was retried; add it again, drop its dead letters, or choose with --rule",
            rule_of(key)
        );
    }
    let mut refused = 0;
    for key in chosen {
        let Some(letter) = load(store, &key)? else {
            continue;
        };
        if task == Task::Retry
            && letter.entry.event.object.is_some()
            && host.services.binding.is_former(letter.entry.epoch.as_deref())
        {
            refused += 1;
            continue;
        }
        let summary = summarise(&letter);
        let mut batch = Batch::default();
        match (task, host.rule_runtime(&summary.rule)) {
            (Task::Show, _) => {
                let fields = serde_json::to_string(&summary)?;
                let event = letter.entry.event.to_json("{}");
                writer.send_json(&format!(r#"{},"event":{event}}}"#, fields.trim_end_matches('}'))).await?;
                continue;
            }
            (Task::List, _) | (Task::Retry, None) => {}
            (Task::Retry, Some(runtime)) => runtime.retry_dead_letter(letter, &mut batch),
            (Task::Drop, Some(runtime)) => runtime.journal.drop_dead_letter(&summary.id, &mut batch),
            (Task::Drop, None) => batch.delete(key),
        }
        store.stage(batch);
        writer.send_item(&summary).await?;
        store.wait_for_flush().await;
    }
    if matches!(task, Task::Retry | Task::Drop) {
        store.wait_until_saved(store.stage(Batch::default())).await;
    }
    anyhow::ensure!(
        refused == 0,
        "{} not retried: {FROM_FORMER_CLUSTER}; drop such dead letters",
        text::count(refused, "event")
    );
    Ok(())
}

fn load(store: &BufferedStore, key: &str) -> anyhow::Result<Option<DeadLetter>> {
    let undecodable =
        |record: &[u8]| DeadLetter::undecodable(&keys::rule_of(key).unwrap_or_default(), id_in(key), record);
    Ok(store.get(key)?.map(|record| records::decode_dead_letter(&record).unwrap_or_else(|| undecodable(&record))))
}

/// Returns the store keys of the chosen dead letters, oldest first, so that a retry keeps their order.
async fn choose(store: &BufferedStore, choice: &Choice) -> anyhow::Result<Vec<String>> {
    let prefix = choice.rule.as_ref().map_or_else(|| keys::DEAD_LETTERS.to_owned(), |rule| keys::dead_letter(rule, ""));
    let mut found = Vec::new();
    let collect = |key: &str, _: &[u8], _: &mut Batch| {
        if choice.ids.is_empty() || choice.ids.iter().any(|id| has_id(key, id)) {
            found.push(key.to_owned());
        }
        Ok(())
    };
    store.rewrite(&prefix, false, collect).await?;
    // A whole id is also the start of the ids that its event's independent triggers have.
    let is_whole = |id: &&String| found.iter().any(|key| id_in(key) == *id);
    let (whole, starts): (Vec<_>, Vec<_>) = choice.ids.iter().partition(is_whole);
    if !whole.is_empty() {
        found.retain(|key| whole.iter().any(|id| id_in(key) == *id) || starts.iter().any(|id| has_id(key, id)));
    }
    if !choice.is_search {
        choice.check(found.iter().map(String::as_str))?;
    }
    let mut by_age = Vec::new();
    for key in found {
        if let Some(letter) = load(store, &key)? {
            by_age.push((letter.time, letter.number, key));
        }
        tokio::task::coop::consume_budget().await;
    }
    by_age.sort();
    Ok(by_age.into_iter().map(|(_, _, key)| key).collect())
}

fn summarise(letter: &DeadLetter) -> Summary {
    let event = &letter.entry.event;
    Summary {
        id: letter.entry.dead_letter_id(),
        rule: event.rule.to_string(),
        type_: event.type_,
        object: event.subject(),
        error: letter.error.clone(),
        attempts: letter.progress.retry.failures,
        time: clock::rfc3339(letter.time),
    }
}
