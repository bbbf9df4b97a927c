//! Forwards a webhook call to the leaders of the shards whose rules have its path.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use http::StatusCode;

use super::{Replica, routing};
use crate::model::names::Shard;
use crate::server::control::{self, Request};
use crate::server::http::webhooks::{WebhookCall, WebhookReceiver, WebhookResponse};

/// How long a call is retried while a new leader may still be loading its rules.
const RULE_LOAD_TIMEOUT: Duration = Duration::from_secs(2);

#[async_trait::async_trait]
impl WebhookReceiver for Replica {
    async fn receive(&self, call: WebhookCall) -> WebhookResponse {
        let is_scanned = self.rules.is_scanned();
        let shards_by_rule = self.shards_by_rule();
        let rules = self.rules.with_webhook_path(call.head.uri.path());
        let mut shards: BTreeSet<_> = rules.iter().filter_map(|rule| shards_by_rule.get(&**rule).cloned()).collect();
        let is_known_path = !shards.is_empty();
        if !is_known_path {
            if !is_scanned || self.connection.nats().is_err() {
                return WebhookResponse::busy("the replica is starting");
            }
            // During a rollout a leader may have a rule that this replica lacks.
            shards = self.connection.catalog().rules.values().cloned().collect();
        }
        let request = Request::Webhook(call);
        let responses = join_all(shards.iter().map(|shard| forward(self, shard, &request, is_known_path))).await;
        let response = responses.into_iter().max_by_key(|response| priority(response.status()));
        response.unwrap_or_else(WebhookResponse::no_such_path)
    }
}

async fn forward(replica: &Replica, shard: &Shard, request: &Request, is_known_path: bool) -> WebhookResponse {
    let mut first_connected = None;
    loop {
        let send = async {
            let connection = routing::connect(replica, shard).await?;
            first_connected.get_or_insert_with(Instant::now);
            control::send(connection, request).await?.one::<WebhookResponse>().await
        };
        let response = match send.await {
            Ok(response) if is_known_path && response.status() == StatusCode::NOT_FOUND => {
                WebhookResponse::busy("no running rule has this path")
            }
            Ok(response) => response,
            Err(error) => {
                // The error may name the NATS address or a shard, which the caller must not learn.
                tracing::debug!(%shard, "cannot pass on a call to a webhook: {error:#}");
                return WebhookResponse::busy("no replica can save the event now");
            }
        };
        let may_be_loading = is_known_path && first_connected.is_some_and(|at| at.elapsed() < RULE_LOAD_TIMEOUT);
        if !may_be_loading || response.status() != StatusCode::SERVICE_UNAVAILABLE {
            return response;
        }
        tokio::time::sleep(routing::RETRY_DELAY).await;
    }
}

/// The caller gets the shards' response with the highest priority, so it retries if any shard needs a retry.
fn priority(status: StatusCode) -> u8 {
    match status {
        StatusCode::NOT_FOUND => 0,
        StatusCode::UNAUTHORIZED => 1,
        StatusCode::OK => 3,
        StatusCode::ACCEPTED => 4,
        _ if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => 5,
        _ => 2,
    }
}
