//! Runs components, which implement a world of `plugin.wit` or are WASI 0.2 commands.

use std::sync::Arc;

use wasmtime::component::types::{ComponentFunc, ComponentItem, Type};
use wasmtime::component::{
    Component, ComponentType, InstancePre, Lift, Linker, LinkerInstance, ResourceTable, TypedFunc, WasmStr,
};
use wasmtime::{Engine, Store, StoreContextMut, format_err};
use wasmtime_wasi::p2::bindings::CommandPre;
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxView, WasiView};

use super::code::{CallOutput, Export};
use super::guest::{CommandInput, HOST_INTERFACE, Sandbox, too_much_output};
use super::script::Session;
use super::{MAX_OUTPUT_BYTES, guest};

/// Resource handles use the host's memory, which the plugin's memory limit does not cover.
const MAX_HANDLES: usize = 10_000;

pub(super) type Guest = guest::Guest<Wasi>;

pub struct Wasi {
    context: WasiCtx,
    handles: ResourceTable,
    /// Scripts share this type with other components, so that the code of WASI is compiled once.
    pub script: Option<Arc<Session>>,
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi.context, table: &mut self.wasi.handles }
    }
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "the guest constructs these")]
enum Level {
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
}

pub struct Linked(InstancePre<Guest>);

/// Checks a component's imports and exports. Returns it linked, with the interface functions that it exports.
pub fn link(component: &Component) -> Result<(Linked, Vec<Export>), String> {
    let linked = linker(component)
        .and_then(|linker| linker.instantiate_pre(component))
        .map_err(|error| format!("{error:#}; a plugin may import only `{HOST_INTERFACE}` and WASI 0.2 without HTTP"))?;
    let mut exports = Vec::new();
    for export in Export::ALL {
        let (success, success_name) = match export {
            Export::Filter => (Type::Bool, "bool"),
            Export::Trigger => (Type::String, "string"),
        };
        match component.get_export(None, export.name()) {
            None => {}
            Some((ComponentItem::ComponentFunc(function), _)) if has_type(&function, &success) => exports.push(export),
            Some(_) => {
                return Err(format!(
                    "its export `{export}` has the wrong type; it must be func(event: string) -> result<{success_name}, string>"
                ));
            }
        }
    }
    if exports.is_empty() && CommandPre::new(linked.clone()).is_err() {
        return Err(
            "it exports none of `filter`, `trigger` and `wasi:cli/run`; build it for a world of plugin.wit".into()
        );
    }
    Ok((Linked(linked), exports))
}

fn has_type(function: &ComponentFunc, success: &Type) -> bool {
    let results: Vec<_> = function.results().collect();
    function.params().map(|(_, ty)| ty).eq([Type::String])
        && matches!(&results[..], [Type::Result(result)]
            if result.ok().as_ref() == Some(success) && result.err() == Some(Type::String))
}

pub(super) fn wasi_linker(component: &Component) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(component.engine());
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    Ok(linker)
}

fn linker(component: &Component) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = wasi_linker(component)?;
    let mut host = linker.instance(HOST_INTERFACE)?;
    host.func_wrap("log", |store: StoreContextMut<Guest>, (level, message): (Level, WasmStr)| {
        store.data().sandbox()?.log.lock().add(guest::level(level as u32), message.to_str(&store)?.as_bytes());
        Ok(())
    })?;
    add_query(&mut host)?;
    Ok(linker)
}

pub(super) fn add_query(host: &mut LinkerInstance<Guest>) -> wasmtime::Result<()> {
    host.func_wrap_async("query", |store: StoreContextMut<Guest>, (request,): (String,)| {
        Box::new(async move {
            let sandbox = store.data().sandbox()?;
            Ok((sandbox.query(&check_size(request)?).await,))
        })
    })
}

pub(super) fn new_store(
    engine: &Engine,
    sandbox: &Arc<Sandbox>,
    command: Option<CommandInput>,
    script: Option<Arc<Session>>,
) -> Store<Guest> {
    Guest::store(engine, sandbox, command, |wasi| {
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        Wasi { context: wasi.build(), handles, script }
    })
}

pub(super) fn check_size(text: String) -> wasmtime::Result<String> {
    if text.len() > MAX_OUTPUT_BYTES { Err(too_much_output()) } else { Ok(text) }
}

impl Linked {
    pub fn component(&self) -> &Component {
        self.0.component()
    }

    fn store(&self, command: Option<CommandInput>, sandbox: &Arc<Sandbox>) -> Store<Guest> {
        new_store(self.0.engine(), sandbox, command, None)
    }

    pub async fn test_instantiate_command(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<()> {
        self.0.instantiate_async(self.store(None, sandbox)).await.map(drop)
    }

    pub async fn run_command(&self, input: CommandInput, sandbox: &Arc<Sandbox>) -> wasmtime::Result<()> {
        let mut store = self.store(Some(input), sandbox);
        let command = CommandPre::new(self.0.clone())?.instantiate_async(&mut store).await?;
        command.wasi_cli_run().call_run(&mut store).await?.map_err(|()| I32Exit(1).into())
    }

    pub async fn instantiate(&self, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Instance> {
        let mut store = self.store(None, sandbox);
        let instance = self.0.instantiate_async(&mut store).await?;
        Ok(Instance {
            filter: instance.get_typed_func(&mut store, Export::Filter.name()).ok(),
            trigger: instance.get_typed_func(&mut store, Export::Trigger.name()).ok(),
            store,
        })
    }
}

type Function<T> = Option<TypedFunc<(String,), (Result<T, String>,)>>;

pub struct Instance {
    pub store: Store<Guest>,
    filter: Function<bool>,
    trigger: Function<String>,
}

impl Instance {
    pub async fn call(&mut self, export: Export, event: &str, sandbox: &Arc<Sandbox>) -> wasmtime::Result<CallOutput> {
        Guest::enter(&mut self.store, sandbox);
        let event = (event.to_owned(),);
        let output = match (export, &self.filter, &self.trigger) {
            (Export::Filter, Some(filter), _) => {
                filter.call_async(&mut self.store, event).await?.0.map(CallOutput::Verdict)
            }
            (Export::Trigger, _, Some(trigger)) => match trigger.call_async(&mut self.store, event).await?.0 {
                Ok(result) => Ok(CallOutput::Text(check_size(result)?.into_bytes())),
                Err(error) => Err(error),
            },
            _ => return Err(format_err!("no `{export}` export")),
        };
        Ok(output.unwrap_or_else(CallOutput::Error))
    }
}
