//! The `metric` action, and the Prometheus series that it makes. They are kept in memory only.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::model::contract::{Metric, MetricKind};
use crate::model::event::{Event, log_event};
use crate::util::text;

/// Keeps a plugin from passing its numbers off as the host's or another program's.
const PREFIX: &str = "kreflex_custom_";
const MAX_SERIES_PER_RULE: usize = 1000;
const MAX_LABELS: usize = 10;
const MAX_NAME_BYTES: usize = 100;
const MAX_LABEL_VALUE_BYTES: usize = 256;
const RESERVED_LABELS: [&str; 3] = ["rule", "le", "quantile"];
const BUCKETS: [f64; 15] = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4, 1e5];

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
    /// By the name that Prometheus sees.
    families: BTreeMap<String, Family>,
    usage: HashMap<Arc<str>, Usage>,
}

#[derive(Clone)]
struct Family {
    kind: MetricKind,
    /// By rule and labels.
    series: BTreeMap<(Arc<str>, Labels), Series>,
}

type Labels = Vec<(String, String)>;

#[derive(Clone)]
enum Series {
    Counter(Counter<f64, AtomicU64>),
    Gauge(Gauge<f64, AtomicU64>),
    Histogram(Histogram),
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
            Ok(Series::Counter(counter)) => {
                counter.inc_by(metric.value);
            }
            Ok(Series::Gauge(gauge)) => {
                gauge.set(metric.value);
            }
            Ok(Series::Histogram(histogram)) => histogram.observe(metric.value),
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
        table.families.retain(|_, family| {
            family.series.retain(|(owner, _), _| **owner != *rule);
            !family.series.is_empty()
        });
    }

    /// Writes the series of the rules that are `shown`. Of two kinds under one name, the first is kept.
    pub fn encode(all: &[&Self], encoder: &mut DescriptorEncoder, shown: impl Fn(&str) -> bool) -> fmt::Result {
        let mut families = BTreeMap::<String, Family>::new();
        for (name, Family { kind, series }) in all.iter().flat_map(|metrics| metrics.0.lock().families.clone()) {
            let family = families.entry(name).or_insert(Family { kind, series: BTreeMap::new() });
            if family.kind == kind {
                family.series.extend(series);
            }
        }
        for (name, family) in &families {
            // The encoder adds a counter's suffix itself.
            let (name, type_) = match family.kind {
                MetricKind::Counter => (name.strip_suffix("_total").unwrap_or(name), MetricType::Counter),
                MetricKind::Gauge => (name.as_str(), MetricType::Gauge),
                MetricKind::Histogram => (name.as_str(), MetricType::Histogram),
            };
            let mut encoder = encoder.encode_descriptor(name, "Set by the metric action.", None, type_)?;
            for ((rule, labels), series) in family.series.iter().filter(|((rule, _), _)| shown(rule)) {
                let labels = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                let labels: Vec<_> = [("rule", &**rule)].into_iter().chain(labels).collect();
                let encoder = encoder.encode_family(&labels)?;
                match series {
                    Series::Counter(counter) => counter.encode(encoder)?,
                    Series::Gauge(gauge) => gauge.encode(encoder)?,
                    Series::Histogram(histogram) => histogram.encode(encoder)?,
                }
            }
        }
        Ok(())
    }
}

impl Table {
    fn series_for(&mut self, rule: &Arc<str>, metric: &Metric) -> Result<&Series, String> {
        let kind = metric.kind;
        let mut name = format!("{PREFIX}{}", metric.name);
        if kind == MetricKind::Counter && !metric.name.ends_with("_total") {
            name.push_str("_total");
        }
        // To Prometheus an empty label is no label.
        let labels = metric.labels.iter().filter(|(_, value)| !value.is_empty());
        let key = (rule.clone(), labels.map(|(name, value)| (name.clone(), value.clone())).collect());
        let family = self.families.get(&name).filter(|family| family.kind == kind);
        if !family.is_some_and(|family| family.series.contains_key(&key)) {
            if family.is_none() && self.is_taken(&name, kind) {
                return Err("a metric of another kind uses that name; rename one of them".to_owned());
            }
            let usage = self.usage.entry(rule.clone()).or_default();
            if usage.series >= MAX_SERIES_PER_RULE {
                return Err(format!("the rule has {MAX_SERIES_PER_RULE} series; use labels with fewer values"));
            }
            usage.series += 1;
        }
        let family = self.families.entry(name).or_insert_with(|| Family { kind, series: BTreeMap::new() });
        Ok(family.series.entry(key).or_insert_with(|| match kind {
            MetricKind::Counter => Series::Counter(Counter::default()),
            MetricKind::Gauge => Series::Gauge(Gauge::default()),
            MetricKind::Histogram => Series::Histogram(Histogram::new(BUCKETS)),
        }))
    }

    /// Prometheus refuses a whole scrape that has one name twice. A histogram also uses the names of its parts.
    fn is_taken(&self, name: &str, kind: MetricKind) -> bool {
        let is_histogram = |name| self.families.get(name).is_some_and(|other| other.kind == MetricKind::Histogram);
        self.families.contains_key(name)
            || ["_bucket", "_sum", "_count"].iter().any(|part| {
                name.strip_suffix(part).is_some_and(is_histogram)
                    || (kind == MetricKind::Histogram && self.families.contains_key(&format!("{name}{part}")))
            })
    }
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
        assert_eq!(metrics.0.lock().families["kreflex_custom_n_total"].series.len(), 1);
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
