//! Wall-clock time, as it is saved and shown, and the waits between tries.

use std::cell::RefCell;
use std::time::Duration;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond().max(0).unsigned_abs()
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn after(duration: Duration) -> Millis {
    now().saturating_add(millis(duration))
}

pub fn until(time: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now()))
}

pub fn rfc3339(time: Millis) -> String {
    let seconds = i64::try_from(time / 1000).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// The present in RFC 3339. It is asked for each event, and worked out once a second.
pub fn now_as_text() -> String {
    thread_local!(static LATEST: RefCell<(Millis, String)> = const { RefCell::new((Millis::MAX, String::new())) });
    let second = now() / 1000 * 1000;
    LATEST.with_borrow_mut(|latest| {
        if latest.0 != second {
            *latest = (second, rfc3339(second));
        }
        latest.1.clone()
    })
}

/// The wait after the given number of failures: doubling from `first` to `longest`, less up to a
/// fifth so that those who failed together do not return together.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(longest).mul_f64(1.0 - fastrand::f64() / 5.0)
}

/// Reads a `Retry-After` header, which holds seconds or a date. Waits are capped at a day.
pub fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            until(date.as_millisecond().try_into().ok()?)
        }
    };
    Some(wait.min(Duration::from_secs(24 * 3600)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let (first, longest) = (Duration::from_secs(1), Duration::from_secs(60));
        for (failures, most) in [(1, 1.0), (2, 2.0), (4, 8.0), (7, 60.0), (u32::MAX, 60.0)] {
            let wait = backoff(failures, first, longest).as_secs_f64();
            assert!((most * 0.8..=most).contains(&wait), "{failures}: {wait}");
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
