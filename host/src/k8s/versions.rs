//! Follows a kind from a version that is no longer served to one that is.
//!
//! A kind is its group and resource. An object has the same name and UID in every version.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;

use super::{ApiError, Cluster, KindError, Request, Url};
use crate::model::kinds::{self, Resource};

impl Cluster {
    /// Returns the kind as it is served now, in the same version if possible. Returns `None` only if its CRD has been
    /// deleted, and every object with it.
    pub async fn served_version(&self, resource: &Resource) -> Result<Option<Arc<Resource>>, KindError> {
        let in_same_version = self.resources_for(&resource.api_version, &resource.plural).await?;
        if let Some(found) = in_same_version.iter().find(|found| found.plural == resource.plural) {
            return Ok(Some(found.clone()));
        }
        if let Some(found) = self.find_in_group(resource.group(), &[&resource.plural, &resource.kind]).await? {
            return Ok(Some(found));
        }
        let name = resource.qualified_plural();
        if kinds::builtin_named(Some(&resource.api_version), &resource.kind).is_some() {
            return Err(KindError::Unserved { name, has_definition: false });
        }
        let definition = Url::api("apiextensions.k8s.io/v1").join("customresourcedefinitions").join(&name);
        match self.fetch(Request::get(definition)).await {
            Ok(_) => Err(KindError::Unserved { name, has_definition: true }),
            Err(error) if error.object_missing() => Ok(None),
            Err(error) if error.code() == Some(403) => Err(KindError::Unserved { name, has_definition: false }),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the kind with one of these names, in the most preferred version of `group` that has it.
    pub(super) async fn find_in_group(&self, group: &str, names: &[&str]) -> Result<Option<Arc<Resource>>, ApiError> {
        if group.is_empty() {
            return Ok(None);
        }
        let versions = match self.fetch_json::<APIGroup>(Request::get(Url::root("/apis").join(group))).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            found => found?.versions,
        };
        for name in names {
            for version in &versions {
                let resources = self.resources_for(&version.group_version, name).await?;
                if let Ok(Some(resource)) = kinds::choose(&resources, name) {
                    return Ok(Some(resource));
                }
            }
        }
        Ok(None)
    }
}
