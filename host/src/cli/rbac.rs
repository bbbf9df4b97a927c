//! `kreflex rbac`: prints the roles and bindings that a directory of rules needs.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;

use super::Exit;
use super::args::lookup::KindLookup;
use crate::cli::CommandResult;
use crate::k8s::{Connection, check_segment};
use crate::model::names::Instance;
use crate::rule;
use crate::rule::rbac::{Kinds, Permissions, ServiceAccount, Subject};
use crate::rule::{RuleDirectory, rbac};
use crate::util::output::print;
use crate::util::text::one_line;

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules and plugins
    dir: PathBuf,
    /// The service account that the host runs as
    #[arg(long, env = "KREFLEX_SERVICE_ACCOUNT", value_name = "NS:NAME")]
    service_account: ServiceAccount,
    /// Add what `run --configmaps` needs in the service account's namespace
    #[arg(long)]
    configmaps: bool,
    /// Add the Leases there that replicas on NATS need
    #[arg(long)]
    leases: bool,
    /// Cover only the rules that a host with this id takes [default: every rule]
    #[arg(long, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
    /// The name of the roles and bindings [default: kreflex:NS:NAME]
    #[arg(long, value_parser = role_name)]
    name: Option<String>,
    /// Never ask a cluster about kinds that are not built in
    #[arg(long, env = "KREFLEX_OFFLINE", value_parser = BoolishValueParser::new())]
    offline: bool,
    #[command(flatten)]
    connection: Connection,
}

fn role_name(text: &str) -> Result<String, String> {
    check_segment("name for a role", text).map(|()| text.to_owned())
}

pub async fn run(args: Args) -> CommandResult {
    let scan = rule::scan_for(args.instance_id.as_ref(), &mut RuleDirectory::open(&args.dir)?);
    let mut required = Permissions::new();
    if args.configmaps {
        required.extend(rbac::for_config_maps(&args.service_account.namespace));
    } else {
        scan.require_rules(&args.dir)?;
    }
    if args.leases {
        required.extend(rbac::for_leases(&args.service_account.namespace));
    }
    // Applying roles that leave out an invalid rule would revoke that rule's permissions.
    if let Some(error) = scan.errors.first() {
        anyhow::bail!("{error}");
    }
    for warning in &scan.warnings {
        tracing::warn!("{warning}");
    }

    let mut notes = Vec::new();
    let mut lookup = KindLookup::new((!args.offline).then_some(args.connection));
    for rule in &scan.rules {
        let location = || format!("{}: rule `{}`", rule.file.display(), rule.name);
        let mut kinds = Kinds::new();
        for name in rbac::kinds_of(rule) {
            let found = lookup.find(name.api_version, name.kind).await;
            kinds.insert(name, found.with_context(location)?);
        }
        rbac::check_scopes(rule, &kinds).with_context(location)?;
        required.extend(rbac::required_by(rule, &kinds, &args.service_account.namespace));
        notes.extend(rbac::unexpressed_exclusions(rule, &kinds));
    }
    for note in notes {
        // Nobody reads a comment that is piped to kubectl.
        if !std::io::stdout().is_terminal() {
            tracing::warn!("{note}");
        }
        print(format_args!("# {}", one_line(&note)));
    }
    let subject = Subject::Account(args.service_account);
    let name = args.name.unwrap_or_else(|| subject.role_name());
    if required.is_empty() {
        tracing::info!("these rules need no permissions");
    } else {
        print(rbac::manifest(&rbac::minimize(&required), &subject, &name)?.trim_end());
    }
    Ok(Exit::Success)
}
