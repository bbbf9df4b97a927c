//! Compiled code, checked against the plugin interface. It is a script, a core module or a component, and the
//! last two may be a WASI command.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::cache::{Compiled, NativeCode};
use super::file::PluginFile;
use super::guest::{CommandInput, Sandbox};
use super::runtime::Runtime;
use super::script::{self, Script};
use super::{component, core_module};
use crate::model::failure::Failure;
use crate::util::{memory, offload, panics, text};

/// A function of the plugin interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    Filter,
    Trigger,
}

impl Export {
    pub const ALL: [Self; 2] = [Self::Filter, Self::Trigger];

    pub fn name(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Trigger => "trigger",
        }
    }
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a call that ended normally returned.
pub(super) enum CallOutput {
    Verdict(bool),
    Text(Vec<u8>),
    Error(String),
}

impl CallOutput {
    pub fn into_verdict(self) -> Result<bool, Failure> {
        if let Self::Verdict(verdict) = self {
            return Ok(verdict);
        }
        let printed = self.into_text()?;
        printed.trim().parse().map_err(|_| {
            Failure::invalid(format!("a filter must print `true` or `false`, not `{}`", text::clip(printed.trim(), 60)))
        })
    }

    pub fn into_text(self) -> Result<String, Failure> {
        match self {
            Self::Verdict(verdict) => Ok(verdict.to_string()),
            Self::Text(bytes) => String::from_utf8(bytes).map_err(|_| Failure::invalid("its outcome is not UTF-8")),
            Self::Error(message) => Err(Failure::unavailable(message).with_summary("the plugin returned an error")),
        }
    }
}

pub(super) enum PluginInstance {
    Core(Box<core_module::Instance>),
    Component(Box<component::Instance>),
    Script(Box<script::Instance>),
}

impl PluginInstance {
    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Core(core) => core.store.data().memory,
            Self::Component(component) => component.store.data().memory,
            Self::Script(script) => script.memory,
        }
    }
}

pub(super) struct FinishedCall {
    pub output: CallOutput,
    /// The plugin instance, if it can serve another call.
    pub reusable: Option<PluginInstance>,
}

/// The names of everything that a component imports and exports.
pub(super) struct ComponentNames {
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

enum Linked {
    Core(core_module::Linked),
    Component(component::Linked),
    Script(Arc<script::Engine>, Arc<Script>),
}

pub struct Code {
    pub(super) runtime: Arc<Runtime>,
    linked: Linked,
    pub sha256: String,
    /// The interface functions that the code exports. A WASI command exports none, and serves as both. A script
    /// has both here, since only running it shows which it has.
    pub exports: Vec<Export>,
}

impl Code {
    pub(super) fn compile(runtime: Arc<Runtime>, file: &PluginFile) -> Result<Self, String> {
        if let Some(script) = Script::from_file(file)? {
            let sha256 = script.file_sha256.clone().unwrap_or_else(|| file.sha256.clone());
            let linked = Linked::Script(runtime.script_engine()?, Arc::new(script));
            return Ok(Self { runtime, linked, sha256, exports: Export::ALL.into() });
        }
        let (linked, exports) = match load_or_compile(&runtime, &file.sha256, || file.wasm())? {
            Compiled::Module(module) => {
                let (linked, exports) = core_module::link(&module)?;
                (Linked::Core(linked), exports)
            }
            Compiled::Component(compiled) => {
                let (linked, exports) = component::link(&compiled)?;
                (Linked::Component(linked), exports)
            }
        };
        Ok(Self { runtime, linked, sha256: file.sha256.clone(), exports })
    }

    pub fn is_command(&self) -> bool {
        self.exports.is_empty()
    }

    /// Returns `None` for a core module.
    pub(super) fn component_names(&self) -> Option<ComponentNames> {
        let Linked::Component(linked) = &self.linked else { return None };
        let component_type = linked.component().component_type();
        let engine = &self.runtime.engine;
        let imports = component_type.imports(engine).map(|(name, _)| name.to_owned()).collect();
        let exports = component_type.exports(engine).map(|(name, _)| name.to_owned()).collect();
        Some(ComponentNames { imports, exports })
    }

    pub fn is_script(&self) -> bool {
        matches!(self.linked, Linked::Script(..))
    }

    /// Fails unless the code can serve as `export`.
    pub fn require(&self, export: Export) -> Result<(), String> {
        require(&self.exports, export)
    }

    /// Checks that the code can be instantiated. Returns the plugin instance, except for a WASI command, whose
    /// instances run only once.
    pub(super) async fn test_instantiate(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Option<PluginInstance>> {
        let _running = self.runtime.ticker.running();
        match &self.linked {
            Linked::Core(linked) if self.is_command() => linked.test_instantiate_command(sandbox).await.map(|()| None),
            Linked::Component(linked) if self.is_command() => {
                linked.test_instantiate_command(sandbox).await.map(|()| None)
            }
            _ => self.instantiate(sandbox).await.map(Some),
        }
    }

    async fn instantiate(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<PluginInstance> {
        Ok(match &self.linked {
            Linked::Core(linked) => PluginInstance::Core(Box::new(linked.instantiate(sandbox).await?)),
            Linked::Component(linked) => PluginInstance::Component(Box::new(linked.instantiate(sandbox).await?)),
            Linked::Script(engine, script) => {
                PluginInstance::Script(Box::new(engine.instantiate(script, sandbox).await?))
            }
        })
    }

    /// Calls `export` on the `idle` plugin instance, or else on a new one.
    pub(super) async fn call(
        &self,
        idle: Option<PluginInstance>,
        export: Export,
        event: String,
        sandbox: &Arc<Sandbox>,
    ) -> wasmtime::Result<FinishedCall> {
        let _running = self.runtime.ticker.running();
        let exited = |ended| Ok(FinishedCall { output: sandbox.command_output(ended)?, reusable: None });
        match &self.linked {
            Linked::Core(linked) if self.is_command() => {
                return exited(linked.run_command(CommandInput { export, event }, sandbox).await);
            }
            Linked::Component(linked) if self.is_command() => {
                return exited(linked.run_command(CommandInput { export, event }, sandbox).await);
            }
            _ => {}
        }
        let mut instance = match idle {
            Some(instance) => instance,
            None => self.instantiate(sandbox).await?,
        };
        let (output, is_reusable) = match &mut instance {
            PluginInstance::Core(core) => (core.call(export, &event, sandbox).await?, core.store.data().is_reusable()),
            PluginInstance::Component(component) => {
                (component.call(export, &event, sandbox).await?, component.store.data().is_reusable())
            }
            PluginInstance::Script(script) => (script.call(export, event, sandbox).await?, script.is_reusable),
        };
        Ok(FinishedCall { output, reusable: is_reusable.then_some(instance) })
    }
}

pub(super) fn require(exports: &[Export], export: Export) -> Result<(), String> {
    match exports.first() {
        Some(other) if !exports.contains(&export) => {
            Err(format!("it does not export `{export}`, only `{other}`; list it under `{other}s`, or add the export"))
        }
        _ => Ok(()),
    }
}

pub(super) fn load_or_compile<'a>(
    runtime: &Runtime,
    sha256: &str,
    wasm: impl FnOnce() -> Result<Cow<'a, [u8]>, String>,
) -> Result<Compiled, String> {
    if let Some(compiled) = runtime.cache.load(&runtime.engine, sha256) {
        return Ok(compiled);
    }
    let compiled = compile(&wasm()?).and_then(|native| {
        let loaded = runtime.cache.save_and_load(&runtime.engine, sha256, native);
        loaded.map_err(|error| format!("its compiled code cannot be loaded: {error:#}"))
    });
    memory::release();
    compiled
}

fn compile(wasm: &[u8]) -> Result<NativeCode, String> {
    let build = || NativeCode::compile(wasm);
    // Each compile has its own thread pool, so a small plugin does not queue behind a large one and no idle threads
    // remain.
    let prepare_thread = |_| {
        offload::lower_priority();
        panics::contain_this_thread();
    };
    let compiled = match rayon::ThreadPoolBuilder::new().start_handler(prepare_thread).build() {
        Ok(pool) => pool.install(build),
        Err(_) => build(),
    };
    compiled.map_err(|error| {
        let cause = error.root_cause().to_string();
        format!(
            "the file is truncated or is not valid WebAssembly ({}); build or copy it again",
            text::clip(cause.lines().next().unwrap_or_default(), 200)
        )
    })
}
