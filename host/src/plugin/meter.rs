//! Holds a call to its time limit.
//!
//! A plugin is charged for the processor time that it uses and for the time that it sleeps. It is
//! not charged for waiting on a query, or for a busy machine.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, Sleep};

use super::LONG_CALL;
use super::guest::Sandbox;
use crate::model::failure::Failure;

type Work<T> = BoxFuture<'static, wasmtime::Result<T>>;

/// Threads for long calls. On Linux they yield to the pipeline's.
static LONG_CALLS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("wasm-long-call")
        .thread_stack_size(8 << 20)
        .on_thread_start(|| {
            // Elsewhere this would lower the whole process.
            if cfg!(target_os = "linux") {
                let _ = rustix::process::nice(5);
            }
        })
        .build()
});

/// Runs `work` on this task, and moves it away if it holds the thread for long.
pub async fn here_while_short<T: Send + 'static>(
    mut work: Work<T>,
    sandbox: Arc<Sandbox>,
    was_long: impl FnOnce(),
) -> Result<T, Failure> {
    // A turn can also run out because the machine is busy, which says nothing about the plugin.
    let ended = drive(&mut work, &sandbox, || spent(&sandbox) > LONG_CALL).await;
    if spent(&sandbox) > LONG_CALL {
        was_long();
    }
    match ended {
        Some(result) => result,
        None => on_own_thread(work, sandbox).await,
    }
}

pub async fn on_own_thread<T: Send + 'static>(mut work: Work<T>, sandbox: Arc<Sandbox>) -> Result<T, Failure> {
    let threads =
        LONG_CALLS.as_ref().map_err(|error| Failure::unavailable(format!("cannot start a thread: {error}")))?;
    let pipeline = Handle::current();
    // The call ends with its caller, since the pipeline's timers may end then too.
    let (_caller, abandoned) = tokio::sync::oneshot::channel::<()>();
    let call = async move {
        tokio::select! {
            biased;
            _ = abandoned => None,
            ended = drive(&mut work, &sandbox, || false) => ended,
        }
    };
    let ended = threads.spawn_blocking(move || pipeline.block_on(call)).await;
    ended.ok().flatten().unwrap_or_else(|| Err(Failure::fault("the runtime gave up on the call")))
}

/// Polls `work` until it ends or runs out of time. Gives `None` if it is to go on elsewhere.
async fn drive<T>(work: &mut Work<T>, sandbox: &Sandbox, must_move: impl Fn() -> bool) -> Option<Result<T, Failure>> {
    let limit = sandbox.limits.timeout;
    let mut asleep: Option<(Instant, Pin<Box<Sleep>>)> = None;
    poll_fn(|context| {
        if let Some((since, _)) = asleep.take() {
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
            Poll::Pending if must_move() => return Poll::Ready(None),
            Poll::Pending if sandbox.preempted.load(Relaxed) || sandbox.querying.load(Relaxed) => {}
            Poll::Pending => {
                // The engine cannot interrupt a WASI sleep, so a timer ends it.
                let mut alarm = Box::pin(tokio::time::sleep(limit.saturating_sub(spent(sandbox))));
                if alarm.as_mut().poll(context).is_ready() {
                    context.waker().wake_by_ref();
                }
                asleep = Some((Instant::now(), alarm));
            }
        }
        Poll::Pending
    })
    .await
}

fn charge(sandbox: &Sandbox, time: Duration) {
    sandbox.spent_micros.fetch_add(time.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
}

pub fn spent(sandbox: &Sandbox) -> Duration {
    Duration::from_micros(sandbox.spent_micros.load(Relaxed))
}

pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
