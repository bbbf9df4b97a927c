//! Lets only a few informers connect and list at once, to spare the API server and the host's memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use crate::util::keyed_semaphore::KeyedSemaphore;

const MAX_LISTS: usize = 4;
/// Fewer, so that one rule with very many informers delays no other for long.
const MAX_LISTS_PER_RULE: usize = 3;
/// A list that receives nothing for this long lets the next one start.
const MAX_SILENCE: Duration = Duration::from_secs(10);

pub struct ListQueue {
    all: Semaphore,
    by_rule: KeyedSemaphore,
}

impl Default for ListQueue {
    fn default() -> Self {
        Self { all: Semaphore::new(MAX_LISTS), by_rule: KeyedSemaphore::new(MAX_LISTS_PER_RULE) }
    }
}

impl ListQueue {
    /// Runs `list` in its turn. `last_progress` returns when it last received a page.
    pub async fn run<T>(
        &self,
        rule: Arc<str>,
        last_progress: impl Fn() -> Instant,
        list: impl Future<Output = T>,
    ) -> T {
        let permits = (self.by_rule.acquire(&rule).await, self.all.acquire().await);
        let give_way_if_silent = async {
            let mut seen = None;
            while seen.replace(last_progress()) != seen {
                tokio::time::sleep(MAX_SILENCE).await;
            }
            drop(permits);
            std::future::pending().await
        };
        tokio::select! {
            result = list => result,
            never = give_way_if_silent => never,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Takes each list's rule and seconds, and returns the second at which each has started.
    async fn starts(lists: &[(&str, u64)]) -> Vec<u64> {
        let (queue, began, never) = (ListQueue::default(), tokio::time::Instant::now(), Instant::now());
        let list = async |seconds| {
            let started = began.elapsed().as_secs();
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            started
        };
        join_all(lists.iter().map(|&(rule, seconds)| queue.run(rule.into(), || never, list(seconds)))).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_rule_with_many_lists_leaves_a_place_for_others() {
        let lists = [("a", 2), ("a", 2), ("a", 2), ("a", 2), ("b", 1), ("c", 1)];
        assert_eq!(starts(&lists).await, [0, 0, 0, 2, 0, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn lists_that_hang_give_way() {
        assert_eq!(starts(&[("a", 60), ("b", 60), ("c", 60), ("d", 60), ("e", 1)]).await, [0, 0, 0, 0, 10]);
    }
}
