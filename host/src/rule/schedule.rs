//! A `schedule` source: a cron expression in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Deserialize;

use super::RuleError;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleSpec {
    /// Five fields, or six with seconds first, or a name such as `@daily`.
    cron: String,
    /// An IANA name such as `Europe/Oslo`. Defaults to UTC.
    time_zone: Option<String>,
}

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
    /// The expression and the time zone as written, by which a changed schedule is noticed.
    pub text: String,
}

impl Schedule {
    pub(super) fn new(ScheduleSpec { cron, time_zone }: ScheduleSpec) -> Result<Self, RuleError> {
        let zone = match &time_zone {
            None => TimeZone::UTC,
            Some(name) => TimeZone::get(name).map_err(|_| {
                RuleError::invalid(format!("unknown time zone `{name}`"))
                    .with_hint("use an IANA name such as Europe/Oslo, on a system that has tzdata")
                    .at_word(name)
            })?,
        };
        // As in the classic cron, a fixed time runs once on the days when the clocks change.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let parsed = parser.parse(&cron).map_err(|error| {
            RuleError::is_not(&cron, format!("a cron expression ({error})"))
                .with_hint("write five fields, such as \"0 3 * * *\"")
        })?;
        let schedule = Self { cron: parsed, zone, text: format!("{cron} {}", time_zone.unwrap_or_default()) };
        if schedule.next_after(Timestamp::now()).is_none() {
            let error = RuleError::invalid(format!("`{cron}` never comes due"));
            return Err(error.with_hint("check its day and month").at_word(cron));
        }
        Ok(schedule)
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&self.local(time)?, false).ok().map(|next| next.timestamp())
    }

    /// Returns the last occurrence at or before `time`.
    pub fn latest_by(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&self.local(time)?, true).ok().map(|latest| latest.timestamp())
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(cron: &str, from: &str) -> Vec<String> {
        let schedule =
            Schedule::new(ScheduleSpec { cron: cron.into(), time_zone: Some("Europe/Oslo".into()) }).unwrap();
        std::iter::successors(from.parse().ok(), |time| schedule.next_after(*time))
            .skip(1)
            .take(2)
            .map(|time| time.to_string())
            .collect()
    }

    #[test]
    fn a_fixed_time_runs_once_when_the_clocks_change() {
        // 02:30 does not exist on the first of these days, and occurs twice on the second.
        assert_eq!(runs("30 2 * * *", "2026-03-28T12:00:00.5Z"), ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]);
        assert_eq!(runs("30 2 * * *", "2026-10-24T12:00:00Z"), ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]);
    }

    #[test]
    fn a_schedule_that_cannot_run_is_refused() {
        for (cron, zone) in [("0 0 30 2 *", "UTC"), ("61 * * * *", "UTC"), ("* * * * *", "Mars/Olympus")] {
            assert!(Schedule::new(ScheduleSpec { cron: cron.into(), time_zone: Some(zone.into()) }).is_err(), "{cron}");
        }
    }
}
