//! Runs plugins in a sandbox.
//!
//! A call starts on the caller's thread, because most finish in microseconds. One that runs long is
//! moved to a thread of lower priority, so it can hold up the pipeline for a few milliseconds at most.

mod cache;
mod code;
mod component;
mod contents;
mod core_module;
mod file;
mod guest;
mod meter;
pub mod oci;
mod output;
mod runtime;
mod ticker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;

pub use self::code::{Code, Export};
use self::code::{Instance, Reply};
pub use self::contents::Contents;
pub use self::file::{MAX_PLUGIN_BYTES, PluginFile, has_plugin_extension, inflate};
pub use self::guest::QueryHandler;
use self::guest::Sandbox;
pub use self::output::LogLine;
pub use self::runtime::Runtime;
use crate::model::contract::Level;
use crate::model::failure::Failure;

/// The most that a plugin may return, or pass to the host in one piece.
pub const MAX_OUTPUT_BYTES: usize = 4 << 20;
const MOST_IDLE_INSTANCES: usize = 4;
const MOST_LINES_PER_SECOND: usize = 1000;
/// A call that holds the pipeline's thread this long sends the plugin's next calls elsewhere.
const LONG_CALL: Duration = Duration::from_millis(3);
const BANISHMENT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub memory: usize,
}

/// What a call returned, and what it logged on the way.
pub struct Call<T> {
    pub result: Result<T, Failure>,
    pub logs: Vec<LogLine>,
}

/// One rule's use of some code. Its instances are reused, and are never shared with another rule.
pub struct Plugin {
    code: Arc<Code>,
    limits: Limits,
    idle: Mutex<Vec<Instance>>,
    banished_until: Mutex<Instant>,
    /// When the current second began, and the lines logged in it.
    log_window: Mutex<(Instant, usize)>,
    times: CallTimes,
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
    /// Starts a first instance, so that a plugin which cannot start is refused at load.
    pub async fn start(code: Arc<Code>, limits: Limits) -> Result<Arc<Self>, Failure> {
        let plugin = Arc::new(Self {
            code,
            limits,
            idle: Mutex::default(),
            banished_until: Mutex::new(Instant::now()),
            log_window: Mutex::new((Instant::now(), 0)),
            times: CallTimes::default(),
        });
        let sandbox = Sandbox::new(limits, None);
        let (starting, inside) = (plugin.clone(), sandbox.clone());
        let work = async move {
            let instance = starting.code.prove(&inside).await?;
            starting.idle.lock().extend(instance);
            Ok(())
        };
        meter::on_own_thread(Box::pin(work), sandbox).await.map_err(|failure| failure.at("it does not start"))?;
        Ok(plugin)
    }

    pub fn code(&self) -> &Code {
        &self.code
    }

    pub fn call_times(&self, export: Export) -> &Histogram {
        match export {
            Export::Filter => &self.times.filter,
            Export::Trigger => &self.times.trigger,
        }
    }

    /// Makes the next call behave as the first would.
    pub fn reset(&self) {
        self.idle.lock().clear();
        *self.log_window.lock() = (Instant::now(), 0);
    }

    pub async fn filter(self: &Arc<Self>, event: String, answers: Arc<dyn QueryHandler>) -> Call<bool> {
        let call = self.call(Export::Filter, event, answers).await;
        Call { result: call.result.and_then(Reply::into_verdict), logs: call.logs }
    }

    pub async fn trigger(self: &Arc<Self>, event: String, answers: Arc<dyn QueryHandler>) -> Call<String> {
        let call = self.call(Export::Trigger, event, answers).await;
        Call { result: call.result.and_then(Reply::into_text), logs: call.logs }
    }

    /// Runs the filter only if it answers at once. One that is slow, asks a query or fails gives
    /// `None` and leaves no trace, to be called again where waiting does no harm.
    pub fn filter_now(&self, event: impl FnOnce() -> String) -> Option<(bool, Vec<LogLine>)> {
        let started = Instant::now();
        if started < *self.banished_until.lock() {
            return None;
        }
        let sandbox = Sandbox::new(self.limits, None);
        let before = meter::thread_time();
        let ended = self.run(Export::Filter, event(), &sandbox).now_or_never();
        let was_preempted = ended.is_none() && sandbox.preempted.load(Relaxed);
        let verdict = ended.and_then(Result::ok).and_then(|reply| reply.into_verdict().ok());
        let mut took = started.elapsed();
        // On a busy machine the thread may have been waiting, and banishing would only add to the load.
        if took > LONG_CALL {
            took = meter::thread_time().saturating_sub(before);
        }
        if took > LONG_CALL || (verdict.is_none() && !was_preempted) {
            self.banish();
        }
        let verdict = verdict?;
        self.times.filter.observe(took.as_secs_f64());
        Some((verdict, self.logs_of(&sandbox)))
    }

    async fn call(self: &Arc<Self>, export: Export, event: String, answers: Arc<dyn QueryHandler>) -> Call<Reply> {
        let sandbox = Sandbox::new(self.limits, Some(answers));
        let (plugin, inside) = (self.clone(), sandbox.clone());
        let work = Box::pin(async move { plugin.run(export, event, &inside).await });
        let result = if Instant::now() < *self.banished_until.lock() {
            meter::on_own_thread(work, sandbox.clone()).await
        } else {
            meter::here_while_short(work, sandbox.clone(), || self.banish()).await
        };
        self.call_times(export).observe(meter::spent(&sandbox).as_secs_f64());
        Call { result, logs: self.logs_of(&sandbox) }
    }

    /// An instance goes back to the pool only if its call ended normally and it has room left.
    async fn run(&self, export: Export, event: String, sandbox: &Arc<Sandbox>) -> wasmtime::Result<Reply> {
        let idle = self.idle.lock().pop();
        let (reply, instance) = self.code.call(idle, export, event, sandbox).await?;
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE_INSTANCES {
            idle.extend(instance);
        }
        Ok(reply)
    }

    fn banish(&self) {
        *self.banished_until.lock() = Instant::now() + BANISHMENT;
    }

    fn logs_of(&self, sandbox: &Sandbox) -> Vec<LogLine> {
        let mut lines = sandbox.log.lock().finish();
        if lines.is_empty() {
            return lines;
        }
        let (began, logged) = &mut *self.log_window.lock();
        if began.elapsed() >= Duration::from_secs(1) {
            (*began, *logged) = (Instant::now(), 0);
        }
        let room = MOST_LINES_PER_SECOND.checked_sub(*logged);
        *logged += lines.len();
        match room {
            None => lines.clear(),
            Some(room) if lines.len() > room => {
                lines.truncate(room);
                let text = format!("more than {MOST_LINES_PER_SECOND} log lines in a second; the rest are dropped");
                lines.push(LogLine { level: Level::Warn, text });
            }
            Some(_) => {}
        }
        lines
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
        Plugin::start(code, Limits { timeout: Duration::from_secs(60), memory: 1 << 20 }).await.unwrap()
    }

    #[tokio::test]
    async fn a_filter_is_banished_for_its_own_slowness_and_not_the_machines() {
        let started = Instant::now();
        let quick = plugin("").await;
        let before = *quick.banished_until.lock();
        quick.filter_now(|| {
            std::thread::sleep(LONG_CALL * 5);
            "{}".into()
        });
        assert_eq!(*quick.banished_until.lock(), before);

        let failing = plugin("unreachable").await;
        assert!(failing.filter_now(|| "{}".into()).is_none());
        assert!(*failing.banished_until.lock() >= started + BANISHMENT);

        // On a busy machine one turn may be too short to show that it is slow.
        let endless = plugin("(loop (br 0))").await;
        let before = *endless.banished_until.lock();
        assert!(
            (0..100).any(|_| endless.filter_now(|| "{}".into()).is_none() && *endless.banished_until.lock() > before)
        );
    }
}
