//! The versions of rules that are on their way: being pulled from a registry, and then compiled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

use crate::plugin::Runtime;
use crate::rule::{ParsedRule, Rule};
use crate::util::clock;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A version that is ready to run, or the reason why it is not.
pub struct Loaded {
    pub name: Arc<str>,
    pub fingerprint: String,
    pub rule: Result<Arc<Rule>, crate::rule::Diagnostic>,
}

struct Pulled {
    draft: ParsedRule,
    failures: u32,
    error: Option<crate::rule::Diagnostic>,
}

pub struct Loads {
    runtime: Arc<Runtime>,
    compiles: JoinSet<Loaded>,
    pulls: JoinSet<Pulled>,
    /// By rule, for the version that is wanted.
    pulling: HashMap<Arc<str>, AbortHandle>,
}

impl Loads {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { runtime, compiles: JoinSet::new(), pulls: JoinSet::new(), pulling: HashMap::new() }
    }

    /// Pulls do not count: a registry can take any time, and nothing else may wait for one.
    pub fn is_empty(&self) -> bool {
        self.compiles.is_empty()
    }

    pub fn start(&mut self, draft: ParsedRule) {
        self.keep_pulling(|name| name != &*draft.name);
        if draft.needs_pull() {
            return self.pull(draft, 0);
        }
        let (name, fingerprint, runtime) = (draft.name.clone(), draft.fingerprint.clone(), self.runtime.clone());
        self.compiles.spawn(async move { Loaded { name, fingerprint, rule: draft.load(&runtime).await } });
    }

    /// Gives up on the pulls of all other rules.
    pub fn keep_pulling(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.pulling.extract_if(|name, _| !is_wanted(name)).for_each(|(_, pull)| pull.abort());
    }

    /// A pull that fails is reported, and tried again for as long as its version is wanted.
    pub async fn next(&mut self) -> Loaded {
        loop {
            let (id, Pulled { draft, failures, error }) = tokio::select! {
                Some(joined) = self.compiles.join_next() => match joined {
                    Ok(loaded) => return loaded,
                    Err(_) => continue,
                },
                Some(joined) = self.pulls.join_next_with_id() => match joined {
                    Ok(pulled) => pulled,
                    Err(_) => continue,
                },
                else => std::future::pending().await,
            };
            // It may have finished just before it was given up.
            if self.pulling.get(&draft.name).is_none_or(|wanted| wanted.id() != id) {
                continue;
            }
            let Some(error) = error else {
                self.start(draft);
                continue;
            };
            let failed = Loaded { name: draft.name.clone(), fingerprint: draft.fingerprint.clone(), rule: Err(error) };
            self.pull(draft, failures + 1);
            return failed;
        }
    }

    fn pull(&mut self, mut draft: ParsedRule, failures: u32) {
        let (name, runtime) = (draft.name.clone(), self.runtime.clone());
        let pull = self.pulls.spawn(async move {
            if failures > 0 {
                tokio::time::sleep(clock::backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
            }
            let error = draft.pull(&runtime).await.err();
            Pulled { draft, failures, error }
        });
        self.pulling.insert(name, pull);
    }
}
