//! Plans an import: distributes an export's records among the shards that its rules will run in.
//!
//! A *source* is a shard of the export, and is known by its index.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::names::Shard;
use crate::store::bulk::{BatchWriter, for_each_record};
use crate::store::{Sqlite, Store, keys};

/// What an import needs of a rule's record, which the supervisor stores at [`keys::rule`].
#[derive(Deserialize)]
struct StoredRule {
    /// The shard that the rule's label named.
    shard: Option<String>,
}

/// What an import needs of a rule's subscription to an informer, stored at [`keys::subscription`].
/// A read cache's record, which also names an informer, parses as a subscription without a baseline.
#[derive(Deserialize)]
struct StoredSubscription {
    #[serde(default, rename = "joined")]
    has_baseline: bool,
}

/// What an import needs of the store's binding to a cluster, stored at [`keys::CLUSTER`].
#[derive(Serialize, Deserialize)]
struct StoredBinding {
    #[serde(rename = "tenure")]
    epoch: Option<String>,
    #[serde(rename = "otherTenures", default, skip_serializing_if = "Vec::is_empty")]
    other_epochs: Vec<String>,
    #[serde(rename = "formerTenures", default, skip_serializing_if = "Vec::is_empty")]
    former_epochs: Vec<String>,
    /// Written back unchanged.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

/// An informer's record, stored at [`keys::informer`].
#[derive(Serialize, Deserialize)]
struct StoredInformer {
    /// Names the informer's objects in the store.
    generation: String,
    #[serde(rename = "tenure", skip_serializing_if = "Option::is_none")]
    binding_epoch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    #[serde(rename = "newest")]
    max_resource_version: u64,
    /// Written back unchanged.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

pub struct Plan {
    sources: Arc<[Sqlite]>,
    /// The shard that each rule will run in.
    pub rules: BTreeMap<String, Shard>,
    /// One entry for each source.
    routes: Vec<Routes>,
}

/// Where a source's records go, by rule. A removed rule may still have records.
type Routes = BTreeMap<String, Route>;

#[derive(Clone)]
struct Route {
    shard: Shard,
    /// True if the rule was removed from this source and exists in another.
    only_dead_letters: bool,
}

/// The part of a [`Plan`] that fills one shard.
#[derive(Clone)]
pub struct ShardPlan {
    sources: Arc<[Sqlite]>,
    routes_by_source: BTreeMap<usize, Routes>,
}

/// How the imported rules of one source use an informer.
#[derive(Default)]
struct InformerUse {
    /// True if any of those rules has its baseline from the informer.
    has_baseline: bool,
}

impl Plan {
    /// Unless `is_sharded`, every rule goes to the default shard.
    pub fn new(sources: Vec<Sqlite>, is_sharded: bool) -> anyhow::Result<Self> {
        let mut rules = BTreeMap::<String, Shard>::new();
        let mut source_by_rule = BTreeMap::new();
        for (index, source) in sources.iter().enumerate() {
            for_each_record(source, keys::RULES, |key, record| {
                let shard = match parse::<StoredRule>(key, &record)?.shard {
                    Some(label) if is_sharded => label.parse().unwrap_or_default(),
                    _ => Shard::default(),
                };
                let name = keys::unescape(&key[keys::RULES.len()..]).into_owned();
                rules.insert(name.clone(), shard);
                source_by_rule.insert(name, index);
                Ok(())
            })?;
        }
        let mut routes = vec![Routes::new(); sources.len()];
        for (index, source) in sources.iter().enumerate() {
            for_each_record(source, "", |key, _| {
                if let Some(rule) = keys::rule_of(key).as_deref()
                    && !routes[index].contains_key(rule)
                {
                    let shard = rules.get(rule).cloned().unwrap_or_default();
                    let only_dead_letters = source_by_rule.get(rule).is_some_and(|source| *source != index);
                    routes[index].insert(rule.to_owned(), Route { shard, only_dead_letters });
                }
                Ok(())
            })?;
        }
        Ok(Self { sources: sources.into(), rules, routes })
    }

    pub fn by_shard(&self) -> BTreeMap<Shard, ShardPlan> {
        let mut plans = BTreeMap::new();
        for (index, routes) in self.routes.iter().enumerate() {
            for (rule, route) in routes {
                let empty = || ShardPlan { sources: self.sources.clone(), routes_by_source: BTreeMap::new() };
                let plan = plans.entry(route.shard.clone()).or_insert_with(empty);
                plan.routes_by_source.entry(index).or_default().insert(rule.clone(), route.clone());
            }
        }
        plans
    }

    pub fn redaction_key(&self) -> anyhow::Result<Option<Bytes>> {
        for source in self.sources.iter() {
            if let Some(key) = source.get(keys::REDACTION)? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }
}

impl ShardPlan {
    /// Copies the rules' records, the informers that they use, and the records that belong to no rule.
    pub fn copy(&self, writer: &mut BatchWriter) -> anyhow::Result<()> {
        let mut shared = BTreeMap::new();
        let mut informers = BTreeMap::<String, BTreeMap<usize, InformerUse>>::new();
        for (&index, routes) in &self.routes_by_source {
            for_each_record(&self.sources[index], "", |key, value| {
                let Some(rule) = keys::rule_of(key) else {
                    if ![keys::INFORMERS, keys::OBJECTS, keys::TRASH].iter().any(|prefix| key.starts_with(prefix)) {
                        shared.entry(key.to_owned()).or_insert(value);
                    }
                    return Ok(());
                };
                let Some(route) = routes.get(&*rule) else { return Ok(()) };
                if route.only_dead_letters && !key.starts_with(keys::DEAD_LETTERS) {
                    return Ok(());
                }
                if let Some(informer) = keys::informer_of(key) {
                    let usage = informers.entry(keys::informer(informer)).or_default().entry(index).or_default();
                    usage.has_baseline |= parse::<StoredSubscription>(key, &value)?.has_baseline;
                }
                writer.put(key, value)
            })?;
        }
        if self.routes_by_source.len() > 1
            && let Some(binding) = shared.get_mut(keys::CLUSTER)
        {
            *binding = self.merge_bindings(binding)?;
        }
        let epoch = binding_epoch(shared.get(keys::CLUSTER))?;
        for (key, uses) in &informers {
            self.copy_informer(key, uses, epoch.as_deref(), writer)?;
        }
        for (key, value) in shared {
            writer.put(&key, value)?;
        }
        Ok(())
    }

    /// Adds the epochs of every source to `record`, since events keep the epoch of the shard that they come from.
    fn merge_bindings(&self, record: &[u8]) -> anyhow::Result<Bytes> {
        let mut merged: StoredBinding = parse(keys::CLUSTER, record)?;
        for &index in self.routes_by_source.keys() {
            let Some(record) = self.sources[index].get(keys::CLUSTER)? else { continue };
            let binding: StoredBinding = parse(keys::CLUSTER, &record)?;
            if binding.epoch != merged.epoch {
                merged.other_epochs.extend(binding.epoch.into_iter().chain(binding.other_epochs));
                merged.former_epochs.extend(binding.former_epochs);
            }
        }
        Ok(serde_json::to_vec(&merged)?.into())
    }

    /// Copies an informer and its objects. If several sources have the informer, the copy that is
    /// furthest behind is kept: some rules then receive a few changes again, and no rule misses any.
    fn copy_informer(
        &self,
        key: &str,
        uses_by_source: &BTreeMap<usize, InformerUse>,
        target_epoch: Option<&str>,
        writer: &mut BatchWriter,
    ) -> anyhow::Result<()> {
        let mut copies = Vec::new();
        for (&index, usage) in uses_by_source {
            let source = &self.sources[index];
            let Some(record) = source.get(key)? else { continue };
            let informer: StoredInformer = parse(key, &record)?;
            // A copy that is still on its first list has no changes to deliver, so it ranks last.
            let is_first_list = informer.cursor.is_none() && !usage.has_baseline;
            copies.push(((is_first_list, informer.max_resource_version), informer, source));
        }
        let Some((_, mut informer, source)) = copies.into_iter().min_by_key(|(rank, ..)| *rank) else { return Ok(()) };
        // Each shard has its own epoch for the same cluster. An informer that was current must stay current.
        let source_epoch = binding_epoch(source.get(keys::CLUSTER)?.as_ref())?;
        if informer.binding_epoch.is_some() && informer.binding_epoch == source_epoch {
            informer.binding_epoch = target_epoch.map(str::to_owned);
        }
        for_each_record(source, &keys::objects(&informer.generation), |key, object| writer.put(key, object))?;
        writer.put(key, serde_json::to_vec(&informer)?.into())
    }
}

fn binding_epoch(record: Option<&Bytes>) -> anyhow::Result<Option<String>> {
    let Some(record) = record else { return Ok(None) };
    Ok(parse::<StoredBinding>(keys::CLUSTER, record)?.epoch)
}

fn parse<T: DeserializeOwned>(key: &str, record: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(record).with_context(|| format!("the export's record {key:?} is damaged"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::Scratch;

    /// Merges a current copy of an informer with a copy that has no cursor. Returns the keys of the objects kept.
    fn kept(has_baseline: bool) -> Vec<String> {
        let scratch = Scratch::new().unwrap();
        let source = |name: &str, cursor: Value, newest: u64, joined: bool| {
            let records = [
                (keys::rule(name), json!({})),
                (keys::subscription(name, "pods", "f"), json!({"joined": joined})),
                (keys::informer("f"), json!({"generation": name, "cursor": cursor, "newest": newest})),
                (keys::objects(name) + "x", json!({})),
            ];
            let (store, directory) = scratch.store().unwrap();
            store.commit(&records.map(|(key, value)| (key, Some(value.to_string().into()))).into()).unwrap();
            (store, directory)
        };
        let both = [source("current", json!("9"), 9, true), source("listing", Value::Null, 5, has_baseline)];
        let (sources, _directories): (Vec<_>, Vec<_>) = both.into_iter().unzip();
        let (target, _directory) = scratch.store().unwrap();
        let mut writer = BatchWriter::new(&target);
        Plan::new(sources, false).unwrap().by_shard()[&Shard::default()].copy(&mut writer).unwrap();
        writer.flush().unwrap();
        target.scan(keys::OBJECTS, "p", 10, false).unwrap().into_iter().map(|(key, _)| key).collect()
    }

    #[test]
    fn merged_shards_keep_the_epochs_that_their_events_have() {
        let scratch = Scratch::new().unwrap();
        let source = |name: &str| {
            let binding = json!({"identity": {}, "tenure": name, "formerTenures": [format!("before-{name}")]});
            let records = [(keys::rule(name), json!({})), (keys::CLUSTER.to_owned(), binding)];
            let (store, directory) = scratch.store().unwrap();
            store.commit(&records.map(|(key, value)| (key, Some(value.to_string().into()))).into()).unwrap();
            (store, directory)
        };
        let (sources, _directories): (Vec<_>, Vec<_>) = ["a", "b"].map(source).into_iter().unzip();
        let (target, _directory) = scratch.store().unwrap();
        let mut writer = BatchWriter::new(&target);
        Plan::new(sources, false).unwrap().by_shard()[&Shard::default()].copy(&mut writer).unwrap();
        writer.flush().unwrap();

        assert_eq!(
            parse::<Value>("", &target.get(keys::CLUSTER).unwrap().unwrap()).unwrap(),
            json!({"identity": {}, "tenure": "a", "otherTenures": ["b"], "formerTenures": ["before-a", "before-b"]})
        );
    }

    #[test]
    fn an_informer_whose_history_has_expired_is_behind_but_one_on_its_first_list_is_not() {
        assert_eq!(kept(true), ["object/listing/x"]);
        assert_eq!(kept(false), ["object/current/x"]);
    }
}
