//! Threads for long computations. On Linux they have a lower priority than the pipeline's.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Runtime};

use super::panics::{self, Panicked};

/// A plugin's call keeps its thread while it waits for a query, so there must be one for every call.
const MAX_THREADS: usize = 8192;

static THREADS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("offloaded")
        .thread_stack_size(8 << 20)
        .max_blocking_threads(MAX_THREADS)
        .on_thread_start(lower_priority)
        .build()
});

/// Dropping the future does not stop work that has begun.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let threads = THREADS.as_ref().map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))?;
    threads.spawn_blocking(|| panics::contain(work)).await.unwrap_or(Err(Panicked)).map_err(io::Error::other)
}

pub fn lower_priority() {
    // On other systems `nice` would lower the priority of the whole process.
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(10);
    }
}

/// Returns the CPU time that the current thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
