//! Timestamps and durations, with the ranges and the texts that they have in Go.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use jiff::tz::{Offset, TimeZoneDatabase};

use super::{Error, OVERFLOW, Overload, Result, Style, Type, Value};
use crate::util::go_duration;

const SECOND: i64 = 1_000_000_000;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const NOT_A_TIMESTAMP: Error = Error::Invalid("a text is not a timestamp such as 2026-01-31T09:00:00Z");
const NOT_A_DURATION: Error =
    Error::Invalid("a text is not a duration such as 1h30m; the units are h, m, s, ms, us and ns");

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "timestamp"(Timestamp time) -> Timestamp = *time;
    Function "timestamp"(String text) -> Timestamp = Timestamp::parse(text).ok_or(NOT_A_TIMESTAMP)?;
    Function "timestamp"(Int second) -> Timestamp = Timestamp(EPOCH).plus(SignedDuration::from_secs(*second))?;
    Function "duration"(Duration nanos) -> Duration = Value::Duration(*nanos);
    Function "duration"(String text) -> Duration = Value::Duration(go_duration::parse(text).ok_or(NOT_A_DURATION)?);
    Function "-_"(Duration nanos) -> Duration = duration(-i128::from(*nanos))?;
    Function "_+_"(Duration a, Duration b) -> Duration = duration(i128::from(*a) + i128::from(*b))?;
    Function "_-_"(Duration a, Duration b) -> Duration = duration(i128::from(*a) - i128::from(*b))?;
    Function "_+_"(Timestamp time, Duration nanos) -> Timestamp = time.plus(SignedDuration::from_nanos(*nanos))?;
    Function "_+_"(Duration nanos, Timestamp time) -> Timestamp = time.plus(SignedDuration::from_nanos(*nanos))?;
    Function "_-_"(Timestamp time, Duration nanos) -> Timestamp = time.plus(-SignedDuration::from_nanos(*nanos))?;
    Function "_-_"(Timestamp a, Timestamp b) -> Duration = duration(a.0.duration_since(b.0).as_nanos())?;

    Method "getHours"(Duration nanos) -> Int = nanos / (3600 * SECOND);
    Method "getMinutes"(Duration nanos) -> Int = nanos / (60 * SECOND);
    Method "getSeconds"(Duration nanos) -> Int = nanos / SECOND;
    Method "getMilliseconds"(Duration nanos) -> Int = nanos / 1_000_000;
    Method "getFullYear"(Timestamp time) -> Int = i64::from(time.0.year());
    Method "getFullYear"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.year());
    Method "getMonth"(Timestamp time) -> Int = i64::from(time.0.month() - 1);
    Method "getMonth"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.month() - 1);
    Method "getDate"(Timestamp time) -> Int = i64::from(time.0.day());
    Method "getDate"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.day());
    Method "getDayOfMonth"(Timestamp time) -> Int = i64::from(time.0.day() - 1);
    Method "getDayOfMonth"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.day() - 1);
    Method "getDayOfYear"(Timestamp time) -> Int = i64::from(time.0.day_of_year() - 1);
    Method "getDayOfYear"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.day_of_year() - 1);
    Method "getDayOfWeek"(Timestamp time) -> Int = i64::from(time.0.weekday().to_sunday_zero_offset());
    Method "getDayOfWeek"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.weekday().to_sunday_zero_offset());
    Method "getHours"(Timestamp time) -> Int = i64::from(time.0.hour());
    Method "getHours"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.hour());
    Method "getMinutes"(Timestamp time) -> Int = i64::from(time.0.minute());
    Method "getMinutes"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.minute());
    Method "getSeconds"(Timestamp time) -> Int = i64::from(time.0.second());
    Method "getSeconds"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.second());
    Method "getMilliseconds"(Timestamp time) -> Int = i64::from(time.0.millisecond());
    Method "getMilliseconds"(Timestamp time, String zone) -> Int = i64::from(time.in_zone(zone)?.millisecond());
};

/// A time in UTC, in the years 1 to 9999. jiff's own timestamps end a day short of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(DateTime);

impl Timestamp {
    /// Takes RFC 3339 and nothing else, whereas jiff takes much of ISO 8601.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (civil, rest) = text.split_at_checked(19).filter(|(civil, _)| has_shape(civil, "0000-00-00T00:00:00"))?;
        let (fraction, zone) = match rest.strip_prefix(['.', ',']) {
            Some(rest) => rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).filter(|digits| *digits > 0)?),
            None => ("", rest),
        };
        let offset = if zone == "Z" { 0 } else { parse_offset(zone).filter(|_| has_shape(&zone[1..], "00:00"))? };
        let local: DateTime = format!("{civil}.{fraction:0<9.9}").parse().ok().filter(|_| !civil.ends_with("60"))?;
        Self(local).plus(SignedDuration::from_secs((-offset).into())).ok()
    }

    pub fn second(self) -> i64 {
        self.0.duration_since(EPOCH).as_nanos().div_euclid(SECOND.into()) as i64
    }

    fn plus(self, duration: SignedDuration) -> Result<Self> {
        self.0.checked_add(duration).ok().filter(|time| time.year() >= 1).map(Self).ok_or(OVERFLOW)
    }

    /// `zone` is a name, or an offset such as `+02:00`.
    fn in_zone(self, zone: &str) -> Result<DateTime> {
        let offset = match parse_offset(zone) {
            Some(offset) => offset,
            None if zone.is_empty() => 0,
            None => {
                let zone =
                    TimeZoneDatabase::bundled().get(zone).map_err(|_| Error::Invalid("a time zone is unknown"))?;
                zone.to_offset(Offset::UTC.to_timestamp(self.0).map_err(|_| OVERFLOW)?).seconds()
            }
        };
        self.0.checked_add(SignedDuration::from_secs(offset.into())).map_err(|_| OVERFLOW)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Z", self.0)
    }
}

/// In `shape`, a 0 stands for any digit.
pub(super) fn has_shape(text: &str, shape: &str) -> bool {
    text.len() == shape.len()
        && text
            .bytes()
            .zip(shape.bytes())
            .all(|(c, wanted)| if wanted == b'0' { c.is_ascii_digit() } else { c == wanted })
}

/// Returns seconds.
fn parse_offset(text: &str) -> Option<i32> {
    let (hours, minutes) = text.split_once(':')?;
    let hours = hours.parse::<i8>().ok().filter(|hours| hours.unsigned_abs() <= 24)?.abs();
    let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    Some(if text.starts_with('-') { -seconds } else { seconds })
}

fn duration(nanos: i128) -> Result<Value> {
    nanos.try_into().map(Value::Duration).map_err(|_| OVERFLOW)
}

/// Returns seconds, such as `90s` or `1.5s`.
pub(super) fn duration_text(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = format!("{}.{:09}", (nanos / SECOND).abs(), (nanos % SECOND).abs());
    format!("{sign}{}s", seconds.trim_end_matches('0').trim_end_matches('.'))
}
