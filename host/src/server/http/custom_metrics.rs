//! Writes the series of the `metric` action to `/metrics`.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::model::contract::MetricKind;
use crate::pipeline::action::CustomMetrics;
use crate::pipeline::action::metric::{BUCKETS, Family, Series, clashes};

const HELP: &str = "Set by the metric action.";

type Labels = Vec<(String, String)>;

/// Writes the series of the rules that are `shown`. Where tenants or shards use one name for different kinds, all of
/// their samples are written with no type, so that none is lost or renamed.
pub fn encode(all: &[&CustomMetrics], encoder: &mut DescriptorEncoder, shown: impl Fn(&str) -> bool) -> fmt::Result {
    let mut by_name = BTreeMap::<String, Vec<Family>>::new();
    for (name, family) in all.iter().flat_map(|metrics| metrics.families()) {
        by_name.entry(name).or_default().push(family);
    }
    let has = |name: &str, kind| by_name.get(name).is_some_and(|all| all.iter().any(|family| family.kind == kind));
    let mut untyped = BTreeMap::<String, Vec<(Labels, f64)>>::new();
    for (name, families) in &by_name {
        let all_series = families.iter().flat_map(|family| &family.series).filter(|((rule, _), _)| shown(rule));
        let labelled = all_series
            .map(|((rule, labels), series)| ([&[("rule".to_owned(), rule.to_string())], &labels[..]].concat(), series));
        let kind = families[0].kind;
        if !clashes(name, kind, has) {
            encode_typed(encoder, name, kind, labelled)?;
            continue;
        }
        for (suffix, labels, value) in labelled.flat_map(|(labels, series)| samples(labels, series)) {
            untyped.entry(format!("{name}{suffix}")).or_default().push((labels, value));
        }
    }
    for (name, samples) in &untyped {
        let mut encoder = encoder.encode_descriptor(name, HELP, None, MetricType::Unknown)?;
        for (labels, value) in samples {
            encoder.encode_family(labels)?.encode_gauge(value)?;
        }
    }
    Ok(())
}

fn encode_typed<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    kind: MetricKind,
    all_series: impl Iterator<Item = (Labels, &'a Series)>,
) -> fmt::Result {
    // The encoder adds a counter's suffix itself.
    let (name, type_) = match kind {
        MetricKind::Counter => (name.strip_suffix("_total").unwrap_or(name), MetricType::Counter),
        MetricKind::Gauge => (name, MetricType::Gauge),
        MetricKind::Histogram => (name, MetricType::Histogram),
    };
    let mut encoder = encoder.encode_descriptor(name, HELP, None, type_)?;
    for (labels, Series { value, counts }) in all_series {
        let mut encoder = encoder.encode_family(&labels)?;
        match kind {
            MetricKind::Counter => encoder.encode_counter::<NoLabelSet, _, u64>(value, None)?,
            MetricKind::Gauge => encoder.encode_gauge(value)?,
            MetricKind::Histogram => {
                let buckets: Vec<_> = BUCKETS.into_iter().chain([f64::MAX]).zip(counts.iter().copied()).collect();
                encoder.encode_histogram::<NoLabelSet>(*value, counts.iter().sum(), &buckets, None)?;
            }
        }
    }
    Ok(())
}

/// Returns each sample of a series, with what follows the family's name in its own.
fn samples(labels: Labels, Series { value, counts }: &Series) -> Vec<(&'static str, Labels, f64)> {
    if counts.is_empty() {
        return vec![("", labels, *value)];
    }
    let mut samples = Vec::new();
    let mut total = 0;
    for (bound, count) in BUCKETS.iter().map(|bound| format!("{bound:?}")).chain(["+Inf".to_owned()]).zip(counts) {
        total += count;
        samples.push(("_bucket", [&labels[..], &[("le".to_owned(), bound)]].concat(), total as f64));
    }
    samples.extend([("_sum", labels.clone(), *value), ("_count", labels, total as f64)]);
    samples
}
