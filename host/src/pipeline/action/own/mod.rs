//! The `own` action: keeps a set of objects as a trigger wants them, and prunes those that it no longer lists.
//!
//! An object is ours only if an inventory says so. Its name is saved there before it is created, and its
//! UID afterwards, so neither a crash nor a copied label can make someone else's object look like ours.

mod drift;
mod inventory;

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::inventory::inventory_id;
use self::inventory::{Child, Inventories, Inventory};
use super::Written;
use crate::k8s::{ApiError, ObjectRef, Selection, Writer};
use crate::model::contract::{Own, OwnMode, Propagation};
use crate::model::event::log_event;
use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::context::EventContext;
use crate::pipeline::services::Services;
use crate::pipeline::tracked_reads::TrackedReads;
use crate::rule::{AccessRequest, Allow, Verb};
use crate::util::text;

/// No object has this resource version, so an apply that names it can create an object but not change one.
const NO_RESOURCE_VERSION: &str = "1";

/// Acts on the objects that one rule owns for one parent.
pub struct Owner<'a> {
    pub services: &'a Services,
    pub context: &'a EventContext,
    pub reads: &'a TrackedReads,
    pub parent: &'a str,
}

/// An object that is missing or has drifted.
struct PendingApply<'a> {
    /// It has a UID if the object exists.
    child: Child,
    manifest: &'a Value,
}

#[derive(Deserialize)]
struct PartialObject {
    metadata: ObjectMeta,
}

impl Owner<'_> {
    /// Brings the objects of one inventory in line with `action`. A failure with one object does not stop the others.
    /// Returns the namespace and name of those that were pruned.
    pub async fn sync(
        &self,
        id: &str,
        action: &Own,
        targets: &[ObjectRef],
    ) -> Result<HashSet<(String, String)>, Failure> {
        let wanted: Vec<_> = targets
            .iter()
            .zip(&action.objects)
            .map(|(target, manifest)| (new_child(target, manifest), manifest))
            .collect();
        let listed: HashSet<_> = wanted.iter().map(|(child, _)| child.id()).collect();
        let inventories = self.inventories();
        let before = inventories.load_and_take_over(id, &listed)?;
        let mut inventory = before.clone();
        let mut failed: Vec<(Child, Failure)> = Vec::new();

        // First, find what must be applied, and save the names.
        let mut pending = Vec::new();
        for (child, manifest) in wanted {
            match self.compare(&child, before.get(&child.id()), manifest, action.mode).await {
                Ok(Some(apply)) => {
                    inventory.insert(child.id(), apply.child.clone());
                    pending.push(apply);
                }
                Ok(None) => {}
                Err(failure) => failed.push((child, failure)),
            }
        }
        if inventory != before {
            self.services.store.wait_until_saved(inventories.save(id, &inventory)).await;
        }

        // Second, apply.
        for PendingApply { child, manifest } in pending {
            match self.apply(&child, manifest).await {
                Ok(applied) => {
                    inventory.insert(child.id(), applied);
                }
                Err(failure) => {
                    // The name of an object that we surely have not created must not stay in the inventory.
                    if child.uid.is_none() && !failure.in_doubt {
                        match before.get(&child.id()) {
                            Some(old) => inventory.insert(child.id(), old.clone()),
                            None => inventory.remove(&child.id()),
                        };
                    }
                    failed.push((child, failure));
                }
            }
        }

        // Third, prune. An object stays if what may be its replacement has failed.
        let has_failures: HashSet<_> = failed.iter().map(|(child, _)| child.collection()).collect();
        let is_obsolete = |child: &Child| !listed.contains(&child.id()) && !has_failures.contains(&child.collection());
        let obsolete: Vec<_> = before.values().filter(|child| is_obsolete(child)).collect();
        let mut failures: Vec<_> = failed.into_iter().map(|(child, failure)| failure.at(child.target())).collect();
        let pruned = self.prune_each(obsolete, &mut inventory, &mut failures).await;
        inventories.save(id, &inventory);
        combine(failures)?;
        Ok(pruned)
    }

    /// Prunes every object of every inventory, once the parent is gone.
    pub async fn prune_all(&self) -> Result<(), Failure> {
        let mut failures = Vec::new();
        for id in self.inventories().load_all()?.keys() {
            if let Err(failure) = self.sync(id, &Own::default(), &[]).await {
                failures.push(failure);
            }
        }
        combine(failures)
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

    /// Compares the manifest with the cluster. `known` is what the inventory has under this name.
    async fn compare<'a>(
        &self,
        child: &Child,
        known: Option<&Child>,
        manifest: &'a Value,
        mode: OwnMode,
    ) -> Result<Option<PendingApply<'a>>, Failure> {
        let entry = self.check_allowed(child).await?;
        // A Secret is read redacted, which shows drift just as well.
        let selection = Selection::all(child.resource.clone(), child.namespace.as_deref());
        let Some(current) = self.reads.get_owned(&selection, &child.name, entry).await? else {
            let was_created = known.is_some_and(|known| known.uid.is_some());
            if mode == OwnMode::Once && was_created {
                return Ok(None);
            }
            return Ok(Some(PendingApply { child: child.clone(), manifest }));
        };
        let known = match known {
            Some(known) if self.uid_of(known).await?.as_ref() == Some(&current.uid) => known,
            _ if current.is_terminating() => {
                return Err(Failure::unavailable("an earlier object of this name is still being deleted"));
            }
            _ => {
                return Err(Failure::invalid(
                    "it exists already and this rule did not create it for this object, so it is left alone; delete it, or use another name",
                ));
            }
        };
        if current.is_terminating() || known.applied == drift::fingerprint(manifest, &current) {
            return Ok(None);
        }
        Ok(Some(PendingApply { child: Child { uid: Some(current.uid), ..child.clone() }, manifest }))
    }

    /// Returns the child as the inventory is to have it now.
    async fn apply(&self, child: &Child, manifest: &Value) -> Result<Child, Failure> {
        // A set can be long, and a leader that wakes from a pause must not work through the rest of it.
        self.services.store.verify_writer().await;
        let mut body = manifest.clone();
        if let Some(metadata) = body["metadata"].as_object_mut() {
            metadata.remove("uid");
            metadata.remove("resourceVersion");
            // Either precondition keeps the apply from changing an object that is not ours.
            match &child.uid {
                Some(uid) => metadata.insert("uid".into(), json!(uid)),
                None => metadata.insert("resourceVersion".into(), json!(NO_RESOURCE_VERSION)),
            };
        }
        let target = child.target();
        let response = match self.writer().apply(&target, &body, true).await {
            Err(error) if error.code() == Some(409) || error.uid_differs() => {
                return Err(Failure::unavailable("it was created or deleted by another just now"));
            }
            response => response?,
        };
        let applied = self.services.parse_object(&Selection::all(child.resource.clone(), None), response.body())?;
        let event = &self.context.event;
        log_event!(info, event, "{}: own {target}", event.type_);
        let patch = if child.uid.is_some() { Some(body) } else { None };
        self.services.record_write(
            event,
            &Written { target, resource_version: Some(applied.resource_version.clone()), patch },
        )?;
        Ok(Child { applied: drift::fingerprint(manifest, &applied), uid: Some(applied.uid), ..child.clone() })
    }

    /// If the creation was never confirmed, the object of that name is ours only if we are among its field managers.
    async fn uid_of(&self, child: &Child) -> Result<Option<String>, Failure> {
        if child.uid.is_some() {
            return Ok(child.uid.clone());
        }
        let named = Selection::all(child.resource.clone(), child.namespace.as_deref()).named(&child.name);
        let page = self.services.cluster.list_page(&Selection { metadata_only: true, ..named }, "").await?;
        let Some(item) = page.items.first() else { return Ok(None) };
        let PartialObject { metadata } = serde_json::from_slice(item).map_err(ApiError::garbled)?;
        let writer = self.writer();
        let is_ours = match &metadata.managed_fields {
            Some(entries) => entries.iter().any(|entry| entry.manager.as_deref() == Some(writer.field_manager())),
            None => child.bare,
        };
        Ok(if is_ours { metadata.uid } else { None })
    }

    /// Returns the namespaces and names that the inventory no longer has.
    async fn prune_each(
        &self,
        obsolete: Vec<&Child>,
        inventory: &mut Inventory,
        failures: &mut Vec<Failure>,
    ) -> HashSet<(String, String)> {
        let name_of = |child: &Child| (child.namespace.clone().unwrap_or_default(), child.name.clone());
        let mut pruned = HashSet::new();
        for child in obsolete {
            match self.prune(child).await {
                Ok(()) => {
                    inventory.remove(&child.id());
                    pruned.insert(name_of(child));
                }
                Err(failure) => failures.push(failure.at(format_args!("pruning {}", child.target()))),
            }
        }
        // An object of another kind may have the same name, and is still a dependency.
        for child in inventory.values() {
            pruned.remove(&name_of(child));
        }
        pruned
    }

    async fn prune(&self, child: &Child) -> Result<(), Failure> {
        self.check_allowed(child).await?;
        let Some(uid) = self.uid_of(child).await? else { return Ok(()) };
        self.services.store.verify_writer().await;
        let target = child.target();
        match self.writer().delete(&target, Some(&uid), Propagation::Background).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => return Ok(()),
            deleted => deleted?,
        };
        let event = &self.context.event;
        log_event!(info, event, "{}: prune {target}", event.type_);
        Ok(self.services.record_write(event, &Written::deleted(&target))?)
    }
}

fn new_child(ObjectRef { resource, namespace, name }: &ObjectRef, manifest: &Value) -> Child {
    let bare = has_only(manifest, &["apiVersion", "kind", "metadata"])
        && has_only(&manifest["metadata"], &["name", "namespace"]);
    Child {
        resource: resource.clone(),
        namespace: namespace.clone(),
        name: name.clone(),
        uid: None,
        applied: String::new(),
        bare,
    }
}

fn has_only(map: &Value, names: &[&str]) -> bool {
    map.as_object().is_some_and(|fields| fields.keys().all(|name| names.contains(&name.as_str())))
}

/// Makes one failure of several. It is retried if any of them would be.
fn combine(mut failures: Vec<Failure>) -> Result<(), Failure> {
    if failures.is_empty() {
        return Ok(());
    }
    failures.sort_by_key(|failure| failure.kind != FailureKind::Unavailable);
    let mut first = failures.remove(0);
    if !failures.is_empty() {
        first.message += &format!(" (and {} failed too)", text::count(failures.len(), "other object"));
    }
    Err(first)
}
