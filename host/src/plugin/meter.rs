//! Enforces a call's time limit, and offloads long calls to other threads.
//!
//! A plugin is charged for its CPU time and for the time that it sleeps. It is not charged for waiting on a query,
//! for memory, or for waiting for a CPU on a busy machine.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep};

use super::MAX_INLINE_TIME;
use super::guest::Sandbox;
use crate::model::failure::Failure;
use crate::util::offload::{self, thread_time};

type Work<T> = BoxFuture<'static, wasmtime::Result<T>>;

/// A plugin that is in a WASI sleep.
struct Sleeping {
    since: Instant,
    /// Wakes the call at its time limit.
    _timer: Pin<Box<Sleep>>,
}

/// Runs `work` on this task. If it uses more than [`MAX_INLINE_TIME`], calls `on_long_call` and offloads the rest.
pub async fn run_inline<T: Send + 'static>(
    mut work: Work<T>,
    sandbox: Arc<Sandbox>,
    on_long_call: impl FnOnce(),
) -> Result<T, Failure> {
    // The test is on time charged, because a time slice can also end just because the machine is busy.
    let ended = poll_metered(&mut work, &sandbox, || spent(&sandbox) > MAX_INLINE_TIME).await;
    if spent(&sandbox) > MAX_INLINE_TIME {
        on_long_call();
    }
    match ended {
        Some(result) => result,
        None => run_offloaded(work, sandbox).await,
    }
}

/// Runs `work` on another thread, with the caller's runtime for timers and I/O.
pub async fn run_offloaded<T: Send + 'static>(mut work: Work<T>, sandbox: Arc<Sandbox>) -> Result<T, Failure> {
    let pipeline = Handle::current();
    // Dropping this future cancels the call, because the runtime whose timers the call uses may be shutting down.
    let (_caller, abandoned) = tokio::sync::oneshot::channel::<()>();
    let call = async move {
        tokio::select! {
            biased;
            _ = abandoned => None,
            ended = poll_metered(&mut work, &sandbox, || false) => ended,
        }
    };
    let ended = offload::run(move || pipeline.block_on(call)).await.map_err(Failure::fault)?;
    ended.unwrap_or_else(|| Err(Failure::fault("the runtime gave up on the call")))
}

/// Polls `work` until it ends or runs out of time. Returns `None` if it must be offloaded to continue.
async fn poll_metered<T>(
    work: &mut Work<T>,
    sandbox: &Sandbox,
    should_offload: impl Fn() -> bool,
) -> Option<Result<T, Failure>> {
    let limit = sandbox.limits.timeout;
    let mut sleeping: Option<Sleeping> = None;
    poll_fn(|context| {
        if let Some(Sleeping { since, .. }) = sleeping.take() {
            charge(sandbox, since.elapsed());
        }
        if spent(sandbox) >= limit {
            return Poll::Ready(Some(Err(Failure::fault(format!(
                "timeout: it ran for longer than its limit of {}; raise limits.timeout or do less",
                humantime::format_duration(limit)
            )))));
        }
        sandbox.preempted.store(false, Relaxed);
        let before = thread_time();
        let polled = work.as_mut().poll(context);
        charge(sandbox, thread_time().saturating_sub(before));
        match polled {
            Poll::Ready(result) => {
                return Poll::Ready(Some(result.map_err(|error| sandbox.explain(&error))));
            }
            Poll::Pending if should_offload() => return Poll::Ready(None),
            Poll::Pending if sandbox.preempted.load(Relaxed) || sandbox.is_waiting.load(Relaxed) => {}
            Poll::Pending => {
                // The engine cannot interrupt a WASI sleep, so a timer ends it.
                let mut timer = Box::pin(tokio::time::sleep(limit.saturating_sub(spent(sandbox))));
                if timer.as_mut().poll(context).is_ready() {
                    context.waker().wake_by_ref();
                }
                sleeping = Some(Sleeping { since: Instant::now(), _timer: timer });
            }
        }
        Poll::Pending
    })
    .await
}

fn charge(sandbox: &Sandbox, time: Duration) {
    sandbox.spent_micros.fetch_add(time.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
}

/// Returns the time charged to the call so far.
pub fn spent(sandbox: &Sandbox) -> Duration {
    Duration::from_micros(sandbox.spent_micros.load(Relaxed))
}
