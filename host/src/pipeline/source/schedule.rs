//! Events from schedules and from the start of the process.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{EventSink, SourceEvent};
use crate::model::event::Event;
use crate::rule::{Schedule, Source};
use crate::store::{BufferedStore, StoreError, keys};
use crate::util::{clock, digest};

/// Timers stand still while a laptop sleeps, so the wall clock is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// `occurrence` tells it from the source's other events.
pub fn event_without_object(rule: &Arc<str>, signal: &Source, occurrence: &str, data: Value) -> SourceEvent {
    let event = Event {
        id: digest::id(&[rule, &signal.name, occurrence]),
        type_: signal.kind.event_type().unwrap_or_default(),
        rule: rule.clone(),
        source: signal.name.clone(),
        time: clock::now_as_text(),
        attempt: 1,
        data,
        ..Event::default()
    };
    SourceEvent { event, origin: None, departure: None, bulk: false }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    schedule: String,
    /// Every run up to this second has been journaled, or passed over.
    done: i64,
}

/// However many runs were missed while the rule was not running, the latest alone is made up for.
pub async fn run_schedule(
    rule: &Arc<str>,
    signal: &Source,
    schedule: &Schedule,
    sink: Arc<dyn EventSink>,
    store: &BufferedStore,
) -> Result<(), StoreError> {
    let key = keys::rule_meta(rule, &format!("schedule/{}", signal.name));
    let saved = store.get_json::<Saved>(&key)?.filter(|saved| saved.schedule == schedule.text);
    let mut done = saved.and_then(|saved| Timestamp::from_second(saved.done).ok()).unwrap_or_else(Timestamp::now);
    let record = |done: Timestamp| Saved { schedule: schedule.text.clone(), done: done.as_second() };
    store.write(|batch| batch.put_json(key.clone(), &record(done)));
    while let Some(next) = schedule.next_after(done) {
        store.wait_for_capacity().await;
        let now = Timestamp::now();
        if next > now {
            tokio::time::sleep(next.duration_since(now).unsigned_abs().min(LONGEST_SLEEP)).await;
            continue;
        }
        done = schedule.latest_by(now).map_or(next, |latest| latest.max(next));
        let time = done.to_string();
        store.write(|batch| {
            sink.clone().enqueue(event_without_object(rule, signal, &time, json!({"scheduledTime": time})), batch);
            batch.put_json(key.clone(), &record(done));
        });
    }
    Ok(())
}
