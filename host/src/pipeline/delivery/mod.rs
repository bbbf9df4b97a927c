//! Takes events from the journal through the triggers to their actions, and handles failure.

mod attempt;
mod debounce;
mod drift;
mod lifecycle;
mod live;
mod loops;
mod own;
mod rate;
mod reading;
mod retry;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::attempt::Attempt;
pub use self::live::Services;
pub use self::rate::RateLimiter;
use crate::model::failure::Failure;
use crate::pipeline::journal::{Journal, Position, Release};
use crate::rule::Rule;
use crate::store::StoreError;
use crate::util::clock;

/// Delivers a rule's events until `stop`, and then finishes those that it has begun.
pub async fn deliver(journal: Arc<Journal>, services: Arc<Services>, stop: CancellationToken) {
    let limiter = Arc::<Mutex<RateLimiter>>::default();
    let mut turns = JoinSet::new();
    loop {
        let mut due = None;
        let Ok(timer) = journal.fire_timers() else { return };
        let cleared = || journal.clearance.admit(journal.rule(), &services.reviewer, services.dry_run);
        while let Some(rule) = cleared().filter(|rule| turns.len() < rule.delivery.concurrency) {
            let now = clock::now();
            due = limiter.lock().full_until(rule.delivery.rate_limit, now);
            if due.is_some() {
                break;
            }
            let mut queue = journal.queue.lock();
            let Some(position) = queue.take(now) else {
                due = queue.next_due();
                break;
            };
            let (journal, services, limiter) = (journal.clone(), services.clone(), limiter.clone());
            turns.spawn(async move {
                // A store that has failed stops the host, so the lane need not be released.
                if let Ok(release) = take_turn(&journal, rule, &services, &limiter, position).await {
                    journal.queue.lock().release(position.lane, release);
                }
            });
        }
        let due = due.into_iter().chain(timer).min();
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = turns.join_next() => {}
            () = journal.wake.notified() => {}
            () = journal.clearance.reviewed.notified() => {}
            () = tokio::time::sleep(clock::until(due.unwrap_or_default())), if due.is_some() => {}
        }
    }
    while turns.join_next().await.is_some() {}
}

async fn take_turn(
    journal: &Arc<Journal>,
    rule: Arc<Rule>,
    services: &Arc<Services>,
    limiter: &Mutex<RateLimiter>,
    position: Position,
) -> Result<Release, StoreError> {
    let mut attempt = Attempt::load(journal, rule, services, position)?;
    let ended = AssertUnwindSafe(attempt.run(limiter)).catch_unwind().await;
    match ended.unwrap_or_else(|_| Err(Failure::fault("the host failed on this event; please report this as a bug"))) {
        Ok(release) => Ok(release),
        Err(failure) if journal.clearance.is_permission_failure(&failure, &services.reviewer).await => {
            Ok(attempt.hold())
        }
        Err(failure) => attempt.fail(&failure),
    }
}
