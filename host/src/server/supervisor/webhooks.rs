//! Turns calls to webhooks into events. A call is acknowledged only once its event is durable.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::rule_set::RuleSet;
use crate::model::contract::SetState;
use crate::pipeline::delivery::RateLimiter;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::source::{self, EventSink};
use crate::pipeline::thread::{PipelineThread, ThreadBound};
use crate::rule::{Rule, Source, Webhook};
use crate::server::http::webhooks::{WebhookCall, WebhookResponse};
use crate::store::{Batch, BufferedStore, keys, rule_state};
use crate::util::units::Rate;
use crate::util::{clock, digest};

/// For each path. Calls that fail to authenticate do not count, so they cannot use up the limit.
const MAX_RATE: Rate = Rate { count: 100, period: Duration::from_secs(1) };
/// How long a call's delivery id is remembered.
const DEDUP_TTL: &str = "7d";

pub struct WebhookIntake {
    store: Arc<BufferedStore>,
    /// By path.
    rate_limiters: ThreadBound<HashMap<String, RateLimiter>>,
}

struct RunningRule {
    rule: Arc<Rule>,
    runtime: Arc<RuleRuntime>,
}

/// A source that has the call's path. Several rules can share a path.
struct Route<'a> {
    runtime: &'a Arc<RuleRuntime>,
    source: &'a Source,
    webhook: &'a Webhook,
}

impl WebhookIntake {
    pub fn new(store: Arc<BufferedStore>) -> Self {
        Self { store, rate_limiters: PipelineThread::current().bind(HashMap::new()) }
    }

    /// The error is the response to a call that is rejected.
    pub async fn receive(
        &self,
        rules: &RuleSet,
        WebhookCall { head, body }: WebhookCall,
    ) -> Result<WebhookResponse, WebhookResponse> {
        let path = head.uri.path();
        let running = rules_with_path(rules, path)?;
        if [Method::HEAD, Method::OPTIONS, Method::TRACE].contains(&head.method) {
            return Err(WebhookResponse::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"));
        }
        let routes = authenticate(&running, &head, &body)?;
        if !self
            .rate_limiters
            .borrow_mut()
            .entry(path.to_owned())
            .or_default()
            .try_acquire(Some(MAX_RATE), clock::now())
        {
            let message = format!("a path takes {} calls a second at most", MAX_RATE.count);
            return Err(WebhookResponse::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        if !self.store.wait_unless_paused().await {
            return Err(WebhookResponse::busy("the host cannot save events now"));
        }
        if !routes.iter().all(|route| route.runtime.journal.takes_more()) {
            return Err(WebhookResponse::busy("the rule is too far behind to take more events"));
        }

        let data: Result<Vec<_>, _> =
            routes.iter().map(|route| source::webhook_data(route.webhook, &head, &body)).collect();
        let data = data.map_err(|cause| WebhookResponse::new(StatusCode::BAD_REQUEST, cause))?;
        let mut batch = Batch::default();
        let mut is_new = false;
        for (route, data) in routes.iter().zip(data) {
            is_new |= self.enqueue_unless_seen(route, &head, data, &mut batch);
        }
        // A repeated call waits too, since the first may not be durable yet.
        self.store.wait_until_saved(self.store.stage(batch)).await;
        Ok(if is_new {
            WebhookResponse::new(StatusCode::ACCEPTED, "accepted")
        } else {
            WebhookResponse::new(StatusCode::OK, "seen before")
        })
    }

    /// Returns whether the call is new to the route's rule.
    fn enqueue_unless_seen(&self, route: &Route, head: &Parts, data: Value, batch: &mut Batch) -> bool {
        let rule = &route.runtime.name;
        let delivery_id =
            route.webhook.id_header.as_ref().and_then(|name| head.headers.get(name)).filter(|id| !id.is_empty());
        let occurrence = delivery_id.map_or_else(digest::nonce, |id| digest::sha256(id.as_bytes()));
        let source_event = source::event_without_object(rule, route.source, &occurrence, data);
        if delivery_id.is_some() {
            let owner = keys::webhook_ids_of(rule);
            let key = source_event.event.id.clone();
            if rule_state::get(&self.store, &owner, &key).is_ok_and(|seen| !seen.is_null()) {
                return false;
            }
            rule_state::set(batch, &owner, &SetState { key, value: json!(true), ttl: Some(DEDUP_TTL.into()) });
        }
        route.runtime.clone().enqueue(source_event, batch);
        true
    }
}

/// Returns at least one rule.
fn rules_with_path(rules: &RuleSet, path: &str) -> Result<Vec<RunningRule>, WebhookResponse> {
    let mut running = Vec::new();
    let mut is_any_rule_down = false;
    for slot in rules.lock().slots.values() {
        match slot.runtime.rule() {
            Some(rule) if rule.webhook_paths().any(|own| own == path) => {
                running.push(RunningRule { rule, runtime: slot.runtime.clone() })
            }
            Some(_) => {}
            // One response acknowledges the call for every rule with its path, so all must be ready.
            None if slot.is_loading() && slot.wanted_paths.iter().any(|own| own == path) => {
                return Err(WebhookResponse::busy("a rule with this path is loading"));
            }
            None if slot.record().is_stopped => {
                is_any_rule_down |= slot.record().webhook_paths.iter().any(|own| own == path);
            }
            None => is_any_rule_down = true,
        }
    }
    if !running.is_empty() {
        Ok(running)
    } else if is_any_rule_down {
        // The path may belong to a rule that does not load, and its sender should not give up.
        Err(WebhookResponse::busy("no running rule has this path"))
    } else {
        Err(WebhookResponse::no_such_path())
    }
}

/// Returns the sources whose token or signature the call has. There is at least one.
fn authenticate<'a>(running: &'a [RunningRule], head: &Parts, body: &[u8]) -> Result<Vec<Route<'a>>, WebhookResponse> {
    let mut routes = Vec::new();
    let mut is_any_secret_missing = false;
    for RunningRule { rule, runtime } in running {
        for source in &rule.sources {
            let Some(webhook) = source.webhook().filter(|webhook| webhook.path == head.uri.path()) else { continue };
            match webhook.secret() {
                Ok(secret) if source::is_authentic(webhook, &secret, head, body) => {
                    routes.push(Route { runtime, source, webhook })
                }
                Ok(_) => {}
                Err(_) => is_any_secret_missing = true,
            }
        }
    }
    if !routes.is_empty() {
        Ok(routes)
    } else if is_any_secret_missing {
        Err(WebhookResponse::busy("the webhook has no secret yet"))
    } else {
        Err(WebhookResponse::new(StatusCode::UNAUTHORIZED, "the token or signature is wrong"))
    }
}
