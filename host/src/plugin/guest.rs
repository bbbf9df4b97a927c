//! What a running plugin can reach, and the limits that it runs under.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::{Engine, ResourceLimiter, Store, Trap, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use super::code::{Export, Reply};
use super::output::{Current, Log, Stream};
use super::{Limits, MAX_OUTPUT_BYTES};
use crate::model::contract::Level;
use crate::model::failure::Failure;
use crate::util::text;
use crate::util::units::Size;

pub const HOST_INTERFACE: &str = "kreflex:plugin/host@1.0.0";

/// Two ticks, since the first may come at once.
const TICKS_PER_TURN: u64 = 2;
const MOST_TABLE_ELEMENTS: usize = 1_000_000;
const MOST_QUERIES: usize = 1000;
const LONGEST_QUERYING: Duration = Duration::from_secs(60);

/// Answers a plugin's queries. The error starts with `denied:`, `invalid:` or `unavailable:`.
#[async_trait::async_trait]
pub trait QueryHandler: Send + Sync {
    async fn handle(&self, request: &str) -> Result<String, String>;
}

/// The surroundings of one call.
pub struct Sandbox {
    pub limits: Limits,
    pub log: Mutex<Log>,
    /// What a command has printed.
    pub printed: Mutex<Vec<u8>>,
    /// Set while the plugin waits for an answer, which is not charged to it.
    pub querying: AtomicBool,
    /// Set when the plugin has used up a turn without finishing.
    pub preempted: AtomicBool,
    pub spent_micros: AtomicU64,
    answers: Option<Arc<dyn QueryHandler>>,
    queries: AtomicUsize,
    query_time: Mutex<Duration>,
    out_of_memory: AtomicBool,
}

impl Sandbox {
    /// Without `answers`, a query never returns.
    pub fn new(limits: Limits, answers: Option<Arc<dyn QueryHandler>>) -> Arc<Self> {
        Arc::new(Self {
            limits,
            answers,
            log: Mutex::default(),
            printed: Mutex::default(),
            querying: AtomicBool::default(),
            preempted: AtomicBool::default(),
            spent_micros: AtomicU64::default(),
            queries: AtomicUsize::default(),
            query_time: Mutex::default(),
            out_of_memory: AtomicBool::default(),
        })
    }

    pub async fn query(&self, request: &str) -> Result<String, String> {
        let Some(answers) = &self.answers else {
            return std::future::pending().await;
        };
        if self.queries.fetch_add(1, Relaxed) >= MOST_QUERIES {
            return Err(format!("denied: one call may make {MOST_QUERIES} queries at most"));
        }
        let started = tokio::time::Instant::now();
        let left = LONGEST_QUERYING.saturating_sub(*self.query_time.lock());
        self.querying.store(true, Relaxed);
        let answer = tokio::time::timeout(left, answers.handle(request)).await;
        self.querying.store(false, Relaxed);
        *self.query_time.lock() += started.elapsed();
        answer.unwrap_or_else(|_| {
            Err(format!("unavailable: the queries of one call may take {}s in all", LONGEST_QUERYING.as_secs()))
        })
    }

    /// Turns the way that a command ended into its reply.
    pub(super) fn command_reply(&self, ended: wasmtime::Result<()>) -> wasmtime::Result<Reply> {
        let status = match ended {
            Ok(()) => 0,
            Err(error) => error.downcast_ref::<I32Exit>().map(|exit| exit.0).ok_or(error)?,
        };
        match status {
            0 => Ok(Reply::Text(std::mem::take(&mut self.printed.lock()))),
            // A runtime that exits for want of memory will do so again.
            _ if self.out_of_memory.load(Relaxed) => Err(I32Exit(status).into()),
            _ => Ok(Reply::Error(format!("it exited with status {status}{}", self.last_words()))),
        }
    }

    /// Says why a call did not end normally.
    pub fn explain(&self, error: &wasmtime::Error) -> Failure {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.clone();
        }
        let mut message = if self.out_of_memory.load(Relaxed) {
            format!(
                "it needs more memory than its limit of {}; raise limits.memory or use less",
                Size(self.limits.memory as u64)
            )
        } else if let Some(trap) = error.downcast_ref::<Trap>() {
            format!("{trap}{}", self.last_words())
        } else if let Some(I32Exit(status)) = error.downcast_ref() {
            format!("it exited with status {status}{}", self.last_words())
        } else {
            format!("wasm trap: {}", error.root_cause())
        };
        for frame in error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames) {
            message.push_str("\n    at ");
            let name = frame.func_name().map(|name| text::clip(name, 400));
            // Writing to a string cannot fail.
            let _ = write_function_name(&mut message, name.as_deref(), frame.func_index());
        }
        Failure::fault(message)
    }

    fn last_words(&self) -> String {
        self.log
            .lock()
            .last_complaint()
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

pub fn level(number: u32) -> Level {
    match number {
        0 => Level::Debug,
        1 => Level::Info,
        2 => Level::Warn,
        _ => Level::Error,
    }
}

/// What an instance's store holds. `W` is the WASI state of its form.
pub struct Guest<W> {
    pub wasi: W,
    current: Current,
    memory_limit: usize,
    memory: usize,
    table_elements: usize,
}

impl<W: Send + 'static> Guest<W> {
    /// A store whose WASI has clocks, randomness and stdio, and nothing else. With `command`, stdin
    /// holds the event and stdout is the result.
    pub fn store(
        engine: &Engine,
        sandbox: &Arc<Sandbox>,
        command: Option<(Export, String)>,
        finish: impl FnOnce(&mut WasiCtxBuilder) -> W,
    ) -> Store<Self> {
        let current = Current::default();
        let mut wasi = WasiCtxBuilder::new();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(1 << 20);
        wasi.arg("plugin").stderr(Stream::stderr(&current));
        match command {
            Some((export, event)) => {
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
        store.limiter(|guest| guest);
        store.epoch_deadline_callback(|store| {
            store.data().sandbox()?.preempted.store(true, Relaxed);
            Ok(UpdateDeadline::Yield(TICKS_PER_TURN))
        });
        Self::enter(&mut store, sandbox);
        store
    }

    pub fn enter(store: &mut Store<Self>, sandbox: &Arc<Sandbox>) {
        store.data().current.set(sandbox);
        store.set_epoch_deadline(TICKS_PER_TURN);
    }

    /// Ends a call, and says whether the instance has room enough for another.
    pub fn leave(store: &mut Store<Self>) -> bool {
        let guest = store.data();
        let refused = guest.sandbox().is_ok_and(|sandbox| sandbox.out_of_memory.load(Relaxed));
        !refused && guest.memory <= guest.memory_limit / 4 * 3
    }

    pub fn sandbox(&self) -> wasmtime::Result<Arc<Sandbox>> {
        self.current.get()
    }
}

/// Limits are on the sum of all memories and tables, as a component has several.
impl<W: Send + 'static> ResourceLimiter for Guest<W> {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let granted = grow(&mut self.memory, desired.saturating_sub(current), self.memory_limit);
        if !granted {
            self.sandbox()?.out_of_memory.store(true, Relaxed);
        }
        Ok(granted)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(grow(&mut self.table_elements, desired.saturating_sub(current), MOST_TABLE_ELEMENTS))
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

fn grow(total: &mut usize, more: usize, limit: usize) -> bool {
    let fits = total.saturating_add(more) <= limit;
    if fits {
        *total += more;
    }
    fits
}
