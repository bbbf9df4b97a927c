//! Durations, sizes and rates as rules and flags write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_PERIOD: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
const MAX_RATE_COUNT: usize = 100_000;

/// A duration with a unit, such as `500ms`, `30s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // humantime reads `M` as months, where the user almost certainly meant minutes.
        match humantime::parse_duration(text) {
            Ok(duration) if duration > MAX_PERIOD => {
                Err(format!("the duration `{text}` is longer than the limit of ten years"))
            }
            Ok(duration) if !text.contains('M') => Ok(Self(duration)),
            _ => Err(format!("`{text}` is not a duration; write a number and a unit, such as 500ms, 30s, 5m or 24h")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes, such as `128Mi` or `1G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

const BINARY_UNITS: [(&str, u64); 4] = [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
const DECIMAL_UNITS: [(&str, u64); 6] =
    [("T", 1_000_000_000_000), ("G", 1_000_000_000), ("M", 1_000_000), ("k", 1000), ("K", 1000), ("", 1)];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = unit.trim().trim_end_matches('B');
        match (number.parse::<f64>(), BINARY_UNITS.iter().chain(&DECIMAL_UNITS).find(|(name, _)| *name == unit)) {
            (Ok(number), Some((_, factor))) => Ok(Self((number * *factor as f64) as u64)),
            _ => Err(format!("`{text}` is not a size; write it like 128Mi or 2Gi")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match BINARY_UNITS.iter().find(|(_, factor)| self.0 > 0 && self.0.is_multiple_of(*factor)) {
            Some((unit, factor)) => write!(f, "{}{unit}", self.0 / factor),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

/// At most so many in any period, such as `10/s` or `100/5m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Rate {
    pub count: usize,
    pub period: Duration,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let Period(period) = period.trim().parse().or_else(|_| format!("1{}", period.trim()).parse()).ok()?;
            let count = count.trim().parse().ok()?;
            let is_valid = (1..=MAX_RATE_COUNT).contains(&count) && !period.is_zero();
            is_valid.then_some(Self { count, period })
        };
        parse().ok_or_else(|| {
            format!(
                "`{text}` is not a rate; write a count from 1 to {MAX_RATE_COUNT} per period, such as 10/s or 100/5m"
            )
        })
    }
}

/// Lets serde read a type through its `FromStr`.
macro_rules! from_string {
    ($($type:ty),+) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.trim().parse()
            }
        }
    )+};
}

from_string!(Period, Size, Rate);

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_parsed() {
        assert_eq!("1h30m".parse(), Ok(Period(Duration::from_secs(5400))));
        assert_eq!("1.5Gi".parse(), Ok(Size(3 << 29)));
        assert_eq!("64MB".parse(), Ok(Size(64_000_000)));
        assert_eq!("10/s".parse(), Ok(Rate { count: 10, period: Duration::from_secs(1) }));
        assert_eq!("3 / 5m".parse(), Ok(Rate { count: 3, period: Duration::from_secs(300) }));
    }

    #[test]
    fn ambiguous_text_is_refused() {
        assert!(["30", "5M", "-1s", "99999y"].iter().all(|text| text.parse::<Period>().is_err()));
        assert!(["128m", "Mi", "-1"].iter().all(|text| text.parse::<Size>().is_err()));
        assert!(["10", "0/s", "1/0s"].iter().all(|text| text.parse::<Rate>().is_err()));
    }
}
