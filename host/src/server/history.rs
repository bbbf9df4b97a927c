//! Searches the history, and joins the records of each event into one.

use std::collections::HashMap;

use memchr::memmem::Finder;

use crate::pipeline::history::{ActionRecord, Line, Record};
use crate::store::history::{Class, Location};
use crate::util::clock::Millis;

#[derive(Default)]
pub struct Search {
    pub rule: Option<String>,
    /// Finds at least the events in which an object has this name. The caller narrows those down.
    pub name: Option<String>,
    pub since: Millis,
}

#[derive(Default)]
pub struct Found {
    /// Oldest first, each with the time of its last record.
    pub events: Vec<(Millis, Record)>,
    /// The time of the oldest record of each [`Class`], whether or not it matches.
    pub oldest: [Option<Millis>; 2],
    /// The lines and files that could not be read.
    pub damaged: usize,
}

impl Search {
    pub async fn run(&self, location: &Location) -> anyhow::Result<Found> {
        let mut scan = Scan::new(self);
        for class in Class::ALL {
            let unreadable = location.read(class, &mut |lines| scan.add_lines(class, lines)).await?;
            scan.found.damaged += unreadable;
        }
        Ok(scan.finish())
    }
}

struct Scan<'a> {
    search: &'a Search,
    /// Text that the JSON of a matching event has. Looking for that is much quicker than parsing.
    needles: Vec<Finder<'static>>,
    /// The time and JSON of the records of the events whose last record has not come yet.
    unfinished: HashMap<String, Vec<(Millis, String)>>,
    found: Found,
}

impl<'a> Scan<'a> {
    fn new(search: &'a Search) -> Self {
        // JSON's closing quote follows the name, and something else may come before it.
        let needle = |name: &String| Finder::new(&serde_json::json!(name).to_string()[1..]).into_owned();
        let needles = search.name.iter().chain(&search.rule).map(needle).collect();
        Self { search, needles, unfinished: HashMap::new(), found: Found::default() }
    }

    fn add_lines(&mut self, class: Class, lines: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines).chain([lines.len()]) {
            match Line::parse(&lines[start..end]) {
                Some(line) => self.add(class, &line),
                None => self.found.damaged += usize::from(start < end),
            }
            start = end + 1;
        }
    }

    fn add(&mut self, class: Class, line: &Line) {
        self.found.oldest[class as usize].get_or_insert(line.time);
        if !line.is_last {
            return self.unfinished.entry(line.group.to_owned()).or_default().push((line.time, line.json.to_owned()));
        }
        // An event can be delivered again after a crash, so a quiet record may be older than a pending one.
        let earlier = if class == Class::Acted { self.unfinished.remove(line.group) } else { None };
        let records: Vec<_> = earlier.iter().flatten().map(|(_, json)| json.as_str()).chain([line.json]).collect();
        if let Some(record) = self.join(line.time, &records) {
            self.found.events.push((line.time, record));
        }
    }

    /// Returns the last record with the actions of all, if the event matches.
    fn join(&mut self, time: Millis, records: &[&str]) -> Option<Record> {
        let is_in_any = |needle: &Finder| records.iter().any(|json| needle.find(json.as_bytes()).is_some());
        if time < self.search.since || !self.needles.iter().all(is_in_any) {
            return None;
        }
        let mut joined: Option<Record> = None;
        for json in records {
            let Ok(mut record) = serde_json::from_str::<Record>(json) else {
                self.found.damaged += 1;
                continue;
            };
            if let Some(mut earlier) = joined {
                earlier.actions.append(&mut record.actions);
                record.actions = earlier.actions;
                if record.detail.is_empty() && !earlier.detail.is_empty() {
                    record.detail = format!("earlier: {}", earlier.detail.trim_start_matches("earlier: "));
                }
            }
            joined = Some(record);
        }
        joined.filter(|record| self.search.rule.as_ref().is_none_or(|rule| *rule == record.rule))
    }

    /// An event that has not ended is shown once it has had an effect. Until then it is only in the queue.
    fn finish(mut self) -> Found {
        for records in std::mem::take(&mut self.unfinished).into_values() {
            let time = records.last().map_or(0, |(time, _)| *time);
            let record = self.join(time, &Vec::from_iter(records.iter().map(|(_, json)| json.as_str())));
            let with_effect = record.filter(|record| record.actions.iter().any(ActionRecord::has_effect));
            self.found.events.extend(with_effect.map(|record| (time, record)));
        }
        self.found.events.sort_by_key(|(time, _)| *time);
        self.found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(time: Millis, event: &str, outcome: &str, targets: &[(&str, &str)]) -> Vec<u8> {
        let action = |(name, result): &(&str, &str)| json!({"action": "patch", "object": format!("Pod n/{name}"), "result": result, "durationMs": 1, "attempt": 1});
        let record = json!({
            "rule": "r", "version": "v", "event": event, "type": "Added", "object": "Pod n/cause", "outcome": outcome,
            "detail": "", "attempts": 1, "actions": targets.iter().map(action).collect::<Vec<_>>(),
        });
        let mut line = vec![b'\n'];
        serde_json::from_value::<Record>(record).unwrap().write(time, 0, &mut line);
        line
    }

    fn search(search: &Search, lines: &[Vec<u8>]) -> (Vec<String>, usize) {
        let mut scan = Scan::new(search);
        scan.add_lines(Class::Acted, &lines.concat());
        let found = scan.finish();
        let describe =
            |(_, record): &(_, Record)| format!("{} {:?} {}", record.event, record.outcome, record.actions.len());
        (found.events.iter().map(describe).collect(), found.damaged)
    }

    #[test]
    fn an_event_is_found_whole_by_any_of_its_records() {
        let lines = [
            line(1, "a", "pending", &[("x", "done"), ("y", "failed")]),
            line(2, "b", "pending", &[("x", "failed")]),
            line(3, "c", "pending", &[("x", "done")]),
            line(4, "a", "delivered", &[("y", "done")]),
            line(5, "a", "delivered", &[("xx", "done")]),
        ];
        let named = |name: &str| Search { name: Some(name.to_owned()), ..Search::default() };
        assert_eq!(search(&named("y"), &lines).0, ["a Delivered 3"]);
        assert_eq!(search(&named("n/x"), &lines).0, ["c Pending 1", "a Delivered 3"]);
        assert_eq!(search(&Search { since: 5, ..Search::default() }, &lines).0, ["a Delivered 1"]);
        assert_eq!(search(&Search { rule: Some("v".into()), ..Search::default() }, &lines).0, [""; 0]);
    }

    #[test]
    fn damage_costs_only_the_lines_that_it_touches() {
        let whole = line(1, "a", "delivered", &[]);
        for cut in 2..whole.len() {
            let lines = [whole[..cut].to_vec(), b"\n\xff\0".to_vec(), line(2, "b", "dead", &[])];
            assert_eq!(search(&Search::default(), &lines), (vec!["b Dead 0".to_owned()], 2), "{cut}");
        }
    }
}
