//! The pipeline's thread.
//!
//! A host's tasks all run on one thread, so whatever a task does between two `.await`s is atomic.
//! The pipeline relies on that where it changes an index in memory and the store together.
//! State of that sort is in a [`ThreadBound`], and work that starts on another thread comes back
//! through [`PipelineThread::run`].

use std::task::Poll;
use std::thread::{self, ThreadId};

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;

use crate::util::panics;

#[derive(Clone)]
pub struct PipelineThread {
    id: ThreadId,
    runtime: Handle,
}

impl PipelineThread {
    /// Panics on a multi-threaded runtime, where the pipeline would corrupt its state.
    pub fn current() -> Self {
        let runtime = Handle::current();
        assert_eq!(
            runtime.runtime_flavor(),
            RuntimeFlavor::CurrentThread,
            "a pipeline needs a runtime with one thread"
        );
        Self { id: thread::current().id(), runtime }
    }

    pub fn bind<T>(&self, value: T) -> ThreadBound<T> {
        ThreadBound { owner: self.id, value: Mutex::new(value) }
    }

    /// Runs `work` on this thread, whichever thread awaits it. Dropping the future cancels the work.
    /// Returns `None` if the runtime shuts down first.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let mut work = Box::pin(work);
        // Most work needs no waiting. Yielding anyway would keep the caller's plugin instance out of its pool.
        if thread::current().id() == self.id
            && let Poll::Ready(value) = futures::poll!(&mut work)
        {
            return Some(value);
        }
        let ended = AbortOnDropHandle::new(self.runtime.spawn(panics::contain_future(work))).await.ok()?;
        Some(ended.unwrap_or_else(|panicked| std::panic::resume_unwind(Box::new(panicked))))
    }
}

/// A value that only the pipeline's thread may use, although its owner is shared with other threads.
pub struct ThreadBound<T> {
    owner: ThreadId,
    value: Mutex<T>,
}

impl<T> ThreadBound<T> {
    /// Panics on any other thread. The guard is not `Send`, so a task cannot keep it across an `.await`.
    pub fn borrow_mut(&self) -> MutexGuard<'_, T> {
        assert_eq!(thread::current().id(), self.owner, "pipeline state was used from another thread");
        self.value.lock()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn another_thread_reaches_bound_state_only_through_run() {
        let pipeline = PipelineThread::current();
        let count = Arc::new(pipeline.bind(0));

        let direct = count.clone();
        assert!(tokio::task::spawn_blocking(move || *direct.borrow_mut() += 1).await.unwrap_err().is_panic());

        let indirect = count.clone();
        let increment = async move { *indirect.borrow_mut() += 1 };
        let from_elsewhere = tokio::task::spawn_blocking(move || Handle::current().block_on(pipeline.run(increment)));
        from_elsewhere.await.unwrap().unwrap();
        assert_eq!(*count.borrow_mut(), 1);
    }

    #[tokio::test]
    async fn work_that_is_ready_does_not_yield() {
        assert_eq!(futures::FutureExt::now_or_never(PipelineThread::current().run(async { 7 })), Some(Some(7)));
    }
}
