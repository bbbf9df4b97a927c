//! What `/metrics` serves. It is read from the rules at each scrape, so a rule's series go when it does.
//!
//! Every label value comes from the rule files and none from an event, except those of `metric` actions.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{Membership, Monitored};
use crate::pipeline::observer::RuleCounters;
use crate::pipeline::runtime::RuleRuntime;
use crate::server::supervisor::{RuleMetrics, State};

type Labels = Vec<(&'static str, String)>;
/// A name, its help text and where its value is.
type CounterFamily = (&'static str, &'static str, fn(&RuleCounters) -> &Counter);

const COUNTERS: [CounterFamily; 8] = [
    ("events_received", "Events that the rule's sources gave, before its filters.", |rule| &rule.received),
    ("events_filtered", "Events that a filter stopped.", |rule| &rule.filtered),
    ("events_merged", "Events that were folded into another of their key.", |rule| &rule.merged),
    ("events_deduplicated", "Events that were dropped as duplicates.", |rule| &rule.deduplicated),
    ("events_delivered", "Events whose triggers and actions all finished.", |rule| &rule.delivered),
    ("events_retried", "Failed attempts that are followed by another.", |rule| &rule.retried),
    ("events_dead", "Events that became dead letters.", |rule| &rule.dead),
    ("actions", "Actions that were carried out.", |rule| &rule.actions),
];

pub fn render(process: Arc<dyn Monitored>) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    let mut text = String::new();
    registry.register_collector(Box::new(Scrape(process)));
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

struct Scrape(Arc<dyn Monitored>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let hosts = self.0.clone().hosts();
        let mut rule_metrics = self.0.rule_metrics();
        // A broken file is listed by every shard, and once for each of its unnamed documents.
        rule_metrics.sort_by(|a, b| a.status.name.cmp(&b.status.name));
        rule_metrics.dedup_by(|a, b| a.status.name == b.status.name);
        let custom: Vec<_> = hosts.iter().map(|host| &*host.services.metrics).collect();
        let is_blocked = hosts.iter().any(|host| host.services.store.is_paused());
        let runtimes: Vec<_> = rule_metrics.iter().filter_map(|rule| rule.runtime.as_deref()).collect();
        let mut page = Page(encoder);
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        page.family("build_info", "The version of the host.", [(version, ConstGauge::new(1))])?;
        page.family(
            "store_blocked",
            "1 while the state store is full or cannot be written.",
            [(Labels::new(), ConstGauge::new(i64::from(is_blocked)))],
        )?;
        let commits: u64 = hosts.iter().map(|host| host.services.store.commits()).sum();
        page.family("store_commits", "Commits to the state store.", [(Labels::new(), ConstCounter::new(commits))])?;
        if let Some(membership) = self.0.membership() {
            page.membership(&membership)?;
        }
        page.health(&rule_metrics)?;
        page.events(&runtimes)?;
        page.family(
            "plugin_call_seconds",
            "Time that plugins ran for, less their waits for queries.",
            runtimes.iter().flat_map(|runtime| call_times(runtime)),
        )?;
        page.per_rule("metric_values_dropped", "Values of metric actions that were dropped.", &runtimes, |runtime| {
            ConstCounter::new(custom.iter().map(|metrics| metrics.dropped(&runtime.name)).sum::<u64>())
        })?;
        let shown: HashSet<_> = runtimes.iter().map(|runtime| &*runtime.name).collect();
        super::custom_metrics::encode(&custom, &mut page.0, |rule| shown.contains(rule))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn membership(&mut self, Membership { shards, replicas, is_connected }: &Membership) -> fmt::Result {
        let led = shards
            .iter()
            .map(|(shard, is_leader)| (vec![("shard", shard.to_string())], ConstGauge::new(i64::from(*is_leader))));
        self.family("shard_held", "1 for the shards that this replica runs, and 0 for the others.", led)?;
        let replicas = [(Labels::new(), ConstGauge::new(*replicas))];
        self.family("replicas", "Replicas that this one receives heartbeats from, itself included.", replicas)?;
        let connected = [(Labels::new(), ConstGauge::new(i64::from(*is_connected)))];
        self.family("nats_connected", "1 while JetStream answers this replica.", connected)
    }
    fn health(&mut self, rule_metrics: &[RuleMetrics]) -> fmt::Result {
        let states = rule_metrics.iter().flat_map(|RuleMetrics { status, .. }| {
            [State::Running, State::Waiting, State::Degraded, State::Failed].map(|state| {
                let labels = labels(&status.name, &[("state", &format!("{state:?}"))]);
                (labels, ConstGauge::new(i64::from(status.state == state)))
            })
        });
        self.family("rule_state", "1 for the state that the rule is in, and 0 for the others.", states)?;
        let past_share = rule_metrics.iter().map(|RuleMetrics { status, .. }| {
            (labels(&status.name, &[]), ConstGauge::new(i64::from(status.is_past_share)))
        });
        self.family("store_share_exceeded", "1 while the rule gets only net changes, for lack of room.", past_share)?;
        let watch_silences = rule_metrics.iter().flat_map(|RuleMetrics { status, watch_silences, .. }| {
            watch_silences.iter().map(|(source, silence)| {
                (labels(&status.name, &[("source", source)]), ConstGauge::new(silence.as_secs_f64()))
            })
        });
        self.family(
            "watch_silence_seconds",
            "Time since the watch last received anything from the API server.",
            watch_silences,
        )?;
        let reloads = rule_metrics.iter().filter_map(|rule| rule.runtime.as_deref()).flat_map(|runtime| {
            [("success", &runtime.observer.counters.reloads), ("failure", &runtime.observer.counters.failed_reloads)]
                .map(|(result, count)| (labels(&runtime.name, &[("result", result)]), count.clone()))
        });
        self.family("reloads", "Attempts to replace the running version of the rule.", reloads)
    }

    fn events(&mut self, runtimes: &[&RuleRuntime]) -> fmt::Result {
        for (name, help, counter) in COUNTERS {
            self.per_rule(name, help, runtimes, |runtime| counter(&runtime.observer.counters).clone())?;
        }
        self.per_rule("queue_depth", "Events that are waiting or being delivered.", runtimes, |runtime| {
            ConstGauge::new(runtime.journal.depth())
        })?;
        self.per_rule("events_waiting", "Events that `for` or `batch` holds back.", runtimes, |runtime| {
            ConstGauge::new(runtime.journal.waiting())
        })?;
        self.per_rule("rule_suspended", "1 while the rule has `suspend: true`.", runtimes, |runtime| {
            ConstGauge::new(i64::from(runtime.rule().is_some_and(|rule| rule.suspend)))
        })?;
        self.per_rule("queue_age_seconds", "Age of the oldest event in the queue, or 0.", runtimes, |runtime| {
            ConstGauge::new(runtime.journal.age().as_secs())
        })?;
        self.per_rule("store_bytes", "Size of the pending events and dead letters.", runtimes, |runtime| {
            ConstGauge::new(runtime.journal.stored_bytes() as i64)
        })?;
        self.per_rule("dead_letters", "Dead letters that are stored.", runtimes, |runtime| {
            ConstGauge::new(runtime.journal.dead_letters())
        })
    }

    fn per_rule<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        runtimes: &[&RuleRuntime],
        read: impl Fn(&RuleRuntime) -> M,
    ) -> fmt::Result {
        self.family(name, help, runtimes.iter().map(|runtime| (labels(&runtime.name, &[]), read(runtime))))
    }

    fn family<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, M)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        let Some(type_) = series.peek().map(|(_, metric)| metric.metric_type()) else {
            return Ok(());
        };
        let name = format!("kreflex_{name}");
        let mut encoder = self.0.encode_descriptor(&name, help, None, type_)?;
        for (labels, metric) in series {
            metric.encode(encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

fn labels(rule: &str, more: &[(&'static str, &str)]) -> Labels {
    [("rule", rule)].iter().chain(more).map(|(name, value)| (*name, (*value).to_owned())).collect()
}

/// A plugin that a rule names twice is one plugin, and has one series for each export that is used.
fn call_times(runtime: &RuleRuntime) -> BTreeMap<Labels, Histogram> {
    let rule = runtime.rule();
    let series = rule.iter().flat_map(|rule| rule.plugins()).filter_map(|used| {
        let labels = labels(&runtime.name, &[("plugin", &used.path), ("export", used.export.name())]);
        Some((labels, used.plugin().ok()?.call_times(used.export).clone()))
    });
    series.collect()
}
