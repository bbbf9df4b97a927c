//! The `own` action: keeps a set of objects as a trigger wants them.
//!
//! An object is ours only if the inventory says so. Its name goes there before it is created, and
//! its UID after, so neither a crash nor a copied label can make a stranger's object look like ours.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Services;
use super::drift::fingerprint;
use super::reading::Reading;
use crate::k8s::{Request, Selection, Url};
use crate::model::contract::{Own, OwnMode};
use crate::model::event::log_event;
use crate::model::failure::{Failure, FailureKind};
use crate::model::kinds::Resource;
use crate::model::object;
use crate::pipeline::action;
use crate::pipeline::action::{Place, Written};
use crate::pipeline::context::EventContext;
use crate::rule::{Access, Allow, Verb};
use crate::store::{Batch, keys};
use crate::util::text;

/// No object has this version, so an apply that names it can create one but cannot change one.
const NO_VERSION: &str = "1";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Child {
    resource: Arc<Resource>,
    namespace: Option<String>,
    name: String,
    /// `None` until its creation is confirmed.
    uid: Option<String>,
    /// A digest of what was applied, and of how the server then had those fields.
    applied: String,
    /// Its manifest sets no field, so the server notes no manager for it.
    bare: bool,
}

type Inventory = BTreeMap<String, Child>;

impl Child {
    fn id(&self) -> String {
        object::describe(&self.resource.qualified_plural(), self.namespace.as_deref(), &self.name)
    }

    fn collection(&self) -> (String, Option<String>) {
        (self.resource.qualified_plural(), self.namespace.clone())
    }

    fn url(&self) -> Url {
        Url::collection(&self.resource, self.namespace.as_deref()).join(&self.name)
    }

    fn place(&self) -> Place {
        Place { resource: self.resource.clone(), namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

impl std::fmt::Display for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&object::describe(&self.resource.kind, self.namespace.as_deref(), &self.name))
    }
}

pub struct Owner<'a> {
    pub services: &'a Services,
    pub scope: &'a EventContext,
    pub reading: &'a Reading,
    /// What its inventories are kept under.
    pub parent: &'a str,
}

impl Owner<'_> {
    fn key(&self, set: &str) -> String {
        keys::inventories(&self.scope.rule.name, self.parent) + set
    }

    fn save(&self, set: &str, inventory: &Inventory, batch: &mut Batch) {
        match inventory.is_empty() {
            true => batch.delete(self.key(set)),
            false => batch.put_json(self.key(set), inventory),
        }
    }

    pub async fn prune_all(&self) -> Result<(), Failure> {
        let mut failures = Vec::new();
        for (set, _) in self.services.store.all_json::<Inventory>(&self.key(""))? {
            failures.extend(self.sync(&set, &Own::default()).await.err());
        }
        summarise(failures).map_or(Ok(()), Err)
    }

    /// The set's inventory, after it has taken over those of `listed` that the parent's other sets
    /// hold. So a child can change sets, and a trigger its place in the rule.
    fn claim(&self, set: &str, listed: &HashSet<String>) -> Result<Inventory, Failure> {
        let mut all: BTreeMap<String, Inventory> = self.services.store.all_json(&self.key(""))?.into_iter().collect();
        let mut inventory = all.remove(set).unwrap_or_default();
        self.services.store.write(|batch| {
            for (other_set, other) in &mut all {
                let size = other.len();
                inventory.extend(other.extract_if(.., |id, _| listed.contains(id)));
                if other.len() < size {
                    self.save(other_set, other, batch);
                    self.save(set, &inventory, batch);
                }
            }
        });
        Ok(inventory)
    }

    /// Every object is tried, whatever becomes of the others. Gives those that were pruned.
    pub async fn sync(&self, set: &str, own: &Own) -> Result<HashSet<(String, String)>, Failure> {
        let store = &self.services.store;
        let mut wanted = Vec::new();
        for manifest in &own.objects {
            wanted.push((self.child_for(manifest).await?, manifest));
        }
        let listed = wanted.iter().map(|(child, _)| child.id()).collect();
        let before = self.claim(set, &listed)?;
        let mut inventory = before.clone();
        let (mut work, mut failures, mut troubled) = (Vec::new(), Vec::new(), HashSet::new());
        let mut note = |child: &Child, failure: Failure| {
            troubled.insert(child.collection());
            failures.push(failure.at(child));
        };
        for (child, manifest) in wanted {
            match self.examine(child.clone(), before.get(&child.id()), manifest, own.mode).await {
                Ok(Some((child, exists))) => {
                    inventory.insert(child.id(), child.clone());
                    work.push((child, exists, manifest));
                }
                Ok(None) => {}
                Err(failure) => note(&child, failure),
            }
        }
        if inventory != before {
            store.wait_until_saved(store.write(|batch| self.save(set, &inventory, batch))).await;
        }

        for (child, exists, manifest) in work {
            match self.apply(&child, exists, manifest).await {
                Ok(applied) => drop(inventory.insert(child.id(), applied)),
                Err(failure) => {
                    // A name that we are sure not to have taken must not stay claimed.
                    if !exists && !failure.in_doubt {
                        inventory.remove(&child.id());
                        inventory.extend(before.get(&child.id()).map(|old| (old.id(), old.clone())));
                    }
                    note(&child, failure);
                }
            }
        }
        let mut pruned = HashSet::new();
        // A child stays if what may be its replacement has failed.
        for (id, child) in
            before.iter().filter(|(id, child)| !listed.contains(*id) && !troubled.contains(&child.collection()))
        {
            match self.prune(child).await {
                Ok(()) => {
                    pruned.extend(inventory.remove(id).map(|child| (child.namespace.unwrap_or_default(), child.name)))
                }
                Err(failure) => failures.push(failure.at(format_args!("pruning {child}"))),
            }
        }
        store.write(|batch| self.save(set, &inventory, batch));
        // Another kind may have a child of the same name, which is still to be watched.
        inventory
            .values()
            .for_each(|child| _ = pruned.remove(&(child.namespace.clone().unwrap_or_default(), child.name.clone())));
        summarise(failures).map_or(Ok(pruned), Err)
    }

    /// The manifest has been checked and completed by then.
    async fn child_for(&self, manifest: &Value) -> Result<Child, Failure> {
        let field = |pointer| manifest.pointer(pointer).and_then(Value::as_str);
        Ok(Child {
            resource: self
                .scope
                .resolve(field("/apiVersion").unwrap_or_default(), field("/kind").unwrap_or_default())
                .await?,
            namespace: field("/metadata/namespace").map(str::to_owned),
            name: field("/metadata/name").unwrap_or_default().to_owned(),
            uid: None,
            applied: String::new(),
            bare: has_only(manifest, ["apiVersion", "kind", "metadata"])
                && has_only(&manifest["metadata"], ["name", "namespace"]),
        })
    }

    async fn grant(&self, child: &Child) -> Result<(Selection, &Allow), Failure> {
        let namespace = child.namespace.as_deref();
        let access = Access {
            verb: Verb::Own,
            resource: &child.resource,
            namespace,
            name: Some(&child.name),
            subresource: None,
        };
        // Values are never needed here: a redacted one shows drift just as well.
        Ok((Selection::all(child.resource.clone(), namespace), self.scope.permit(access).await?[0]))
    }

    /// The child as it is to be recorded, and whether it exists, if it needs applying.
    async fn examine(
        &self,
        child: Child,
        known: Option<&Child>,
        manifest: &Value,
        mode: OwnMode,
    ) -> Result<Option<(Child, bool)>, Failure> {
        let (selection, grant) = self.grant(&child).await?;
        let Some(current) = self.reading.read(&selection, Some(&child.name), grant, true).await?.pop() else {
            let has_lived = known.is_some_and(|known| known.uid.is_some());
            return Ok((mode == OwnMode::Sync || !has_lived).then_some((child, false)));
        };
        let uid = match known {
            Some(known) => self.uid_of(known).await?,
            None => None,
        };
        let known = known.filter(|_| uid.as_ref() == Some(&current.uid)).ok_or_else(|| {
            if current.is_terminating() {
                return Failure::unavailable("an earlier object of this name is still being deleted");
            }
            Failure::invalid("it exists already and this rule did not create it for this object, so it is left alone; delete it, or use another name")
        })?;
        let in_step = current.is_terminating() || known.applied == fingerprint(manifest, &current);
        Ok((!in_step).then_some((Child { uid: Some(current.uid), ..child }, true)))
    }

    async fn apply(&self, child: &Child, exists: bool, manifest: &Value) -> Result<Child, Failure> {
        // A set can be long, and a holder that wakes from a pause must not work through the rest of it.
        self.services.store.verify_writer().await;
        let mut body = manifest.clone();
        if let Some(metadata) = body["metadata"].as_object_mut() {
            metadata.retain(|name, _| !["uid", "resourceVersion"].contains(&name.as_str()));
            metadata.extend([if exists {
                ("uid".into(), json!(child.uid))
            } else {
                ("resourceVersion".into(), json!(NO_VERSION))
            }]);
        }
        let event = &self.scope.event;
        let url = child.url().with("fieldManager", &action::manager_of(&event.rule)).with("force", "true");
        let response = match self
            .services
            .cluster
            .fetch(Request::new(Method::PATCH, url).body("application/apply-patch+yaml", &body))
            .await
        {
            Err(error) if error.code() == Some(409) || error.uid_differs() => {
                return Err(Failure::unavailable("it was created or deleted by another just now"));
            }
            response => response?,
        };
        let applied = self.services.read(&Selection::all(child.resource.clone(), None), response.body())?;
        self.services.note_write(
            event,
            &Written {
                version: Some(applied.resource_version.clone()),
                patch: exists.then_some(body),
                ..Written::removal(&child.place())
            },
        )?;
        log_event!(info, event, "{}: own {child}", event.type_);
        Ok(Child { applied: fingerprint(manifest, &applied), uid: Some(applied.uid), ..child.clone() })
    }

    /// Where the creation was not confirmed, the object of that name is ours only if we applied it.
    async fn uid_of(&self, child: &Child) -> Result<Option<String>, Failure> {
        if child.uid.is_some() {
            return Ok(child.uid.clone());
        }
        let named = Selection::all(child.resource.clone(), child.namespace.as_deref()).named(&child.name);
        let page = self.services.cluster.list_page(&Selection { metadata_only: true, ..named }, "").await?;
        let found: Value = page.items.first().and_then(|item| serde_json::from_slice(item).ok()).unwrap_or_default();
        let (metadata, manager) = (&found["metadata"], action::manager_of(&self.scope.rule.name));
        let is_ours = metadata["managedFields"]
            .as_array()
            .map_or(child.bare, |all| all.iter().any(|entry| entry["manager"] == *manager));
        Ok(metadata["uid"].as_str().filter(|_| is_ours).map(str::to_owned))
    }

    async fn prune(&self, child: &Child) -> Result<(), Failure> {
        self.grant(child).await?;
        let Some(uid) = self.uid_of(child).await? else { return Ok(()) };
        self.services.store.verify_writer().await;
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self.services.cluster.fetch(Request::new(Method::DELETE, child.url()).json(&options)).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => return Ok(()),
            deleted => deleted?,
        };
        let event = &self.scope.event;
        log_event!(info, event, "{}: prune {child}", event.type_);
        self.services.note_write(event, &Written::removal(&child.place()))
    }
}

fn has_only<const N: usize>(map: &Value, names: [&str; N]) -> bool {
    map.as_object().is_some_and(|fields| fields.keys().all(|name| names.contains(&name.as_str())))
}

/// One failure for them all, which is retried if any of them would be.
fn summarise(mut failures: Vec<Failure>) -> Option<Failure> {
    failures.sort_by_key(|failure| failure.kind != FailureKind::Unavailable);
    let others = failures.len().checked_sub(1)?;
    let mut first = failures.swap_remove(0);
    if others > 0 {
        first.message += &format!(" (and {} failed too)", text::count(others, "other object"));
    }
    Some(first)
}
