//! Runs core modules, which implement the plugin interface by the canonical ABI or are WASI preview 1 commands.

use std::sync::Arc;

use wasmtime::{AsContextMut, Caller, ExternType, InstancePre, Linker, Memory, Module, Store, TypedFunc, format_err};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{WasiCtxBuilder, p1};

use super::code::{CallOutput, Export};
use super::guest::{CommandInput, HOST_INTERFACE, Sandbox, too_much_output};
use super::{MAX_OUTPUT_BYTES, guest};

type Guest = guest::Guest<WasiP1Ctx>;
type Realloc = TypedFunc<(u32, u32, u32, u32), u32>;

pub struct Linked(InstancePre<Guest>);

/// Checks a module's imports and exports. Returns it linked, with the interface functions that it exports.
pub fn link(module: &Module) -> Result<(Linked, Vec<Export>), String> {
    let exports: Vec<_> = Export::ALL.into_iter().filter(|export| module.get_export(export.name()).is_some()).collect();
    let linked = linker(module).and_then(|linker| linker.instantiate_pre(module)).map_err(|error| {
        format!("{error:#}; a plugin may import only `{HOST_INTERFACE}` and `wasi_snapshot_preview1`")
    })?;
    if exports.is_empty() {
        if module.get_export("_start").is_none() {
            return Err(
                "it exports none of `filter`, `trigger` and `_start`; build it with an SDK, or as a WASI command"
                    .into(),
            );
        }
        check_function(module, "_start", 0, 0)?;
    } else {
        check_function(module, "cabi_realloc", 4, 1)?;
        for export in &exports {
            check_function(module, export.name(), 2, 1)?;
        }
    }
    if !matches!(module.get_export("memory"), Some(ExternType::Memory(_))) {
        return Err("it does not export `memory`; link it with its memory exported".into());
    }
    Ok((Linked(linked), exports))
}

fn check_function(module: &Module, name: &str, parameters: usize, results: usize) -> Result<(), String> {
    let i32s = |count| vec!["i32"; count].join(", ");
    let expected = format!("a function ({}) -> ({})", i32s(parameters), i32s(results));
    match module.get_export(name) {
        Some(ExternType::Func(found))
            if (found.params().len(), found.results().len()) == (parameters, results)
                && found.params().chain(found.results()).all(|ty| ty.is_i32()) =>
        {
            Ok(())
        }
        Some(_) => Err(format!("its export `{name}` has the wrong type; it must be {expected}")),
        None => Err(format!("it does not export `{name}`; add it as {expected}")),
    }
}

fn linker(module: &Module) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(module.engine());
    p1::add_to_linker_async(&mut linker, |guest: &mut Guest| &mut guest.wasi)?;
    linker.func_wrap(HOST_INTERFACE, "log", |mut caller: Caller<Guest>, level: u32, start: u32, length: u32| {
        let memory = memory_of(&mut caller)?;
        let message = slice(memory.data(&caller), start, length)?;
        caller.data().sandbox()?.log.lock().add(guest::level(level), message);
        Ok(())
    })?;
    linker.func_wrap_async(HOST_INTERFACE, "query", |caller, arguments| Box::new(query(caller, arguments)))?;
    Ok(linker)
}

/// The `query` import. Writes a `result<string, string>` to the guest's memory at `result`.
async fn query(mut caller: Caller<'_, Guest>, (start, length, result): (u32, u32, u32)) -> wasmtime::Result<()> {
    let memory = memory_of(&mut caller)?;
    let request = String::from_utf8_lossy(limited_slice(memory.data(&caller), start, length)?).into_owned();
    let sandbox = caller.data().sandbox()?;
    let (tag, text) = match sandbox.query(&request).await {
        Ok(response) => (0, response),
        Err(error) => (1, error),
    };
    let realloc = caller.get_export("cabi_realloc").and_then(|export| export.into_func());
    let realloc =
        realloc.ok_or_else(|| format_err!("a plugin that makes queries must export `cabi_realloc`"))?.typed(&caller)?;
    let (start, length) = copy_to_guest(&mut caller, memory, &realloc, &text).await?;
    Ok(memory.write(&mut caller, result as usize, [tag, start, length].map(u32::to_le_bytes).as_flattened())?)
}

fn memory_of(caller: &mut Caller<Guest>) -> wasmtime::Result<Memory> {
    caller.get_export("memory").and_then(|export| export.into_memory()).ok_or_else(|| format_err!("no `memory` export"))
}

fn slice(memory: &[u8], start: u32, length: u32) -> wasmtime::Result<&[u8]> {
    let bytes = memory.get(start as usize..).and_then(|rest| rest.get(..length as usize));
    bytes.ok_or_else(|| format_err!("it passed a pointer outside its memory"))
}

fn limited_slice(memory: &[u8], start: u32, length: u32) -> wasmtime::Result<&[u8]> {
    if length as usize > MAX_OUTPUT_BYTES { Err(too_much_output()) } else { slice(memory, start, length) }
}

/// Copies `text` into memory that the guest allocates and then owns. Returns its address and length.
async fn copy_to_guest(
    mut store: impl AsContextMut<Data = Guest>,
    memory: Memory,
    realloc: &Realloc,
    text: &str,
) -> wasmtime::Result<(u32, u32)> {
    let length = u32::try_from(text.len())?;
    let start = realloc.call_async(&mut store, (0, 0, 1, length)).await?;
    memory
        .write(&mut store, start as usize, text.as_bytes())
        .map_err(|_| format_err!("`cabi_realloc` returned a pointer outside its memory"))?;
    Ok((start, length))
}

impl Linked {
    async fn start(
        &self,
        command: Option<CommandInput>,
        sandbox: &Arc<Sandbox>,
    ) -> wasmtime::Result<(Store<Guest>, wasmtime::Instance)> {
        let mut store = Guest::store(self.0.module().engine(), sandbox, command, WasiCtxBuilder::build_p1);
        let instance = self.0.instantiate_async(&mut store).await?;
        Ok((store, instance))
    }

    pub async fn test_instantiate_command(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<()> {
        self.start(None, sandbox).await.map(drop)
    }

    pub async fn run_command(&self, input: CommandInput, sandbox: &Arc<Sandbox>) -> wasmtime::Result<()> {
        let (mut store, instance) = self.start(Some(input), sandbox).await?;
        instance.get_typed_func::<(), ()>(&mut store, "_start")?.call_async(&mut store, ()).await
    }

    pub async fn instantiate(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Instance> {
        let (mut store, instance) = self.start(None, sandbox).await?;
        if let Some(initialize) = instance.get_func(&mut store, "_initialize") {
            initialize.typed::<(), ()>(&store)?.call_async(&mut store, ()).await?;
        }
        let functions = Export::ALL.map(|export| {
            Some(Function {
                call: instance.get_typed_func(&mut store, export.name()).ok()?,
                post_return: instance.get_typed_func(&mut store, &format!("cabi_post_{export}")).ok(),
            })
        });
        Ok(Instance {
            memory: instance.get_memory(&mut store, "memory").ok_or_else(|| format_err!("no `memory` export"))?,
            realloc: instance.get_typed_func(&mut store, "cabi_realloc")?,
            functions,
            store,
        })
    }
}

struct Function {
    call: TypedFunc<(u32, u32), u32>,
    /// Lets the guest free the result, once the host has read it.
    post_return: Option<TypedFunc<u32, ()>>,
}

pub struct Instance {
    pub store: Store<Guest>,
    memory: Memory,
    realloc: Realloc,
    functions: [Option<Function>; 2],
}

impl Instance {
    pub async fn call(&mut self, export: Export, event: &str, sandbox: &Arc<Sandbox>) -> wasmtime::Result<CallOutput> {
        let function = self.functions[export as usize].as_ref().ok_or_else(|| format_err!("no `{export}` export"))?;
        Guest::enter(&mut self.store, sandbox);
        let event = copy_to_guest(&mut self.store, self.memory, &self.realloc, event).await?;
        let result = function.call.call_async(&mut self.store, event).await?;
        let output = read_result(self.memory.data(&self.store), result, export)?;
        if let Some(post_return) = &function.post_return {
            post_return.call_async(&mut self.store, result).await?;
        }
        Ok(output)
    }
}

/// Reads a canonical ABI `result`: a tag byte and then, at offset 4, a bool or a string's pointer and length.
fn read_result(memory: &[u8], at: u32, export: Export) -> wasmtime::Result<CallOutput> {
    let record = slice(memory, at, 12)?;
    let word = |at: usize| u32::from_le_bytes([record[at], record[at + 1], record[at + 2], record[at + 3]]);
    let text = || limited_slice(memory, word(4), word(8));
    match (record[0], export) {
        (0, Export::Filter) => Ok(CallOutput::Verdict(record[4] != 0)),
        (0, Export::Trigger) => Ok(CallOutput::Text(text()?.to_vec())),
        (1, _) => Ok(CallOutput::Error(String::from_utf8_lossy(text()?).into_owned())),
        (tag, _) => Err(format_err!("`{export}` returned a result with the tag {tag}, which is neither 0 nor 1")),
    }
}
