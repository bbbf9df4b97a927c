//! The `create` action, and how a repeated one tells its own object from somebody else's.
//!
//! A generated name is derived from the step's key, so an object that has it is ours. For a fixed name, the host first
//! sees that the name is free, and saves that as the step's *claim*. After a try with no response, the object is ours
//! if the claim stands and, where the host may read the object, we are among its field managers.

use serde_json::Value;

use super::{Done, KubernetesActions};
use crate::k8s::{ApiError, ObjectRef, Writer};
use crate::model::contract::{Create, IfExists};
use crate::model::failure::Failure;
use crate::store::keys;
use crate::util::digest;

/// The values of a claim. Another step of the same rule has the same field manager, so it marks the claims that it beats.
const STANDING: &str = "true";
const BEATEN: &str = "false";

enum Name {
    Free,
    /// With the object's metadata, if the host may read that.
    Taken(Option<Value>),
    Unknown,
}

impl KubernetesActions<'_> {
    /// Adds to `obsolete` the keys to delete when the step's end is saved.
    pub async fn create(
        &self,
        target: &ObjectRef,
        action: &Create,
        has_generated_name: bool,
        step_key: &str,
        obsolete: &mut Vec<String>,
    ) -> Result<Done, Failure> {
        if !has_generated_name && action.if_exists == IfExists::Fail {
            let claim = self.claims_on(target) + step_key;
            let result = self.create_claimed(target, action, &claim).await;
            if !result.as_ref().is_err_and(|failure| failure.in_doubt || self.in_doubt) {
                obsolete.push(claim);
            }
            return result;
        }
        match self.writer.create(target, &action.object).await {
            Err(error) if error.already_exists() && has_generated_name => Ok(Done::default()),
            Err(error) if error.already_exists() => Ok(self.skip(target, "it exists already and `ifExists` is `skip`")),
            response => self.finish_creation(target, response).await,
        }
    }

    async fn create_claimed(&self, target: &ObjectRef, action: &Create, claim: &str) -> Result<Done, Failure> {
        let store = &self.services.store;
        let unsent = |error: ApiError| Failure { in_doubt: false, ..error.into() };
        let earlier_claim = store.get(claim)?.filter(|_| self.in_doubt);
        if earlier_claim.is_none() {
            match self.look_at_name(target, action).await.map_err(unsent)? {
                Name::Free => store.wait_until_saved(store.write(|batch| batch.put(claim.to_owned(), STANDING))).await,
                // A try that is older than claims, or than the trigger's identity, has none.
                Name::Taken(Some(metadata)) if self.in_doubt && self.writer.has_written(&metadata) != Some(false) => {
                    return Ok(Done { written: None, own_object: self.remade(target, &metadata) });
                }
                Name::Taken(_) => return Err(already_exists(target)),
                Name::Unknown => {}
            }
        }

        let done = match self.writer.create(target, &action.object).await {
            Err(error) if error.already_exists() => {
                if earlier_claim.is_none_or(|claim| claim != STANDING) {
                    return Err(already_exists(target));
                }
                let metadata = self.read_metadata(target).await?;
                if metadata.as_ref().is_some_and(Value::is_null) {
                    return Err(Failure::unavailable("an object of this name was deleted just now"));
                }
                let metadata = metadata.unwrap_or_default();
                if self.writer.has_written(&metadata) == Some(false) {
                    return Err(already_exists(target));
                }
                Done { written: None, own_object: self.remade(target, &metadata) }
            }
            response => self.finish_creation(target, response).await?,
        };
        let prefix = self.claims_on(target);
        store.for_each_record(&prefix, false, |step, _| {
            let other = format!("{prefix}{step}");
            if other != claim {
                store.write(|batch| batch.put(other, BEATEN));
            }
            Ok(())
        })?;
        Ok(done)
    }

    /// Returns the prefix of the rule's claims on a name.
    fn claims_on(&self, target: &ObjectRef) -> String {
        let namespace = target.namespace.as_deref().unwrap_or_default();
        let name = digest::id(&[&target.resource.qualified_plural(), namespace, &target.name]);
        keys::rule_meta(&self.entry.event.rule, &format!("claim/{name}/"))
    }

    /// A host that may only create the kind asks with a dry run.
    async fn look_at_name(&self, target: &ObjectRef, action: &Create) -> Result<Name, ApiError> {
        match self.read_metadata(target).await? {
            Some(Value::Null) => return Ok(Name::Free),
            Some(metadata) => return Ok(Name::Taken(Some(metadata))),
            None => {}
        }
        let writer = Writer::new(&self.services.cluster, &self.entry.event.rule).dry_run();
        match writer.create(target, &action.object).await {
            Ok(_) => Ok(Name::Free),
            Err(error) if error.already_exists() => Ok(Name::Taken(None)),
            // The real request is refused too, unless an admission webhook objects to dry runs.
            Err(error) if error.code() == Some(400) || error.namespace_terminating() || error.namespace_missing() => {
                Ok(Name::Unknown)
            }
            Err(error) => Err(error),
        }
    }

    /// Returns null if there is no such object, and `None` if the host may not read it.
    async fn read_metadata(&self, target: &ObjectRef) -> Result<Option<Value>, ApiError> {
        let cluster = &self.services.cluster;
        let may = |verb| self.services.reviewer.recently_allowed(verb, &target.resource, target.namespace.as_deref());
        let read = if may("get").await? {
            cluster.get_metadata(target).await
        } else if may("list").await? {
            cluster.list_metadata(target).await
        } else {
            return Ok(None);
        };
        match read {
            Err(error) if error.code() == Some(403) => Ok(None),
            read => read.map(Some),
        }
    }
}

fn already_exists(ObjectRef { resource, name, .. }: &ObjectRef) -> Failure {
    let plural = resource.qualified_plural();
    Failure::invalid(format!("{plural} \"{name}\" already exists; use `ifExists: skip` or `apply` if that is fine"))
        .with_summary("it exists already")
}
