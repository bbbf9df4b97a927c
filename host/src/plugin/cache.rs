//! Compiled code on disk, by content hash.
//!
//! Loading it runs native code, so the folder must be writable by this user alone.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{fs, io};

use wasmtime::component::Component;
use wasmtime::{Engine, Module, Precompiled};

use crate::util::cache_dir::evict;

const LARGEST_CACHE: u64 = 512 << 20;
const EXTENSION: &str = "cwasm";

pub enum Compiled {
    Module(Module),
    Component(Component),
}

/// The compiler's output.
pub struct Native(Vec<u8>);

impl Native {
    /// An engine never frees its compiler's working memory, so each compile gets an engine of its own.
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
    wanted: Option<PathBuf>,
    /// Settled at first use, so that a host with no plugins needs no folder.
    folder: OnceLock<Option<PathBuf>>,
    engine_id: u64,
}

impl Cache {
    pub fn new(wanted: Option<PathBuf>, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { wanted, folder: OnceLock::new(), engine_id: hasher.finish() }
    }

    pub fn load(&self, engine: &Engine, sha256: &str) -> Option<Compiled> {
        let path = self.path(sha256)?;
        let mut file = fs::File::open(&path).ok()?;
        if fs::read_to_string(path.with_extension("crc")).ok()? != checksum(&mut file).ok()? {
            return None;
        }
        // Recently used files are evicted last.
        let _ = file.set_modified(SystemTime::now());
        // SAFETY: only `keep` writes this private folder, with wasmtime's own output; the checksum
        // shows that the file is whole; and files are replaced by rename, never changed in place.
        unsafe {
            match Engine::detect_precompiled_file(&path).ok()?? {
                Precompiled::Module => Module::deserialize_file(engine, &path).ok().map(Compiled::Module),
                Precompiled::Component => Component::deserialize_file(engine, &path).ok().map(Compiled::Component),
            }
        }
    }

    /// Saves fresh code, and loads it from its file if it can: then only the part that runs takes up memory.
    pub fn keep(&self, engine: &Engine, sha256: &str, Native(bytes): Native) -> wasmtime::Result<Compiled> {
        if let Some(path) = self.path(sha256)
            && let Err(error) = write(&path, &bytes)
        {
            tracing::warn!("cannot cache compiled code in {}: {error:#}", path.display());
        }
        if let Some(compiled) = self.load(engine, sha256) {
            return Ok(compiled);
        }
        // SAFETY: a `Native` holds only what wasmtime has just made in this process.
        unsafe {
            match Engine::detect_precompiled(&bytes) {
                Some(Precompiled::Component) => Component::deserialize(engine, &bytes).map(Compiled::Component),
                _ => Module::deserialize(engine, &bytes).map(Compiled::Module),
            }
        }
    }

    fn path(&self, sha256: &str) -> Option<PathBuf> {
        Some(self.folder()?.join(format!("{sha256}-{:016x}.{EXTENSION}", self.engine_id)))
    }

    pub fn folder(&self) -> Option<&Path> {
        let folder = self.folder.get_or_init(|| {
            let folder = self.wanted.as_ref()?;
            make_private(folder)
                .inspect_err(|error| {
                    tracing::warn!(
                        "compiled code will not be cached in {}: {error}; set --cache-dir to a folder of this user's",
                        folder.display()
                    );
                })
                .ok()?;
            Some(folder.clone())
        });
        folder.as_deref()
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o002 != 0 {
        return Err(io::Error::other("other users can write to it"));
    }
    Ok(())
}

fn checksum(reader: &mut impl io::Read) -> io::Result<String> {
    let mut reader = flate2::CrcReader::new(reader);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(format!("{:08x}", reader.crc().sum()))
}

fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let is_code = |path: &Path| path.extension().is_some_and(|extension| extension == EXTENSION);
    for evicted in evict(folder, LARGEST_CACHE.saturating_sub(bytes.len() as u64), is_code)? {
        let _ = fs::remove_file(evicted.with_extension("crc"));
    }
    let sum = checksum(&mut &bytes[..])?;
    for (path, content) in [(path.to_owned(), bytes), (path.with_extension("crc"), sum.as_bytes())] {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.persist(path)?;
    }
    Ok(())
}
