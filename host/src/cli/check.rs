//! `kreflex check`: loads every rule, and asks the cluster about its kinds and permissions.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::args::loading::CacheOption;
use super::args::{dns_label, loading};
use super::{CommandResult, Exit};
use crate::k8s::{Cluster, Connection, KindError};
use crate::model::names::{Instance, RuleAccount, ServiceAccount};
use crate::rule::rbac::{Kinds, MissingPermissions, Reviewer};
use crate::rule::{Readable, Rule, rbac};
use crate::util::output::print;
use crate::util::text::{count, one_line};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules and plugins
    dir: PathBuf,
    /// Check only what needs no cluster
    #[arg(long, env = "KREFLEX_OFFLINE", value_parser = clap::builder::BoolishValueParser::new())]
    offline: bool,
    /// Review this service account's permissions instead of your own
    #[arg(long, env = "KREFLEX_SERVICE_ACCOUNT", value_name = "NS:NAME")]
    service_account: Option<ServiceAccount>,
    /// Check the rules as Rule objects in this namespace
    #[arg(long, value_name = "NS", value_parser = dns_label)]
    tenant: Option<String>,
    /// Cover only the rules that a host with this id takes [default: every rule]
    #[arg(long, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    cache: CacheOption,
}

pub async fn run(args: Args) -> CommandResult {
    let loaded = loading::load_for(
        args.instance_id.as_ref(),
        args.tenant.as_deref(),
        &args.dir,
        &args.cache.runtime(&args.dir)?,
    )
    .await?;
    for error in &loaded.errors {
        report("error", error);
    }
    let mut checker =
        if args.offline { None } else { Some(ClusterChecker::connect(args.connection, args.service_account).await?) };

    let mut failed = loaded.errors.len();
    for rule in &loaded.rules {
        let errors = match &mut checker {
            Some(checker) => checker.check(rule).await?,
            None => Vec::new(),
        };
        if errors.is_empty() {
            report("ok", format!("{} ({})", rule.name, rule.file.display()));
        } else {
            failed += 1;
        }
        for error in errors {
            match rule.tenant {
                Some(_) => report("error", format!("{}: {error}", rule.file.display())),
                None => {
                    report("error", format!("{}:{}: rule `{}`: {error}", rule.file.display(), rule.line, rule.name))
                }
            }
        }
    }
    for warning in &loaded.warnings {
        report("warning", warning);
    }
    // These are only warnings, as the host may run on a machine that has the variables and files.
    for warning in loaded.rules.iter().flat_map(|rule| rule.unusable_endpoints(Readable::AlsoFiles)) {
        report("warning", warning);
    }
    print(format_args!("{} checked, {failed} with errors", count(loaded.rules.len() + loaded.errors.len(), "rule")));
    if let Some(checker) = checker
        && !checker.manifests.is_empty()
    {
        print(format_args!("\nTo grant what is missing, apply this:\n{}", checker.manifests.trim_end()));
    }
    Ok(Exit::failure_unless(failed == 0))
}

fn report(label: &str, message: impl std::fmt::Display) {
    print(format_args!("{label}: {}", one_line(&message.to_string())));
}

/// Checks rules against a cluster.
struct ClusterChecker {
    cluster: Arc<Cluster>,
    /// The host's own.
    namespace: String,
    reviewer: Arc<Reviewer>,
    /// Access reviews since this time are reused for later rules.
    began: Instant,
    /// Roles and bindings that grant what the rules checked so far lack.
    manifests: String,
}

impl ClusterChecker {
    async fn connect(connection: Connection, account: Option<ServiceAccount>) -> anyhow::Result<Self> {
        let cluster = Cluster::connect(connection, REQUEST_TIMEOUT)
            .await
            .map_err(|error| anyhow::anyhow!("{error:#}, or check with --offline"))?;
        let namespace = account.as_ref().map_or(cluster.default_namespace(), |account| &account.namespace).to_owned();
        let reviewer = Reviewer::new(cluster.clone(), account);
        Ok(Self { cluster, namespace, reviewer, began: Instant::now(), manifests: String::new() })
    }

    /// Whoever may edit a namespace may impersonate its accounts, but not ask for a review of another user.
    async fn reviewer_of(&self, account: ServiceAccount) -> Arc<Reviewer> {
        let named = RuleAccount { namespace: Some(account.namespace.clone()), name: account.name.clone() };
        let as_account = self.cluster.acting_as(Some(&named));
        match as_account.check_impersonation().await {
            Ok(()) => Reviewer::new(as_account, None),
            Err(_) => Reviewer::new(self.cluster.clone(), Some(account)),
        }
    }

    /// Returns the rule's errors. Fails if the cluster cannot be asked.
    async fn check(&mut self, rule: &Rule) -> anyhow::Result<Vec<String>> {
        let mut kinds = Kinds::new();
        let mut errors = Vec::new();
        for name in rbac::kinds_of(rule) {
            match self.cluster.resolve(name.api_version, name.kind).await {
                Ok(resource) => {
                    kinds.insert(name, resource);
                }
                Err(KindError::Api(error)) if error.code().is_none_or(|code| code == 401) => anyhow::bail!(error),
                Err(error) => errors.push(error.to_string()),
            }
        }
        if let Err(error) = rbac::check_scopes(rule, &kinds) {
            errors.push(error.to_string());
            return Ok(errors);
        }
        let account = rule.account.as_ref().map(|account| account.resolve(&self.namespace));
        let required =
            rbac::required_by(rule, &kinds, account.as_ref().map_or(&self.namespace, |account| &account.namespace));
        let reviewer = match account {
            Some(account) => self.reviewer_of(account).await,
            None => self.reviewer.clone(),
        };
        let missing = reviewer.missing(&required, self.began, self.began).await.map_err(|error| {
            anyhow::anyhow!("cannot review permissions: {error}; use credentials that may, or check with --offline")
        })?;
        if !missing.is_empty() {
            let subject = reviewer.subject(self.began).await;
            let MissingPermissions { message, manifest, .. } =
                MissingPermissions::new(&rule.name, subject.as_ref(), &required, &missing);
            errors.push(message);
            self.manifests += &manifest.unwrap_or_default();
        }
        Ok(errors)
    }
}
