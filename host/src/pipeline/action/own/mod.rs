//! The `own` action: keeps a set of objects as a trigger wants them, and prunes those that it no longer lists.
//!
//! An object is ours only if an inventory says so. Its name is saved there before it is created, and its
//! UID afterwards, so neither a crash nor a copied label can make someone else's object look like ours.

mod apply;
mod compare;
mod drift;
mod inventory;
mod managed_fields;
mod prune;

use std::collections::HashSet;
use std::time::Instant;

use self::compare::PendingApply;
use self::inventory::{Child, Inventories};
pub use self::prune::Pruning;
use super::ListedChild;
use crate::k8s::{ApiError, Writer};
use crate::model::contract::Own;
use crate::model::failure::{Failure, FailureKind};
use crate::model::object::FieldPath;
use crate::pipeline::context::EventContext;
use crate::pipeline::history::{ActionRecord, ActionResult, Recorder};
use crate::pipeline::services::Services;
use crate::pipeline::tracked_reads::TrackedReads;
use crate::rule::{AccessRequest, Allow, Trigger, TriggerId, Verb};
use crate::util::text;

/// The namespaces and names of objects.
pub type Names = HashSet<(String, String)>;

type FailedChild = (Child, Failure);

/// One `own` action of an outcome.
pub struct OwnSet<'a> {
    pub trigger: &'a TriggerId,
    pub inventory: String,
    pub action: &'a Own,
    pub children: &'a [ListedChild],
}

/// Acts on the objects that one rule owns for one parent.
pub struct Owner<'a> {
    pub services: &'a Services,
    pub context: &'a EventContext,
    pub reads: &'a TrackedReads,
    pub recorder: &'a Recorder<'a>,
    pub parent: &'a str,
}

impl Owner<'_> {
    /// Applies the objects of one set, and returns those that have failed. A failure does not stop the others.
    pub async fn apply_set(&self, set: &OwnSet<'_>) -> Result<Vec<FailedChild>, Failure> {
        let OwnSet { trigger, inventory: id, action, children } = set;
        let inventories = self.inventories();
        let is_other_trigger =
            |other: &TriggerId| other != *trigger && self.context.rule.trigger(other).is_some_and(Trigger::may_own);
        let before = inventories.load_and_take_over(id, &ids_of(children), trigger, is_other_trigger)?;
        let mut failed: Vec<FailedChild> = Vec::new();

        // First, find what must be applied.
        let mut compared = Vec::new();
        for listed in *children {
            let child = Child::new(&listed.target);
            match self.compare(listed, before.get(&child.id()), action).await {
                Ok(pending) => compared.extend(pending),
                Err(failure) => {
                    self.record("own", &child, Instant::now(), Err(&failure), &[]);
                    failed.push((child, failure));
                }
            }
        }

        // Second, save the names. Nothing waits until they are staged, so two parents cannot adopt one object.
        let mut inventory = before.clone();
        let mut pending = Vec::new();
        for mut apply in compared {
            apply.child.trigger = Some((*trigger).clone());
            if apply.is_adoption
                && let Err(failure) = self.take_from_owners(&apply.child)
            {
                self.record("own", &apply.child, Instant::now(), Err(&failure), &[]);
                failed.push((apply.child, failure));
                continue;
            }
            inventory.insert(apply.child.id(), apply.child.clone());
            pending.push(apply);
        }
        if inventory != before {
            self.services.store.wait_until_saved(inventories.save(id, &inventory)?).await;
        }

        // Last, apply. Namespaces go first, since other children may be in them.
        pending.sort_by_key(|apply| apply.child.resource.qualified_plural() != "namespaces");
        for PendingApply { child, listed, is_adoption, paths } in pending {
            let started = Instant::now();
            let applied = self.apply(&child, &listed.manifest(action), action).await;
            let result =
                applied.as_ref().map(|child| child.as_ref().map_or(ActionResult::Skipped, |_| ActionResult::Done));
            self.record("own", &child, started, result, &paths);
            if let Ok(Some(applied)) = applied {
                inventory.insert(child.id(), applied);
                continue;
            }
            // An object that we surely have neither created nor adopted must not stay in the inventory.
            let is_in_doubt = applied.as_ref().is_err_and(|failure| failure.in_doubt);
            if (child.uid.is_none() || is_adoption) && !is_in_doubt {
                match before.get(&child.id()) {
                    Some(old) => inventory.insert(child.id(), old.clone()),
                    None => inventory.remove(&child.id()),
                };
            }
            failed.extend(applied.err().map(|failure| (child, failure)));
        }

        inventories.save(id, &inventory)?;
        Ok(failed)
    }

    /// Makes one failure of all that went wrong in applying and in pruning.
    pub fn report(failed: Vec<FailedChild>, prune_failures: Vec<Failure>) -> Result<(), Failure> {
        combine(failed.into_iter().map(|(child, failure)| failure.at(child.target())).chain(prune_failures).collect())
    }

    fn record(
        &self,
        action: &str,
        child: &Child,
        started: Instant,
        result: Result<ActionResult, &Failure>,
        paths: &[FieldPath],
    ) {
        let record = ActionRecord::new(action, (&child.target()).into(), started, result);
        self.recorder.add(&self.context.event, record.with_paths(paths));
    }

    fn inventories(&self) -> Inventories<'_> {
        Inventories::new(&self.services.store, &self.context.rule.name, self.parent)
    }

    fn writer(&self) -> Writer<'_> {
        Writer::new(&self.services.cluster, &self.context.rule.name)
    }

    async fn check_allowed(&self, child: &Child) -> Result<&Allow, Failure> {
        let namespace = child.namespace.as_deref();
        let access = AccessRequest {
            verb: Verb::Own,
            resource: &child.resource,
            namespace,
            name: Some(&child.name),
            subresource: None,
        };
        Ok(self.context.check_allowed(access).await?[0])
    }

    /// If the creation was never confirmed, the object of that name is ours only if we are among its field managers.
    async fn uid_of(&self, child: &Child) -> Result<Option<String>, ApiError> {
        if child.uid.is_some() {
            return Ok(child.uid.clone());
        }
        let metadata = self.services.cluster.list_metadata(&child.target()).await?;
        let is_ours = self.writer().has_written(&metadata).unwrap_or(child.bare);
        Ok(metadata["uid"].as_str().filter(|_| is_ours).map(str::to_owned))
    }
}

fn ids_of(children: &[ListedChild]) -> HashSet<String> {
    children.iter().map(|listed| Child::new(&listed.target).id()).collect()
}

/// Makes one failure of several. It is retried if any of them would be.
fn combine(mut failures: Vec<Failure>) -> Result<(), Failure> {
    if failures.is_empty() {
        return Ok(());
    }
    // A 403 may mean a wait for a permission, which must not keep the other failures from being retried.
    failures.sort_by_key(|failure| (failure.kind != FailureKind::Unavailable, failure.forbidden_in.is_some()));
    let mut first = failures.remove(0);
    if !failures.is_empty() {
        first.message += &format!(" (and {} failed too)", text::count(failures.len(), "other object"));
    }
    Err(first)
}
