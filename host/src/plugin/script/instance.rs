//! One running script.
//!
//! The engine runs the jobs of promises only while it evaluates its first module. So that module never ends: it asks the
//! host for one call after another, and an idle instance is suspended in that request.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use wasmtime::component::{Component, InstancePre, Linker, WasmList, WasmStr};
use wasmtime::{AsContextMut, StoreContextMut, format_err};

use super::Script;
use super::modules::MAIN;
use crate::model::contract::Level;
use crate::model::failure::Failure;
use crate::plugin::MAX_OUTPUT_BYTES;
use crate::plugin::code::{CallOutput, Export};
use crate::plugin::component::{self, Guest, check_size};
use crate::plugin::guest::{Sandbox, too_much_output};
use crate::util::digest;

pub const ENGINE_WASM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/script-engine.wasm"));
pub const ENGINE_SHA256: &str = env!("SCRIPT_ENGINE_SHA256");

pub struct Engine(InstancePre<Guest>);

/// What the host's functions and an [`Instance`] share.
pub struct Session {
    script: Arc<Script>,
    call: Mutex<Option<NextCall>>,
    reply: Mutex<Option<Reply>>,
    /// Why the last import was refused, which the engine would wrap in words of its own.
    import_error: Mutex<Option<String>>,
}

struct NextCall {
    export: Export,
    event: String,
    sandbox: Arc<Sandbox>,
}

struct Reply {
    output: Result<String, String>,
    memory: usize,
    is_reusable: bool,
}

pub struct Instance {
    /// Owns the store, and ends only with an error.
    running: BoxFuture<'static, wasmtime::Error>,
    session: Arc<Session>,
    pub exports: Vec<Export>,
    pub memory: usize,
    pub is_reusable: bool,
}

impl Engine {
    pub fn link(component: &Component) -> wasmtime::Result<Self> {
        let mut linker = component::wasi_linker(component)?;
        add_host(&mut linker)?;
        let mut loader = linker.instance("local:init/module-loader")?;
        loader.func_wrap("resolve", |store, (importer, specifier): (String, String)| {
            let session = session(&store)?;
            let resolved = session.script.resolve(&importer, &specifier);
            Ok((resolved.inspect_err(|error| *session.import_error.lock() = Some(error.clone())),))
        })?;
        loader.func_wrap("load", |store, (name,): (String,)| {
            Ok((session(&store)?.script.source(&name).map(str::to_owned).ok_or("no such module".to_owned()),))
        })?;
        linker.instantiate_pre(component).map(Self)
    }

    /// Runs the script's top level.
    pub async fn instantiate(&self, script: &Arc<Script>, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Instance> {
        let session = Arc::new(Session {
            script: script.clone(),
            call: Mutex::default(),
            reply: Mutex::default(),
            import_error: Mutex::default(),
        });
        let mut store = component::new_store(self.0.engine(), sandbox, None, Some(session.clone()));
        let engine = self.0.instantiate_async(&mut store).await?;
        let init = engine
            .get_typed_func::<(String, String, Option<String>, bool), (Result<(), String>,)>(&mut store, "init")?;
        let arguments = (String::new(), script.main_module(), Some(MAIN.to_owned()), false);
        let running = Box::pin(async move {
            match init.call_async(&mut store, arguments).await {
                Err(error) => error,
                Ok(_) if store.data().sandbox().is_ok_and(|sandbox| sandbox.is_out_of_memory()) => {
                    format_err!("out of memory")
                }
                // `serve` catches all that a script throws, so the engine has run out of jobs.
                Ok(_) => Failure::fault(
                    "it waits for a promise that never settles; a script has no timers, and queries return at once",
                )
                .into(),
            }
        });
        let mut instance = Instance { running, session, exports: Vec::new(), memory: 0, is_reusable: true };
        let handlers = instance.reply(sandbox).await?.map_err(Failure::fault)?;
        instance.exports = Export::ALL.into_iter().filter(|export| handlers.contains(export.name())).collect();
        Ok(instance)
    }
}

impl Instance {
    pub async fn call(
        &mut self,
        export: Export,
        event: String,
        sandbox: &Arc<Sandbox>,
    ) -> wasmtime::Result<CallOutput> {
        *self.session.call.lock() = Some(NextCall { export, event, sandbox: sandbox.clone() });
        Ok(self.reply(sandbox).await?.map_or_else(CallOutput::Error, |text| CallOutput::Text(text.into_bytes())))
    }

    /// Runs the engine until it asks for the next call.
    async fn reply(&mut self, sandbox: &Sandbox) -> wasmtime::Result<Result<String, String>> {
        let ended = poll_fn(|context| match self.running.as_mut().poll(context) {
            Poll::Ready(error) => Poll::Ready(Err(error)),
            Poll::Pending => self.session.reply.lock().take().map_or(Poll::Pending, |reply| Poll::Ready(Ok(reply))),
        });
        let reply = ended.await.map_err(|error| sandbox.explain_in_script(&error))?;
        (self.memory, self.is_reusable) = (reply.memory, reply.is_reusable);
        let import_error = self.session.import_error.lock().take();
        match reply.output {
            // The engine throws when memory is refused, and a retry would not help.
            Err(_) if sandbox.is_out_of_memory() => Err(format_err!("out of memory")),
            Err(thrown) => Ok(Err(import_error.filter(|error| thrown.contains(error)).unwrap_or(thrown))),
            output => Ok(output),
        }
    }
}

fn session(store: &StoreContextMut<Guest>) -> wasmtime::Result<Arc<Session>> {
    store.data().wasi.script.clone().ok_or_else(|| format_err!("this is no script"))
}

fn add_host(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let mut host = linker.instance("kreflex:script/host")?;
    host.func_wrap("log", |store, (level, message): (String, WasmStr)| {
        let level = serde_json::from_value(level.into()).unwrap_or(Level::Info);
        store.data().sandbox()?.log.lock().add(level, message.to_str(&store)?.as_bytes());
        Ok(())
    })?;
    component::add_query(&mut host)?;
    host.func_wrap("sha256", |store, (data,): (WasmList<u8>,)| {
        // The host's own work cannot be interrupted.
        if data.len() > MAX_OUTPUT_BYTES {
            return Err(too_much_output());
        }
        Ok((digest::sha256(data.as_le_slice(&store)),))
    })?;
    host.func_wrap_async("next-call", |mut store, (is_error, output): (bool, String)| {
        Box::new(async move {
            let (session, output) = (session(&store)?, check_size(output)?);
            let output = if is_error { Err(output) } else { Ok(output) };
            let guest = store.data();
            *session.reply.lock() = Some(Reply { output, memory: guest.memory, is_reusable: guest.is_reusable() });
            // No waker is needed: `Instance::call` polls as soon as it has put a call here.
            let call = poll_fn(|_| session.call.lock().take().map_or(Poll::Pending, Poll::Ready)).await;
            Guest::enter(store.as_context_mut(), &call.sandbox);
            Ok(((call.export.name().to_owned(), call.event),))
        })
    })
}
