//! Runs `schedule` sources, and builds the events of all sources that are not watches.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::missed_runs::Turn;
use super::stored::StoredSchedule;
use super::{Context, EventSink, SourceEvent, Sources};
use crate::model::data::Data;
use crate::model::event::Event;
use crate::rule::{Schedule, Source};
use crate::store::{StoreError, keys};
use crate::util::{clock, digest};

/// Timers stop while a machine is suspended, so the wall clock is read at least this often.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// A clock that goes back by less than this repeats no run. One that goes back further has been corrected, and the
/// schedule must not wait for the wrong time to come again.
const MAX_CLOCK_STEP: SignedDuration = SignedDuration::from_hours(3);
/// A run that is later than this was missed although the rule ran, as when the machine was suspended.
const MAX_LATENESS: SignedDuration = SignedDuration::from_mins(1);
/// How long a missed run waits for the other rules to load and the cluster to answer.
const MAX_START_WAIT: Duration = Duration::from_secs(30);
/// How long a missed run that is not delivered holds up later ones.
const MAX_TURN: Duration = Duration::from_secs(10);
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(500);
const DELIVERY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Builds an event of a schedule, webhook or startup source. `occurrence` makes its id differ from the source's others.
pub fn event_without_object(rule: &Arc<str>, source: &Source, occurrence: &str, data: Data) -> SourceEvent {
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

/// Enqueues an event for each run of a schedule. Of the runs missed while the rule was stopped or past its share of the
/// store, only the latest is made up for, and marked `recovered`.
pub async fn run_schedule(
    rule: &Arc<str>,
    source: &Source,
    schedule: &Schedule,
    sink: Arc<dyn EventSink>,
    sources: &Sources,
) -> Result<(), StoreError> {
    let Context { store, binding, .. } = &*sources.context;
    let mut started = Timestamp::now();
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
        if !sink.takes_more() {
            started = now;
            tokio::time::sleep(ROOM_POLL_INTERVAL).await;
            continue;
        }
        let is_missed = next < started || now.duration_since(next) > MAX_LATENESS;
        if is_missed {
            let ready = async { tokio::join!(sources.schedules_loaded(), binding.confirmed()) };
            let _ = tokio::time::timeout(MAX_START_WAIT, ready).await;
        }
        done = schedule.latest_by(Timestamp::now(), done).map_or(next, |latest| latest.max(next));
        let turn = if is_missed { Some(sources.missed_runs.wait_for_turn(done).await) } else { None };

        let time = done.to_string();
        let mut run = event_without_object(rule, source, &time, json!({"scheduledTime": time}).into());
        run.event.recovered = is_missed;
        let event = run.event.clone();
        store.write(|batch| {
            sink.clone().enqueue(run, batch);
            batch.put_json(key.clone(), &record(done));
        });
        if let Some(turn) = turn {
            tokio::spawn(tokio::time::timeout(MAX_TURN, hold_until_delivered(turn, sink.clone(), event)));
        }
    }
    Ok(())
}

async fn hold_until_delivered(_turn: Turn, sink: Arc<dyn EventSink>, event: Event) {
    while sink.is_pending(&event) {
        tokio::time::sleep(DELIVERY_POLL_INTERVAL).await;
    }
}
