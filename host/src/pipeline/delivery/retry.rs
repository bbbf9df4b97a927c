//! The retry policy: whether a failed event gets another attempt, and when.

use std::time::Duration;

use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::journal::Retry;
use crate::rule::Delivery;
use crate::util::clock::{self, Millis};

const MAX_FAULT_ATTEMPTS: u32 = 3;

/// Counts the failure. Returns the delay before the next attempt, or `None` if there is to be none.
pub fn record_failure(delivery: &Delivery, retry: &mut Retry, failure: &Failure, now: Millis) -> Option<Duration> {
    retry.failures += 1;
    if failure.kind == FailureKind::Fault {
        retry.faults += 1;
    }
    let failing_for = Duration::from_millis(now.saturating_sub(*retry.failing_since.get_or_insert(now)));
    let time_left = delivery.retry_for.0.saturating_sub(failing_for);

    let may_retry = match failure.kind {
        FailureKind::Denied | FailureKind::Invalid => false,
        FailureKind::Fault => retry.faults < MAX_FAULT_ATTEMPTS,
        FailureKind::Unavailable | FailureKind::Conflict => !time_left.is_zero(),
    };
    if !may_retry || delivery.attempts.is_some_and(|max| retry.failures >= max) {
        return None;
    }
    Some(match failure.kind {
        // One lost race is routine, and needs no backoff.
        FailureKind::Conflict if retry.failures == 1 => Duration::ZERO,
        FailureKind::Fault => backoff(delivery, retry),
        _ => backoff(delivery, retry).min(time_left).max(failure.retry_after.unwrap_or_default()),
    })
}

pub fn backoff(delivery: &Delivery, retry: &Retry) -> Duration {
    clock::backoff(retry.failures, delivery.backoff.0, delivery.max_backoff.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempts(delivery: &Delivery, failure: &Failure) -> (u32, Millis) {
        let mut retry = Retry::default();
        let mut now = 0;
        while let Some(delay) = record_failure(delivery, &mut retry, failure, now) {
            now += clock::millis(delay);
        }
        (retry.failures, now)
    }

    #[test]
    fn each_kind_gets_its_attempts() {
        let delivery = Delivery::default();
        assert_eq!(attempts(&delivery, &Failure::denied("")).0, 1);
        assert_eq!(attempts(&delivery, &Failure::fault("")).0, 3);
        assert_eq!(attempts(&delivery, &Failure::unavailable("")).1, 24 * 3600 * 1000);
        let capped = Delivery { attempts: Some(2), ..delivery };
        assert_eq!([Failure::fault(""), Failure::unavailable("")].map(|failure| attempts(&capped, &failure).0), [2, 2]);
    }

    #[test]
    fn retry_after_beats_the_max_backoff() {
        let failure = Failure { retry_after: Some(Duration::from_secs(900)), ..Failure::unavailable("") };
        assert_eq!(record_failure(&Delivery::default(), &mut Retry::default(), &failure, 0), failure.retry_after);
    }
}
