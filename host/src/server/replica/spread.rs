//! Which replica should run which shard. Each works it out alone, from what all have said.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::names::Shard;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub name: String,
    pub holds: BTreeSet<Shard>,
    /// Those that it has rules for, and nothing keeps it from.
    pub can_run: BTreeSet<Shard>,
}

/// A shard stays where it is unless moving it makes the loads more even.
pub fn spread(replicas: &[Presence]) -> BTreeMap<&Shard, &str> {
    let mut able = BTreeMap::<&Shard, BTreeSet<&str>>::new();
    let mut chosen = BTreeMap::new();
    for replica in replicas {
        for shard in &replica.can_run {
            able.entry(shard).or_default().insert(&replica.name);
            if replica.holds.contains(shard) {
                chosen.insert(shard, replica.name.as_str());
            }
        }
    }
    let mut loads: BTreeMap<&str, usize> = replicas.iter().map(|replica| (replica.name.as_str(), 0)).collect();
    chosen.values().for_each(|name| *loads.entry(name).or_default() += 1);
    loop {
        // Shards without a replica come first, and then the move that evens out the most.
        let moves = able.iter().filter_map(|(shard, names)| {
            let to = *names.iter().min_by_key(|name| loads[**name])?;
            let gain = chosen.get(shard).map_or(usize::MAX, |from| loads[from] - loads[to]);
            (gain >= 2).then_some((gain, *shard, to))
        });
        let Some((_, shard, to)) = moves.max() else { return chosen };
        *loads.entry(to).or_default() += 1;
        if let Some(from) = chosen.insert(shard, to) {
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

    fn replica(name: &str, holds: &str, can_run: &str) -> Presence {
        Presence { name: name.into(), holds: shards(holds), can_run: shards(can_run) }
    }

    fn choices(replicas: &[Presence]) -> String {
        spread(replicas).iter().map(|(shard, name)| format!("{shard}:{name}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_shard_goes_only_to_a_replica_that_can_run_it() {
        assert_eq!(choices(&[replica("old", "a b c", "a b"), replica("new", "", "c")]), "a:old b:old c:new");
        assert_eq!(choices(&[replica("x", "a b", "a b"), replica("starting", "", "")]), "a:x b:x");
        assert_eq!(choices(&[replica("leaving", "a", "")]), "");
    }

    #[test]
    fn carrying_out_one_choice_at_a_time_ends_even_after_few_moves() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let all: Vec<_> = (0..random.usize(1..12)).map(|number| format!("s{number}")).collect();
            let count = random.usize(1..6);
            let mut replicas: Vec<_> = (0..count).map(|n| replica(&n.to_string(), "", &all.join(" "))).collect();
            for shard in shards(&all.join(" ")) {
                replicas.get_mut(random.usize(..=count)).map(|replica| replica.holds.insert(shard));
            }
            for moves in 0.. {
                assert!(moves <= all.len(), "{replicas:?}");
                let is_held =
                    |shard: &Shard, name: &str| replicas[name.parse::<usize>().unwrap()].holds.contains(shard);
                let due = spread(&replicas).into_iter().filter(|(shard, name)| !is_held(shard, name));
                let due: Vec<_> = due.map(|(shard, name)| (shard.clone(), name.parse::<usize>().unwrap())).collect();
                let Some((shard, to)) = random.choice(due) else { break };
                replicas.iter_mut().for_each(|replica| _ = replica.holds.remove(&shard));
                replicas[to].holds.insert(shard);
            }
            let loads: Vec<_> = replicas.iter().map(|replica| replica.holds.len()).collect();
            assert_eq!(loads.iter().sum::<usize>(), all.len());
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{replicas:?}");
        }
    }
}
