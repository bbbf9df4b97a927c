//! The host's two clocks, and the delays between attempts.
//!
//! Waits and rates go by [`now`], which nobody can set. Dates that people read go by [`wall_time`].
//! In unit tests both follow tokio's clock, so `#[tokio::test(start_paused = true)]` pauses them.

use std::time::Duration;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// Returns the monotonic time. It starts at the wall time, so that a stored deadline still holds after a restart.
#[cfg(not(test))]
pub fn now() -> Millis {
    use std::sync::LazyLock;
    use std::time::Instant;

    static STARTED: LazyLock<(Millis, Instant)> = LazyLock::new(|| (wall_time(), Instant::now()));
    add(STARTED.0, STARTED.1.elapsed())
}

#[cfg(not(test))]
pub fn wall_time() -> Millis {
    jiff::Timestamp::now().as_millisecond().max(0).unsigned_abs()
}

#[cfg(test)]
pub fn now() -> Millis {
    const START: Millis = 1_767_225_600_000;
    thread_local!(static STARTED: tokio::time::Instant = tokio::time::Instant::now());
    START + STARTED.with(|started| millis(started.elapsed()))
}

#[cfg(test)]
pub fn wall_time() -> Millis {
    now()
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Returns the time that is `duration` later than `time`.
pub fn add(time: Millis, duration: Duration) -> Millis {
    time.saturating_add(millis(duration))
}

pub fn after(duration: Duration) -> Millis {
    add(now(), duration)
}

pub fn until(time: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now()))
}

/// Formats `time` to the second, as Kubernetes does.
pub fn rfc3339(time: Millis) -> String {
    let seconds = i64::try_from(time / 1000).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX).to_string()
}

pub fn parse_rfc3339(text: &str) -> Option<Millis> {
    text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}

pub fn now_as_text() -> String {
    rfc3339(wall_time())
}

/// Exponential backoff from `first` to `max`. Up to a fifth is taken off as jitter, so that those
/// who failed together do not retry together.
pub fn backoff(failures: u32, first: Duration, max: Duration) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(max).mul_f64(1.0 - fastrand::f64() / 5.0)
}

/// Reads a `Retry-After` header, which has seconds or a date.
pub fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            Duration::from_millis(Millis::try_from(date.as_millisecond()).ok()?.saturating_sub(wall_time()))
        }
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_test_can_pause_the_clock() {
        let due = after(Duration::from_secs(3600));
        assert_eq!(until(due), Duration::from_secs(3600));
        tokio::time::sleep(until(due)).await;
        assert_eq!(now(), due);
    }

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let (first, max) = (Duration::from_secs(1), Duration::from_secs(60));
        for (failures, limit) in [(1, 1.0), (2, 2.0), (4, 8.0), (7, 60.0), (u32::MAX, 60.0)] {
            let wait = backoff(failures, first, max).as_secs_f64();
            assert!((limit * 0.8..=limit).contains(&wait), "{failures}: {wait}");
        }
    }

    #[test]
    fn retry_after_takes_seconds_or_a_date() {
        let read =
            |text: &str| retry_after(&[(http::header::RETRY_AFTER, text.parse().unwrap())].into_iter().collect());
        assert_eq!(read("7"), Some(Duration::from_secs(7)));
        assert_eq!(read("Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert_eq!(read("99999999999"), Some(Duration::from_secs(86400)));
        assert_eq!(read("soon"), None);
    }
}
