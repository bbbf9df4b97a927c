//! Shares an export's records out among the shards that its rules are to run in.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use serde_json::Value;

use super::{Filler, each};
use crate::model::names::Shard;
use crate::store::{Sqlite, Store, keys};

pub struct Plan {
    /// The export's shards.
    sources: Arc<[Sqlite]>,
    pub rules: BTreeMap<String, Shard>,
    /// For each source, where the records of each rule go. Removed rules may have some too.
    routes: Vec<BTreeMap<String, Route>>,
}

#[derive(Clone)]
struct Route {
    shard: Shard,
    /// The rule was removed here and lives on in another source.
    only_dead_letters: bool,
}

/// What one shard gets: by source, these rules.
#[derive(Clone)]
pub struct Part {
    sources: Arc<[Sqlite]>,
    rules: BTreeMap<usize, BTreeMap<String, Route>>,
}

impl Plan {
    /// Unless `is_sharded`, everything goes to one.
    pub fn new(sources: Vec<Sqlite>, is_sharded: bool) -> anyhow::Result<Self> {
        let (mut rules, mut homes) = (BTreeMap::new(), BTreeMap::new());
        for (index, source) in sources.iter().enumerate() {
            each(source, keys::RULES, |key, record| {
                let label = parse(key, &record)?["shard"].as_str().and_then(|label| label.parse().ok());
                let name = &key[keys::RULES.len()..];
                rules.insert(name.to_owned(), label.filter(|_| is_sharded).unwrap_or_default());
                homes.insert(name.to_owned(), index);
                Ok(())
            })?;
        }
        let mut routes = vec![BTreeMap::new(); sources.len()];
        for (index, source) in sources.iter().enumerate() {
            each(source, "", |key, _| {
                if let Some(rule) = keys::rule_of(key).filter(|rule| !routes[index].contains_key(*rule)) {
                    let shard = rules.get(rule).cloned().unwrap_or_default();
                    let only_dead_letters = homes.get(rule).is_some_and(|home| *home != index);
                    routes[index].insert(rule.to_owned(), Route { shard, only_dead_letters });
                }
                Ok(())
            })?;
        }
        Ok(Self { sources: sources.into(), rules, routes })
    }

    pub fn parts(&self) -> BTreeMap<Shard, Part> {
        let mut parts = BTreeMap::new();
        for (index, routes) in self.routes.iter().enumerate() {
            for (rule, route) in routes {
                let empty = || Part { sources: self.sources.clone(), rules: BTreeMap::new() };
                let part = parts.entry(route.shard.clone()).or_insert_with(empty);
                part.rules.entry(index).or_default().insert(rule.clone(), route.clone());
            }
        }
        parts
    }

    pub fn redaction(&self) -> anyhow::Result<Option<Bytes>> {
        Ok(self.sources.iter().find_map(|source| source.get(keys::REDACTION).transpose()).transpose()?)
    }
}

impl Part {
    pub fn copy(&self, filler: &mut Filler) -> anyhow::Result<()> {
        let (mut shared, mut feeds) = (BTreeMap::new(), BTreeMap::<String, BTreeMap<usize, bool>>::new());
        for (&index, rules) in &self.rules {
            each(&self.sources[index], "", |key, value| {
                let Some(rule) = keys::rule_of(key) else {
                    if ![keys::INFORMERS, keys::OBJECTS, keys::TRASH].iter().any(|prefix| key.starts_with(prefix)) {
                        shared.entry(key.to_owned()).or_insert(value);
                    }
                    return Ok(());
                };
                if rules.get(rule).is_none_or(|route| route.only_dead_letters && !key.starts_with(keys::DEAD_LETTERS)) {
                    return Ok(());
                }
                if let Some(feed) = keys::informer_of(key) {
                    let has_joined = parse(key, &value)?["joined"] == true;
                    *feeds.entry(keys::informer(feed)).or_default().entry(index).or_default() |= has_joined;
                }
                filler.set(key, Some(value))
            })?;
        }
        let tenure = tenure_in(shared.get(keys::CLUSTER))?;
        feeds.iter().try_for_each(|(key, sources)| self.copy_feed(key, sources, &tenure, filler))?;
        shared.into_iter().try_for_each(|(key, value)| filler.set(&key, Some(value)))
    }

    /// Of several copies of one watch, the one furthest behind is kept: some rules then hear a few
    /// changes again, and none misses any. `sources` say whether a rule has its baseline from theirs.
    fn copy_feed(
        &self,
        key: &str,
        sources: &BTreeMap<usize, bool>,
        tenure: &Value,
        filler: &mut Filler,
    ) -> anyhow::Result<()> {
        let mut copies = Vec::new();
        for (source, has_joined) in sources.iter().map(|(index, has_joined)| (&self.sources[*index], has_joined)) {
            let Some(position) = source.get(key)? else { continue };
            let position = parse(key, &position)?;
            let is_first_list = position["cursor"].is_null() && !has_joined;
            copies.push(((is_first_list, position["newest"].as_u64()), position, source));
        }
        let Some((_, mut position, source)) = copies.into_iter().min_by_key(|(rank, ..)| *rank) else { return Ok(()) };
        // Each shard has its own name for its time in this cluster.
        let own_tenure = tenure_in(source.get(keys::CLUSTER)?.as_ref())?;
        if let Some(saved) = position.get_mut("tenure").filter(|saved| **saved == own_tenure) {
            saved.clone_from(tenure);
        }
        let objects = keys::objects(position["generation"].as_str().unwrap_or_default());
        each(source, &objects, |key, object| filler.set(key, Some(object)))?;
        filler.set(key, Some(position.to_string().into()))
    }
}

fn tenure_in(cluster: Option<&Bytes>) -> anyhow::Result<Value> {
    cluster.map_or(Ok(Value::Null), |cluster| Ok(parse(keys::CLUSTER, cluster)?["tenure"].clone()))
}

fn parse(key: &str, record: &[u8]) -> anyhow::Result<Value> {
    serde_json::from_slice(record).with_context(|| format!("the export's record {key:?} is damaged"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::Scratch;

    /// Merges a current copy of a watch with another that has no cursor, and says whose objects are kept.
    fn kept(has_joined: bool) -> Vec<String> {
        let scratch = Scratch::new().unwrap();
        let source = |name: &str, cursor: Value, newest: u64, joined: bool| {
            let records = [
                (keys::rule(name), json!({})),
                (keys::subscription(name, "pods", "f"), json!({"joined": joined})),
                (keys::informer("f"), json!({"generation": name, "cursor": cursor, "newest": newest})),
                (keys::objects(name) + "x", json!({})),
            ];
            let (store, folder) = scratch.store().unwrap();
            store.commit(&records.map(|(key, value)| (key, Some(value.to_string().into()))).into()).unwrap();
            (store, folder)
        };
        let both = [source("current", json!("9"), 9, true), source("listing", Value::Null, 5, has_joined)];
        let (sources, _folders): (Vec<_>, Vec<_>) = both.into_iter().unzip();
        let (target, _folder) = scratch.store().unwrap();
        let mut filler = Filler::new(&target);
        Plan::new(sources, false).unwrap().parts()[&Shard::default()].copy(&mut filler).unwrap();
        filler.flush().unwrap();
        target.scan(keys::OBJECTS, "p", 10, false).unwrap().into_iter().map(|(key, _)| key).collect()
    }

    #[test]
    fn a_watch_whose_history_has_expired_is_behind_but_one_on_its_first_list_is_not() {
        assert_eq!(kept(true), ["object/listing/x"]);
        assert_eq!(kept(false), ["object/current/x"]);
    }
}
