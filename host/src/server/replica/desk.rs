//! Answers `kreflex dead` and `kreflex tap` for all shards, by asking each one's holder.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::StreamExt;
use futures::future::try_join_all;
use serde_json::value::RawValue;

use super::{Replica, Running};
use crate::model::names::Shard;
use crate::server::control;
use crate::server::control::{Answer, Choice, Desk, Line, Replies, Request, Summary, TapLine, Task};
use crate::server::http::Monitored;
use crate::server::http::webhooks::WebhookReceiver;
use crate::server::replica::Catalog;
use crate::server::supervisor::{Host, Status};
use crate::store::nats::{Nats, NatsError};

/// How long a holder gets to show that it is there.
const KNOCK: Duration = Duration::from_secs(2);
/// Long enough for a shard that is being handed over.
const HANDOVER: Duration = Duration::from_secs(8);
pub const RETRY: Duration = Duration::from_millis(100);

/// Takes requests from commands.
pub async fn serve(replica: Arc<Replica>, nats: &Nats) -> Result<(), NatsError> {
    let mut doorway = nats.doorway(None).await?;
    while let Some(line) = doorway.accept().await {
        tokio::spawn(control::converse(Box::new(line), replica.clone()));
    }
    Ok(())
}

/// Takes requests from other replicas.
pub async fn serve_shard(nats: Nats, shard: Shard, running: Running) -> Result<(), NatsError> {
    let mut doorway = nats.doorway(Some(&shard)).await?;
    while let Some(line) = doorway.accept().await {
        running.take(Box::new(line));
    }
    Ok(())
}

impl Running {
    fn take(&self, line: Line) {
        self.thread.spawn(control::converse(line, Arc::new(self.clone())));
    }
}

#[async_trait::async_trait]
impl Desk for Running {
    async fn answer(&self, request: Request, replies: &mut Replies) -> anyhow::Result<()> {
        let Request::Status = request else { return self.host.answer(request, replies).await };
        let mut rules = Host::status(&self.host).rules;
        // Every shard sees the files that name no rule, so the replica that was asked lists those.
        rules.retain(|rule| self.host.rule_runtime(&rule.name).is_some());
        replies.item(&Status { replica: Some(self.replica.clone()), rules }).await
    }
}

#[async_trait::async_trait]
impl Desk for Replica {
    async fn answer(&self, request: Request, replies: &mut Replies) -> anyhow::Result<()> {
        match request {
            Request::Status => replies.item(&self.status().await).await,
            Request::Dead(task, choice) => self.dead(task, choice, replies).await,
            Request::Tap(rules) => self.tap(rules, replies).await,
            Request::Webhook(call) => replies.item(&self.receive(call).await).await,
        }
    }
}

impl Replica {
    /// A line to whoever runs the shard, if anyone does now.
    pub(super) async fn knock(&self, shard: &Shard) -> anyhow::Result<Option<Line>> {
        if let Some(running) = self.seat(shard).running {
            let (near, far) = tokio::io::duplex(64 << 10);
            running.take(Box::new(far));
            return Ok(Some(Box::new(near)));
        }
        let line = self.nats().map_err(anyhow::Error::msg)?.call(Some(shard), KNOCK).await?;
        Ok(line.map(|line| Box::new(line) as Line))
    }

    pub(super) async fn reach(&self, shard: &Shard) -> anyhow::Result<Line> {
        let started = Instant::now();
        while started.elapsed() < HANDOVER {
            if let Some(line) = self.knock(shard).await? {
                return Ok(line);
            }
            tokio::time::sleep(RETRY).await;
        }
        Err(anyhow!("no replica runs the shard {shard} now"))
    }

    async fn ask(&self, shard: &Shard, request: &Request) -> anyhow::Result<Answer> {
        let line = self.reach(shard).await.map_err(|error| anyhow!("{error}; `kreflex status` says why"))?;
        Answer::to(request, line).await
    }

    /// Every shard is searched before any is changed, so a wrong id changes nothing.
    async fn dead(&self, task: Task, choice: Choice, replies: &mut Replies) -> anyhow::Result<()> {
        let catalog = Catalog::read(&self.nats().map_err(anyhow::Error::msg)?).await?;
        let only = choice.rule.as_ref().and_then(|rule| catalog.rules.get(rule));
        let shards = catalog.shards.iter().filter(|shard| only.is_none_or(|only| only == *shard));
        let search = &Request::Dead(Task::List, Choice { is_search: true, ..choice.clone() });
        let found =
            try_join_all(shards.map(|shard| async move {
                anyhow::Ok((shard, self.ask(shard, search).await?.all::<Summary>().await?))
            }))
            .await?;
        let mut all: Vec<_> = found.iter().flat_map(|(_, letters)| letters).collect();
        choice.check(all.iter().map(|letter| letter.id.as_str()))?;
        if task == Task::List {
            all.sort_by_key(|letter| &letter.time);
            for letter in all {
                replies.item(letter).await?;
            }
            return Ok(());
        }
        for (shard, letters) in found.iter().filter(|(_, letters)| !letters.is_empty()) {
            let ids = letters.iter().filter(|_| !choice.ids.is_empty()).map(|letter| letter.id.clone()).collect();
            let mut answer = self.ask(shard, &Request::Dead(task, Choice { ids, ..choice.clone() })).await?;
            while let Some(item) = answer.next::<Box<RawValue>>().await.with_context(|| format!("the shard {shard}"))? {
                replies.item(&item).await?;
            }
        }
        Ok(())
    }

    async fn tap(&self, rules: Vec<String>, replies: &mut Replies) -> anyhow::Result<()> {
        let status = self.status().await;
        control::check_known(&rules, &status)?;
        let wanted = status.rules.iter().filter(|rule| rules.is_empty() || rules.contains(&rule.name));
        let mut taps = Vec::new();
        for shard in wanted.clone().filter_map(|rule| rule.shard.as_ref()).collect::<BTreeSet<_>>() {
            let named = wanted.clone().filter(|rule| !rules.is_empty() && rule.shard.as_ref() == Some(shard));
            let mut answer = self.ask(shard, &Request::Tap(named.map(|rule| rule.name.clone()).collect())).await?;
            let _attached = answer.next::<TapLine>().await?;
            taps.push(Box::pin(futures::stream::unfold(answer, move |mut answer| async move {
                let line = answer.next::<TapLine>().await.ok().flatten();
                Some((line.with_context(|| format!("the shard {shard} has stopped or moved; tap again")), answer))
            })));
        }
        replies.item(&TapLine::Attached).await?;
        let mut lines = futures::stream::select_all(taps);
        loop {
            tokio::select! {
                Some(line) = lines.next() => replies.item(&line?).await?,
                () = replies.hang_up() => return Ok(()),
            }
        }
    }
}
