//! What a running plugin can reach, and the limits that it runs under.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::{AsContextMut, Engine, ResourceLimiterAsync, Store, Trap, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use super::code::{CallOutput, Export};
use super::output::{CurrentCall, Log, Stream};
use super::{Limits, MAX_OUTPUT_BYTES};
use crate::model::contract::Level;
use crate::model::failure::Failure;
use crate::util::memory::{self, Reservation};
use crate::util::text;
use crate::util::units::Size;

pub const HOST_INTERFACE: &str = "kreflex:plugin/host@1.0.0";

/// A plugin yields after this many ticks. One would be too few, as the first tick may come at once.
const TICKS_PER_TIME_SLICE: u64 = 2;
const MAX_TABLE_ELEMENTS: usize = 1_000_000;
const MAX_QUERIES: usize = 1000;
/// The limit on all the queries of one call together.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// Handles a plugin's queries. The error is text for the plugin, and starts with `denied:`, `invalid:` or
/// `unavailable:`. A handler reserves `memory` for a response that may be large.
#[async_trait::async_trait]
pub trait QueryHandler: Send + Sync {
    async fn handle(&self, request: &str, memory: Arc<Reservation>) -> Result<String, String>;
}

/// The limits, log and usage of one call.
pub struct Sandbox {
    pub limits: Limits,
    pub log: Mutex<Log>,
    /// What a command has printed.
    pub printed: Mutex<Vec<u8>>,
    /// Set while the plugin waits for a query's response or for memory. That time is not charged to the plugin.
    pub is_waiting: AtomicBool,
    /// For the plugin instance.
    pub memory: Reservation,
    /// For the last query's response, which is still in use while it is copied into the plugin instance.
    response_memory: Mutex<Option<Arc<Reservation>>>,
    /// Set when the plugin has used up a time slice without finishing.
    pub preempted: AtomicBool,
    pub spent_micros: AtomicU64,
    query_handler: Option<Arc<dyn QueryHandler>>,
    queries: AtomicUsize,
    query_time: Mutex<Duration>,
    out_of_memory: AtomicBool,
}

impl Sandbox {
    /// Without a `query_handler`, a query never returns.
    pub fn new(mut limits: Limits, memory: Reservation, query_handler: Option<Arc<dyn QueryHandler>>) -> Arc<Self> {
        limits.memory = limits.memory.min(memory::stated_limit().unwrap_or(usize::MAX));
        Arc::new(Self {
            limits,
            memory,
            response_memory: Mutex::default(),
            query_handler,
            log: Mutex::default(),
            printed: Mutex::default(),
            is_waiting: AtomicBool::default(),
            preempted: AtomicBool::default(),
            spent_micros: AtomicU64::default(),
            queries: AtomicUsize::default(),
            query_time: Mutex::default(),
            out_of_memory: AtomicBool::default(),
        })
    }

    pub async fn query(&self, request: &str) -> Result<String, String> {
        let Some(query_handler) = &self.query_handler else {
            return std::future::pending().await;
        };
        if self.queries.fetch_add(1, Relaxed) >= MAX_QUERIES {
            return Err(format!("denied: one call may make {MAX_QUERIES} queries at most"));
        }
        let started = tokio::time::Instant::now();
        let left = QUERY_TIMEOUT.saturating_sub(*self.query_time.lock());
        let memory = self.response_memory.lock().insert(Arc::new(self.memory.part())).clone();
        let response = self.wait_for(tokio::time::timeout(left, query_handler.handle(request, memory))).await;
        *self.query_time.lock() += started.elapsed();
        response.unwrap_or_else(|_| {
            Err(format!("unavailable: the queries of one call may take {}s in all", QUERY_TIMEOUT.as_secs()))
        })
    }

    async fn wait_for<T>(&self, event: impl Future<Output = T>) -> T {
        self.is_waiting.store(true, Relaxed);
        let result = event.await;
        self.is_waiting.store(false, Relaxed);
        result
    }

    /// Converts a WASI command's exit into its output.
    pub(super) fn command_output(&self, ended: wasmtime::Result<()>) -> wasmtime::Result<CallOutput> {
        let status = match ended {
            Ok(()) => 0,
            Err(error) => error.downcast_ref::<I32Exit>().map(|exit| exit.0).ok_or(error)?,
        };
        match status {
            0 => Ok(CallOutput::Text(std::mem::take(&mut self.printed.lock()))),
            // A command that ran out of memory would do so again, so this is a fault of the plugin and not an error
            // that it returned.
            _ if self.out_of_memory.load(Relaxed) => Err(I32Exit(status).into()),
            _ => Ok(CallOutput::Error(format!("it exited with status {status}{}", self.last_error_suffix()))),
        }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.out_of_memory.load(Relaxed)
    }

    /// Returns the failure for a call that did not end normally, with its backtrace.
    pub fn explain(&self, error: &wasmtime::Error) -> Failure {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.clone();
        }
        let mut message = self.cause_of(error);
        for frame in error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames) {
            message.push_str("\n    at ");
            let name = frame.func_name().map(|name| text::clip(name, 400));
            // Writing to a string cannot fail.
            let _ = write_function_name(&mut message, name.as_deref(), frame.func_index());
        }
        Failure::fault(message)
    }

    /// Leaves out the backtrace, which has only the engine's own functions.
    pub fn explain_in_script(&self, error: &wasmtime::Error) -> Failure {
        match (error.downcast_ref::<Failure>(), error.downcast_ref::<Trap>()) {
            (Some(failure), _) => failure.clone(),
            // The engine has a second stack, at the bottom of its memory.
            (_, Some(Trap::StackOverflow | Trap::MemoryOutOfBounds)) if !self.is_out_of_memory() => Failure::fault(
                "its recursion is too deep for the stack; look for a function that calls itself without end",
            ),
            _ => Failure::fault(self.cause_of(error)),
        }
    }

    fn cause_of(&self, error: &wasmtime::Error) -> String {
        if self.is_out_of_memory() {
            let is_hosts_limit = memory::stated_limit() == Some(self.limits.memory);
            let setting = if is_hosts_limit { "the host's --memory-limit" } else { "limits.memory" };
            format!(
                "it needs more memory than its limit of {}; raise {setting} or use less",
                Size(self.limits.memory as u64)
            )
        } else if let Some(trap) = error.downcast_ref::<Trap>() {
            format!("{trap}{}", self.last_error_suffix())
        } else if let Some(I32Exit(status)) = error.downcast_ref() {
            format!("it exited with status {status}{}", self.last_error_suffix())
        } else {
            format!("wasm trap: {}", error.root_cause())
        }
    }

    /// Returns the plugin's last error line, formatted for the end of a message. Empty if there is none.
    fn last_error_suffix(&self) -> String {
        self.log
            .lock()
            .last_error_line()
            .map(|line| format!(" (it said: {})", text::clip(line, 500)))
            .unwrap_or_default()
    }
}

fn write_function_name(out: &mut String, name: Option<&str>, index: u32) -> std::fmt::Result {
    use std::fmt::Write;
    match name {
        Some(name) => write!(out, "{:#}", rustc_demangle::demangle(name)),
        None => write!(out, "function {index}"),
    }
}

pub fn too_much_output() -> wasmtime::Error {
    Failure::invalid(format!("its output is larger than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)).into()
}

/// Converts the discriminant of `level` in `plugin.wit`.
pub fn level(number: u32) -> Level {
    match number {
        0 => Level::Debug,
        1 => Level::Info,
        2 => Level::Warn,
        _ => Level::Error,
    }
}

/// The input of one run of a WASI command, which gets the export's name as an argument and the event on stdin.
pub struct CommandInput {
    pub export: Export,
    pub event: String,
}

/// The data in a plugin instance's wasmtime store. `W` is the WASI state of a core module or of a component.
pub struct Guest<W> {
    pub wasi: W,
    current: CurrentCall,
    memory_limit: usize,
    pub memory: usize,
    table_elements: usize,
}

impl<W: Send + 'static> Guest<W> {
    /// Returns a store whose WASI has clocks, randomness and stdio, and nothing else. With `command`, stdin
    /// contains the event and stdout is the call's output.
    pub fn store(
        engine: &Engine,
        sandbox: &Arc<Sandbox>,
        command: Option<CommandInput>,
        finish: impl FnOnce(&mut WasiCtxBuilder) -> W,
    ) -> Store<Self> {
        let current = CurrentCall::default();
        let mut wasi = WasiCtxBuilder::new();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(1 << 20);
        wasi.arg("plugin").stderr(Stream::stderr(&current));
        match command {
            Some(CommandInput { export, event }) => {
                wasi.arg(export.name()).stdin(MemoryInputPipe::new(event)).stdout(Stream::result(&current))
            }
            None => wasi.stdout(Stream::stdout(&current)),
        };
        let guest = Self {
            wasi: finish(&mut wasi),
            current,
            memory_limit: sandbox.limits.memory,
            memory: 0,
            table_elements: 0,
        };
        let mut store = Store::new(engine, guest);
        store.limiter_async(|guest| guest);
        store.epoch_deadline_callback(|store| {
            store.data().sandbox()?.preempted.store(true, Relaxed);
            Ok(UpdateDeadline::Yield(TICKS_PER_TIME_SLICE))
        });
        Self::enter(&mut store, sandbox);
        store
    }

    /// Starts a call in an existing store.
    pub fn enter(mut store: impl AsContextMut<Data = Self>, sandbox: &Arc<Sandbox>) {
        let mut store = store.as_context_mut();
        store.data().current.set(sandbox);
        store.set_epoch_deadline(TICKS_PER_TIME_SLICE);
    }

    /// Returns true if the plugin instance has enough memory left for another call. Call this before the current
    /// call ends.
    pub fn is_reusable(&self) -> bool {
        let was_out_of_memory = self.sandbox().is_ok_and(|sandbox| sandbox.out_of_memory.load(Relaxed));
        !was_out_of_memory && self.memory <= self.memory_limit / 4 * 3
    }

    pub fn sandbox(&self) -> wasmtime::Result<Arc<Sandbox>> {
        self.current.get()
    }
}

/// The limits apply to the sum of all memories and of all tables, as a component has several.
#[async_trait::async_trait]
impl<W: Send + 'static> ResourceLimiterAsync for Guest<W> {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let (sandbox, more) = (self.sandbox()?, desired.saturating_sub(current));
        let is_granted = try_grow(&mut self.memory, more, self.memory_limit);
        if is_granted {
            sandbox.wait_for(sandbox.memory.grow(more)).await;
        } else {
            sandbox.out_of_memory.store(true, Relaxed);
        }
        Ok(is_granted)
    }

    async fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(try_grow(&mut self.table_elements, desired.saturating_sub(current), MAX_TABLE_ELEMENTS))
    }

    fn instances(&self) -> usize {
        200
    }

    fn tables(&self) -> usize {
        32
    }

    fn memories(&self) -> usize {
        8
    }
}

/// Adds `more` to `total` and returns true, unless the sum would exceed `limit`.
fn try_grow(total: &mut usize, more: usize, limit: usize) -> bool {
    let fits = total.saturating_add(more) <= limit;
    if fits {
        *total += more;
    }
    fits
}
