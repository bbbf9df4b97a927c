//! Tenants: the namespaces that have Rule objects.
//!
//! The API server decides what a tenant may do in the cluster, since its rules impersonate their service accounts. This
//! module covers the rest: the host's own files and variables, the network, and the host's resources.

mod object;
mod policy;

use std::sync::Arc;

use parking_lot::RwLock;

pub use self::object::{document_of, file_of, read_object};
pub use self::policy::{Ceilings, TenantPolicies, TenantPolicy};
use super::setting::Setting;
use super::{Endpoint, ErrorCode, Globs, Rule, RuleError, SourceKind, parse_url};
use crate::plugin::oci::Reference;
use crate::util::memory::{self, Account};
use crate::util::units::{Period, Size};
use crate::util::url_path;

/// Each costs the host a connection, even if the rule may not use it.
const MAX_WATCHES_PER_RULE: usize = 256;

pub struct Tenant {
    pub namespace: String,
    /// `None` where the policy is not known, as on an author's machine. It then refuses nothing.
    policy: RwLock<Option<Arc<TenantPolicy>>>,
    /// The tenant's rules share one, so that many rules get no more memory than one.
    pub(super) memory: Account,
}

impl Tenant {
    pub fn new(namespace: &str, policy: Option<TenantPolicy>) -> Arc<Self> {
        let policy = RwLock::new(policy.map(Arc::new));
        Arc::new(Self { namespace: namespace.to_owned(), policy, memory: memory::new_account() })
    }

    pub fn policy(&self) -> Option<Arc<TenantPolicy>> {
        self.policy.read().clone()
    }

    /// The rules that are running are held to it too.
    pub fn set_policy(&self, policy: TenantPolicy) {
        *self.policy.write() = Some(Arc::new(policy));
    }

    /// Refuses what no Rule object may have, and puts the rule's webhooks under its own name.
    pub(super) fn confine(&self, rule: &mut Rule) -> Result<(), RuleError> {
        for source in &mut rule.sources {
            let SourceKind::Webhook(webhook) = &mut source.kind else { continue };
            check_not_local("secret", &webhook.secret).map_err(|error| error.at_word("webhook"))?;
            if url_path::has_parent_segment(&webhook.path) {
                return Err(RuleError::is_not(&webhook.path, "a webhook path").with_hint("leave out the `..`"));
            }
            webhook.path = format!("/{}{}", rule.name, webhook.path);
        }
        let count = |namespaces: &Globs| namespaces.exact().map_or(1, |names| names.len());
        let of_sources = rule.watches().map(|watch| count(&watch.namespaces));
        if of_sources.chain(rule.allow.iter().map(|entry| count(&entry.namespaces))).sum::<usize>()
            > MAX_WATCHES_PER_RULE
        {
            let message = format!("its watches and `allow` may list {MAX_WATCHES_PER_RULE} namespaces in all");
            return Err(RuleError::new(ErrorCode::Policy, message).with_hint("use a wildcard"));
        }
        for (name, endpoint) in &rule.endpoints {
            check_endpoint(endpoint).map_err(|error| error.context(format!("endpoint `{name}`")))?;
        }
        self.check_policy(rule)
    }

    /// Checks a rule against the policy as it is now. An address in a Secret is checked only when it is called.
    pub fn check_policy(&self, rule: &Rule) -> Result<(), RuleError> {
        let Some(policy) = self.policy() else { return Ok(()) };
        let max = policy.max;
        check_ceiling("timeout", Period(rule.limits.timeout), max.timeout, |period| period.0)?;
        check_ceiling("memory", Size(rule.limits.memory as u64), max.memory, |size| size.0)?;
        check_ceiling("concurrency", rule.delivery.concurrency, max.concurrency, |count| *count)?;
        for reference in rule.plugins().filter_map(|used| used.path.parse::<Reference>().ok()) {
            policy.check_registry(&reference)?;
        }
        for (name, endpoint) in &rule.endpoints {
            check_addresses(endpoint, &policy)
                .map_err(|error| error.context(format!("endpoint `{name}`")).at_word(name))?;
        }
        Ok(())
    }
}

fn check_endpoint(endpoint: &Endpoint) -> Result<(), RuleError> {
    if endpoint.ca_file.is_some() {
        let error = RuleError::in_field("caFile", "is a file of the host, which a Rule object cannot read");
        return Err(error.with_hint("use `tls.ca`"));
    }
    // A server that is listed may answer for others, which the header would select.
    if endpoint.has_header("host") {
        return Err(RuleError::in_field("headers", "of a Rule object cannot set Host").with_hint("remove it"));
    }
    endpoint.settings().into_iter().try_for_each(|(field, setting)| check_not_local(field, setting))
}

fn check_not_local(field: &str, setting: &Setting) -> Result<(), RuleError> {
    if setting.is_local() {
        let error = RuleError::in_field(field, "uses `env` or `file`, but a Rule object cannot read the host's");
        return Err(error.with_hint("use a `secretKeyRef`"));
    }
    Ok(())
}

fn check_addresses(endpoint: &Endpoint, policy: &TenantPolicy) -> Result<(), RuleError> {
    for (field, setting) in endpoint.settings().into_iter().filter(|(field, _)| ["url", "tokenUrl"].contains(field)) {
        if let Setting::Text(text) = setting {
            policy.check_address(field, &parse_url(field, text.trim())?)?;
        } else if !policy.has_endpoints() {
            return Err(policy::not_listed(format!("its `{field}`"), "endpoints"));
        }
    }
    Ok(())
}

fn check_ceiling<T: std::fmt::Display, N: Ord>(
    field: &str,
    value: T,
    ceiling: T,
    number: fn(&T) -> N,
) -> Result<(), RuleError> {
    if number(&value) <= number(&ceiling) {
        return Ok(());
    }
    let message = format!("`{field}` is {value}, and the tenant policy allows this namespace {ceiling}");
    Err(RuleError::new(ErrorCode::Policy, message).with_hint("lower it").at_word(field))
}
