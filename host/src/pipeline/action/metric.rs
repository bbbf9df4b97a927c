//! The `metric` action, and the Prometheus series that it makes. They are kept in memory only.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::contract::{Metric, MetricKind};
use crate::model::event::{Event, log_event};
use crate::model::names::tenant_of;
use crate::util::text;

/// Keeps a plugin from passing its numbers off as the host's or another program's.
const PREFIX: &str = "kreflex_custom_";
const MAX_SERIES_PER_RULE: usize = 1000;
const MAX_LABELS: usize = 10;
const MAX_NAME_BYTES: usize = 100;
const MAX_LABEL_VALUE_BYTES: usize = 256;
const RESERVED_LABELS: [&str; 3] = ["rule", "le", "quantile"];
pub const BUCKETS: [f64; 15] = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4, 1e5];

pub fn check_metric(metric: &Metric) -> Result<(), String> {
    check_name("metric", &metric.name)?;
    if !metric.value.is_finite() || (metric.kind == MetricKind::Counter && metric.value < 0.0) {
        return Err(format!("a counter cannot grow by {}; use `kind: gauge` for a value that can fall", metric.value));
    }
    if metric.labels.len() > MAX_LABELS {
        return Err(format!("a metric may have {MAX_LABELS} labels at most, not {}", metric.labels.len()));
    }
    for (name, value) in &metric.labels {
        check_name("label", name)?;
        if RESERVED_LABELS.contains(&name.as_str()) {
            return Err(format!("the label `{name}` is reserved; give it another name"));
        }
        if value.len() > MAX_LABEL_VALUE_BYTES {
            return Err(format!("the value of the label `{name}` is over {MAX_LABEL_VALUE_BYTES} bytes; shorten it"));
        }
    }
    Ok(())
}

fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_valid {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a {what} name; use up to {MAX_NAME_BYTES} letters, digits and `_`, starting with a letter",
        text::clip(name, MAX_NAME_BYTES)
    ))
}

#[derive(Default)]
pub struct CustomMetrics(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// By tenant, so that none can take a name from another. Rules from files are under `None`.
    families: HashMap<Option<String>, Families>,
    usage: HashMap<Arc<str>, Usage>,
}

/// By the name that Prometheus sees.
type Families = BTreeMap<String, Family>;

#[derive(Clone)]
pub struct Family {
    pub kind: MetricKind,
    /// By rule and labels.
    pub series: BTreeMap<(Arc<str>, Labels), Series>,
}

type Labels = Vec<(String, String)>;

#[derive(Clone, Default)]
pub struct Series {
    /// For a histogram, the sum.
    pub value: f64,
    /// For a histogram, the count of each of the [`BUCKETS`] and of what is past them.
    pub counts: Vec<u64>,
}

#[derive(Default)]
struct Usage {
    series: usize,
    dropped: u64,
}

impl CustomMetrics {
    /// A value that can have no series is dropped and counted. The action still succeeds, so that later ones run.
    pub fn update(&self, event: &Event, metric: &Metric) {
        let mut table = self.0.lock();
        match table.series_for(&event.rule, metric) {
            Ok(series) if metric.kind == MetricKind::Gauge => series.value = metric.value,
            Ok(series) => {
                series.value += metric.value;
                if metric.kind == MetricKind::Histogram {
                    series.counts.resize(BUCKETS.len() + 1, 0);
                    series.counts[BUCKETS.partition_point(|bound| *bound < metric.value)] += 1;
                }
            }
            Err(cause) => {
                let usage = table.usage.entry(event.rule.clone()).or_default();
                usage.dropped += 1;
                if usage.dropped.is_power_of_two() {
                    log_event!(
                        warn,
                        event,
                        "dropped a value of the metric {} ({} so far): {cause}",
                        metric.name,
                        usage.dropped
                    );
                }
            }
        }
    }

    pub fn dropped(&self, rule: &str) -> u64 {
        self.0.lock().usage.get(rule).map_or(0, |usage| usage.dropped)
    }

    /// Deletes the rule's series.
    pub fn forget(&self, rule: &str) {
        let mut table = self.0.lock();
        table.usage.remove(rule);
        table.families.retain(|_, families| {
            families.retain(|_, family| {
                family.series.retain(|(owner, _), _| **owner != *rule);
                !family.series.is_empty()
            });
            !families.is_empty()
        });
    }

    /// Returns each family with its name, which families of different tenants may share.
    pub fn families(&self) -> Vec<(String, Family)> {
        self.0.lock().families.values().flatten().map(|(name, family)| (name.clone(), family.clone())).collect()
    }
}

impl Table {
    fn series_for(&mut self, rule: &Arc<str>, metric: &Metric) -> Result<&mut Series, String> {
        let kind = metric.kind;
        let mut name = format!("{PREFIX}{}", metric.name);
        if kind == MetricKind::Counter && !metric.name.ends_with("_total") {
            name.push_str("_total");
        }
        // To Prometheus an empty label is no label.
        let labels = metric.labels.iter().filter(|(_, value)| !value.is_empty());
        let key = (rule.clone(), labels.map(|(name, value)| (name.clone(), value.clone())).collect());

        let families = self.families.entry(tenant_of(rule).map(str::to_owned)).or_default();
        let family = families.get(&name).filter(|family| family.kind == kind);
        if !family.is_some_and(|family| family.series.contains_key(&key)) {
            let has = |name: &str, kind| families.get(name).is_some_and(|family| family.kind == kind);
            if family.is_none() && clashes(&name, kind, has) {
                return Err("a metric of another kind uses that name; rename one of them".to_owned());
            }
            let usage = self.usage.entry(rule.clone()).or_default();
            if usage.series >= MAX_SERIES_PER_RULE {
                return Err(format!("the rule has {MAX_SERIES_PER_RULE} series; use labels with fewer values"));
            }
            usage.series += 1;
        }
        let family = families.entry(name).or_insert_with(|| Family { kind, series: BTreeMap::new() });
        Ok(family.series.entry(key).or_default())
    }
}

/// Whether a family shares a name with one of another kind, of those that a page `has`. Prometheus refuses a whole
/// scrape that declares one name twice. A histogram also uses the names of its parts.
pub fn clashes(name: &str, kind: MetricKind, has: impl Fn(&str, MetricKind) -> bool) -> bool {
    const KINDS: [MetricKind; 3] = [MetricKind::Counter, MetricKind::Gauge, MetricKind::Histogram];
    KINDS.iter().any(|other| *other != kind && has(name, *other))
        || ["_bucket", "_sum", "_count"].iter().any(|part| {
            name.strip_suffix(part).is_some_and(|name| has(name, MetricKind::Histogram))
                || (kind == MetricKind::Histogram && KINDS.iter().any(|other| has(&format!("{name}{part}"), *other)))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metric(name: &str, kind: MetricKind, label: (&str, &str)) -> Metric {
        Metric { name: name.into(), kind, value: 1.0, labels: [(label.0.into(), label.1.into())].into() }
    }

    fn from(rule: &str) -> Event {
        Event { rule: rule.into(), ..Event::default() }
    }

    #[test]
    fn names_and_values_are_checked() {
        let good = metric("deploys", MetricKind::Counter, ("team", "a \"b\"\n"));
        assert_eq!(check_metric(&good), Ok(()));
        for (bad, cause) in [
            (Metric { name: "a b".into(), ..good.clone() }, "not a metric name"),
            (Metric { name: String::new(), ..good.clone() }, "not a metric name"),
            (Metric { value: -1.0, ..good.clone() }, "kind: gauge"),
            (metric("n", MetricKind::Gauge, ("__name__", "up")), "not a label name"),
            (metric("n", MetricKind::Gauge, ("rule", "other")), "reserved"),
            (metric("n", MetricKind::Gauge, ("a", &"x".repeat(257))), "256 bytes"),
            (Metric { labels: (0..11).map(|n| (format!("l{n}"), "v".into())).collect(), ..good }, "10 labels"),
        ] {
            assert!(check_metric(&bad).unwrap_err().contains(cause), "{bad:?}");
        }
    }

    #[test]
    fn a_rule_at_its_limit_keeps_its_series_and_does_not_limit_others() {
        let metrics = CustomMetrics::default();
        let nth = |n: usize| metric("n", MetricKind::Counter, ("n", &n.to_string()));
        for n in (0..MAX_SERIES_PER_RULE + 3).chain([0]) {
            metrics.update(&from("greedy"), &nth(n));
        }
        metrics.update(&from("modest"), &nth(0));
        assert_eq!((metrics.dropped("greedy"), metrics.dropped("modest")), (3, 0));
        metrics.forget("greedy");
        assert_eq!(metrics.families()[0].1.series.len(), 1);
    }

    #[test]
    fn no_name_is_used_by_two_kinds() {
        use MetricKind::{Counter, Gauge, Histogram};
        for (first, second, dropped) in [
            (("n", Gauge), ("n", Histogram), 1),
            (("n", Counter), ("n_total", Gauge), 1),
            (("n", Histogram), ("n_count", Gauge), 1),
            (("n_sum", Gauge), ("n", Histogram), 1),
            (("n", Counter), ("n_total", Counter), 0),
            (("n", Gauge), ("n_count", Gauge), 0),
        ] {
            let metrics = CustomMetrics::default();
            for (name, kind) in [first, second] {
                metrics.update(&from("r"), &metric(name, kind, ("a", "")));
            }
            assert_eq!(metrics.dropped("r"), dropped, "{first:?} {second:?}");
        }
    }
}
