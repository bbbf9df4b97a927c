//! Plugins in OCI registries.

mod artifact;
mod auth;
mod cache;
mod reference;
mod registry;

use std::path::Path;

use bytes::Bytes;

pub use self::artifact::Artifact;
use self::cache::Cache;
pub use self::reference::{Reference, is_reference};
use self::registry::{Intent, Registry};
use crate::plugin::PluginFile;

#[derive(Debug, thiserror::Error)]
enum Error {
    /// The registry gave no answer of its own, so the last one is the best there is.
    #[error("{0}")]
    Outage(String),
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

/// A pinned plugin that is cached needs no registry. A tag is always looked up, but through an
/// outage it stands for what it did the last time.
pub async fn pull(reference: &Reference, cache: Option<&Path>) -> Result<PluginFile, String> {
    let cache = Cache::within(cache);
    if reference.digest.is_some()
        && let Some(plugin) = cache.plugin(reference).await
    {
        return Ok(plugin);
    }
    match download(reference, &cache).await {
        Ok(plugin) => Ok(plugin),
        Err(Error::Refused(cause)) => Err(cause),
        Err(Error::Outage(cause)) => {
            let plugin = cache.plugin(reference).await.ok_or_else(|| cause.clone())?;
            tracing::warn!("using the cached copy of {reference}: {cause}");
            Ok(plugin)
        }
    }
}

async fn download(reference: &Reference, cache: &Cache) -> Result<PluginFile, Error> {
    let mut registry = Registry::connect(reference, Intent::Pull).await?;
    let layer = artifact::wasm_layer(&registry.manifest().await?)?;
    let plugin = match cache.layer(&layer.digest).await {
        Some(plugin) => plugin,
        None => PluginFile::new(registry.blob(&layer).await?),
    };
    cache.save(reference, &plugin).await;
    Ok(plugin)
}

/// Gives the reference, pinned to what was pushed.
pub async fn push(reference: &Reference, artifact: Artifact) -> anyhow::Result<Reference> {
    let mut registry = Registry::connect(reference, Intent::Push).await?;
    for blob in artifact.blobs {
        registry.put_blob(blob).await?;
    }
    let digest = digest_of(&artifact.manifest);
    registry.put_manifest(Bytes::from(artifact.manifest)).await?;
    Ok(Reference { digest: Some(digest), ..reference.clone() })
}
