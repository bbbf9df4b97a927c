//! Handles commands for all shards, by combining their leaders' responses.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};

use super::{Catalog, Replica, routing};
use crate::model::names::Shard;
use crate::server::control::{self, Choice, ControlHandler, Listed, Request, Response, ResponseWriter, TapLine, Task};
use crate::server::http::Monitored;
use crate::server::http::webhooks::WebhookReceiver;
use crate::server::supervisor::no_state;

/// A shard with no leader has nothing to write, and must not hold up the answer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The summary of a dead letter or a pending event.
#[derive(Serialize, Deserialize)]
struct Found {
    id: String,
    time: String,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[async_trait::async_trait]
impl ControlHandler for Replica {
    async fn handle(&self, request: Request, writer: &mut ResponseWriter) -> anyhow::Result<()> {
        match request {
            Request::Status => writer.send_item(&self.status().await).await,
            Request::Dead(task, choice) => events(self, Listed::Dead, task, choice, writer).await,
            Request::Queue(task, choice) => events(self, Listed::Pending, task, choice, writer).await,
            Request::Forget(ref rule) | Request::Resync(ref rule) => for_rule(self, rule, &request, writer).await,
            Request::FlushHistory => flush_history(self, writer).await,
            Request::Tap(rules) => tap(self, rules, writer).await,
            Request::Webhook(call) => writer.send_item(&self.receive(call).await).await,
        }
    }
}

async fn send_to_leader(replica: &Replica, shard: &Shard, request: &Request) -> anyhow::Result<Response> {
    let connection = routing::connect(replica, shard).await;
    control::send(connection.map_err(|error| anyhow!("{error}; `kreflex status` says why"))?, request).await
}

/// Passes on a request whose response is a number.
async fn for_rule(replica: &Replica, rule: &str, request: &Request, writer: &mut ResponseWriter) -> anyhow::Result<()> {
    let catalog = Catalog::read(&replica.connection.nats()?).await?;
    let shard = catalog.rules.get(rule).with_context(|| no_state(rule))?;
    let number: usize = send_to_leader(replica, shard, request).await?.one().await?;
    writer.send_item(&number).await
}

async fn flush_history(replica: &Replica, writer: &mut ResponseWriter) -> anyhow::Result<()> {
    let flush =
        |shard| async move { send_to_leader(replica, &shard, &Request::FlushHistory).await?.one::<bool>().await };
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, join_all(replica.shards_with_rules().into_iter().map(flush))).await;
    writer.send_item(&replica.settings.host.history.is_on()).await
}

/// Every shard is searched before any is changed, so a wrong id changes nothing.
async fn events(
    replica: &Replica,
    listed: Listed,
    task: Task,
    choice: Choice,
    writer: &mut ResponseWriter,
) -> anyhow::Result<()> {
    let catalog = Catalog::read(&replica.connection.nats()?).await?;
    let shard_of_rule = choice.rule.as_ref().and_then(|rule| catalog.rules.get(rule));
    let shards = catalog.shards.iter().filter(|shard| shard_of_rule.is_none_or(|only| only == *shard));
    let search = &listed.request(Task::List, Choice { is_search: true, ..choice.clone() });
    let by_shard = try_join_all(shards.map(|shard| async move {
        let found = send_to_leader(replica, shard, search).await?.all::<Found>().await?;
        anyhow::Ok((shard, found))
    }))
    .await?;
    let mut all: Vec<_> = by_shard.iter().flat_map(|(_, found)| found).collect();
    let narrowed = choice.narrowed(listed, all.iter().map(|found| found.id.as_str()))?;
    if task == Task::List {
        all.sort_by_key(|found| &found.time);
        for found in all {
            writer.send_item(found).await?;
        }
        return Ok(());
    }
    for (shard, found) in by_shard.iter().filter(|(_, found)| !found.is_empty()) {
        let mut choice = choice.clone();
        if !choice.ids.is_empty() {
            // A shard refuses an id that it does not have, so each is sent only its own ids.
            choice.ids = found.iter().map(|found| found.id.clone()).filter(|id| narrowed.includes(id)).collect();
            if choice.ids.is_empty() {
                continue;
            }
        }
        let mut response = send_to_leader(replica, shard, &listed.request(task, choice)).await?;
        while let Some(item) = response.next_json().await.with_context(|| format!("the shard {shard}"))? {
            writer.send_json(&item).await?;
        }
    }
    Ok(())
}

/// Merges the shards' taps of `rules`, or of all rules if none is named, until the client disconnects.
async fn tap(replica: &Replica, rules: Vec<String>, writer: &mut ResponseWriter) -> anyhow::Result<()> {
    let status = replica.status().await;
    control::check_known(&rules, &status)?;
    let mut rules_by_shard = BTreeMap::<&Shard, Vec<String>>::new();
    for rule in &status.rules {
        let Some(shard) = &rule.shard else { continue };
        if rules.is_empty() {
            rules_by_shard.insert(shard, Vec::new());
        } else if rules.contains(&rule.name) {
            rules_by_shard.entry(shard).or_default().push(rule.name.clone());
        }
    }
    let mut taps = Vec::new();
    for (shard, rules) in rules_by_shard {
        let mut response = send_to_leader(replica, shard, &Request::Tap(rules)).await?;
        let _attached = response.next::<TapLine>().await?;
        taps.push(Box::pin(futures::stream::unfold(response, move |mut response| async move {
            let line = response.next::<TapLine>().await.ok().flatten();
            Some((line.with_context(|| format!("the shard {shard} has stopped or moved; tap again")), response))
        })));
    }
    writer.send_item(&TapLine::Attached).await?;
    let mut lines = futures::stream::select_all(taps);
    loop {
        tokio::select! {
            Some(line) = lines.next() => writer.send_item(&line?).await?,
            () = writer.disconnected() => return Ok(()),
        }
    }
}
