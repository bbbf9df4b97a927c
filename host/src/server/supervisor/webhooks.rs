//! Turns calls to webhooks into events. A call is acknowledged only once its event is saved.

use std::collections::HashMap;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::json;

use super::{Host, Slot};
use crate::model::contract::SetState;
use crate::pipeline::delivery::RateLimiter;
use crate::pipeline::source;
use crate::pipeline::source::EventSink;
use crate::rule::{Rule, SourceKind};
use crate::server::http::webhooks::{WebhookCall, WebhookReceiver, WebhookResponse};
use crate::store::{Batch, rule_state};
use crate::util::units::Rate;
use crate::util::{clock, digest};

/// For each path. Calls that fail to authenticate do not count, so a stranger cannot use it up.
const RATE: Rate = Rate { count: 100, period: Duration::from_secs(1) };
/// How long a delivery's id is remembered.
const MEMORY: &str = "7d";

#[derive(Default)]
pub(super) struct Webhooks {
    rates: Mutex<HashMap<String, RateLimiter>>,
}

impl Host {
    pub(super) fn warn_of_deaf_webhooks(&self, rule: &Rule) {
        if rule.webhook_paths().next().is_some() && !self.options.takes_webhooks {
            tracing::warn!(rule = %rule.name, "nothing can call this rule's webhook; start the host with --webhook-listen");
        }
    }
}

#[async_trait::async_trait]
impl WebhookReceiver for Host {
    async fn receive(&self, call: WebhookCall) -> WebhookResponse {
        let (Ok(answer) | Err(answer)) = self.take_call(call).await;
        answer
    }
}

impl Host {
    async fn take_call(&self, WebhookCall { head, body }: WebhookCall) -> Result<WebhookResponse, WebhookResponse> {
        let (rules, some_down) = {
            let rules = self.rules.lock();
            // Rules may share a path, and the call is acknowledged for them all.
            let is_loading =
                |slot: &&Slot| slot.wanted.is_some() && slot.error.is_none() && slot.journal.rule().is_none();
            if rules
                .slots
                .values()
                .filter(is_loading)
                .flat_map(|slot| &slot.wanted_paths)
                .any(|path| path == head.uri.path())
            {
                return Err(WebhookResponse::busy("a rule with this path is loading"));
            }
            let running: Vec<_> =
                rules.slots.values().filter_map(|slot| Some((slot.journal.rule()?, slot.journal.clone()))).collect();
            let some_down = running.len() < rules.slots.len();
            (running, some_down)
        };
        let signals = rules.iter().flat_map(|(rule, journal)| rule.sources.iter().map(move |signal| (journal, signal)));
        let mut hooks: Vec<_> = signals
            .filter_map(|(journal, signal)| match &signal.kind {
                SourceKind::Webhook(webhook) if webhook.path == head.uri.path() => Some((journal, signal, webhook)),
                _ => None,
            })
            .collect();
        if hooks.is_empty() {
            // The path may belong to a rule that is not loaded, and its sender should not give up.
            return Err(if some_down {
                WebhookResponse::busy("no running rule has this path")
            } else {
                WebhookResponse::no_such_path()
            });
        }
        if [Method::HEAD, Method::OPTIONS, Method::TRACE].contains(&head.method) {
            return Err(WebhookResponse::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"));
        }

        let mut unset = false;
        hooks.retain(|(_, _, webhook)| {
            webhook
                .secret()
                .inspect_err(|_| unset = true)
                .is_ok_and(|secret| source::is_authentic(webhook, &secret, &head, &body))
        });
        if hooks.is_empty() {
            return Err(if unset {
                WebhookResponse::busy("the webhook has no secret yet")
            } else {
                WebhookResponse::new(StatusCode::UNAUTHORIZED, "the token or signature is wrong")
            });
        }
        if !self.webhooks.rates.lock().entry(head.uri.path().to_owned()).or_default().admit(Some(RATE), clock::now()) {
            return Err(WebhookResponse::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("a path takes {} calls a second at most", RATE.count),
            ));
        }

        let store = &self.services.store;
        if store.intake_error().is_some() {
            return Err(WebhookResponse::busy("the host cannot save events now"));
        }
        store.wait_for_capacity().await;
        let data: Result<Vec<_>, _> =
            hooks.iter().map(|(_, _, webhook)| source::webhook_data(webhook, &head, &body)).collect();
        let data = data.map_err(|cause| WebhookResponse::new(StatusCode::BAD_REQUEST, cause))?;
        let (mut batch, mut is_new) = (Batch::default(), false);
        for ((journal, signal, webhook), data) in hooks.into_iter().zip(data) {
            let id = webhook.id_header.as_ref().and_then(|name| head.headers.get(name)).filter(|id| !id.is_empty());
            let occurrence = id.map_or_else(digest::nonce, |id| digest::sha256(id.as_bytes()));
            let arrival = source::event_without_object(&journal.name, signal, &occurrence, data);
            if id.is_some() {
                // No rule can have this name, so no plugin can see or change these.
                let owner = format!("{}:deliveries", journal.name);
                if rule_state::get(store, &owner, &arrival.event.id).is_ok_and(|seen| !seen.is_null()) {
                    continue;
                }
                rule_state::set(
                    &mut batch,
                    &owner,
                    &SetState { key: arrival.event.id.clone(), value: json!(true), ttl: Some(MEMORY.into()) },
                );
            }
            journal.clone().enqueue(arrival, &mut batch);
            is_new = true;
        }
        // A repeat waits too: the first may not have been saved yet.
        store.wait_until_saved(store.stage(batch)).await;
        Ok(if is_new {
            WebhookResponse::new(StatusCode::ACCEPTED, "accepted")
        } else {
            WebhookResponse::new(StatusCode::OK, "seen before")
        })
    }
}
