//! Rewrites a CronJob's schedule so that croner gives it the same times.
//!
//! The two differ in steps from one value, in `?`, and in when a day must match both of its fields.

use std::collections::BTreeSet;

struct Field {
    min: usize,
    max: usize,
    names: &'static [&'static str],
}

const SIXTY: Field = Field { min: 0, max: 59, names: &[] };
const FIELDS: [Field; 6] = [
    SIXTY,
    SIXTY,
    Field { min: 0, max: 23, names: &[] },
    Field { min: 1, max: 31, names: &[] },
    Field {
        min: 1,
        max: 12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Field { min: 0, max: 6, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

/// A field that a CronJob would refuse, such as `L`, is left to croner.
pub fn normalize(cron: &str) -> String {
    if cron.trim().eq_ignore_ascii_case("@midnight") {
        return "@daily".to_owned();
    }
    let written: Vec<_> = cron.split_whitespace().collect();
    let (5 | 6) = written.len() else { return cron.to_owned() };
    let fields = &FIELDS[FIELDS.len() - written.len()..];
    let rewritten =
        written.iter().zip(fields).map(|(text, field)| field.rewrite(text).unwrap_or_else(|| text.to_string()));
    rewritten.collect::<Vec<_>>().join(" ")
}

impl Field {
    fn rewrite(&self, text: &str) -> Option<String> {
        let mut values = BTreeSet::new();
        let mut wildcard_step = None;
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let is_wildcard = matches!(range.split('-').next(), Some("*" | "?"));
            let (first, last) = match range.split_once('-') {
                _ if is_wildcard => (self.min, self.max),
                Some((first, last)) => (self.value(first)?, self.value(last)?),
                None => (self.value(range)?, if step.is_some() { self.max } else { self.value(range)? }),
            };
            let step = step.unwrap_or("1").parse().ok().filter(|step| *step > 0 && first <= last)?;
            if is_wildcard && step == 1 {
                return Some("*".to_owned());
            }
            if is_wildcard && item == text && step <= self.max {
                wildcard_step = Some(step);
            }
            values.extend((first..=last).step_by(step));
        }
        values.first()?;
        Some(match wildcard_step {
            // In a time of day, the `*` says that the schedule has no fixed time to keep when the clocks change.
            Some(step) if self.min == 0 && self.names.is_empty() => format!("*/{step}"),
            _ => values.iter().map(usize::to_string).collect::<Vec<_>>().join(","),
        })
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| index + self.min);
        named.or_else(|| text.parse().ok()).filter(|value| (self.min..=self.max).contains(value))
    }
}
