//! `kreflex check`: loads every rule, and asks the cluster about its kinds and permissions.

use std::path::PathBuf;
use std::time::Duration;

use super::args::loading::CacheOption;
use super::args::{dns_label, loading};
use super::{CommandResult, Exit};
use crate::authoring::cluster_check::ClusterChecker;
use crate::k8s::{Cluster, Connection};
use crate::model::names::{Instance, ServiceAccount};
use crate::rule::Readable;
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
    let mut checker = if args.offline {
        None
    } else {
        let cluster = Cluster::connect(args.connection, REQUEST_TIMEOUT).await;
        let cluster = cluster.map_err(|error| anyhow::anyhow!("{error:#}, or check with --offline"))?;
        Some(ClusterChecker::new(cluster, args.service_account))
    };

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
