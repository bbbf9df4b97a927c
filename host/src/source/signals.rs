//! Events from schedules and from the start of the process.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Arrival, Sink};
use crate::event::Event;
use crate::rules::{Schedule, Signal};
use crate::store::{Ledger, StoreError, keys};
use crate::{clock, digest};

/// Timers stand still while a laptop sleeps, so the wall clock is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// `occurrence` tells it from the source's other events.
pub fn signal_event(rule: &Arc<str>, signal: &Signal, occurrence: &str, data: Value) -> Arrival {
    let event = Event {
        id: digest::id(&[rule, &signal.name, occurrence]),
        type_: signal.kind.event_type(),
        rule: rule.clone(),
        source: signal.name.clone(),
        time: clock::now_as_text(),
        attempt: 1,
        data,
        ..Event::default()
    };
    Arrival { event, origin: None, departure: None, bulk: false }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    schedule: String,
    /// Every run up to this second has been journaled, or passed over.
    done: i64,
}

/// However many runs were missed while the rule was not running, the latest alone is made up for.
pub async fn keep_schedule(
    rule: &Arc<str>,
    signal: &Signal,
    schedule: &Schedule,
    sink: Arc<dyn Sink>,
    ledger: &Ledger,
) -> Result<(), StoreError> {
    let key = keys::tie(rule, &format!("schedule/{}", signal.name));
    let saved = ledger.get_json::<Saved>(&key)?.filter(|saved| saved.schedule == schedule.text);
    let mut done = saved.and_then(|saved| Timestamp::from_second(saved.done).ok()).unwrap_or_else(Timestamp::now);
    let record = |done: Timestamp| Saved { schedule: schedule.text.clone(), done: done.as_second() };
    ledger.write(|batch| batch.put_json(key.clone(), &record(done)));
    while let Some(next) = schedule.next_after(done) {
        ledger.room().await;
        let now = Timestamp::now();
        if next > now {
            tokio::time::sleep(next.duration_since(now).unsigned_abs().min(LONGEST_SLEEP)).await;
            continue;
        }
        done = schedule.latest_by(now).map_or(next, |latest| latest.max(next));
        let time = done.to_string();
        ledger.write(|batch| {
            sink.clone().offer(signal_event(rule, signal, &time, json!({"scheduledTime": time})), batch);
            batch.put_json(key.clone(), &record(done));
        });
    }
    Ok(())
}
