//! Checks the kinds and permissions of rules against a cluster.

use std::sync::Arc;
use std::time::Instant;

use crate::k8s::{Cluster, KindError};
use crate::model::names::{RuleAccount, ServiceAccount};
use crate::rule::rbac::{Kinds, MissingPermissions, Reviewer};
use crate::rule::{Rule, rbac};

pub struct ClusterChecker {
    cluster: Arc<Cluster>,
    /// The host's own.
    namespace: String,
    reviewer: Arc<Reviewer>,
    /// Access reviews since this time are reused for later rules.
    began: Instant,
    /// Roles and bindings that grant what the rules checked so far lack.
    pub manifests: String,
}

impl ClusterChecker {
    pub fn new(cluster: Arc<Cluster>, account: Option<ServiceAccount>) -> Self {
        let namespace = account.as_ref().map_or(cluster.default_namespace(), |account| &account.namespace).to_owned();
        let reviewer = Reviewer::new(cluster.clone(), account);
        Self { cluster, namespace, reviewer, began: Instant::now(), manifests: String::new() }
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
    pub async fn check(&mut self, rule: &Rule) -> anyhow::Result<Vec<String>> {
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
