//! Deletes the children that are no longer wanted.

use std::collections::HashSet;
use std::time::Instant;

use super::inventory::{Child, Inventory};
use super::{FailedChild, Names, OwnSet, Owner, combine, ids_of};
use crate::k8s::{ApiError, KindError};
use crate::model::contract::Propagation;
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::pipeline::action::Written;
use crate::pipeline::history::ActionResult;
use crate::store::StoreError;

#[derive(Clone, Copy, PartialEq)]
pub enum Pruning {
    Now,
    /// Only marks the children, for [`Owner::prune_unlisted`].
    Later,
}

impl Owner<'_> {
    /// Prunes every object of every inventory, once the parent is gone. Returns whether none is left.
    pub async fn prune_all(&self) -> Result<bool, Failure> {
        self.prune_everywhere(|_| true).await?;
        Ok(self.inventories().load_all()?.is_empty())
    }

    pub async fn prune_unlisted(&self) -> Result<(), Failure> {
        self.prune_everywhere(|child| child.is_unlisted).await
    }

    pub fn has_unlisted(&self) -> Result<bool, StoreError> {
        Ok(self.inventories().load_all()?.values().flat_map(Inventory::values).any(|child| child.is_unlisted))
    }

    async fn prune_everywhere(&self, is_obsolete: fn(&Child) -> bool) -> Result<(), Failure> {
        let mut failures = Vec::new();
        for (id, mut inventory) in self.inventories().load_all()? {
            self.prune_each(&id, &mut inventory, is_obsolete, &mut failures).await?;
        }
        combine(failures)
    }

    /// Prunes from an outcome's sets what none of them lists. An object stays if what may be its replacement has
    /// `failed`. Returns the names that the sets have lost, and the failures.
    pub async fn prune_sets(
        &self,
        sets: &[OwnSet<'_>],
        failed: &[FailedChild],
        pruning: Pruning,
    ) -> Result<(Names, Vec<Failure>), Failure> {
        let listed: HashSet<_> = sets.iter().flat_map(|set| ids_of(set.children)).collect();
        let has_failures: HashSet<_> = failed.iter().map(|(child, _)| child.collection()).collect();
        let is_obsolete = |child: &Child| !listed.contains(&child.id()) && !has_failures.contains(&child.collection());
        let name_of = |child: &Child| (child.namespace.clone().unwrap_or_default(), child.name.clone());

        let mut inventories = self.inventories().load_all()?;
        inventories.retain(|id, _| sets.iter().any(|set| set.inventory == *id));
        let mut lost = Names::new();
        let mut failures = Vec::new();
        for (id, inventory) in &mut inventories {
            lost.extend(inventory.values().filter(|child| is_obsolete(child)).map(name_of));
            if pruning == Pruning::Now {
                self.prune_each(id, inventory, is_obsolete, &mut failures).await?;
            } else if inventory.values().any(is_obsolete) {
                inventory.values_mut().for_each(|child| child.is_unlisted |= is_obsolete(child));
                self.inventories().save(id, inventory)?;
            }
        }
        // An object of another kind may have the same name, and is still a dependency.
        for child in inventories.values().flat_map(Inventory::values).filter(|child| !child.is_unlisted) {
            lost.remove(&name_of(child));
        }
        Ok((lost, failures))
    }

    /// Prunes one inventory, and saves it.
    async fn prune_each(
        &self,
        id: &str,
        inventory: &mut Inventory,
        is_obsolete: impl Fn(&Child) -> bool,
        failures: &mut Vec<Failure>,
    ) -> Result<(), StoreError> {
        let obsolete: Vec<_> = inventory.values().filter(|child| is_obsolete(child)).cloned().collect();
        if obsolete.is_empty() {
            return Ok(());
        }
        // The last inventory to drop a child deletes it.
        let elsewhere = self.inventories().children_outside(id)?;
        for child in obsolete {
            let started = Instant::now();
            let result = if elsewhere.contains(&child.id()) { Ok(true) } else { self.prune(&child).await };
            let result = match result {
                Err(failure) if self.is_for_deleted_namespace(&failure).await => Ok(true),
                result => result,
            };
            match result {
                Ok(true) => {
                    inventory.remove(&child.id());
                }
                Ok(false) => {}
                Err(failure) => {
                    self.record("prune", &child, started, Err(&failure), &[]);
                    failures.push(failure.at(format_args!("pruning {}", child.target())));
                }
            }
        }
        self.inventories().save(id, inventory)?;
        Ok(())
    }

    /// Returns whether the child is gone. That stays unknown while its kind may or may not have been deleted.
    async fn prune(&self, child: &Child) -> Result<bool, Failure> {
        let cluster = &self.services.cluster;
        let mut is_first_try = true;
        loop {
            let resource = match cluster.served_version(&child.resource).await {
                // A kind cannot change its scope, so this is a new CRD and the old one's objects went with that.
                Ok(Some(resource)) if resource.namespaced == child.resource.namespaced => resource,
                Ok(_) => return Ok(true),
                Err(KindError::Unserved { has_definition: false, .. }) => return Ok(false),
                Err(error) => return Err(error.into()),
            };
            let child = Child { resource, ..child.clone() };
            self.check_allowed(&child).await?;
            let started = Instant::now();
            match self.delete(&child).await {
                // The 404 has emptied the discovery cache, which was out of date.
                Err(error) if error.kind_missing() && is_first_try => is_first_try = false,
                Err(error) if error.object_missing() || error.code() == Some(409) => return Ok(true),
                Err(error) => return Err(error.into()),
                Ok(false) => return Ok(true),
                Ok(true) => {
                    let event = &self.context.event;
                    log_event!(info, event, "{}: prune {}", event.type_, child.target());
                    self.record("prune", &child, started, Ok(ActionResult::Done), &[]);
                    self.services.record_write(event, &Written::deleted(&child.target()))?;
                    return Ok(true);
                }
            }
        }
    }

    /// Returns `false` if no object of the child's name is ours.
    async fn delete(&self, child: &Child) -> Result<bool, ApiError> {
        let Some(uid) = self.uid_of(child).await? else { return Ok(false) };
        self.services.store.verify_writer().await;
        self.writer().delete(&child.target(), Some(&uid), Propagation::Background).await?;
        Ok(true)
    }
}
