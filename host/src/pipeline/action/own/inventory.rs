//! Inventories: the stored lists of the objects that `own` actions have applied.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::k8s::ObjectRef;
use crate::model::kinds::Resource;
use crate::model::object;
use crate::rule::{Rule, Trigger};
use crate::store::{Batch, BufferedStore, CommitSeq, StoreError, keys};
use crate::util::digest;

/// The stored form of one owned object.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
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
}

/// By [`Child::id`].
pub type Inventory = BTreeMap<String, Child>;

impl Child {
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

/// Names the inventory of one `set` of one trigger. The trigger is known by its plugin's path and not
/// by its position, so that a new trigger does not inherit another's objects and prune them.
pub fn inventory_id(rule: &Rule, trigger: usize, set: Option<&str>) -> String {
    let paths: Vec<_> = rule.triggers.iter().take(trigger + 1).map(Trigger::plugin_path).collect();
    let path = paths.last().copied().flatten();
    let occurrence = paths.iter().filter(|other| **other == path).count();
    digest::id(&[path.unwrap_or_default(), &occurrence.to_string(), set.unwrap_or_default()])
}

/// All the inventories that one rule has for one parent.
pub struct Inventories<'a> {
    store: &'a BufferedStore,
    prefix: String,
}

impl<'a> Inventories<'a> {
    pub fn new(store: &'a BufferedStore, rule: &str, parent: &str) -> Self {
        Self { store, prefix: keys::inventories(rule, parent) }
    }

    pub fn load_all(&self) -> Result<BTreeMap<String, Inventory>, StoreError> {
        Ok(self.store.all_json(&self.prefix)?.into_iter().collect())
    }

    /// Returns the inventory `id`, after moving into it the `listed` objects that other inventories have.
    /// So an object can change its set, and a trigger its position, with nothing pruned.
    pub fn load_and_take_over(&self, id: &str, listed: &HashSet<String>) -> Result<Inventory, StoreError> {
        let mut others = self.load_all()?;
        let mut inventory = others.remove(id).unwrap_or_default();
        let mut batch = Batch::default();
        for (other_id, other) in &mut others {
            let size_before = other.len();
            inventory.extend(other.extract_if(.., |child, _| listed.contains(child)));
            if other.len() < size_before {
                self.put(other_id, other, &mut batch);
                self.put(id, &inventory, &mut batch);
            }
        }
        self.store.stage(batch);
        Ok(inventory)
    }

    pub fn save(&self, id: &str, inventory: &Inventory) -> CommitSeq {
        self.store.write(|batch| self.put(id, inventory, batch))
    }

    fn put(&self, id: &str, inventory: &Inventory, batch: &mut Batch) {
        let key = format!("{}{id}", self.prefix);
        if inventory.is_empty() {
            batch.delete(key);
        } else {
            batch.put_json(key, inventory);
        }
    }
}
