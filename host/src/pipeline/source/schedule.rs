//! Runs `schedule` sources, and builds the events of all sources that are not watches.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::stored::StoredSchedule;
use super::{EventSink, SourceEvent};
use crate::model::event::Event;
use crate::rule::{Schedule, Source};
use crate::store::{BufferedStore, StoreError, keys};
use crate::util::{clock, digest};

/// Timers stop while a machine is suspended, so the wall clock is read at least this often.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// A clock that goes back by less than this repeats no run. One that goes back further has been corrected, and the
/// schedule must not wait for the wrong time to come again.
const MAX_CLOCK_STEP: SignedDuration = SignedDuration::from_hours(3);

/// Builds an event of a schedule, webhook or startup source. `occurrence` makes its id differ from the source's others.
pub fn event_without_object(rule: &Arc<str>, source: &Source, occurrence: &str, data: Value) -> SourceEvent {
    let event = Event {
        id: digest::id(&[rule, &source.name, occurrence]),
        type_: source.kind.event_type().unwrap_or_default(),
        rule: rule.clone(),
        source: source.name.clone(),
        time: clock::now_as_text(),
        attempt: 1,
        data,
        ..Event::default()
    };
    SourceEvent { event, origin: None, pending_removal: None, is_bulk: false }
}

/// Enqueues an event for each run of a schedule. Of the runs missed while the rule was stopped, only the latest is
/// made up for.
pub async fn run_schedule(
    rule: &Arc<str>,
    source: &Source,
    schedule: &Schedule,
    sink: Arc<dyn EventSink>,
    store: &BufferedStore,
) -> Result<(), StoreError> {
    let key = keys::rule_meta(rule, &format!("schedule/{}", source.name));
    let saved = store.get_json::<StoredSchedule>(&key)?.filter(|saved| saved.schedule == schedule.text);
    let mut done = saved.and_then(|saved| Timestamp::from_second(saved.done_until).ok()).unwrap_or_else(Timestamp::now);
    let record = |done: Timestamp| StoredSchedule { schedule: schedule.text.clone(), done_until: done.as_second() };
    store.write(|batch| batch.put_json(key.clone(), &record(done)));
    while let Some(next) = schedule.next_after(done) {
        store.wait_for_capacity().await;
        let now = Timestamp::now();
        if done.duration_since(now) > MAX_CLOCK_STEP {
            done = now;
            store.write(|batch| batch.put_json(key.clone(), &record(done)));
            continue;
        }
        if next > now {
            tokio::time::sleep(next.duration_since(now).unsigned_abs().min(CLOCK_POLL_INTERVAL)).await;
            continue;
        }
        done = schedule.latest_by(now).map_or(next, |latest| latest.max(next));
        let time = done.to_string();
        store.write(|batch| {
            sink.clone().enqueue(event_without_object(rule, source, &time, json!({"scheduledTime": time})), batch);
            batch.put_json(key.clone(), &record(done));
        });
    }
    Ok(())
}
