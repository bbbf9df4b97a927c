//! The host's side of `kreflex queue`.

use super::server::ResponseWriter;
use super::{Choice, Listed, Task};
use crate::pipeline::pending::{Pause, PendingSummary, Place};
use crate::pipeline::runtime::RuleRuntime;
use crate::server::supervisor::Host;
use crate::store::Batch;

/// A chosen event. Its entry is loaded again when needed, as a backlog may not fit in memory.
struct Found {
    id: String,
    key_hash: u64,
    place: Place,
}

pub async fn handle(host: &Host, choice: &Choice, task: Task, writer: &mut ResponseWriter) -> anyhow::Result<()> {
    let names = host.rule_names().into_iter().filter(|name| choice.rule.as_ref().is_none_or(|rule| rule == name));
    let mut by_rule = Vec::new();
    for runtime in names.filter_map(|name| host.rule_runtime(&name)) {
        by_rule.push((find(&runtime, choice).await?, runtime));
    }
    let ids = by_rule.iter().flat_map(|(found, _)| found).map(|found| found.id.as_str());
    let choice = choice.narrowed(Listed::Pending, ids)?;
    let store = &host.services.store;
    for (mut found, runtime) in by_rule {
        found.retain(|found| choice.includes(&found.id));
        if task == Task::Drop {
            // Each key is paused once for all of its events, or they would be delivered while the first is dropped.
            found.sort_by_key(|found| found.key_hash);
        }
        let mut pause = None;
        for Found { id, key_hash, place } in found {
            let Some(pending) = runtime.pending_at(&place)? else { continue };
            let summary = runtime.summarise(&place, &pending);
            let refusal = match task {
                Task::Show => {
                    writer.send_with_event(&summary, &pending.entry.event).await?;
                    continue;
                }
                Task::List => None,
                Task::Retry => runtime.retry_pending(&place)?,
                Task::Drop => {
                    pause.take_if(|pause: &mut Pause| pause.key_hash != key_hash);
                    runtime.drop_pending(&place, &id, pause.get_or_insert_with(|| runtime.pause(key_hash))).await?
                }
            };
            writer.send_item(&PendingSummary { refusal: refusal.map(str::to_owned), ..summary }).await?;
            tokio::task::coop::consume_budget().await;
        }
    }
    if task == Task::Drop {
        store.wait_until_saved(store.stage(Batch::default())).await;
    }
    Ok(())
}

async fn find(runtime: &RuleRuntime, choice: &Choice) -> anyhow::Result<Vec<Found>> {
    let mut found = Vec::new();
    for place in runtime.pending_places().await? {
        if let Some(pending) = runtime.pending_at(&place)? {
            let id = pending.entry.dead_letter_id();
            if choice.may_include(&id) {
                found.push(Found { id, key_hash: pending.key_hash(&place), place });
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(found)
}
