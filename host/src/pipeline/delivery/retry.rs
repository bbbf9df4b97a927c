//! The one place that decides whether a failed event is tried again.

use std::time::Duration;

use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::journal::Progress;
use crate::rule::Delivery;
use crate::util::clock;
use crate::util::clock::Millis;

const TRIES_FOR_A_FAULT: u32 = 3;

/// Counts the failure, and gives the wait before the next try if there is to be one.
pub fn next_try(delivery: &Delivery, progress: &mut Progress, failure: &Failure, now: Millis) -> Option<Duration> {
    progress.failures += 1;
    progress.faults += u32::from(failure.kind == FailureKind::Fault);
    let failing_for = Duration::from_millis(now.saturating_sub(*progress.failing_since.get_or_insert(now)));
    let time_left = delivery.retry_for.0.saturating_sub(failing_for);
    let has_tries_left = match failure.kind {
        FailureKind::Denied | FailureKind::Invalid => false,
        FailureKind::Fault => progress.faults < TRIES_FOR_A_FAULT,
        FailureKind::Unavailable | FailureKind::Conflict => !time_left.is_zero(),
    };
    if !has_tries_left || delivery.attempts.is_some_and(|most| progress.failures >= most) {
        return None;
    }
    let backoff = clock::backoff(progress.failures, delivery.backoff.0, delivery.max_backoff.0);
    Some(match failure.kind {
        // Losing one race is no sign of trouble.
        FailureKind::Conflict if progress.failures == 1 => Duration::ZERO,
        FailureKind::Fault => backoff,
        _ => backoff.min(time_left).max(failure.retry_after.unwrap_or_default()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tries(delivery: &Delivery, failure: &Failure) -> (u32, Millis) {
        let (mut progress, mut now) = (Progress::default(), 0);
        while let Some(wait) = next_try(delivery, &mut progress, failure, now) {
            now += clock::millis(wait);
        }
        (progress.failures, now)
    }

    #[test]
    fn each_kind_gets_its_tries() {
        let delivery = Delivery::default();
        assert_eq!(tries(&delivery, &Failure::denied("")).0, 1);
        assert_eq!(tries(&delivery, &Failure::fault("")).0, 3);
        assert_eq!(tries(&delivery, &Failure::unavailable("")).1, 24 * 3600 * 1000);
        let capped = Delivery { attempts: Some(2), ..delivery };
        assert_eq!([Failure::fault(""), Failure::unavailable("")].map(|failure| tries(&capped, &failure).0), [2, 2]);
    }

    #[test]
    fn retry_after_beats_the_longest_backoff() {
        let failure = Failure { retry_after: Some(Duration::from_secs(900)), ..Failure::unavailable("") };
        assert_eq!(next_try(&Delivery::default(), &mut Progress::default(), &failure, 0), failure.retry_after);
    }
}
