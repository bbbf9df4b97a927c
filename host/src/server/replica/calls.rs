//! Passes a call to a webhook on to the holders of the shards whose rules have its path.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use http::StatusCode;

use super::{Replica, desk};
use crate::model::names::Shard;
use crate::server::control;
use crate::server::control::Request;
use crate::server::http::webhooks::{WebhookCall, WebhookReceiver, WebhookResponse};

/// How long a holder that has only just begun gets to load its rules.
const LOADING: Duration = Duration::from_secs(2);

#[async_trait::async_trait]
impl WebhookReceiver for Replica {
    async fn receive(&self, call: WebhookCall) -> WebhookResponse {
        let (rules, path) = (self.own_rules(), call.head.uri.path());
        let (mut shards, is_scanned): (BTreeSet<_>, _) = {
            let outline = self.outline.lock();
            let hooks = outline.webhooks.iter().filter(|(own, _)| own == path);
            (hooks.filter_map(|(_, rule)| rules.get(&**rule).cloned()).collect(), outline.is_scanned)
        };
        let is_known = !shards.is_empty();
        if !is_known {
            if !is_scanned || self.nats().is_err() {
                return WebhookResponse::busy("the replica is starting");
            }
            // During a rollout a holder may have a rule that we lack.
            shards = self.catalog.borrow().rules.values().cloned().collect();
        }
        let request = Request::Webhook(call);
        let answers = join_all(shards.iter().map(|shard| self.pass_on(shard, &request, is_known))).await;
        answers.into_iter().max_by_key(|answer| weight(answer.status())).unwrap_or_else(WebhookResponse::no_such_path)
    }
}

impl Replica {
    async fn pass_on(&self, shard: &Shard, request: &Request, has_path: bool) -> WebhookResponse {
        let mut reached = None;
        loop {
            let ask = async {
                let line = self.reach(shard).await?;
                reached.get_or_insert_with(Instant::now);
                control::Answer::to(request, line).await?.one::<WebhookResponse>().await
            };
            // The sender is not told where NATS is, or what the shards are called.
            let answer = match ask.await {
                Ok(answer) if has_path && answer.status() == StatusCode::NOT_FOUND => {
                    WebhookResponse::busy("no running rule has this path")
                }
                Ok(answer) => answer,
                Err(error) => {
                    tracing::debug!(%shard, "cannot pass on a call to a webhook: {error:#}");
                    return WebhookResponse::busy("no replica can save the event now");
                }
            };
            let may_be_loading = has_path && reached.is_some_and(|reached| reached.elapsed() < LOADING);
            if !(may_be_loading && answer.status() == StatusCode::SERVICE_UNAVAILABLE) {
                return answer;
            }
            tokio::time::sleep(desk::RETRY).await;
        }
    }
}

/// Of several shards' answers the sender gets the weightiest, so it tries again if any shard needs that.
fn weight(status: StatusCode) -> u8 {
    match status {
        StatusCode::NOT_FOUND => 0,
        StatusCode::UNAUTHORIZED => 1,
        StatusCode::OK => 3,
        StatusCode::ACCEPTED => 4,
        _ if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => 5,
        _ => 2,
    }
}
