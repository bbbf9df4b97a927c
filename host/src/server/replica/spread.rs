//! Balancing: chooses each shard's preferred leader. Every replica computes this from the same announcements.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::names::Shard;

/// What a replica announces to its peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub name: String,
    #[serde(rename = "holds")]
    pub leads: BTreeSet<Shard>,
    /// The shards for which the replica has rules and no error.
    pub can_run: BTreeSet<Shard>,
}

/// Returns each shard's preferred leader. A shard keeps its leader unless a move makes the loads more even.
pub fn spread(replicas: &[Presence]) -> BTreeMap<&Shard, &str> {
    let mut candidates = BTreeMap::<&Shard, BTreeSet<&str>>::new();
    let mut preferred = BTreeMap::new();
    for replica in replicas {
        for shard in &replica.can_run {
            candidates.entry(shard).or_default().insert(&replica.name);
            if replica.leads.contains(shard) {
                preferred.insert(shard, replica.name.as_str());
            }
        }
    }
    let mut loads: BTreeMap<&str, usize> = replicas.iter().map(|replica| (replica.name.as_str(), 0)).collect();
    for name in preferred.values() {
        *loads.entry(name).or_default() += 1;
    }
    loop {
        // Shards without a leader come first, and then the move between the most unequal loads.
        let moves = candidates.iter().filter_map(|(shard, names)| {
            let to = *names.iter().min_by_key(|name| loads[**name])?;
            let gain = preferred.get(shard).map_or(usize::MAX, |from| loads[from] - loads[to]);
            (gain >= 2).then_some((gain, *shard, to))
        });
        let Some((_, shard, to)) = moves.max() else { return preferred };
        *loads.entry(to).or_default() += 1;
        if let Some(from) = preferred.insert(shard, to) {
            *loads.entry(from).or_default() -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shards(names: &str) -> BTreeSet<Shard> {
        names.split_whitespace().map(|name| name.parse().unwrap()).collect()
    }

    fn replica(name: &str, leads: &str, can_run: &str) -> Presence {
        Presence { name: name.into(), leads: shards(leads), can_run: shards(can_run) }
    }

    fn preferred_leaders(replicas: &[Presence]) -> String {
        spread(replicas).iter().map(|(shard, name)| format!("{shard}:{name}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_shard_goes_only_to_a_replica_that_can_run_it() {
        assert_eq!(preferred_leaders(&[replica("old", "a b c", "a b"), replica("new", "", "c")]), "a:old b:old c:new");
        assert_eq!(preferred_leaders(&[replica("x", "a b", "a b"), replica("starting", "", "")]), "a:x b:x");
        assert_eq!(preferred_leaders(&[replica("leaving", "a", "")]), "");
    }

    #[test]
    fn moving_one_shard_at_a_time_reaches_even_loads_in_few_moves() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let all: Vec<_> = (0..random.usize(1..12)).map(|number| format!("s{number}")).collect();
            let count = random.usize(1..6);
            let mut replicas: Vec<_> = (0..count).map(|n| replica(&n.to_string(), "", &all.join(" "))).collect();
            for shard in shards(&all.join(" ")) {
                if let Some(replica) = replicas.get_mut(random.usize(..=count)) {
                    replica.leads.insert(shard);
                }
            }
            for moves in 0.. {
                assert!(moves <= all.len(), "{replicas:?}");
                let is_leader =
                    |shard: &Shard, name: &str| replicas[name.parse::<usize>().unwrap()].leads.contains(shard);
                let due = spread(&replicas).into_iter().filter(|(shard, name)| !is_leader(shard, name));
                let due: Vec<_> = due.map(|(shard, name)| (shard.clone(), name.parse::<usize>().unwrap())).collect();
                let Some((shard, to)) = random.choice(due) else { break };
                for replica in &mut replicas {
                    replica.leads.remove(&shard);
                }
                replicas[to].leads.insert(shard);
            }
            let loads: Vec<_> = replicas.iter().map(|replica| replica.leads.len()).collect();
            assert_eq!(loads.iter().sum::<usize>(), all.len());
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{replicas:?}");
        }
    }
}
