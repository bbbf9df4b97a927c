//! A disk cache of compiled code, by content hash.
//!
//! Cached files are run as native code, so the directory must belong to this user: see [`ensure_private`].
//! Wasmtime's own cache is not used because it reads code into the heap, where this one maps the files.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use wasmtime::component::Component;
use wasmtime::{Engine, Module, Precompiled};

use crate::util::cache_dir;

const MAX_CACHE_BYTES: u64 = 512 << 20;
const EXTENSION: &str = "cwasm";
/// The extension of the file that contains the CRC-32 of a compiled file.
const CHECKSUM_EXTENSION: &str = "crc";

pub enum Compiled {
    Module(Module),
    Component(Component),
}

/// The compiler's output. Only [`NativeCode::compile`] creates one, which makes it safe to deserialize.
pub struct NativeCode(Vec<u8>);

impl NativeCode {
    /// Compiles a module or a component. Each compile has its own engine, because an engine never frees its
    /// compiler's working memory.
    pub fn compile(wasm: &[u8]) -> wasmtime::Result<Self> {
        let engine = super::runtime::new_engine()?;
        // The layer field, after the magic number and the version, is 1 in a component.
        match wasm.get(6) {
            Some(1) => engine.precompile_component(wasm).map(Self),
            _ => engine.precompile_module(wasm).map(Self),
        }
    }
}

pub struct Cache {
    configured: Option<PathBuf>,
    /// The configured directory, if it is usable. It is checked at first use, so a host with no plugins creates
    /// none.
    directory: OnceLock<Option<PathBuf>>,
    engine_id: u64,
}

impl Cache {
    pub fn new(configured: Option<PathBuf>, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { configured, directory: OnceLock::new(), engine_id: hasher.finish() }
    }

    /// Returns the cached code for a plugin file's digest. Damaged or incompatible code counts as missing.
    pub fn load(&self, engine: &Engine, sha256: &str) -> Option<Compiled> {
        let path = self.path(sha256)?;
        let file = cache_dir::open(&path).ok()?;
        if fs::read(path.with_extension(CHECKSUM_EXTENSION)).ok()? != checksum(BufReader::new(file)).ok()?.as_bytes() {
            return None;
        }
        #[allow(unsafe_code, reason = "wasmtime cannot validate precompiled code")]
        // SAFETY: the directory passed `ensure_private`, and `save_and_load` writes only wasmtime's own output to
        // it. The checksum shows that the file is complete. Files are replaced by rename, so a mapped file never
        // changes.
        unsafe {
            match Engine::detect_precompiled_file(&path).ok()?? {
                Precompiled::Module => Module::deserialize_file(engine, &path).ok().map(Compiled::Module),
                Precompiled::Component => Component::deserialize_file(engine, &path).ok().map(Compiled::Component),
            }
        }
    }

    /// Saves new code and loads it. A mapping of the saved file is preferred, as only the pages that run then use
    /// memory.
    pub fn save_and_load(
        &self,
        engine: &Engine,
        sha256: &str,
        NativeCode(bytes): NativeCode,
    ) -> wasmtime::Result<Compiled> {
        if let Some(path) = self.path(sha256)
            && let Err(error) = write(&path, &bytes)
        {
            tracing::warn!("cannot cache compiled code in {}: {error:#}", path.display());
        }
        if let Some(compiled) = self.load(engine, sha256) {
            return Ok(compiled);
        }
        #[allow(unsafe_code, reason = "wasmtime cannot validate precompiled code")]
        // SAFETY: a `NativeCode` contains only what wasmtime has compiled in this process.
        unsafe {
            match Engine::detect_precompiled(&bytes) {
                Some(Precompiled::Component) => Component::deserialize(engine, &bytes).map(Compiled::Component),
                _ => Module::deserialize(engine, &bytes).map(Compiled::Module),
            }
        }
    }

    fn path(&self, sha256: &str) -> Option<PathBuf> {
        Some(self.directory()?.join(format!("{sha256}-{:016x}.{EXTENSION}", self.engine_id)))
    }

    pub fn directory(&self) -> Option<&Path> {
        let directory = self.directory.get_or_init(|| {
            let directory = self.configured.as_ref()?;
if let Err(error) = ensure_private(directory) {
                tracing::warn!(
                    "compiled code will not be cached in {}: {error}; set --cache-dir to a directory that this user owns",
                    directory.display()
                );
return None;
}
            Some(directory.clone())
        });
        directory.as_deref()
    }
}

/// Creates `directory` if necessary. Fails if another user owns it or everyone can write to it.
///
/// A group-writable directory is accepted, and its group is trusted. In a pod with `fsGroup`, as the Helm chart
/// sets, the kubelet can make everything on a volume group-writable when it mounts the volume. Refusing that would
/// disable the cache after a restart.
fn ensure_private(directory: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let metadata = fs::metadata(directory)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o002 != 0 {
        return Err(io::Error::other("other users can write to it"));
    }
    Ok(())
}

fn checksum(mut reader: impl BufRead) -> io::Result<String> {
    let mut hasher = crc32fast::Hasher::new();
    loop {
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(format!("{:08x}", hasher.finalize()));
        }
        hasher.update(chunk);
        reader.consume(length);
    }
}

/// Writes compiled code and its checksum, after evicting enough older code to stay within [`MAX_CACHE_BYTES`].
fn write(path: &Path, code: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let is_code = |path: &Path| path.extension().is_some_and(|extension| extension == EXTENSION);
    for evicted in cache_dir::evict(directory, MAX_CACHE_BYTES.saturating_sub(code.len() as u64), is_code)? {
        let _ = fs::remove_file(evicted.with_extension(CHECKSUM_EXTENSION));
    }
    cache_dir::write(path, code)?;
    cache_dir::write(&path.with_extension(CHECKSUM_EXTENSION), checksum(code)?.as_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_checksum_is_the_standard_crc_32_however_the_file_is_read() {
        assert_eq!(checksum(BufReader::with_capacity(4, &b"123456789"[..])).unwrap(), "cbf43926");
    }

    #[test]
    fn a_directory_may_be_writable_by_its_group_but_not_by_everyone() {
        let directory = tempfile::tempdir().unwrap();
        for (mode, is_accepted) in [(0o700, true), (0o770, true), (0o777, false)] {
            fs::set_permissions(directory.path(), fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(ensure_private(directory.path()).is_ok(), is_accepted, "{mode:o}");
        }
    }
}
