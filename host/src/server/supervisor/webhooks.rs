//! Turns calls to webhooks into events. A call is acknowledged only once its event is durable.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::json;
use tokio::sync::Semaphore;

use super::rule_set::RuleSet;
use crate::model::contract::SetState;
use crate::model::data::Data;
use crate::model::names::tenant_of;
use crate::pipeline::delivery::RateLimiter;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::source::webhook::{self, Content, Refusal};
use crate::pipeline::source::{self, EventSink};
use crate::pipeline::thread::{PipelineThread, ThreadBound};
use crate::rule::{Proof, Rule, Scheme, Source, Webhook};
use crate::server::http::webhooks::{WebhookCall, WebhookResponse};
use crate::store::{Batch, keys, rule_state};
use crate::util::units::Rate;
use crate::util::{clock, digest, offload, url_path};

/// For each path. Calls that fail to authenticate do not count, so they cannot use up the limit.
const MAX_RATE: Rate = Rate { count: 100, period: Duration::from_secs(1) };
/// How long a call's delivery id is remembered.
const DEDUP_TTL: &str = "7d";
/// A larger body is checked and parsed on another thread.
const MAX_INLINE_BYTES: usize = 64 << 10;

pub struct WebhookIntake {
    services: Arc<Services>,
    /// By path.
    rate_limiters: ThreadBound<HashMap<String, RateLimiter>>,
    /// Large bodies are parsed and saved one at a time, as that takes several times their size.
    large_body: Semaphore,
}

struct RunningRule {
    rule: Arc<Rule>,
    runtime: Arc<RuleRuntime>,
}

/// A source that has the call's path. Several rules can share a path.
#[derive(Clone, Copy)]
struct Route<'a> {
    rule: &'a Rule,
    runtime: &'a Arc<RuleRuntime>,
    source: &'a Source,
    webhook: &'a Webhook,
}

impl WebhookIntake {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, rate_limiters: PipelineThread::current().bind(HashMap::new()), large_body: Semaphore::new(1) }
    }

    /// The error is the response to a call that is rejected.
    pub async fn receive(&self, rules: &RuleSet, call: WebhookCall) -> Result<WebhookResponse, WebhookResponse> {
        let call = Arc::new(call);
        let path = call.head.uri.path();
        let running = rules_with_path(rules, path)?;
        if [Method::HEAD, Method::OPTIONS, Method::TRACE].contains(&call.head.method) {
            return Err(WebhookResponse::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"));
        }
        let sharing = routes_of(&running, path);
        let routes = self.authenticate(&sharing, &call).await?;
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

        let _turn = if may_be_large(&call) { self.large_body.acquire().await.ok() } else { None };
        let sharing: Arc<[Webhook]> = sharing.iter().map(|route| route.webhook.clone()).collect();
        let mut events = Vec::new();
        for route in &routes {
            let (own, sharing) = (route.webhook.clone(), sharing.clone());
            match work_on(&call, move |call| webhook::read(&own, &sharing, &call.head, &call.body)).await? {
                Ok(Content::Event { data, delivery_id }) => events.push((route, data, delivery_id)),
                Ok(Content::Handshake(text)) => return Ok(WebhookResponse::exact(text)),
                Err(cause) => return Err(WebhookResponse::new(StatusCode::BAD_REQUEST, cause)),
            }
        }
        let store = &self.services.store;
        if !store.wait_unless_paused().await {
            return Err(WebhookResponse::busy("the host cannot save events now"));
        }
        if !routes.iter().all(|route| route.runtime.journal.takes_more()) {
            return Err(WebhookResponse::busy("the rule is too far behind to take more events"));
        }
        let mut batch = Batch::default();
        let mut is_new = false;
        for (route, data, delivery_id) in events {
            is_new |= self.enqueue_unless_seen(route, delivery_id, data, &mut batch);
        }
        // A repeated call waits too, since the first may not be durable yet.
        store.wait_until_saved(store.stage(batch)).await;

        // Slack takes only a 200, and shows any text to whoever typed the command.
        Ok(if routes.iter().any(|route| route.webhook.proof == Proof::Signature(Scheme::Slack)) {
            WebhookResponse::exact(String::new())
        } else if is_new {
            WebhookResponse::new(StatusCode::ACCEPTED, "accepted")
        } else {
            WebhookResponse::new(StatusCode::OK, "seen before")
        })
    }

    /// Returns the routes whose token or signature the call has. There is at least one.
    async fn authenticate<'a>(
        &self,
        routes: &[Route<'a>],
        call: &Arc<WebhookCall>,
    ) -> Result<Vec<Route<'a>>, WebhookResponse> {
        let mut authentic = Vec::new();
        let mut refusal = Refusal::Wrong;
        let mut is_any_secret_missing = false;
        for route in routes {
            let Some(key) = self.key_of(route).await else {
                is_any_secret_missing = true;
                continue;
            };
            let proof = route.webhook.proof.clone();
            let verify = move |call: &WebhookCall| {
                webhook::verify(&proof, &key, &call.head.headers, &call.body, clock::wall_time())
            };
            match work_on(call, verify).await? {
                Ok(()) => authentic.push(*route),
                Err(reason) => refusal = refusal.max(reason),
            }
        }
        if !authentic.is_empty() {
            Ok(authentic)
        } else if is_any_secret_missing {
            Err(WebhookResponse::busy("the webhook has no secret yet"))
        } else {
            Err(WebhookResponse::new(StatusCode::UNAUTHORIZED, refusal.to_string()))
        }
    }

    async fn key_of(&self, Route { rule, webhook, .. }: &Route<'_>) -> Option<Vec<u8>> {
        let services = self.services.acting_as(rule.account.as_ref());
        let secrets = services.secrets.values(Vec::from_iter(webhook.secret_ref()), None).await;
        webhook.key(&secrets.ok()?).ok()
    }

    /// Returns whether the call is new to the route's rule.
    fn enqueue_unless_seen(&self, route: &Route, delivery_id: Option<String>, data: Data, batch: &mut Batch) -> bool {
        let rule = &route.runtime.name;
        let occurrence = delivery_id.clone().unwrap_or_else(digest::nonce);
        let source_event = source::event_without_object(rule, route.source, &occurrence, data);
        if delivery_id.is_some() {
            let owner = keys::webhook_ids_of(rule);
            let key = source_event.event.id.clone();
            if rule_state::get(&self.services.store, &owner, &key).is_ok_and(|seen| !seen.is_null()) {
                return false;
            }
            rule_state::set(batch, &owner, &SetState { key, value: json!(true), ttl: Some(DEDUP_TTL.into()) });
        }
        route.runtime.clone().enqueue(source_event, batch);
        true
    }
}

fn may_be_large(call: &WebhookCall) -> bool {
    call.body.len() > MAX_INLINE_BYTES || call.head.headers.contains_key(http::header::CONTENT_ENCODING)
}

async fn work_on<T: Send + 'static>(
    call: &Arc<WebhookCall>,
    work: impl FnOnce(&WebhookCall) -> T + Send + 'static,
) -> Result<T, WebhookResponse> {
    if !may_be_large(call) {
        return Ok(work(call));
    }
    let call = call.clone();
    offload::run(move || work(&call)).await.map_err(|_| WebhookResponse::busy("the host cannot read the call now"))
}

fn routes_of<'a>(running: &'a [RunningRule], path: &str) -> Vec<Route<'a>> {
    let mut routes = Vec::new();
    for RunningRule { rule, runtime } in running {
        for source in &rule.sources {
            let webhook = source.webhook().filter(|webhook| webhook.path == path);
            routes.extend(webhook.map(|webhook| Route { rule, runtime, source, webhook }));
        }
    }
    routes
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
            None if tenant_of(&slot.runtime.name).is_some() => {
                is_any_rule_down |= url_path::is_within(path, &slot.runtime.name);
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
