//! A `schedule` source: a cron expression in a time zone.

mod cron_job;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Deserialize;

use super::RuleError;
use crate::util::go_duration;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleSpec {
    /// As in a CronJob: five fields, a name such as `@daily`, or `@every 90m`. Six fields have seconds first.
    cron: String,
    /// An IANA name such as `Europe/Oslo`. Defaults to UTC.
    time_zone: Option<String>,
}

#[derive(Clone)]
pub struct Schedule {
    times: Times,
    zone: TimeZone,
    /// The expression and the time zone as written, by which a changed schedule is noticed.
    pub text: String,
}

#[derive(Clone)]
enum Times {
    Cron(Box<Cron>),
    /// Counted from the last run, or from when the rule first had this schedule.
    Every {
        seconds: i64,
    },
}

impl Times {
    fn parse(text: &str) -> Result<Self, RuleError> {
        if let Some(period) = text.trim().strip_prefix("@every ") {
            let nanos = go_duration::parse(period.trim());
            let nanos =
                nanos.ok_or_else(|| RuleError::is_not(period, "a duration").with_hint("write one such as 1h30m"))?;
            return Ok(Self::Every { seconds: (nanos / 1_000_000_000).max(1) });
        }
        // As in the classic cron, a fixed time runs once on the days when the clocks change.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(&cron_job::normalize(text)).map_err(|error| {
            let hint = if text.contains("TZ=") {
                "give the zone as `timeZone`"
            } else {
                "write five fields, such as \"0 3 * * *\""
            };
            RuleError::is_not(text, format!("a cron expression ({error})")).with_hint(hint)
        })?;
        Ok(Self::Cron(Box::new(cron)))
    }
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
        let schedule =
            Self { times: Times::parse(&cron)?, zone, text: format!("{cron} {}", time_zone.unwrap_or_default()) };
        if schedule.next_after(Timestamp::now()).is_none() {
            let error = RuleError::invalid(format!("`{cron}` never comes due"));
            return Err(error.with_hint("check its day and month").at_word(cron));
        }
        Ok(schedule)
    }

    pub fn next_after(&self, last_run: Timestamp) -> Option<Timestamp> {
        match &self.times {
            Times::Cron(cron) => {
                cron.find_next_occurrence(&self.local(last_run)?, false).ok().map(|next| next.timestamp())
            }
            Times::Every { seconds } => Timestamp::from_second(last_run.as_second() + seconds).ok(),
        }
    }

    /// Returns the last occurrence at or before `time`.
    pub fn latest_by(&self, time: Timestamp, last_run: Timestamp) -> Option<Timestamp> {
        match &self.times {
            Times::Cron(cron) => {
                cron.find_previous_occurrence(&self.local(time)?, true).ok().map(|latest| latest.timestamp())
            }
            Times::Every { seconds } => Timestamp::from_second(
                time.as_second() - (time.as_second() - last_run.as_second()).rem_euclid(*seconds),
            )
            .ok(),
        }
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
    fn a_cron_jobs_schedule_has_its_times() {
        // It is Thursday the 1st, 00:07 in Oslo.
        for (cron, expected) in [
            ("0/15 * * * *", ["01 00:15", "01 00:30"]),
            ("5/10 * * * *", ["01 00:15", "01 00:25"]),
            ("*/90 * * * *", ["01 01:00", "01 02:00"]),
            ("0 0/6 * * ?", ["01 06:00", "01 12:00"]),
            ("0 0 ? * MON-fri", ["02 00:00", "05 00:00"]),
            ("0 0 * * 1/2", ["02 00:00", "05 00:00"]),
            ("0 0 */1 * 0", ["04 00:00", "11 00:00"]),
            ("0 0 *,3 * 0,,", ["04 00:00", "11 00:00"]),
            ("0 0 */2 * 0", ["03 00:00", "04 00:00"]),
            ("0 0 1/1 * 0", ["02 00:00", "03 00:00"]),
            ("0 0 9 * */4", ["04 00:00", "08 00:00"]),
            ("0 0 * * 7", ["04 00:00", "11 00:00"]),
            ("@midnight", ["02 00:00", "03 00:00"]),
            ("@every 1.5h", ["01 01:37", "01 03:07"]),
        ] {
            let local = |time: &String| {
                time.parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::get("Europe/Oslo").unwrap())
            };
            let found: Vec<_> = runs(cron, "2025-12-31T23:07:00Z")
                .iter()
                .map(|time| local(time).strftime("%d %H:%M").to_string())
                .collect();
            assert_eq!(found, expected, "{cron}");
        }
    }

    #[test]
    fn an_interval_keeps_its_phase_through_downtime() {
        let schedule = Schedule::new(ScheduleSpec { cron: "@every 1m".into(), time_zone: None }).unwrap();
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(schedule.latest_by(at(200), at(7)), Some(at(187)));
    }

    #[test]
    fn a_schedule_that_cannot_run_is_refused() {
        for (cron, zone) in [("0 0 30 2 *", "UTC"), ("61 * * * *", "UTC"), ("* * * * *", "Mars/Olympus")] {
            assert!(Schedule::new(ScheduleSpec { cron: cron.into(), time_zone: Some(zone.into()) }).is_err(), "{cron}");
        }
    }
}
