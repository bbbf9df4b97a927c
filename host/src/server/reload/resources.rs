//! Adds the Rule objects to a scan, under the tenant policy. Only an object that has changed is parsed again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::plugin_config_maps::{Content, Followed, PluginConfigMaps};
use crate::model::names::Shard;
use crate::rule::tenant::{self, TenantPolicies, TenantPolicy};
use crate::rule::{
    Diagnostic, ErrorCode, ParsedRule, Resources, Revision, RuleDirectory, RuleError, RuleFiles, Scan, Tenant,
};
use crate::server::resources::{RuleObject, RuleObjects};

/// Stands for the Rule objects in the status while they cannot be listed. No rule can have this name.
const ALL_OBJECTS: &str = "(Rules)";

/// One serves all the scans of a process.
pub struct ResourceScanner {
    pub objects: Arc<RuleObjects>,
    policy_file: Option<PathBuf>,
    /// A dry run adds no finalizer, and so waits for none.
    is_dry_run: bool,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// The last good version.
    policies: TenantPolicies,
    tenants: HashMap<String, Arc<Tenant>>,
    parsed: HashMap<Arc<str>, Parsed>,
}

/// The result of parsing one object, with all that it depends on.
struct Parsed {
    document: Arc<Value>,
    policy: Option<Arc<TenantPolicy>>,
    config_maps: Vec<(Arc<Followed>, Content)>,
    result: Result<ParsedRule, Diagnostic>,
}

impl ResourceScanner {
    /// Fails if the policy is not valid, as there is no earlier version to go by.
    pub fn new(objects: Arc<RuleObjects>, policy_file: Option<PathBuf>, is_dry_run: bool) -> Result<Self, Diagnostic> {
        let policies =
            policy_file.as_ref().map(|file| read_policies(file, &mut RuleDirectory::default())).transpose()?;
        let cache = Cache { policies: policies.unwrap_or_default(), ..Cache::default() };
        Ok(Self { objects, policy_file, is_dry_run, cache: cache.into() })
    }

    /// The policy is read through `directory`, so that it is watched as the rule files are.
    pub(super) fn add_to(&self, scan: &mut Scan, directory: &mut RuleDirectory, config_maps: &PluginConfigMaps) {
        let mut cache = self.cache.lock();
        match self.policy_file.as_ref().map(|file| read_policies(file, directory)) {
            Some(Ok(policies)) => cache.set_policies(policies),
            Some(Err(error)) => {
                let message = format!("the last good tenant policy stays in force: {}", error.message).into();
                scan.errors.push(Diagnostic { message, ..error });
            }
            None => {}
        }
        if let Some(cause) = self.objects.error() {
            scan.errors.push(Diagnostic::in_file(Path::new(ALL_OBJECTS), RuleError::new(ErrorCode::Awaited, cause)));
        }
        let Some(mut objects) = self.objects.all() else { return scan.resources = Resources::Unlisted };
        objects.sort_by(|a, b| a.age.cmp(&b.age));

        let paths_of_files = scan.rules.iter().flat_map(|rule| rule.webhook_paths().map(str::to_owned)).collect();
        let mut revisions = BTreeMap::new();
        let mut counts = HashMap::<&str, usize>::new();
        for object in &objects {
            let tenant = cache.tenant(&object.namespace);
            let max = tenant.policy().unwrap_or_default().max;
            let count = counts.entry(&object.namespace).or_default();
            *count += usize::from(!object.is_terminating);
            let revision = Revision {
                uid: object.uid.clone(),
                generation: object.generation,
                is_terminating: object.is_terminating,
                has_finalizer: object.has_finalizer(),
                is_surplus: *count > max.rules,
                store_limit: max.store.0,
            };
            let result = if object.is_terminating {
                None
            } else if revision.is_surplus {
                let message = format!("the tenant policy's `rules` allows this namespace {}", max.rules);
                Some(Err(error_of(object, RuleError::new(ErrorCode::Policy, message).with_hint("delete another Rule"))))
            } else {
                Some(
                    cache
                        .parse(object, &tenant, config_maps)
                        .and_then(|rule| self.admit(object, rule, &paths_of_files)),
                )
            };
            match result {
                Some(Ok(rule)) => scan.rules.push(rule),
                Some(Err(error)) => scan.errors.push(error),
                None => {}
            }
            scan.shards.insert(object.rule.to_string(), object.shard.clone().unwrap_or_else(|_| Shard::default()));
            revisions.insert(object.rule.clone(), revision);
        }
        cache.parsed.retain(|rule, _| revisions.contains_key(rule));
        cache.tenants.retain(|_, tenant| Arc::strong_count(tenant) > 1);
        scan.resources = Resources::Listed(revisions);
    }

    /// Checks what depends on more than the rule's own text.
    fn admit(&self, object: &RuleObject, rule: ParsedRule, taken: &HashSet<String>) -> Result<ParsedRule, Diagnostic> {
        // Rules that share a path can hold up each other's calls.
        let error = if let Some(path) = rule.webhook_paths().find(|path| taken.contains(*path)) {
            RuleError::invalid(format!("the host uses the webhook path {path} itself")).with_hint("choose another")
        } else if let Err(cause) = &object.shard {
            RuleError::invalid(cause)
        } else if rule.finalizer && !object.has_finalizer() && !self.is_dry_run {
            RuleError::new(ErrorCode::InProgress, "the host is adding its finalizer to the Rule")
        } else {
            return Ok(rule);
        };
        Err(error_of(object, error))
    }
}

impl Cache {
    fn set_policies(&mut self, policies: TenantPolicies) {
        if self.policies == policies {
            return;
        }
        for tenant in self.tenants.values() {
            tenant.set_policy(policies.of(&tenant.namespace));
        }
        self.policies = policies;
        tracing::info!("tenant policy reloaded");
    }

    fn tenant(&mut self, namespace: &str) -> Arc<Tenant> {
        let new = || Tenant::new(namespace, Some(self.policies.of(namespace)));
        self.tenants.entry(namespace.to_owned()).or_insert_with(new).clone()
    }

    fn parse(
        &mut self,
        object: &RuleObject,
        tenant: &Arc<Tenant>,
        config_maps: &PluginConfigMaps,
    ) -> Result<ParsedRule, Diagnostic> {
        let document = object.document.as_ref().map_err(|cause| error_of(object, RuleError::invalid(cause)))?;
        let policy = tenant.policy();
        if let Some(parsed) = self.parsed.get(&object.rule)
            && Arc::ptr_eq(&parsed.document, document)
            && parsed.policy == policy
            && parsed.config_maps.iter().all(|(followed, content)| followed.has(content))
        {
            return parsed.result.clone();
        }
        let mut used = Vec::new();
        let result = tenant::read_object(Value::clone(document), tenant, |account, name| {
            let followed = config_maps.follow(account, name);
            let content = followed.content();
            used.push((followed, content.clone()));
            Some(content)
        });
        let parsed = Parsed { document: document.clone(), policy, config_maps: used, result: result.clone() };
        self.parsed.insert(object.rule.clone(), parsed);
        result
    }
}

fn read_policies(file: &Path, directory: &mut RuleDirectory) -> Result<TenantPolicies, Diagnostic> {
    let bytes = directory.read(file, TenantPolicies::MAX_BYTES).map_err(|error| {
        Diagnostic::in_file(file, RuleError::new(ErrorCode::UnreadableFile, format!("cannot read it: {error}")))
    })?;
    TenantPolicies::parse(file, &bytes)
}

fn error_of(object: &RuleObject, error: RuleError) -> Diagnostic {
    Diagnostic::in_file(&tenant::file_of(&object.rule), error).for_rule(&object.rule)
}
