//! A rule's sources. The options of `watch` are in their own file.

use std::path::Path;
use std::sync::Arc;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Deserialize;

use super::endpoint::Setting;
use super::{Filter, Watch, check_header};
use crate::model::contract::EventType;

pub struct Source {
    pub name: Arc<str>,
    pub kind: SourceKind,
    pub filters: Vec<Filter>,
}

pub enum SourceKind {
    Watch(Box<Watch>),
    Schedule(Box<Schedule>),
    Webhook(Webhook),
    Startup,
}

impl Source {
    pub fn watch(&self) -> Option<&Watch> {
        if let SourceKind::Watch(watch) = &self.kind { Some(watch) } else { None }
    }

    pub fn webhook(&self) -> Option<&Webhook> {
        if let SourceKind::Webhook(webhook) = &self.kind { Some(webhook) } else { None }
    }
}

impl SourceKind {
    /// The type of all its events. `None` for a watch, which has several.
    pub fn event_type(&self) -> Option<EventType> {
        match self {
            Self::Watch(_) => None,
            Self::Schedule(_) => Some(EventType::Schedule),
            Self::Webhook(_) => Some(EventType::Webhook),
            Self::Startup => Some(EventType::Startup),
        }
    }

    /// The name of a source that has no `name`.
    pub(super) fn default_name(&self) -> &str {
        match self {
            Self::Watch(watch) => &watch.kind,
            Self::Schedule(_) => "schedule",
            Self::Webhook(_) => "webhook",
            Self::Startup => "startup",
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartupSpec {}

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
    /// Differs between schedules that differ.
    pub text: String,
}

impl Schedule {
    pub(super) fn new(ScheduleSpec { cron, time_zone }: ScheduleSpec) -> Result<Self, String> {
        let zone = match &time_zone {
            None => TimeZone::UTC,
            Some(name) => TimeZone::get(name).map_err(|_| {
                format!("unknown time zone `{name}`; use an IANA name such as Europe/Oslo, on a system that has tzdata")
            })?,
        };
        // As in the classic cron, a fixed time runs once on the days when the clocks change.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let parsed = parser.parse(&cron).map_err(|error| {
            format!("`{cron}` is not a cron expression ({error}); write five fields, such as \"0 3 * * *\"")
        })?;
        let schedule = Self { cron: parsed, zone, text: format!("{cron} {}", time_zone.unwrap_or_default()) };
        schedule
            .next_after(Timestamp::now())
            .ok_or_else(|| format!("`{cron}` never comes due; check its day and month"))?;
        Ok(schedule)
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&self.local(time)?, false).ok().map(|next| next.timestamp())
    }

    pub fn latest_by(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&self.local(time)?, true).ok().map(|latest| latest.timestamp())
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

/// It needs either `token` or `hmacSha256`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    pub path: String,
    /// What must follow `Authorization: Bearer`.
    pub token: Option<Setting>,
    pub hmac_sha256: Option<Signature>,
    /// A header that is the same when a sender repeats a delivery.
    pub id_header: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// Holds the body's HMAC in hex, with or without `sha256=` before it.
    pub header: String,
    pub secret: Setting,
}

impl Webhook {
    pub(super) fn prepare(&mut self, folder: &Path) -> Result<(), String> {
        if !self.path.starts_with('/') || !self.path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c)) {
            return Err(format!("`{}` is not a webhook path; write one such as /deploys", self.path));
        }
        let headers = self.hmac_sha256.iter().map(|signature| &signature.header).chain(&self.id_header);
        headers.into_iter().try_for_each(|name| check_header(name, "").map(drop))?;
        match (&mut self.token, &mut self.hmac_sha256) {
            (Some(secret), None) | (None, Some(Signature { secret, .. })) => secret.anchor(folder),
            _ => {
                return Err(
                    "a webhook needs exactly one of token and hmacSha256, so that strangers cannot call it".into()
                );
            }
        }
        Ok(())
    }

    /// The token or the HMAC key. An empty one would let anybody in.
    pub fn secret(&self) -> Result<String, String> {
        let setting = self.token.as_ref().or(self.hmac_sha256.as_ref().map(|signature| &signature.secret));
        setting
            .map(Setting::read)
            .transpose()?
            .filter(|secret| !secret.is_empty())
            .ok_or_else(|| "its secret is empty; set one".into())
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
        // 02:30 does not exist on the first of these days, and comes twice on the second.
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
