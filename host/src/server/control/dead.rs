//! The host's side of `kreflex dead`.

use std::time::Duration;

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::server::ResponseWriter;
use super::{Choice, Listed, Task};
use crate::model::contract::EventType;
use crate::pipeline::journal::{DeadLetter, records};
use crate::pipeline::worker::FROM_FORMER_CLUSTER;
use crate::server::supervisor::Host;
use crate::store::{Batch, BufferedStore, keys};
use crate::util::{clock, text};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

fn id_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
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
                writer.send_with_event(&summary, &letter.entry.event).await?;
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
        if choice.may_include(id_in(key)) {
            found.push(key.to_owned());
        }
        Ok(())
    };
    store.rewrite(&prefix, false, collect).await?;
    let narrowed = choice.narrowed(Listed::Dead, found.iter().map(|key| id_in(key)))?;
    found.retain(|key| narrowed.includes(id_in(key)));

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
