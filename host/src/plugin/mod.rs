//! Runs plugins in a WebAssembly sandbox.
//!
//! A [`Runtime`] compiles a [`PluginFile`] into [`Code`], which rules share. Each rule's use of that code is a
//! [`Plugin`], with its own limits and its own pool of plugin instances.
//!
//! A call starts *inline*, on the caller's thread, because most calls finish in microseconds. A call that runs long
//! is *offloaded* to a thread of lower priority, so it blocks the pipeline for a few milliseconds at most.
//!
//! Errors in loading are plain messages: callers only show them, after the plugin's path.

mod cache;
mod code;
mod component;
mod contents;
mod core_module;
mod file;
mod guest;
mod idle;
mod meter;
pub mod oci;
mod output;
mod runtime;
mod script;
mod ticker;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;

use self::code::{CallOutput, FinishedCall, PluginInstance};
pub use self::code::{Code, Export};
pub use self::contents::Contents;
pub use self::file::{MAX_PLUGIN_BYTES, PluginFile, has_plugin_extension, inflate};
pub use self::guest::QueryHandler;
use self::guest::Sandbox;
pub use self::output::LogLine;
pub use self::runtime::Runtime;
pub use self::script::{Position, Script, is_script};
use crate::model::contract::Level;
use crate::model::failure::Failure;
use crate::util::memory::Account;
use crate::util::offload::thread_time;

/// The size limit on what a plugin returns, or passes to the host in one piece.
pub const MAX_OUTPUT_BYTES: usize = 4 << 20;
const MAX_LINES_PER_SECOND: usize = 1000;
/// A call that runs for longer than this is offloaded.
const MAX_INLINE_TIME: Duration = Duration::from_millis(3);
/// After a long call, the plugin's calls start offloaded for this long.
const OFFLOAD_TTL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The limit on one call's CPU time and sleep together.
    pub timeout: Duration,
    /// The limit on one plugin instance's memory, in bytes.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(2), memory: 128 << 20 }
    }
}

/// What a call returned, and what it logged.
pub struct Call<T> {
    pub result: Result<T, Failure>,
    pub logs: Vec<LogLine>,
}

/// One rule's use of compiled code. Plugin instances are reused between calls, but never shared with another rule.
pub struct Plugin {
    code: Arc<Code>,
    exports: Vec<Export>,
    limits: Limits,
    memory: Account,
    /// Tells its idle instances from those of other rules.
    id: u64,
    offloaded_until: Mutex<Instant>,
    log_window: Mutex<LogWindow>,
    times: CallTimes,
}

/// The current second of the limit on log lines.
struct LogWindow {
    started: Instant,
    lines: usize,
}

impl LogWindow {
    fn new() -> Self {
        Self { started: Instant::now(), lines: 0 }
    }
}

/// How long a plugin's calls took, in seconds.
struct CallTimes {
    filter: Histogram,
    trigger: Histogram,
}

impl Default for CallTimes {
    fn default() -> Self {
        const BUCKETS: [f64; 11] = [0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0];
        Self { filter: Histogram::new(BUCKETS), trigger: Histogram::new(BUCKETS) }
    }
}

impl Plugin {
    /// Starts a first plugin instance, so that a plugin which cannot start is refused when its rule loads.
    pub async fn start(code: Arc<Code>, limits: Limits, memory: Account) -> Result<Arc<Self>, Failure> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let sandbox = Sandbox::new(limits, memory.reserve(), None);
        let work = {
            let (code, sandbox) = (code.clone(), sandbox.clone());
            async move { code.test_instantiate(&sandbox).await }
        };
        let instance = meter::run_offloaded(Box::pin(work), sandbox).await;
        let instance =
            instance.map_err(|failure| if code.is_script() { failure } else { failure.at("it does not start") })?;
        let exports = match &instance {
            Some(PluginInstance::Script(script)) => script.exports.clone(),
            _ => code.exports.clone(),
        };
        let id = NEXT_ID.fetch_add(1, Relaxed);
        if let Some(instance) = instance {
            code.runtime.idle.keep(id, instance);
        }
        Ok(Arc::new(Self {
            code,
            exports,
            limits,
            memory,
            id,
            offloaded_until: Mutex::new(Instant::now()),
            log_window: Mutex::new(LogWindow::new()),
            times: CallTimes::default(),
        }))
    }

    pub fn code(&self) -> &Code {
        &self.code
    }

    /// Like [`Code::require`], but also knows a script's exports.
    pub fn require(&self, export: Export) -> Result<(), String> {
        code::require(&self.exports, export)
    }

    pub fn call_times(&self, export: Export) -> &Histogram {
        match export {
            Export::Filter => &self.times.filter,
            Export::Trigger => &self.times.trigger,
        }
    }

    /// Discards the idle plugin instances and the log rate, so that the next call behaves like the first.
    pub fn reset(&self) {
        self.code.runtime.idle.discard(self.id);
        *self.log_window.lock() = LogWindow::new();
    }

    pub async fn filter(self: &Arc<Self>, event: String, query_handler: Arc<dyn QueryHandler>) -> Call<bool> {
        let call = self.call(Export::Filter, event, query_handler).await;
        Call { result: call.result.and_then(CallOutput::into_verdict), logs: call.logs }
    }

    pub async fn trigger(self: &Arc<Self>, event: String, query_handler: Arc<dyn QueryHandler>) -> Call<String> {
        let call = self.call(Export::Trigger, event, query_handler).await;
        Call { result: call.result.and_then(CallOutput::into_text), logs: call.logs }
    }

    /// Runs the filter inline, without waiting. Returns whether the event passes, and the log.
    ///
    /// Returns `None`, and logs nothing, if the filter is slow, makes a query or fails. The caller must then use
    /// [`Self::filter`] where it can wait.
    pub fn try_filter_inline(&self, event: impl FnOnce() -> String) -> Option<(bool, Vec<LogLine>)> {
        let started = Instant::now();
        if started < *self.offloaded_until.lock() {
            return None;
        }
        let sandbox = self.sandbox(None);
        let before = thread_time();
        let ended = self.run(Export::Filter, event(), &sandbox).now_or_never();
        let was_preempted = ended.is_none() && sandbox.preempted.load(Relaxed);
        let verdict = ended.and_then(Result::ok).and_then(|output| output.into_verdict().ok());
        let mut took = started.elapsed();
        // On a busy machine, wall time includes waiting for a CPU. Offloading for that would only add to the load.
        if took > MAX_INLINE_TIME {
            took = thread_time().saturating_sub(before);
        }
        if took > MAX_INLINE_TIME || (verdict.is_none() && !was_preempted) {
            self.offload();
        }
        let verdict = verdict?;
        self.times.filter.observe(took.as_secs_f64());
        Some((verdict, self.take_logs(&sandbox)))
    }

    async fn call(
        self: &Arc<Self>,
        export: Export,
        event: String,
        query_handler: Arc<dyn QueryHandler>,
    ) -> Call<CallOutput> {
        let sandbox = self.sandbox(Some(query_handler));
        let work = {
            let plugin = self.clone();
            let sandbox = sandbox.clone();
            Box::pin(async move { plugin.run(export, event, &sandbox).await })
        };
        let result = if Instant::now() < *self.offloaded_until.lock() {
            meter::run_offloaded(work, sandbox.clone()).await
        } else {
            meter::run_inline(work, sandbox.clone(), || self.offload()).await
        };
        self.call_times(export).observe(meter::spent(&sandbox).as_secs_f64());
        Call { result, logs: self.take_logs(&sandbox) }
    }

    /// Runs one call. The plugin instance returns to the pool only if the call ended normally and left enough
    /// memory.
    async fn run(&self, export: Export, event: String, sandbox: &Arc<Sandbox>) -> wasmtime::Result<CallOutput> {
        let pool = &self.code.runtime.idle;
        // An instance that waited for memory would be counted nowhere meanwhile, so a new one waits in its place.
        let idle = pool.take(self.id).filter(|instance| sandbox.memory.try_grow(instance.memory_bytes()));
        let FinishedCall { output, reusable } = self.code.call(idle, export, event, sandbox).await?;
        if let Some(instance) = reusable {
            pool.keep(self.id, instance);
        }
        Ok(output)
    }

    fn sandbox(&self, query_handler: Option<Arc<dyn QueryHandler>>) -> Arc<Sandbox> {
        Sandbox::new(self.limits, self.memory.reserve(), query_handler)
    }

    /// Makes the plugin's calls start offloaded, for [`OFFLOAD_TTL`].
    fn offload(&self) {
        *self.offloaded_until.lock() = Instant::now() + OFFLOAD_TTL;
    }

    /// Returns a call's log, less any lines beyond [`MAX_LINES_PER_SECOND`].
    fn take_logs(&self, sandbox: &Sandbox) -> Vec<LogLine> {
        let mut lines = sandbox.log.lock().finish();
        if lines.is_empty() {
            return lines;
        }
        let mut window = self.log_window.lock();
        if window.started.elapsed() >= Duration::from_secs(1) {
            *window = LogWindow::new();
        }
        let remaining = MAX_LINES_PER_SECOND.checked_sub(window.lines);
        window.lines += lines.len();
        match remaining {
            None => lines.clear(),
            Some(remaining) if lines.len() > remaining => {
                lines.truncate(remaining);
                let text = format!("more than {MAX_LINES_PER_SECOND} log lines in a second; the rest are dropped");
                lines.push(LogLine { level: Level::Warn, text });
            }
            Some(_) => {}
        }
        lines
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.code.runtime.idle.discard(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn plugin(filter: &str) -> Arc<Plugin> {
        let text = format!(
            r#"(module (memory (export "memory") 1)
                 (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 16)
                 (func (export "filter") (param i32 i32) (result i32) {filter} i32.const 0))"#
        );
        let code = Runtime::new(None).unwrap().load(&PluginFile::new(text.into())).await.unwrap();
        Plugin::start(
            code,
            Limits { timeout: Duration::from_secs(60), memory: 1 << 20 },
            crate::util::memory::new_account(),
        )
        .await
        .unwrap()
    }

    #[tokio::test]
    async fn a_filter_is_offloaded_for_its_own_slowness_and_not_the_machines() {
        let started = Instant::now();
        let quick = plugin("").await;
        let before = *quick.offloaded_until.lock();
        quick.try_filter_inline(|| {
            std::thread::sleep(MAX_INLINE_TIME * 5);
            "{}".into()
        });
        assert_eq!(*quick.offloaded_until.lock(), before);

        let failing = plugin("unreachable").await;
        assert!(failing.try_filter_inline(|| "{}".into()).is_none());
        assert!(*failing.offloaded_until.lock() >= started + OFFLOAD_TTL);

        // On a busy machine, one time slice may use too little CPU time to show that the filter is slow.
        let endless = plugin("(loop (br 0))").await;
        let before = *endless.offloaded_until.lock();
        assert!(
            (0..100).any(
                |_| endless.try_filter_inline(|| "{}".into()).is_none() && *endless.offloaded_until.lock() > before
            )
        );
    }
}
