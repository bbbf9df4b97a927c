//! Inventories: the stored lists of the objects that `own` actions have applied.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::drift::ListKeys;
use crate::k8s::ObjectRef;
use crate::model::kinds::Resource;
use crate::model::object;
use crate::rule::TriggerId;
use crate::store::{Batch, BufferedStore, CommitSeq, StoreError, keys};
use crate::util::clock::Millis;

/// The stored form of one owned object.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Child {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub name: String,
    /// `None` until the object's creation is confirmed.
    pub uid: Option<String>,
    /// The drift fingerprint from when it was last applied.
    pub applied: String,
    /// Its manifest sets no field, so the server records no field manager for it.
    pub bare: bool,
    #[serde(default, skip_serializing_if = "ListKeys::is_empty")]
    pub list_keys: ListKeys,
    /// When we last created it.
    #[serde(default)]
    pub created_at: Millis,
    /// How many times in a row it has been created again soon after.
    #[serde(default)]
    pub recreations: u32,
    /// It is a Secret whose keys were applied as `stringData`, and so belong to no field manager.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unmanaged_keys: bool,
    /// The trigger that last listed it in this inventory.
    #[serde(default)]
    pub trigger: Option<TriggerId>,
    /// That trigger has dropped it, and it is pruned unless another trigger lists it first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unlisted: bool,
}

/// By [`Child::id`].
pub type Inventory = BTreeMap<String, Child>;

impl Child {
    /// A child that has not been applied yet.
    pub fn new(ObjectRef { resource, namespace, name }: &ObjectRef) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.clone(),
            name: name.clone(),
            uid: None,
            applied: String::new(),
            bare: false,
            list_keys: ListKeys::new(),
            created_at: 0,
            recreations: 0,
            has_unmanaged_keys: false,
            trigger: None,
            is_unlisted: false,
        }
    }

    pub fn id(&self) -> String {
        object::describe(&self.resource.qualified_plural(), self.namespace.as_deref(), &self.name)
    }

    pub fn target(&self) -> ObjectRef {
        ObjectRef { resource: self.resource.clone(), namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// The resource and the namespace that the object is in.
    pub fn collection(&self) -> (String, Option<String>) {
        (self.resource.qualified_plural(), self.namespace.clone())
    }
}

/// All the inventories that one rule has for one parent.
pub struct Inventories<'a> {
    store: &'a BufferedStore,
    rule: &'a str,
    parent: &'a str,
}

impl<'a> Inventories<'a> {
    pub fn new(store: &'a BufferedStore, rule: &'a str, parent: &'a str) -> Self {
        Self { store, rule, parent }
    }

    pub fn load_all(&self) -> Result<BTreeMap<String, Inventory>, StoreError> {
        Ok(self.store.all_json(&keys::inventories(self.rule, self.parent))?.into_iter().collect())
    }

    /// Returns the ids of the children in all inventories but `id`.
    pub fn children_outside(&self, id: &str) -> Result<HashSet<String>, StoreError> {
        let mut others = self.load_all()?;
        others.remove(id);
        Ok(others.into_values().flat_map(Inventory::into_keys).collect())
    }

    /// Returns the inventory `id`, after adding to it the `listed` objects that other inventories have. So an object
    /// can change its set with nothing pruned. It also stays in the inventory of another trigger that still lists it.
    pub fn load_and_take_over(
        &self,
        id: &str,
        listed: &HashSet<String>,
        trigger: &TriggerId,
        is_other_trigger: impl Fn(&TriggerId) -> bool,
    ) -> Result<Inventory, StoreError> {
        let mut others = self.load_all()?;
        let before = others.remove(id).unwrap_or_default();
        let mut inventory = before.clone();
        let is_still_listed =
            |child: &Child| !child.is_unlisted && child.trigger.as_ref().is_some_and(&is_other_trigger);
        for (name, child) in others.values().flatten().filter(|(name, _)| listed.contains(*name)) {
            if inventory.get(name).is_none_or(|ours| ours.created_at < child.created_at) {
                inventory.insert(name.clone(), child.clone());
            }
        }
        for (_, child) in inventory.iter_mut().filter(|(name, _)| listed.contains(*name)) {
            child.trigger = Some(trigger.clone());
            child.is_unlisted = false;
        }
        // This inventory is saved first, so that no crash leaves a child in none.
        if inventory != before {
            self.save(id, &inventory)?;
        }
        for (other_id, other) in &mut others {
            if other.extract_if(.., |name, child| listed.contains(name) && !is_still_listed(child)).count() > 0 {
                self.save(other_id, other)?;
            }
        }
        Ok(inventory)
    }

    pub fn save(&self, id: &str, inventory: &Inventory) -> Result<CommitSeq, StoreError> {
        let mut batch = Batch::default();
        self.put(id, inventory, &mut batch)?;
        Ok(self.store.stage(batch))
    }

    /// Takes a child out of whichever inventory has it, and leaves the object alone.
    pub fn release(&self, child: &str) -> Result<(), StoreError> {
        for (id, mut inventory) in self.load_all()? {
            if inventory.remove(child).is_some() {
                self.save(&id, &inventory)?;
            }
        }
        Ok(())
    }

    /// Also keeps the index by child in step.
    fn put(&self, id: &str, inventory: &Inventory, batch: &mut Batch) -> Result<(), StoreError> {
        let key = keys::inventories(self.rule, self.parent) + id;
        let before: Inventory = self.store.get_json(&key)?.unwrap_or_default();
        let removed: Vec<_> = before.keys().filter(|child| !inventory.contains_key(*child)).collect();
        if !removed.is_empty() {
            let elsewhere = self.children_outside(id)?;
            for child in removed.into_iter().filter(|child| !elsewhere.contains(*child)) {
                batch.delete(keys::child(self.rule, child, self.parent));
            }
        }
        for child in inventory.keys().filter(|child| !before.contains_key(*child)) {
            batch.put(keys::child(self.rule, child, self.parent), "");
        }
        if inventory.is_empty() {
            batch.delete(key);
        } else if *inventory != before {
            batch.put_json(key, inventory);
        }
        Ok(())
    }
}

/// Returns the rule and the parent of every inventory that lists `child` with its UID, or with none yet.
pub fn owners_of(store: &BufferedStore, child: &Child) -> Result<Vec<(String, String)>, StoreError> {
    let id = child.id();
    let mut owners = Vec::new();
    let mut after = String::new();
    // One key of each rule is enough to learn that rule's name.
    while let Some((key, _)) = store.page(keys::CHILDREN, &after, 1, false)?.pop() {
        let rule = &*keys::rule_of(&key).unwrap_or_default();
        store.for_each_record(&keys::child(rule, &id, ""), false, |parent, _| {
            let inventories = Inventories::new(store, rule, parent).load_all()?;
            let mut listed = inventories.values().filter_map(|inventory| inventory.get(&id));
            if listed.any(|listed| listed.uid.is_none() || listed.uid == child.uid) {
                owners.push((rule.to_owned(), parent.to_owned()));
            }
            Ok(())
        })?;
        after = format!("{}{}", keys::children(rule), char::MAX);
    }
    Ok(owners)
}
