//! The wasm engine that runs every plugin, and the code compiled for it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wasmtime::{Config, Engine};

use super::cache::{Cache, Compiled};
use super::code::{Code, load_or_compile};
use super::file::PluginFile;
use super::idle::IdleInstances;
use super::script;
use super::ticker::Ticker;
use crate::util::{memory, panics};

/// One plugin's code, while any rule uses it. The lock makes concurrent loads wait for a single compile.
type Slot = Arc<tokio::sync::Mutex<Weak<Code>>>;

pub struct Runtime {
    pub(super) engine: Engine,
    pub(super) cache: Cache,
    pub(super) ticker: Ticker,
    pub(super) idle: IdleInstances,
    /// By file digest. Rules that use the same plugin compile it once and share the result.
    loaded: Mutex<HashMap<String, Slot>>,
    /// Compiled for the first script, and then kept.
    script_engine: Mutex<Option<Arc<script::Engine>>>,
}

/// Returns an engine. All have the same settings, so each can run what another has compiled.
pub(super) fn new_engine() -> wasmtime::Result<Engine> {
    // A call in a script takes about a kibibyte of stack. Only the pages that are used take memory.
    Engine::new(Config::new().epoch_interruption(true).max_wasm_stack(2 << 20).async_stack_size(7 << 19))
}

impl Runtime {
    /// Creates a runtime. Without a `cache` directory, plugins are compiled again at every start.
    pub fn new(cache: Option<PathBuf>) -> anyhow::Result<Arc<Self>> {
        let engine = new_engine()?;
        let ticked_engine = engine.clone();
        let ticker = Ticker::start(move || ticked_engine.increment_epoch())?;
        let idle = IdleInstances::new(memory::for_idle_instances());
        Ok(Arc::new(Self {
            cache: Cache::new(cache, &engine),
            engine,
            ticker,
            idle,
            loaded: Mutex::default(),
            script_engine: Mutex::default(),
        }))
    }

    /// Returns the cache directory, if there is one and it is private.
    pub fn cache_directory(&self) -> Option<&Path> {
        self.cache.directory()
    }

    /// Blocks while the engine is compiled, by this thread or another.
    pub(super) fn script_engine(&self) -> Result<Arc<script::Engine>, String> {
        let mut slot = self.script_engine.lock();
        if let Some(engine) = &*slot {
            return Ok(engine.clone());
        }
        let Compiled::Component(component) =
            load_or_compile(self, script::ENGINE_SHA256, || Ok(script::ENGINE_WASM.into()))?
        else {
            return Err("the cache has other code under the script engine's name; empty --cache-dir".into());
        };
        let engine =
            script::Engine::link(&component).map_err(|error| format!("the script engine does not link: {error:#}"))?;
        Ok(slot.insert(Arc::new(engine)).clone())
    }

    /// Compiles a plugin off the caller's thread, unless it is in memory or in the cache.
    pub async fn load(self: &Arc<Self>, file: &PluginFile) -> Result<Arc<Code>, String> {
        let slot = {
            let mut loaded = self.loaded.lock();
            loaded.retain(|_, slot| {
                Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|code| code.strong_count() > 0)
            });
            loaded.entry(file.sha256.clone()).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some(code) = slot.upgrade() {
            return Ok(code);
        }
        let (runtime, file) = (self.clone(), file.clone());
        let code = tokio::task::spawn_blocking(move || panics::contain(|| Code::compile(runtime, &file)).ok())
            .await
            .ok()
            .flatten()
            .ok_or("the compiler gave up on it")?
            .map(Arc::new)?;
        *slot = Arc::downgrade(&code);
        Ok(code)
    }
}
