//! Decides whether a listed child must be applied, and whether the rule may do so.

use std::time::Duration;

use serde_json::Value;

use super::inventory::{self, Child, Inventories};
use super::managed_fields::ManagedFields;
use super::{Owner, drift};
use crate::k8s::{NamespaceState, Selection};
use crate::model::contract::{Own, OwnMode};
use crate::model::failure::Failure;
use crate::model::names::tenant_of;
use crate::model::object::{FieldPath, Object};
use crate::pipeline::action::{ListedChild, changed_paths};
use crate::util::clock;

/// A child that is deleted again and again is created this many times without a delay.
const PROMPT_RECREATIONS: u32 = 5;
const MAX_RECREATION_DELAY: Duration = Duration::from_secs(300);
/// A child that is missed no sooner than this after its creation starts a new count.
const STABLE_LIFETIME: Duration = Duration::from_secs(900);

/// An object that is missing, has drifted or is to be adopted.
pub(super) struct PendingApply<'a> {
    /// It has a UID if the object exists.
    pub child: Child,
    pub listed: &'a ListedChild,
    pub is_adoption: bool,
    /// Where the object, if it exists, differs from the manifest.
    pub paths: Vec<FieldPath>,
}

impl Owner<'_> {
    /// Compares the manifest with the cluster. `known` is what the inventory has under this name.
    pub(super) async fn compare<'a>(
        &self,
        listed: &'a ListedChild,
        known: Option<&Child>,
        action: &Own,
    ) -> Result<Option<PendingApply<'a>>, Failure> {
        let manifest = listed.manifest(action);
        let mut child = Child { bare: is_bare(&manifest), ..Child::new(&listed.target) };
        self.check_owner_references(&child, &manifest)?;
        let entry = self.check_allowed(&child).await?;
        // A Secret is read redacted, which shows drift just as well.
        let selection = Selection::all(child.resource.clone(), child.namespace.as_deref());
        let current = match self.reads.get_owned(&selection, &child.name, entry).await {
            Err(failure) if self.is_for_deleted_namespace(&failure).await => return Ok(None),
            current => current?,
        };
        let Some(current) = current else {
            if let Some(known) = known.filter(|known| known.uid.is_some()) {
                if action.mode == OwnMode::Once {
                    return Ok(None);
                }
                child.recreations = count_recreation(known)?;
            }
            return Ok(Some(PendingApply { child, listed, is_adoption: false, paths: Vec::new() }));
        };

        child.uid = Some(current.uid.clone());
        if let Some(known) = known
            && self.uid_of(&Child { resource: child.resource.clone(), ..known.clone() }).await? == child.uid
        {
            let is_unchanged = known.applied == drift::fingerprint(&manifest, &current, action.mode, &known.list_keys);
            if current.is_terminating() || is_unchanged {
                return Ok(None);
            }
            let Child { created_at, recreations, has_unmanaged_keys, .. } = *known;
            let child = Child { created_at, recreations, has_unmanaged_keys, ..child };
            return Ok(Some(PendingApply {
                child,
                listed,
                is_adoption: false,
                paths: changed_paths(&manifest, &current),
            }));
        }
        self.check_adoptable(&child, &current, action).await?;
        Ok(Some(PendingApply { child, listed, is_adoption: true, paths: changed_paths(&manifest, &current) }))
    }

    /// A namespace takes the host's Roles in it along, so its deletion can show as a 403.
    pub(super) async fn is_for_deleted_namespace(&self, failure: &Failure) -> bool {
        self.services.cluster.namespace_state(failure.forbidden_in.as_deref()).await != NamespaceState::NotKnownDeleted
    }

    /// The garbage collector looks for an owner in the child's own namespace, and deletes the child if it finds none.
    fn check_owner_references(&self, child: &Child, manifest: &Value) -> Result<(), Failure> {
        let (Some(parent), Some(namespace)) = (&self.context.event.object, &child.namespace) else { return Ok(()) };
        let mut references = manifest["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if parent.namespace().is_some_and(|own| own != namespace) && references.any(|owner| owner["uid"] == parent.uid)
        {
            return Err(Failure::invalid(format!(
                "its `ownerReferences` name {parent} in another namespace, so the garbage collector would delete it at once; leave that reference out, as `own` prunes the object with its parent anyway"
            )));
        }
        Ok(())
    }

    async fn check_adoptable(&self, child: &Child, current: &Object, action: &Own) -> Result<(), Failure> {
        if current.is_terminating() {
            return Err(Failure::unavailable("an earlier object of this name is still being deleted"));
        }
        if current.uid == self.parent {
            return Err(Failure::invalid("it is the event's own object, which cannot be its own child; leave it out"));
        }
        if !action.adopt {
            return Err(Failure::invalid(
                "it exists already and this rule did not create it for this object, so it is left alone; set `adopt: true` to take it over, delete it, or use another name",
            ));
        }
        if self.services.loaded_rules.lock().elsewhere.is_empty() {
            return Ok(());
        }
        // The inventories of other shards are out of sight, so their rules are known by their field managers.
        let metadata = self.services.cluster.list_metadata(&child.target()).await?;
        let fields = ManagedFields::of(&metadata, self.writer().field_manager(), "");
        let loaded = self.services.loaded_rules.lock();
        let mut rules = fields.other_appliers().filter_map(|manager| loaded.with_field_manager(manager));
        rules.find(|rule| loaded.elsewhere.contains(*rule)).map_or(Ok(()), |rule| Err(self.owned_by(rule)))
    }

    /// Takes an object out of the inventories of removed rules. Fails if a loaded rule owns it.
    pub(super) fn take_from_owners(&self, child: &Child) -> Result<(), Failure> {
        let store = &self.services.store;
        let mut owners = inventory::owners_of(store, child)?;
        owners.retain(|(rule, parent)| (rule.as_str(), parent.as_str()) != (&*self.context.rule.name, self.parent));
        if let Some((rule, _)) = owners.iter().find(|(rule, _)| self.services.loaded_rules.lock().contains(rule)) {
            return Err(self.owned_by(rule));
        }
        for (rule, parent) in &owners {
            Inventories::new(store, rule, parent).release(&child.id())?;
        }
        Ok(())
    }

    /// This is retried, since a rule that is being renamed may be removed only after its successor has loaded.
    fn owned_by(&self, rule: &str) -> Failure {
        let tenant = tenant_of(&self.context.rule.name);
        let is_visible = tenant.is_none() || tenant == tenant_of(rule);
        let owner = if is_visible { format!("the rule `{rule}`") } else { "another rule".to_owned() };
        Failure::unavailable(format!(
            "{owner} owns it already, so it is not adopted; remove that rule or its parent object, or use another name"
        ))
    }
}

/// Returns the child's new count of recreations, or fails if it is too soon for another.
fn count_recreation(known: &Child) -> Result<u32, Failure> {
    let lifetime = clock::now().checked_sub(known.created_at).map_or(Duration::MAX, Duration::from_millis);
    if lifetime >= STABLE_LIFETIME {
        return Ok(0);
    }
    if let Some(excess) = known.recreations.checked_sub(PROMPT_RECREATIONS)
        && lifetime < Duration::from_secs(2u64.saturating_pow(excess)).min(MAX_RECREATION_DELAY)
    {
        return Err(Failure::unavailable(format!(
            "it has been deleted {} times soon after its creation, so it is created ever more slowly; check its `ownerReferences`, and who else deletes it",
            known.recreations + 1
        )));
    }
    Ok(known.recreations.saturating_add(1))
}

fn is_bare(manifest: &Value) -> bool {
    let has_only = |map: &Value, names: &[&str]| {
        map.as_object().is_some_and(|fields| fields.keys().all(|name| names.contains(&name.as_str())))
    };
    has_only(manifest, &["apiVersion", "kind", "metadata"]) && has_only(&manifest["metadata"], &["name", "namespace"])
}
