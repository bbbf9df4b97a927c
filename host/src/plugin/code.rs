//! Compiled code in any of the three forms, checked against the plugin interface.

use std::fmt;
use std::sync::Arc;

use super::cache::{Compiled, Native};
use super::file::PluginFile;
use super::guest::{Guest, Sandbox};
use super::runtime::Runtime;
use super::{component, core_module};
use crate::model::failure::Failure;
use crate::util::{memory, text};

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

/// What a call that ended normally gave back.
pub(super) enum Reply {
    Verdict(bool),
    Text(Vec<u8>),
    Error(String),
}

impl Reply {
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
            Self::Text(bytes) => String::from_utf8(bytes).map_err(|_| Failure::invalid("its result is not UTF-8")),
            Self::Error(message) => Err(Failure::unavailable(message)),
        }
    }
}

pub(super) enum Instance {
    Core(Box<core_module::Instance>),
    Component(Box<component::Instance>),
}

enum Linked {
    Core(core_module::Linked),
    Component(component::Linked),
}

pub struct Code {
    runtime: Arc<Runtime>,
    linked: Linked,
    pub sha256: String,
    /// The interface's functions that it exports. A WASI command has none, and serves as both.
    pub exports: Vec<Export>,
}

impl Code {
    pub(super) fn compile(runtime: Arc<Runtime>, file: &PluginFile) -> Result<Self, String> {
        let compiled = match runtime.cache.load(&runtime.engine, &file.sha256) {
            Some(compiled) => compiled,
            None => {
                let native = compile(&file.wasm()?);
                let compiled = native.and_then(|native| {
                    let kept = runtime.cache.keep(&runtime.engine, &file.sha256, native);
                    kept.map_err(|error| format!("its compiled code cannot be loaded: {error:#}"))
                });
                memory::release();
                compiled?
            }
        };
        let (linked, exports) = match compiled {
            Compiled::Module(module) => core_module::link(&module).map(|(l, e)| (Linked::Core(l), e))?,
            Compiled::Component(code) => component::link(&code).map(|(l, e)| (Linked::Component(l), e))?,
        };
        Ok(Self { runtime, linked, sha256: file.sha256.clone(), exports })
    }

    pub fn is_command(&self) -> bool {
        self.exports.is_empty()
    }

    /// All that a component imports, and all that it exports. `None` for a core module.
    pub fn component_names(&self) -> Option<[Vec<String>; 2]> {
        let Linked::Component(linked) = &self.linked else { return None };
        let (shape, engine) = (linked.component().component_type(), &self.runtime.engine);
        let imports = shape.imports(engine).map(|(name, _)| name.to_owned()).collect();
        Some([imports, shape.exports(engine).map(|(name, _)| name.to_owned()).collect()])
    }

    pub fn require(&self, export: Export) -> Result<(), String> {
        match self.exports.first() {
            Some(other) if !self.exports.contains(&export) => Err(format!(
                "it does not export `{export}`, only `{other}`; list it under `{other}s`, or add the export"
            )),
            _ => Ok(()),
        }
    }

    /// Starts an instance. A command's is of no further use.
    pub(super) async fn prove(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Option<Instance>> {
        let _running = self.runtime.ticker.running();
        if self.is_command() {
            match &self.linked {
                Linked::Core(linked) => linked.prove_command(sandbox).await?,
                Linked::Component(linked) => linked.prove_command(sandbox).await?,
            }
            return Ok(None);
        }
        self.instantiate(sandbox).await.map(Some)
    }

    async fn instantiate(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Instance> {
        Ok(match &self.linked {
            Linked::Core(linked) => Instance::Core(Box::new(linked.instantiate(sandbox).await?)),
            Linked::Component(linked) => Instance::Component(Box::new(linked.instantiate(sandbox).await?)),
        })
    }

    /// Returns the instance too, if it is fit for another call.
    pub(super) async fn call(
        &self,
        idle: Option<Instance>,
        export: Export,
        event: String,
        sandbox: &Arc<Sandbox>,
    ) -> wasmtime::Result<(Reply, Option<Instance>)> {
        let _running = self.runtime.ticker.running();
        if self.is_command() {
            let ended = match &self.linked {
                Linked::Core(linked) => linked.run_command(export, event, sandbox).await,
                Linked::Component(linked) => linked.run_command(export, event, sandbox).await,
            };
            return Ok((sandbox.command_reply(ended)?, None));
        }
        let mut instance = match idle {
            Some(instance) => instance,
            None => self.instantiate(sandbox).await?,
        };
        let (reply, reusable) = match &mut instance {
            Instance::Core(core) => (core.call(export, &event, sandbox).await?, Guest::leave(&mut core.store)),
            Instance::Component(part) => (part.call(export, &event, sandbox).await?, Guest::leave(&mut part.store)),
        };
        Ok((reply, reusable.then_some(instance)))
    }
}

fn compile(wasm: &[u8]) -> Result<Native, String> {
    let build = || Native::compile(wasm);
    // A pool of its own: a small plugin does not queue behind a large one, and no threads stay.
    let compiled = match rayon::ThreadPoolBuilder::new().build() {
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
