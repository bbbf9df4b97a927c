//! `kreflex rbac`: prints the roles and bindings that a directory of rules needs.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;

use super::Exit;
use super::args::lookup::KindLookup;
use super::args::{dns_label, loading};
use crate::cli::CommandResult;
use crate::k8s::{Connection, check_segment};
use crate::model::names::{Instance, RuleAccount, ServiceAccount};
use crate::rule::rbac::{Kinds, Permissions, Subject};
use crate::rule::{Scan, rbac};
use crate::util::output::print;
use crate::util::text::one_line;

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules and plugins
    #[arg(required_unless_present = "custom_resources")]
    dir: Option<PathBuf>,
    /// The service account that the host runs as
    #[arg(long, env = "KREFLEX_SERVICE_ACCOUNT", value_name = "NS:NAME", required_unless_present = "tenant")]
    service_account: Option<ServiceAccount>,
    /// Print the accounts and roles that the rules need as Rule objects in this namespace, and nothing for the host
    #[arg(long, value_name = "NS", value_parser = dns_label, conflicts_with_all = ["configmaps", "leases", "custom_resources"])]
    tenant: Option<String>,
    /// Add what `run --custom-resources` needs, with `impersonate` for the accounts named kreflex-rules
    #[arg(long)]
    custom_resources: bool,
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
    let scan = match &args.dir {
        Some(dir) => loading::scan_for(args.instance_id.as_ref(), args.tenant.as_deref(), dir)?,
        None => Scan::default(),
    };
    if let Some(dir) = args.dir.as_ref().filter(|_| !args.configmaps && !args.custom_resources) {
        scan.require_rules(dir)?;
    }
    let host = args.service_account.filter(|_| args.tenant.is_none());
    let host_namespace = host.as_ref().map_or("", |host| &host.namespace);
    let mut of_host = Permissions::new();
    if args.configmaps {
        of_host.extend(rbac::for_config_maps(host_namespace));
    }
    if args.leases {
        of_host.extend(rbac::for_leases(host_namespace));
    }
    if args.custom_resources {
        of_host.extend(&rbac::for_custom_resources() | &rbac::for_impersonation(RuleAccount::DEFAULT_NAME, None));
    }
    let mut of_accounts = BTreeMap::<ServiceAccount, Permissions>::new();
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
        let account = rule.account.as_ref().map(|account| account.resolve(host_namespace));
        let namespace = account.as_ref().map_or(host_namespace, |account| &account.namespace);
        let required = &rbac::required_by(rule, &kinds, namespace) | &rbac::for_plugin_watches(rule, namespace);
        match account {
            Some(account) => {
                of_host.extend(rbac::for_impersonation(&account.name, Some(&account.namespace)));
                of_accounts.entry(account).or_default().extend(required);
            }
            None => of_host.extend(required),
        }
        notes.extend(rbac::unexpressed_exclusions(rule, &kinds));
    }
    for note in notes {
        // Nobody reads a comment that is piped to kubectl.
        if !std::io::stdout().is_terminal() {
            tracing::warn!("{note}");
        }
        print(format_args!("# {}", one_line(&note)));
    }
    let mut manifests = String::new();
    let has_one_subject = host.is_none() && of_accounts.len() == 1;
    if let Some(host) = host {
        manifests += &roles_of(host, &of_host, args.name.as_deref())?;
    }
    for (account, required) in of_accounts {
        manifests += &rbac::account_manifest(&account)?;
        manifests += &roles_of(account, &required, args.name.as_deref().filter(|_| has_one_subject))?;
    }
    if manifests.is_empty() {
        tracing::info!("these rules need no permissions");
    } else {
        print(manifests.trim_end());
    }
    Ok(Exit::Success)
}

fn roles_of(account: ServiceAccount, required: &Permissions, name: Option<&str>) -> anyhow::Result<String> {
    let subject = Subject::Account(account);
    rbac::manifest(&rbac::minimize(required), &subject, name.unwrap_or(&subject.role_name()))
}
