//! Tells whoever listens what becomes of each event. A listener that falls behind loses lines.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Moment;
use crate::model::contract::EventType;
use crate::model::event::Event;
use crate::util::{clock, text};

const BUFFERED_LINES: usize = 4096;
const MOST_LISTENERS: usize = 8;
const LONGEST_DETAIL: usize = 1000;

/// One line of `kreflex tap`. It names the object, and does not hold it.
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
    fn of(event: &Event, moment: Moment) -> Self {
        let (stage, detail) = match moment {
            Moment::Received => ("received", String::new()),
            Moment::Passed => ("passed", String::new()),
            Moment::Filtered(filter) => ("filtered", filter.to_string()),
            Moment::Unwanted => ("filtered", "the settings of its source".to_owned()),
            Moment::Merged => ("merged", String::new()),
            Moment::Acted(action) => ("acted", action.to_string()),
            Moment::Delivered => ("delivered", String::new()),
            Moment::Retried(failure) => ("retrying", failure.to_string()),
            Moment::Dead(failure) => ("dead", failure.to_string()),
        };
        Self {
            time: clock::now_as_text(),
            rule: event.rule.clone(),
            source: event.source.clone(),
            event: event.id.clone(),
            type_: event.type_,
            object: event.subject(),
            stage: stage.to_owned(),
            detail: text::clip(&detail, LONGEST_DETAIL).into_owned(),
        }
    }
}

#[derive(Default)]
pub struct Tap {
    outlets: Mutex<Vec<Outlet>>,
}

struct Outlet {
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
    /// How many lines it has lost since this was last called.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Relaxed)
    }
}

impl Tap {
    pub fn listen(&self, rules: Vec<String>) -> anyhow::Result<Listener> {
        let mut outlets = self.outlets.lock();
        outlets.retain(|outlet| !outlet.lines.is_closed());
        anyhow::ensure!(outlets.len() < MOST_LISTENERS, "the host has {MOST_LISTENERS} taps already; close one first");
        let ((sender, lines), dropped) = (mpsc::channel(BUFFERED_LINES), Arc::<AtomicU64>::default());
        outlets.push(Outlet { rules, lines: sender, dropped: dropped.clone() });
        Ok(Listener { lines, dropped })
    }

    pub(super) fn tell(&self, event: &Event, moment: Moment) {
        self.outlets.lock().retain(|outlet| {
            if outlet.rules.is_empty() || outlet.rules.iter().any(|rule| **rule == *event.rule) {
                // The line is made only once it is known to fit.
                match outlet.lines.try_reserve() {
                    Ok(place) => place.send(TapRecord::of(event, moment)),
                    Err(_) => drop(outlet.dropped.fetch_add(1, Relaxed)),
                }
            }
            !outlet.lines.is_closed()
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
        (0..BUFFERED_LINES + 7).for_each(|_| tap.tell(&Event::default(), Moment::Received));
        assert_eq!((all.lines.len(), all.take_dropped(), all.take_dropped()), (BUFFERED_LINES, 7, 0));
        assert_eq!((other.lines.len(), other.take_dropped()), (0, 0));
    }

    #[test]
    fn listeners_are_limited_and_give_back_their_place() {
        let tap = Tap::default();
        let mut listeners: Vec<_> = (0..MOST_LISTENERS).map(|_| tap.listen(Vec::new()).unwrap()).collect();
        assert!(tap.listen(Vec::new()).is_err());
        listeners.pop();
        assert!(tap.listen(Vec::new()).is_ok());
    }
}
