//! Pulled plugins on disk: `DIGEST.wasm` for each, and a `.ref` file for each reference that led to one.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use tokio::task::spawn_blocking;

use super::Reference;
use super::reference::is_digest;
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile};
use crate::util::cache_dir::evict;
use crate::util::digest;

const LARGEST_CACHE: u64 = 512 << 20;

pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn within(folder: Option<&Path>) -> Self {
        Self(folder.map(|folder| folder.join("oci")))
    }

    /// What the reference led to when it was last pulled.
    pub async fn plugin(&self, reference: &Reference) -> Option<PluginFile> {
        let path = self.0.as_ref()?.join(note_name(reference));
        let layer = spawn_blocking(move || read(&path)).await.ok()?.ok()?;
        self.layer(std::str::from_utf8(&layer).ok()?).await
    }

    /// A damaged copy counts as none.
    pub async fn layer(&self, digest: &str) -> Option<PluginFile> {
        let sha256 = digest.strip_prefix("sha256:").filter(|_| is_digest(digest))?;
        let path = self.0.as_ref()?.join(format!("{sha256}.wasm"));
        let plugin = spawn_blocking(move || read(&path).map(|bytes| PluginFile::new(bytes.into()))).await.ok()?.ok()?;
        (plugin.sha256 == sha256).then_some(plugin)
    }

    pub async fn save(&self, reference: &Reference, plugin: &PluginFile) {
        let Some(folder) = self.0.clone() else { return };
        let (note, plugin) = (note_name(reference), plugin.clone());
        let saved = spawn_blocking(move || {
            fs::create_dir_all(&folder)?;
            write(&folder, &format!("{}.wasm", plugin.sha256), &plugin.bytes)?;
            write(&folder, &note, format!("sha256:{}", plugin.sha256).as_bytes())?;
            evict(&folder, LARGEST_CACHE, |_| true).map(drop)
        });
        if let Ok(Err(error)) = saved.await {
            tracing::warn!("cannot cache {reference}, so the next start needs its registry: {error}");
        }
    }
}

fn note_name(reference: &Reference) -> String {
    format!("{}.ref", digest::id(&[&reference.host, &reference.name, reference.version()]))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (fs::File::open(path)?, Vec::new());
    // Recently used files are evicted last.
    let _ = file.set_modified(SystemTime::now());
    file.take(MAX_PLUGIN_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn write(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(folder.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_files_go_first() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            write(folder.path(), name, b"12345").unwrap();
            fs::File::open(folder.path().join(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        read(&folder.path().join("a")).unwrap();
        evict(folder.path(), 9, |_| true).unwrap();
        assert_eq!(["a", "b", "c"].map(|name| folder.path().join(name).exists()), [true, false, false]);
    }
}
