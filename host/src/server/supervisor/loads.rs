//! Loads rule versions in the background: pulls their plugins from registries, and then compiles them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, Id, JoinSet};

use crate::model::failure::Failure;
use crate::pipeline::services::Services;
use crate::pipeline::source::Loading;
use crate::plugin::Runtime;
use crate::plugin::oci::{Access, Logins};
use crate::rule::{Diagnostic, ErrorCode, ParsedRule, Rule, RuleError, SourceKind};
use crate::util::clock;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// A version that is ready to run, or the reason why it is not.
pub struct Loaded {
    pub name: Arc<str>,
    pub fingerprint: String,
    pub rule: Result<Rule, Diagnostic>,
}

struct Pulled {
    parsed: ParsedRule,
    failures: u32,
    error: Option<Diagnostic>,
}

pub struct Loads {
    runtime: Arc<Runtime>,
    services: Arc<Services>,
    compiles: JoinSet<Loaded>,
    /// Each compile's rule, with whether it has a schedule.
    compiling: HashMap<Id, (Arc<str>, bool)>,
    pulls: JoinSet<Pulled>,
    /// The pull for each rule's latest version.
    wanted_pulls: HashMap<Arc<str>, AbortHandle>,
}

impl Loads {
    pub fn new(runtime: Arc<Runtime>, services: Arc<Services>) -> Self {
        Self {
            runtime,
            services,
            compiles: JoinSet::new(),
            compiling: HashMap::new(),
            pulls: JoinSet::new(),
            wanted_pulls: HashMap::new(),
        }
    }

    /// Pulls do not count, since nothing else may wait for a registry.
    pub fn compiling(&self) -> Loading {
        self.compiling.values().cloned().collect()
    }

    pub fn start(&mut self, parsed: ParsedRule) {
        self.retain_pulls(|name| name != &*parsed.name);
        if parsed.needs_pull() {
            return self.pull(parsed, 0);
        }
        let name = parsed.name.clone();
        let fingerprint = parsed.fingerprint.clone();
        let runtime = self.runtime.clone();
        let has_schedule = parsed.sources.iter().any(|source| matches!(source.kind, SourceKind::Schedule(_)));
        let rule = (name.clone(), has_schedule);
        let compile =
            self.compiles.spawn(async move { Loaded { name, fingerprint, rule: parsed.load(&runtime).await } });
        self.compiling.insert(compile.id(), rule);
    }

    /// Cancels the pulls of the rules that are not wanted.
    pub fn retain_pulls(&mut self, is_wanted: impl Fn(&str) -> bool) {
        for (_, pull) in self.wanted_pulls.extract_if(|name, _| !is_wanted(name)) {
            pull.abort();
        }
    }

    /// Returns the next version that has loaded or failed. A failed pull is retried while its version is wanted.
    pub async fn next(&mut self) -> Loaded {
        loop {
            let (id, Pulled { parsed, failures, error }) = tokio::select! {
                Some(joined) = self.compiles.join_next_with_id() => match joined {
                    Ok((id, loaded)) => {
                        self.compiling.remove(&id);
                        return loaded;
                    }
                    Err(_) => continue,
                },
                Some(joined) = self.pulls.join_next_with_id() => match joined {
                    Ok(pulled) => pulled,
                    Err(_) => continue,
                },
                else => std::future::pending().await,
            };
            // The pull may have finished just before it was cancelled.
            if self.wanted_pulls.get(&parsed.name).is_none_or(|wanted| wanted.id() != id) {
                continue;
            }
            let Some(error) = error else {
                self.start(parsed);
                continue;
            };
            let failed =
                Loaded { name: parsed.name.clone(), fingerprint: parsed.fingerprint.clone(), rule: Err(error) };
            self.pull(parsed, failures + 1);
            return failed;
        }
    }

    fn pull(&mut self, mut parsed: ParsedRule, failures: u32) {
        let name = parsed.name.clone();
        let runtime = self.runtime.clone();
        let services = self.services.acting_as(parsed.account.as_ref());
        let pull = self.pulls.spawn(async move {
            if failures > 0 {
                tokio::time::sleep(clock::backoff(failures, FIRST_RETRY_DELAY, MAX_RETRY_DELAY)).await;
            }
            let error = match access_of(&parsed, &services).await {
                Ok(access) => parsed.pull(&runtime, &access).await.err(),
                Err(failure) => {
                    let error = RuleError::new(ErrorCode::Awaited, failure).context("`imagePullSecrets`");
                    Some(Diagnostic::in_file(&parsed.file, error).for_rule(&parsed.name))
                }
            };
            Pulled { parsed, failures, error }
        });
        self.wanted_pulls.insert(name, pull);
    }
}

/// `services` act as the rule.
async fn access_of(rule: &Rule, services: &Services) -> Result<Access, Failure> {
    if rule.pulls_as_host() {
        return Ok(Access::default());
    }
    let mut configs = Vec::new();
    for name in &rule.pull_secrets {
        configs.push(services.secrets.docker_config(name).await?);
    }
    let owner = services.cluster.account().map(ToString::to_string).unwrap_or_default();
    let policy = rule.tenant.as_ref().and_then(|tenant| tenant.policy());
    Ok(Access {
        logins: Some(Logins::new(owner, &configs)),
        registries: policy.map(|policy| policy.registries.clone()),
    })
}
