//! `kreflex check`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Verdict;
use super::args::loading;
use super::args::loading::CacheOption;
use crate::k8s::{Cluster, Connection, KindError};
use crate::model::names::Instance;
use crate::rule::rbac::{Kinds, MissingPermissions, Reviewer, ServiceAccount};
use crate::rule::{Rule, rbac};
use crate::util::output::print;
use crate::util::text::{count, one_line};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The folder of rules and plugins
    dir: PathBuf,
    /// Check only what needs no cluster
    #[arg(long, env = "KREFLEX_OFFLINE", value_parser = clap::builder::BoolishValueParser::new())]
    offline: bool,
    /// Review this service account's rights instead of your own
    #[arg(long, env = "KREFLEX_SERVICE_ACCOUNT", value_name = "NS:NAME")]
    service_account: Option<ServiceAccount>,
    /// Cover only the rules that a host with this id takes [default: every rule]
    #[arg(long, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    cache: CacheOption,
}

pub async fn run(args: Args) -> Verdict {
    let loaded = loading::load_for(args.instance_id.as_ref(), &args.dir, &args.cache.runtime(&args.dir)?).await?;
    let report = |label: &str, message: &str| print(format_args!("{label}: {}", one_line(message)));
    loaded.errors.iter().for_each(|error| report("error", &error.to_string()));
    let mut examiner = match args.offline {
        true => None,
        false => Some(Examiner::connect(args.connection, args.service_account).await?),
    };

    let mut failed = loaded.errors.len();
    for rule in &loaded.rules {
        let problems = match &mut examiner {
            Some(examiner) => examiner.problems(rule).await?,
            None => Vec::new(),
        };
        problems.iter().for_each(|problem| {
            report("error", &format!("{}:{}: rule `{}`: {problem}", rule.file.display(), rule.line, rule.name))
        });
        if problems.is_empty() {
            report("ok", &format!("{} ({})", rule.name, rule.file.display()));
        }
        failed += usize::from(!problems.is_empty());
    }
    // The host may well run where these are set, so they are no errors here.
    let unusable = loaded.rules.iter().flat_map(|rule| rule.unusable_endpoints(true).map(|error| error.to_string()));
    loaded.warnings.iter().cloned().chain(unusable).for_each(|notice| report("warning", &notice));
    print(format_args!("{} checked, {failed} with errors", count(loaded.rules.len() + loaded.errors.len(), "rule")));
    if let Some(Examiner { fixes, .. }) = examiner.filter(|examiner| !examiner.fixes.is_empty()) {
        print(format_args!("\nTo grant what is missing, apply this:\n{}", fixes.trim_end()));
    }
    Ok(failed == 0)
}

/// Checks rules against a cluster.
struct Examiner {
    cluster: Arc<Cluster>,
    reviewer: Arc<Reviewer>,
    began: Instant,
    /// The roles that would give the rules so far what they lack.
    fixes: String,
}

impl Examiner {
    async fn connect(connection: Connection, account: Option<ServiceAccount>) -> anyhow::Result<Self> {
        let cluster = Cluster::connect(connection, TIMEOUT)
            .await
            .map_err(|error| anyhow::anyhow!("{error:#}, or check with --offline"))?;
        let reviewer = Reviewer::new(cluster.clone(), account);
        Ok(Self { cluster, reviewer, began: Instant::now(), fixes: String::new() })
    }

    async fn problems(&mut self, rule: &Rule) -> anyhow::Result<Vec<String>> {
        let (mut kinds, mut problems) = (Kinds::new(), Vec::new());
        for name in rbac::kinds_of(rule) {
            match self.cluster.resolve(name.0, name.1).await {
                Ok(resource) => drop(kinds.insert(name, resource)),
                Err(KindError::Api(error)) if error.code().is_none_or(|code| code == 401) => anyhow::bail!(error),
                Err(error) => problems.push(error.to_string()),
            }
        }
        let needed = rbac::needs(rule, &kinds, false);
        let missing = self.reviewer.missing(&needed, self.began, self.began).await.map_err(|error| {
            anyhow::anyhow!("cannot review rights: {error}; use credentials that may, or check with --offline")
        })?;
        if !missing.is_empty() {
            let subject = self.reviewer.subject(self.began).await;
            let MissingPermissions { message, manifest } =
                MissingPermissions::new(&rule.name, subject.as_ref(), &needed, &missing);
            problems.push(message);
            self.fixes.extend(manifest);
        }
        Ok(problems)
    }
}
