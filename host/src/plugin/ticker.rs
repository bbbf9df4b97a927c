//! The timer that advances wasmtime's epoch, which makes running plugins yield.
//!
//! The timer's thread is parked while no call runs, so an idle host never wakes for it. A busy host wakes it at
//! most twice in each [`TICK_INTERVAL`], however many calls there are. On Linux that interval is CPU time, as waking
//! the thread for each event would cost more than a short call does.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::Thread;
use std::time::Duration;
use std::{io, thread};

const TICK_INTERVAL: Duration = Duration::from_millis(5);

pub struct Ticker {
    state: Arc<State>,
    thread: Thread,
}

#[derive(Default)]
struct State {
    running_calls: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Ticker {
    /// Starts the thread that calls `tick`. The thread ends when the ticker is dropped.
    pub fn start(tick: impl Fn() + Send + 'static) -> io::Result<Self> {
        let state = Arc::new(State::default());
        let shared = state.clone();
        let handle = thread::Builder::new().name("wasm-ticker".into()).spawn(move || {
            while !shared.is_stopped.load(SeqCst) {
                if shared.running_calls.load(SeqCst) == 0 {
                    // Returns at once if a call has started since the check.
                    thread::park();
                }
                // Sleeping even if the call has ended saves the next short calls from each waking this thread.
                sleep_for_one_tick();
                if shared.running_calls.load(SeqCst) > 0 {
                    tick();
                }
            }
        })?;
        Ok(Self { state, thread: handle.thread().clone() })
    }

    /// Returns a guard for one call. The ticker ticks for as long as any guard lives.
    pub fn running(&self) -> RunningGuard<'_> {
        if self.state.running_calls.fetch_add(1, SeqCst) == 0 {
            self.thread.unpark();
        }
        RunningGuard(&self.state)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// A plugin that needs interrupting is using the CPU, so the process's CPU clock runs whenever a tick matters.
fn sleep_for_one_tick() {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{ClockId, NanosleepRelativeResult, Timespec, clock_nanosleep_relative};

        let interval = Timespec { tv_sec: 0, tv_nsec: TICK_INTERVAL.subsec_nanos().into() };
        // A sandboxed kernel may lack this clock.
        if !matches!(clock_nanosleep_relative(ClockId::ProcessCPUTime, &interval), NanosleepRelativeResult::Err(_)) {
            return;
        }
    }
    thread::sleep(TICK_INTERVAL);
}

pub struct RunningGuard<'a>(&'a State);

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        self.0.running_calls.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, TryRecvError};
    use std::time::Instant;

    use super::*;

    /// Uses the CPU while it waits, as a plugin would.
    fn next_tick(ticks: &Receiver<()>, within: Duration) -> Result<(), TryRecvError> {
        let deadline = Instant::now() + within;
        loop {
            match ticks.try_recv() {
                Err(TryRecvError::Empty) if Instant::now() < deadline => {}
                result => return result,
            }
        }
    }

    #[test]
    fn the_ticker_ticks_while_any_call_runs_and_at_no_other_time() {
        let (sender, ticks) = mpsc::channel();
        let ticker = Ticker::start(move || sender.send(()).unwrap()).unwrap();
        let soon = TICK_INTERVAL * 20;
        let long = Duration::from_secs(30);
        assert_eq!(next_tick(&ticks, soon), Err(TryRecvError::Empty));

        let (first, second) = (ticker.running(), ticker.running());
        drop(first);
        for _ in 0..3 {
            next_tick(&ticks, long).unwrap();
        }

        drop(second);
        while ticks.try_recv().is_ok() {}
        // One tick may have been on its way.
        let _ = next_tick(&ticks, soon);
        assert_eq!(next_tick(&ticks, soon), Err(TryRecvError::Empty));

        drop(ticker);
        assert_eq!(next_tick(&ticks, long), Err(TryRecvError::Disconnected));
    }
}
