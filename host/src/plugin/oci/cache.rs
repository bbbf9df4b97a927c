//! A disk cache of pulled plugins: a `DIGEST.wasm` file for each plugin, and for each reference a `.ref` file with
//! the digest that it resolved to.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::task::spawn_blocking;

use super::Reference;
use super::reference::is_digest;
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile};
use crate::util::{cache_dir, digest};

const MAX_CACHE_BYTES: u64 = 512 << 20;

/// Caches nothing if it has no directory.
pub struct Cache {
    directory: Option<PathBuf>,
    /// Set for a rule with logins of its own, which finds only what was pulled with those.
    scope: Option<String>,
}

impl Cache {
    pub fn new(directory: Option<&Path>, scope: Option<String>) -> Self {
        Self { directory: directory.map(|directory| directory.join("oci")), scope }
    }

    fn ref_file_name(&self, reference: &Reference) -> String {
        let mut parts = vec![&*reference.host, &reference.name, reference.digest_or_tag()];
        parts.extend(self.scope.as_deref());
        format!("{}.ref", digest::id(&parts))
    }

    /// Returns the layer that the manifest of `reference` lists. A manifest may list any digest, so that alone gives
    /// no right to a layer in a scope.
    pub async fn layer_for(&self, reference: &Reference, digest: &str) -> Option<PluginFile> {
        if self.scope.is_none() {
            return self.layer(digest).await;
        }
        self.plugin(reference).await.filter(|plugin| digest.strip_prefix("sha256:") == Some(&plugin.sha256))
    }

    /// Returns the plugin that `reference` resolved to when it was last pulled.
    pub async fn plugin(&self, reference: &Reference) -> Option<PluginFile> {
        let path = self.directory.as_ref()?.join(self.ref_file_name(reference));
        let layer = spawn_blocking(move || read(&path)).await.ok()?.ok()?;
        self.layer(std::str::from_utf8(&layer).ok()?).await
    }

    /// Returns the plugin with this layer digest. A damaged file counts as missing.
    async fn layer(&self, digest: &str) -> Option<PluginFile> {
        // The digest becomes part of a path.
        if !is_digest(digest) {
            return None;
        }
        let sha256 = digest.strip_prefix("sha256:")?;
        let path = self.directory.as_ref()?.join(format!("{sha256}.wasm"));
        let plugin = spawn_blocking(move || read(&path).map(|bytes| PluginFile::new(bytes.into()))).await.ok()?.ok()?;
        (plugin.sha256 == sha256).then_some(plugin)
    }

    pub async fn save(&self, reference: &Reference, plugin: &PluginFile) {
        let Some(directory) = self.directory.clone() else { return };
        let ref_file = directory.join(self.ref_file_name(reference));
        let plugin = plugin.clone();
        let saved = spawn_blocking(move || {
            fs::create_dir_all(&directory)?;
            cache_dir::write(&directory.join(format!("{}.wasm", plugin.sha256)), &plugin.bytes)?;
            cache_dir::write(&ref_file, format!("sha256:{}", plugin.sha256).as_bytes())?;
            cache_dir::evict(&directory, MAX_CACHE_BYTES, |_| true)
        });
        if let Ok(Err(error)) = saved.await {
            tracing::warn!("cannot cache {reference}, so the next start needs its registry: {error}");
        }
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    cache_dir::open(path)?.take(MAX_PLUGIN_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
