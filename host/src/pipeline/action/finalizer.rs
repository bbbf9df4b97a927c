//! Puts a rule's finalizer on an object, and takes it off.

use http::Method;
use serde_json::json;

use crate::k8s::{Cluster, Request, Selection, Url};
use crate::model::failure::Failure;
use crate::model::object::{Object, Redactor, finalizer_of};

/// Others may be editing the list too. After this many lost races, the caller backs off.
const TRIES: usize = 5;

/// Gives the object as it then is, or `None` if it is gone or was going before it could be held.
pub async fn set_finalizer(
    cluster: &Cluster,
    origin: &Selection,
    object: &Object,
    rule: &str,
    on: bool,
) -> Result<Option<Object>, Failure> {
    let (finalizer, redactor) = (finalizer_of(rule), Redactor::new(&[]));
    let origin = Selection { metadata_only: true, ..origin.clone() };
    let mut object = object.clone();
    for _ in 0..TRIES {
        let mut finalizers = object.finalizers();
        if finalizers.contains(&finalizer) == on {
            return Ok(Some(object));
        }
        if on && object.is_terminating() {
            return Ok(None);
        }
        finalizers.retain(|name| *name != finalizer);
        finalizers.extend(on.then(|| finalizer.clone()));
        // The version makes this fail unless the list is still the one that was read.
        let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": object.resource_version}});
        let url = Url::collection(&origin.resource, object.namespace())
            .join(&object.name)
            .with("fieldManager", &super::manager_of(rule));
        match cluster.fetch(Request::new(Method::PATCH, url).body("application/merge-patch+json", &patch)).await {
            Ok(_) => return Ok(Some(object)),
            Err(error) if error.object_missing() => return Ok(None),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(Failure::from(error).at(format_args!("the finalizer {finalizer}"))),
        }
        match cluster.look_up(&origin, &object, &redactor).await?.filter(|found| found.uid == object.uid) {
            Some(found) => object = found,
            None => return Ok(None),
        }
    }
    Err(Failure::unavailable(format!("the object changes too often for the finalizer {finalizer} to be set")))
}
