//! What a panic does. Inside [`contain`] it fails that piece of work. Anywhere else it ends the process, since a task
//! that died in silence would leave a host that looks healthy and does nothing.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::task::Poll;

use futures::FutureExt;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, thiserror::Error)]
#[error("the host failed on this; please report it as a bug")]
pub struct Panicked;

/// The store is safe against a crash, so nothing is saved first.
pub fn exit_unless_contained() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print(info);
        if !IS_CONTAINED.get() {
            eprintln!("error: a task of the host has failed, so it stops; please report this as a bug");
            std::process::exit(1);
        }
    }));
}

pub fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Panicked> {
    let was_contained = IS_CONTAINED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    result.map_err(|_| Panicked)
}

/// `work` is pinned by the caller, since a future that is passed by value is copied, and may be large.
pub fn contain_future<T>(mut work: impl Future<Output = T> + Unpin) -> impl Future<Output = Result<T, Panicked>> {
    poll_fn(move |context| match contain(|| work.poll_unpin(context)) {
        Ok(polled) => polled.map(Ok),
        Err(panicked) => Poll::Ready(Err(panicked)),
    })
}

/// For a thread of a pool that passes its panics on to the caller.
pub fn contain_this_thread() {
    IS_CONTAINED.set(true);
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The hook is the whole process's, so the test runs itself again in a process of its own.
    #[tokio::test]
    async fn a_panic_ends_the_process_unless_it_is_contained() {
        const IS_CHILD: &str = "KREFLEX_TEST_PANICS";
        if std::env::var_os(IS_CHILD).is_some() {
            exit_unless_contained();
            let for_one_event = async {
                tokio::task::yield_now().await;
                panic!("for one event")
            };
            assert!(tokio::spawn(contain_future(Box::pin(for_one_event))).await.unwrap().is_err());
            eprintln!("still running");
            let _ = tokio::spawn(async { panic!("in an essential task") }).await;
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--nocapture", "a_panic_ends_the_process"]).env(IS_CHILD, "1").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{log}");
        assert!(log.split_once("still running").unwrap().1.contains("so it stops"), "{log}");
    }
}
