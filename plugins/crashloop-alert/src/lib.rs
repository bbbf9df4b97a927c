//! Calls a chat webhook when a container starts crash-looping, once per container and episode.

mod episode;
mod pod;

use std::time::Duration;

use kreflex_sdk::prelude::*;
use serde::Deserialize;

use episode::Episode;
use pod::{Container, Pod};

/// Every crash renews an episode's record, so the TTL only has to outlast the host's downtime.
const REMEMBER_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    cluster: Option<String>,
}

/// Keeps the everyday changes of healthy Pods out of the journal.
fn filter(event: Event<Pod>) -> Result<bool> {
    let is_leaving = event.type_ == EventType::Deleted || event.object.metadata.deletion_timestamp.is_some();
    Ok(!is_leaving && event.object.containers().any(episode::may_change))
}

fn trigger(event: Event<Pod, Config>) -> Result<Outcome> {
    let pod = &event.object;
    let mut outcome = Outcome::new();
    for container in pod.containers().filter(|c| episode::may_change(c)) {
        let key = format!("{}/{}", pod.metadata.uid, container.name);
        let saved: Option<Episode> = query::state(&key)?;
        let ongoing = saved.filter(|episode| !episode.has_ended(container));
        let current = if container.is_backing_off() {
            if ongoing.is_none() {
                let text = alert(&event.config, &pod.metadata, container);
                outcome.push(Http::new("chat").body(json!({"text": text})));
            }
            Some(Episode::seen(container))
        } else {
            ongoing
        };
        // The record is saved after the alert, so that an alert that failed is sent again.
        if current != saved {
            outcome.push(match current {
                Some(episode) => SetState::new(key, json!(episode)).ttl(REMEMBER_FOR),
                None => SetState::delete(key),
            });
        }
    }
    Ok(outcome)
}

/// The termination message is left out: the container writes it, and it may hold secrets or markup.
fn alert(config: &Config, pod: &Metadata, container: &Container) -> String {
    let cluster = config.cluster.as_ref().map(|name| format!("[{name}] "));
    let exit = container.last_run().map(|run| {
        let is_a_word = |reason: &&str| reason.chars().all(char::is_alphanumeric);
        match run.reason.as_deref().filter(is_a_word) {
            Some(reason) => format!(", last exit: {} {reason}", run.exit_code),
            None => format!(", last exit: {}", run.exit_code),
        }
    });
    format!(
        "{}Container {} of Pod {}/{} is crash-looping (restarts: {}{})",
        cluster.unwrap_or_default(),
        container.name,
        pod.namespace.as_deref().unwrap_or_default(),
        pod.name,
        container.restart_count,
        exit.unwrap_or_default(),
    )
}

export!(filter, trigger);

#[cfg(test)]
mod tests;
