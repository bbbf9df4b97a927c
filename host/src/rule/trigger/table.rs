//! Matches the triggers of a new version of a rule to those of the last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Description, Trigger, TriggerId, TriggerIdentity};

/// How many removed triggers are remembered, so that undoing an edit gives them their ids back.
const MAX_REMOVED: usize = 32;
/// Migrated progress may name the positions of triggers that no table has seen, so later ids start above this.
const RESERVED_NUMBERS: usize = 1000;
/// Triggers are compared pair by pair only while there are at most this many pairs.
const MAX_COMPARED_PAIRS: usize = 1000;

/// The triggers that a rule has had. This type is **stored**. The default is that of a new rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TriggerTable {
    current: Vec<KnownTrigger>,
    /// The most recently removed come first.
    removed: Vec<KnownTrigger>,
    /// The highest number that may be in use as an id.
    last_number: usize,
    /// Set by the migration from format 1: the fingerprint of the version whose positions are the stored ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    positions_of: Option<String>,
    /// Set with `positions_of`: that version had at least this many triggers.
    #[serde(skip_serializing_if = "Option::is_none")]
    min_count: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KnownTrigger {
    identity: TriggerIdentity,
    description: Description,
}

impl TriggerTable {
    /// Gives each trigger of the version with this `fingerprint` its identity, and remembers them for the next version.
    pub fn assign(&mut self, triggers: &mut [Trigger], fingerprint: &str) {
        if self.current.is_empty() {
            self.assign_first(triggers, fingerprint);
        } else {
            self.assign_by_matching(triggers);
        }
        let known = |trigger: &Trigger| KnownTrigger {
            identity: trigger.identity.clone(),
            description: trigger.description.clone(),
        };
        self.current = triggers.iter().map(known).collect();
    }

    fn assign_first(&mut self, triggers: &mut [Trigger], fingerprint: &str) {
        let positions_of = self.positions_of.take();
        // Format 1 did not describe its triggers, so their positions are trusted unless some are known to be missing.
        let has_fewer = self.min_count.take().is_some_and(|count| count > triggers.len());
        let keeps_positions = positions_of.as_deref().is_some_and(|old| old == fingerprint || !has_fewer);
        let mut uses = HashMap::<String, usize>::new();
        for (position, trigger) in triggers.iter_mut().enumerate() {
            let id = match &trigger.description.name {
                Some(name) if positions_of.is_none() => named_id(name),
                _ => TriggerId(position.to_string().into()),
            };
            // Migrated progress has the empty revision.
            let revision = if keeps_positions { String::new() } else { trigger.description.content.clone() };
            // Inventories can be older than any table, and are then named after the plugin's path.
            let path = trigger.plugin_path().unwrap_or_default().to_owned();
            let count = uses.entry(path.clone()).or_default();
            *count += 1;
            trigger.identity = TriggerIdentity { id, revision, inventory: [path, count.to_string()] };
        }
        self.last_number = triggers.len().max(RESERVED_NUMBERS);
    }

    fn assign_by_matching(&mut self, triggers: &mut [Trigger]) {
        let known: Vec<_> = self.current.iter().chain(&self.removed).cloned().collect();
        let mut matcher = Matcher {
            old: known.iter().map(|known| &known.description).collect(),
            current_count: self.current.len(),
            new: triggers.iter().map(|trigger| &trigger.description).collect(),
            matches: BTreeMap::new(),
            taken: HashSet::new(),
        };
        matcher.run();
        let Matcher { matches, taken, .. } = matcher;

        let used_ids: HashSet<_> = known.iter().map(|known| &known.identity.id).collect();
        for (position, trigger) in triggers.iter_mut().enumerate() {
            let content = trigger.description.content.clone();
            trigger.identity = match matches.get(&position) {
                Some(Match { old, is_certain: true }) => known[*old].identity.clone(),
                Some(Match { old, .. }) => TriggerIdentity { revision: content, ..known[*old].identity.clone() },
                None => {
                    let named = trigger.description.name.as_deref().map(named_id).filter(|id| !used_ids.contains(id));
                    let id = named.unwrap_or_else(|| self.new_id());
                    TriggerIdentity { inventory: [id.to_string(), String::new()], id, revision: content }
                }
            };
        }
        let unmatched = known.iter().enumerate().filter(|(index, _)| !taken.contains(index));
        self.removed = unmatched.map(|(_, known)| known.clone()).take(MAX_REMOVED).collect();
    }

    fn new_id(&mut self) -> TriggerId {
        self.last_number += 1;
        TriggerId(self.last_number.to_string().into())
    }
}

/// The prefix keeps a name such as `1` apart from the numbers.
fn named_id(name: &str) -> TriggerId {
    TriggerId(format!("@{name}").into())
}

struct Match {
    old: usize,
    is_certain: bool,
}

/// Triggers are given by their index in `old` and in `new`.
struct Matcher<'a> {
    /// The last version's triggers, and then the removed ones.
    old: Vec<&'a Description>,
    current_count: usize,
    new: Vec<&'a Description>,
    /// By new trigger.
    matches: BTreeMap<usize, Match>,
    /// The old triggers that have a match.
    taken: HashSet<usize>,
}

impl<'a> Matcher<'a> {
    fn run(&mut self) {
        for (old, new) in self.unmatched_by(self.old.len(), |trigger| trigger.name.as_deref()) {
            self.pair(old.into_iter().zip(new), true);
        }
        for (old, new) in self.unmatched_by(self.old.len(), |trigger| Some(&trigger.content)) {
            self.pair(old.into_iter().zip(new), true);
        }
        for (old, new) in self.unmatched_by(self.current_count, |trigger| trigger.plugin.as_deref()) {
            let is_certain = old.len() == 1 && new.len() == 1;
            self.pair(self.in_order(&old, &new), is_certain);
        }
        for (old, new) in self.unmatched_by(self.current_count, |_| Some("")) {
            // Only one trigger that was edited in its place cannot be the removal of one and the insertion of another.
            let is_certain = old.len() == 1 && old == new && self.current_count == self.new.len();
            self.pair(self.in_order(&old, &new), is_certain);
        }
    }

    /// Groups the unmatched triggers by `key`. Only the first `old_count` of the old ones are looked at.
    fn unmatched_by(
        &self,
        old_count: usize,
        key: impl Fn(&'a Description) -> Option<&'a str>,
    ) -> Vec<(Vec<usize>, Vec<usize>)> {
        let mut groups = BTreeMap::<&str, (Vec<usize>, Vec<usize>)>::new();
        for (index, old) in self.old.iter().enumerate().take(old_count) {
            if let Some(key) = key(old).filter(|_| !self.taken.contains(&index)) {
                groups.entry(key).or_default().0.push(index);
            }
        }
        for (index, new) in self.new.iter().enumerate() {
            if let Some(key) = key(new).filter(|_| !self.matches.contains_key(&index)) {
                groups.entry(key).or_default().1.push(index);
            }
        }
        groups.into_values().collect()
    }

    /// Pairs the triggers in order. Where one side has more, the triggers that are most alike are paired first.
    fn in_order(&self, old: &[usize], new: &[usize]) -> Vec<(usize, usize)> {
        if old.len() == new.len() || old.len() * new.len() > MAX_COMPARED_PAIRS {
            return old.iter().copied().zip(new.iter().copied()).collect();
        }
        let mut pairs: Vec<_> = old.iter().flat_map(|old| new.iter().map(move |new| (*old, *new))).collect();
        pairs.sort_by_cached_key(|(old, new)| {
            let values = &self.new[*new].values;
            Reverse(self.old[*old].values.iter().filter(|value| values.contains(value)).count())
        });
        pairs
    }

    /// Matches each pair of which both triggers are still free. Different names are different triggers.
    fn pair(&mut self, pairs: impl IntoIterator<Item = (usize, usize)>, is_certain: bool) {
        for (old, new) in pairs {
            let names = self.old[old].name.as_ref().zip(self.new[new].name.as_ref());
            if names.is_none_or(|(old, new)| old == new) && !self.matches.contains_key(&new) && self.taken.insert(old) {
                self.matches.insert(new, Match { old, is_certain });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use serde_json::json;

    use super::*;
    use crate::plugin::Export;
    use crate::rule::literal::Access;
    use crate::rule::{Literal, PluginUse, TriggerKind};

    /// Reads `[NAME=]TEXT`. A text with a dot is `PLUGIN[?CONFIG]`, and any other has a `log` action for each letter.
    fn trigger(text: &str) -> Trigger {
        let (name, text) = text.split_once('=').map_or((None, text), |(name, text)| (Some(name.to_owned()), text));
        if !text.contains('.') {
            let access = Access { allow: &[], endpoints: &Default::default() };
            let log = |letter: char| Literal::compile(&json!({"log": {"message": letter}}), access).unwrap();
            return Trigger::new(name, TriggerKind::Actions(text.chars().map(log).collect()), None, false);
        }
        let (path, config) = text.split_once('?').unwrap_or((text, "0"));
        let used = PluginUse {
            inline: None,
            path: path.into(),
            config: config.into(),
            gets_old_object: true,
            export: Export::Trigger,
            line: 1,
            running: OnceLock::new(),
        };
        Trigger::new(name, TriggerKind::Plugin(used), None, false)
    }

    fn load(table: &mut TriggerTable, version: &str) -> Vec<TriggerIdentity> {
        let mut triggers: Vec<_> = version.split(' ').map(trigger).collect();
        table.assign(&mut triggers, version);
        *table = serde_json::from_value(json!(table)).unwrap();
        triggers.into_iter().map(|trigger| trigger.identity).collect()
    }

    /// Says which trigger of the first version each of the last is: its position, with `?` if that is in doubt, or `new`.
    fn origins(versions: &[&str]) -> String {
        let mut table = TriggerTable::default();
        let loads: Vec<_> = versions.iter().map(|version| load(&mut table, version)).collect();
        let origin = |identity: &TriggerIdentity| match loads[0].iter().position(|first| first.id == identity.id) {
            Some(position) if loads[0][position] == *identity => position.to_string(),
            Some(position) if loads[0][position].inventory == identity.inventory => format!("{position}?"),
            Some(_) => panic!("a trigger has lost its inventories"),
            None => "new".to_owned(),
        };
        loads[loads.len() - 1].iter().map(origin).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn triggers_are_matched_by_name_content_plugin_and_order() {
        for (versions, expected) in [
            (&["a b c", "c x a"][..], "2 1 0"),
            (&["a b", "x a b"], "new 0 1"),
            (&["a a", "a a a"], "0 1 new"),
            (&["one=a two=b", "two=a one=x"], "1 0"),
            (&["a b", "two=b one=a", "one=x two=y"], "0 1"),
            (&["one=a", "a"], "0"),
            (&["one=a", "two=a"], "new"),
            (&["one=a b", "b one=x"], "1 0"),
            (&["one=a", "a", "one=x a"], "new 0"),
            (&["p.wasm?1 q.wasm?1", "q.wasm?2 p.wasm?2"], "1 0"),
            (&["oci://r.test/p:1 oci://r.test/q:1", "x oci://r.test/q:2 oci://r.test/p:2"], "new 1 0"),
            (&["v1.wasm b", "v2.wasm b"], "0 1"),
            (&["a b", "b", "a b"], "0 1"),
            (&["one=a b", "b", "one=x b"], "0 1"),
        ] {
            assert_eq!(origins(versions), expected, "{versions:?}");
        }
    }

    #[test]
    fn a_match_that_may_be_wrong_is_in_doubt() {
        for (versions, expected) in [
            (&["ax by", "bz"][..], "1?"),
            (&["a b", "b x"], "1 0?"),
            (&["a b", "x y"], "0? 1?"),
            (&["v1.wasm", "x v2.wasm"], "new 0?"),
            (&["p.wasm?1 p.wasm?2", "p.wasm?3"], "0?"),
        ] {
            assert_eq!(origins(versions), expected, "{versions:?}");
        }
    }

    #[test]
    fn migrated_positions_are_certain_unless_a_trigger_is_known_to_be_missing() {
        for (version, min_count, is_certain) in [("a b", 3, true), ("one=a b", 2, true), ("one=a b", 3, false)] {
            let mut table = TriggerTable {
                positions_of: Some("a b".into()),
                min_count: Some(min_count),
                ..TriggerTable::default()
            };
            let identities = load(&mut table, version);
            assert_eq!(identities.iter().map(|identity| identity.id.as_str()).collect::<Vec<_>>(), ["0", "1"]);
            assert!(identities.iter().all(|identity| identity.revision.is_empty() == is_certain));
        }
    }
}
