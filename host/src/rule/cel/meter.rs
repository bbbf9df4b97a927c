//! Holds an evaluation to its limits of time and memory.
//!
//! An evaluation starts *inline*, on the caller's thread, because nearly all take microseconds. One that takes longer
//! starts again on another thread, which is safe because CEL has no effects.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::error::{Error, Result};
use crate::model::failure::Failure;
use crate::util::memory::Account;
use crate::util::{offload, panics};

const MAX_INLINE_TIME: Duration = Duration::from_millis(1);
const MAX_INLINE_BYTES: usize = 4 << 20;
/// The limit on the values that one evaluation has at a time, its input included.
const MAX_BYTES: usize = 64 << 20;
/// The limit on the JSON that one evaluation returns.
const MAX_RESULT_BYTES: usize = 4 << 20;
/// A step is about the work of one operator. The clock is read only this often, so a short evaluation never reads it.
const STEPS_PER_CHECK: usize = 2048;
const BYTES_PER_STEP: usize = 32;
const MAX_OFFLOADED_PER_RULE: usize = 2;
/// After a long evaluation, intake leaves the rule's expressions to delivery for this long.
const SLOW_TTL: Duration = Duration::from_millis(500);

pub struct Meter {
    timeout: Duration,
    /// `None` for an inline evaluation.
    abandoned: Option<CancellationToken>,
    /// The thread's CPU time at the first check.
    started: Option<Duration>,
    steps: usize,
    /// An upper bound on the memory of the values that are alive.
    pub(super) bytes: usize,
    result_bytes: usize,
    has_hit_limit: bool,
}

impl Meter {
    fn new(timeout: Duration, abandoned: Option<CancellationToken>) -> Self {
        Self { timeout, abandoned, started: None, steps: 0, bytes: 0, result_bytes: 0, has_hit_limit: false }
    }

    fn inline() -> Self {
        Self::new(MAX_INLINE_TIME, None)
    }

    /// For a thread that nothing else waits for.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self::new(timeout, Some(CancellationToken::new()))
    }

    pub(super) fn step(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps < STEPS_PER_CHECK {
            return Ok(());
        }
        self.steps = 0;
        let now = offload::thread_time();
        let spent = now.saturating_sub(*self.started.get_or_insert(now));
        if spent >= self.timeout || self.abandoned.as_ref().is_some_and(CancellationToken::is_cancelled) {
            return Err(self.hit(Error::Timeout(self.timeout)));
        }
        Ok(())
    }

    /// Counts a pass over this many bytes.
    pub(super) fn scan(&mut self, bytes: usize) -> Result<()> {
        self.step(1 + bytes / BYTES_PER_STEP)
    }

    /// Fails unless there is room for a value of this size. Call it before making one that can be much larger than
    /// its operands.
    pub(super) fn require_room(&mut self, bytes: usize) -> Result<()> {
        let limit = if self.is_inline() { MAX_INLINE_BYTES } else { MAX_BYTES };
        if self.bytes.saturating_add(bytes) > limit {
            return Err(self.hit(Error::TooLarge { what: "values are", bytes: limit }));
        }
        Ok(())
    }

    pub(super) fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.require_room(bytes)?;
        self.bytes += bytes;
        self.scan(bytes)
    }

    pub(super) fn output(&mut self, bytes: usize) -> Result<()> {
        self.result_bytes += bytes;
        if self.result_bytes > MAX_RESULT_BYTES {
            return Err(Error::TooLarge { what: "result is", bytes: MAX_RESULT_BYTES });
        }
        // A JSON value takes far more memory than its text.
        self.allocate(bytes + size_of::<serde_json::Value>())
    }

    pub(super) fn is_inline(&self) -> bool {
        self.abandoned.is_none()
    }

    /// Ends an inline evaluation before a step that is long and cannot be interrupted.
    pub(super) fn too_slow_for_inline(&mut self) -> Error {
        self.hit(Error::Timeout(self.timeout))
    }

    fn hit(&mut self, limit: Error) -> Error {
        self.has_hit_limit = true;
        limit
    }
}

/// Runs the expressions of one rule.
pub struct Evaluator {
    timeout: Duration,
    memory: Account,
    offloaded: Semaphore,
    slow_until: Mutex<Option<Instant>>,
}

impl Evaluator {
    pub fn new(timeout: Duration, memory: Account) -> Self {
        Self { timeout, memory, offloaded: Semaphore::new(MAX_OFFLOADED_PER_RULE), slow_until: Mutex::default() }
    }

    /// Returns `None` if the work is slow, or the rule's has been lately. [`Self::run`] then has to do it.
    pub fn try_inline<T>(&self, work: impl FnOnce(&mut Meter) -> T) -> Option<T> {
        if self.slow_until.lock().is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let result = try_inline(work);
        if result.is_none() {
            *self.slow_until.lock() = Some(Instant::now() + SLOW_TTL);
        }
        result
    }

    /// Does `work` within the rule's `limits.timeout`, and blocks the caller's thread for about a millisecond at most.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Meter) -> std::result::Result<T, Failure> + Send + 'static,
    ) -> std::result::Result<T, Failure> {
        if let Some(result) = try_inline(&work) {
            return result;
        }
        let _permit = self.offloaded.acquire().await;
        let memory = self.memory.reserve();
        memory.grow(MAX_BYTES).await;
        let abandoned = CancellationToken::new();
        let mut meter = Meter::new(self.timeout, Some(abandoned.clone()));
        let _cancel_on_drop = abandoned.drop_guard();
        offload::run(move || work(&mut meter)).await.map_err(Failure::fault)?
    }
}

/// Returns `None` if the work is slow, or panics.
pub fn try_inline<T>(work: impl FnOnce(&mut Meter) -> T) -> Option<T> {
    let mut meter = Meter::inline();
    panics::contain(|| work(&mut meter)).ok().filter(|_| !meter.has_hit_limit)
}
