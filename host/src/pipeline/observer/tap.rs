//! Publishes each stage of each event to `kreflex tap`. A slow listener loses lines, and never slows delivery.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Stage;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::util::{clock, text};

const MAX_BUFFERED_LINES: usize = 4096;
const MAX_LISTENERS: usize = 8;
const MAX_DETAIL_BYTES: usize = 1000;

/// One line of `kreflex tap`. It has the name of the object, and none of its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TapRecord {
    pub time: String,
    pub rule: Arc<str>,
    pub source: Arc<str>,
    pub event: String,
    #[serde(rename = "type")]
    pub type_: EventType,
    pub object: String,
    pub stage: String,
    /// The filter, the action or the error.
    pub detail: String,
}

impl TapRecord {
    fn of(event: &Event, stage: Stage) -> Self {
        let (stage, detail) = match stage {
            Stage::Received => ("received", String::new()),
            Stage::Passed => ("passed", String::new()),
            Stage::Filtered(filter) => ("filtered", filter.to_string()),
            Stage::Ignored => ("filtered", "the settings of its source".to_owned()),
            Stage::Merged => ("merged", String::new()),
            Stage::Waiting(field) => ("waiting", field.to_owned()),
            Stage::Dropped(reason) => ("dropped", reason.field().to_owned()),
            Stage::Acted(action) => ("acted", action.to_string()),
            Stage::Delivered => ("delivered", String::new()),
            Stage::Retried(failure) => ("retrying", failure.to_string()),
            Stage::DeadLettered(failure) => ("dead", failure.to_string()),
        };
        Self {
            time: clock::now_as_text(),
            rule: event.rule.clone(),
            source: event.source.clone(),
            event: event.id.clone(),
            type_: event.type_,
            object: event.subject(),
            stage: stage.to_owned(),
            detail: text::clip(&detail, MAX_DETAIL_BYTES).into_owned(),
        }
    }
}

#[derive(Default)]
pub struct Tap {
    subscribers: Mutex<Vec<Subscriber>>,
}

struct Subscriber {
    /// Empty for every rule.
    rules: Vec<String>,
    lines: mpsc::Sender<TapRecord>,
    dropped: Arc<AtomicU64>,
}

pub struct Listener {
    pub lines: mpsc::Receiver<TapRecord>,
    dropped: Arc<AtomicU64>,
}

impl Listener {
    /// Returns how many lines the listener has lost since the last call.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Relaxed)
    }
}

impl Tap {
    pub fn listen(&self, rules: Vec<String>) -> anyhow::Result<Listener> {
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|subscriber| !subscriber.lines.is_closed());
        anyhow::ensure!(
            subscribers.len() < MAX_LISTENERS,
            "the host has {MAX_LISTENERS} taps already; close one first"
        );
        let (sender, lines) = mpsc::channel(MAX_BUFFERED_LINES);
        let dropped = Arc::<AtomicU64>::default();
        subscribers.push(Subscriber { rules, lines: sender, dropped: dropped.clone() });
        Ok(Listener { lines, dropped })
    }

    pub(super) fn publish(&self, event: &Event, stage: Stage) {
        self.subscribers.lock().retain(|subscriber| {
            if subscriber.rules.is_empty() || subscriber.rules.iter().any(|rule| **rule == *event.rule) {
                // Reserving first spares building a line that would be dropped.
                match subscriber.lines.try_reserve() {
                    Ok(permit) => permit.send(TapRecord::of(event, stage)),
                    Err(_) => {
                        subscriber.dropped.fetch_add(1, Relaxed);
                    }
                }
            }
            !subscriber.lines.is_closed()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_does_not_read_loses_lines_and_is_told_how_many() {
        let tap = Tap::default();
        let (all, other) = (tap.listen(Vec::new()).unwrap(), tap.listen(vec!["other".into()]).unwrap());
        for _ in 0..MAX_BUFFERED_LINES + 7 {
            tap.publish(&Event::default(), Stage::Received);
        }
        assert_eq!((all.lines.len(), all.take_dropped(), all.take_dropped()), (MAX_BUFFERED_LINES, 7, 0));
        assert_eq!((other.lines.len(), other.take_dropped()), (0, 0));
    }

    #[test]
    fn listeners_are_limited_and_a_closed_one_frees_its_slot() {
        let tap = Tap::default();
        let mut listeners: Vec<_> = (0..MAX_LISTENERS).map(|_| tap.listen(Vec::new()).unwrap()).collect();
        assert!(tap.listen(Vec::new()).is_err());
        listeners.pop();
        assert!(tap.listen(Vec::new()).is_ok());
    }
}
