//! Pulls plugins from OCI registries, and pushes them.
//!
//! The `oci-client` crate is not used. As of 0.18 it reads a manifest of any size into memory, which lets a
//! registry exhaust the host's, and it cannot log in with the identity tokens that Docker's config may contain.

mod access;
mod artifact;
mod auth;
mod cache;
mod login_file;
mod reference;
mod registry;

use std::path::Path;

use bytes::Bytes;

pub use self::access::{Access, Logins, Repositories};
pub use self::artifact::Artifact;
use self::cache::Cache;
pub use self::reference::{Reference, is_reference};
use self::registry::{Intent, Registry};
use crate::plugin::PluginFile;

/// An index may list another index.
const MAX_INDEX_DEPTH: usize = 3;

#[derive(Debug, thiserror::Error)]
enum Error {
    /// The registry is unreachable or failing, so a cached copy may be used.
    #[error("{0}")]
    Unavailable(String),
    /// The registry refused the request, or its response is invalid. A cached copy must not hide that.
    #[error("{0}")]
    Refused(String),
}

impl From<String> for Error {
    fn from(cause: String) -> Self {
        Self::Refused(cause)
    }
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", crate::util::digest::sha256(bytes))
}

/// Returns the plugin at `reference`.
///
/// A cached plugin that is pinned by digest needs no registry. A tag is always resolved again, but while the
/// registry is unavailable the plugin that the tag last resolved to is used.
pub async fn pull(reference: &Reference, access: &Access, cache: Option<&Path>) -> Result<PluginFile, String> {
    let cache = Cache::new(cache, access.logins.as_ref().map(Logins::cache_scope));
    if reference.digest.is_some()
        && let Some(plugin) = cache.plugin(reference).await
    {
        return Ok(plugin);
    }
    match download(reference, access, &cache).await {
        Ok(plugin) => Ok(plugin),
        Err(Error::Refused(cause)) => Err(cause),
        Err(Error::Unavailable(cause)) => {
            let plugin = cache.plugin(reference).await.ok_or_else(|| cause.clone())?;
            tracing::warn!("using the cached copy of {reference}: {cause}");
            Ok(plugin)
        }
    }
}

async fn download(reference: &Reference, access: &Access, cache: &Cache) -> Result<PluginFile, Error> {
    let mut registry = Registry::connect(reference, access.clone(), Intent::Pull).await?;
    let mut manifest = registry.manifest(reference.digest_or_tag()).await?;
    for _ in 0..MAX_INDEX_DEPTH {
        let Some(digest) = artifact::wasm_manifest(&manifest)? else { break };
        manifest = registry.manifest(&digest).await?;
    }
    let layer = artifact::wasm_layer(&manifest)?;
    let plugin = match cache.layer_for(reference, &layer.digest).await {
        Some(plugin) => plugin,
        None => PluginFile::new(registry.blob(&layer).await?),
    };
    cache.save(reference, &plugin).await;
    Ok(plugin)
}

/// Uploads `artifact`, and returns the reference pinned to its digest.
pub async fn push(reference: &Reference, artifact: Artifact) -> anyhow::Result<Reference> {
    let mut registry = Registry::connect(reference, Access::default(), Intent::Push).await?;
    for blob in artifact.blobs {
        registry.put_blob(blob).await?;
    }
    let digest = digest_of(&artifact.manifest);
    registry.put_manifest(Bytes::from(artifact.manifest)).await?;
    Ok(Reference { digest: Some(digest), ..reference.clone() })
}
