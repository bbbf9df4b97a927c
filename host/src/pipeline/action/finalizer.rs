//! Adds a rule's finalizer to an object, and removes it.

use serde_json::json;

use crate::k8s::{Cluster, ObjectRef, Selection, Writer};
use crate::model::contract::PatchType;
use crate::model::failure::Failure;
use crate::model::object::{Object, Redactor, finalizer_of};

/// Other controllers edit the list of finalizers too. After this many conflicts, the caller backs off.
const MAX_CONFLICTS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Present,
    Absent,
}

/// Returns whether the object now has the finalizer. It has not if it is gone or was terminating already.
pub async fn add_finalizer(
    cluster: &Cluster,
    origin: &Selection,
    object: &Object,
    rule: &str,
) -> Result<bool, Failure> {
    set_finalizer(cluster, origin, object, rule, Wanted::Present).await
}

pub async fn remove_finalizer(
    cluster: &Cluster,
    origin: &Selection,
    object: &Object,
    rule: &str,
) -> Result<(), Failure> {
    set_finalizer(cluster, origin, object, rule, Wanted::Absent).await?;
    Ok(())
}

/// Returns whether the object exists and is as wanted.
async fn set_finalizer(
    cluster: &Cluster,
    origin: &Selection,
    object: &Object,
    rule: &str,
    wanted: Wanted,
) -> Result<bool, Failure> {
    let finalizer = finalizer_of(rule);
    let mut target = ObjectRef {
        resource: origin.resource.clone(),
        namespace: object.namespace().map(str::to_owned),
        name: object.name.clone(),
    };
    let origin = Selection { metadata_only: true, ..origin.clone() };
    let mut object = object.clone();
    for _ in 0..MAX_CONFLICTS {
        let mut finalizers = object.finalizers();
        match (wanted, finalizers.contains(&finalizer)) {
            (Wanted::Present, true) | (Wanted::Absent, false) => return Ok(true),
            (Wanted::Present, false) if object.is_terminating() => return Ok(false),
            (Wanted::Present, false) => finalizers.push(finalizer.clone()),
            (Wanted::Absent, true) => finalizers.retain(|name| *name != finalizer),
        }
        // The resource version makes the patch fail unless the list is still the one that was read.
        let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": object.resource_version}});
        match Writer::new(cluster, rule).patch(&target, None, PatchType::Merge, &patch).await {
            Ok(_) => return Ok(true),
            Err(error) if error.object_missing() => return Ok(false),
            Err(error) if error.code() == Some(409) => {}
            Err(error) if error.kind_missing() => match cluster.served_version(&target.resource).await? {
                Some(served) if served != target.resource => target.resource = served,
                Some(_) => return Err(error.into()),
                None => return Ok(false),
            },
            Err(error) => return Err(Failure::from(error).at(format_args!("the finalizer {finalizer}"))),
        }
        // Only metadata is read, so there is nothing to redact.
        match cluster.look_up(&origin, &object, &Redactor::new(&[])).await? {
            Some(found) if found.uid == object.uid => object = found,
            _ => return Ok(false),
        }
    }
    Err(Failure::unavailable(format!("the object changes too often for the finalizer {finalizer} to be set")))
}
