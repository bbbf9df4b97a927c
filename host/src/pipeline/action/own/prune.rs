//! Deletes the children that are no longer wanted.

use super::inventory::{Child, Inventory};
use super::{Names, Owner, combine, ids_of};
use crate::k8s::{ApiError, KindError};
use crate::model::contract::Propagation;
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::pipeline::action::{ListedChild, Written};

impl Owner<'_> {
    /// Prunes every object of every inventory, once the parent is gone. Returns whether none is left.
    pub async fn prune_all(&self) -> Result<bool, Failure> {
        let mut failures = Vec::new();
        for id in self.inventories().load_all()?.keys() {
            failures.extend(self.prune_unlisted(id, &[]).await.err());
        }
        combine(failures)?;
        Ok(self.inventories().load_all()?.is_empty())
    }

    /// Prunes as [`Self::sync`] does, and applies nothing.
    pub async fn prune_unlisted(&self, id: &str, children: &[ListedChild]) -> Result<Names, Failure> {
        let listed = ids_of(children);
        let mut inventory = self.inventories().load_and_take_over(id, &listed)?;
        let mut failures = Vec::new();
        let pruned = self.prune_each(|child| !listed.contains(&child.id()), &mut inventory, &mut failures).await;
        self.inventories().save(id, &inventory)?;
        combine(failures)?;
        Ok(pruned)
    }

    /// Returns the namespaces and names that the inventory no longer has.
    pub(super) async fn prune_each(
        &self,
        is_obsolete: impl Fn(&Child) -> bool,
        inventory: &mut Inventory,
        failures: &mut Vec<Failure>,
    ) -> Names {
        let name_of = |child: &Child| (child.namespace.clone().unwrap_or_default(), child.name.clone());
        let obsolete: Vec<_> = inventory.values().filter(|child| is_obsolete(child)).cloned().collect();
        let mut pruned = Names::new();
        for child in obsolete {
            let result = match self.prune(&child).await {
                Err(failure) if self.is_for_deleted_namespace(&failure).await => Ok(true),
                result => result,
            };
            match result {
                Ok(true) => {
                    inventory.remove(&child.id());
                    pruned.insert(name_of(&child));
                }
                Ok(false) => {}
                Err(failure) => failures.push(failure.at(format_args!("pruning {}", child.target()))),
            }
        }
        // An object of another kind may have the same name, and is still a dependency.
        for child in inventory.values() {
            pruned.remove(&name_of(child));
        }
        pruned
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
            match self.delete(&child).await {
                // The 404 has emptied the discovery cache, which was out of date.
                Err(error) if error.kind_missing() && is_first_try => is_first_try = false,
                Err(error) if error.object_missing() || error.code() == Some(409) => return Ok(true),
                Err(error) => return Err(error.into()),
                Ok(false) => return Ok(true),
                Ok(true) => {
                    let event = &self.context.event;
                    log_event!(info, event, "{}: prune {}", event.type_, child.target());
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
