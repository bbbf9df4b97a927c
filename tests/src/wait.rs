//! Waiting for things to happen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The limit of every wait. Only a failing test waits this long, so the limit can allow for a very busy machine.
fn wait_timeout() -> Duration {
    let seconds = std::env::var("KREFLEX_E2E_PATIENCE")
        .map_or(120, |seconds| seconds.parse().expect("KREFLEX_E2E_PATIENCE is in seconds"));
    Duration::from_secs(seconds)
}

/// Polls until `probe` finds something, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + wait_timeout();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits for a count to reach `goal`, for as long as it keeps growing.
#[track_caller]
pub fn wait_while_growing(what: &str, goal: usize, mut count: impl FnMut() -> usize) {
    let mut reached = count();
    while reached < goal {
        let what = format!("{what}, at {reached} of {goal}");
        reached = wait_for(&what, || Some(count()).filter(|now| *now > reached));
        sleep(Duration::from_millis(20));
    }
}

/// Blocks the threads of an endpoint or a proxy until the test opens the gate.
#[derive(Clone, Default)]
pub struct Gate(Arc<GateState>);

#[derive(Default)]
struct GateState {
    open: Mutex<bool>,
    opened: Condvar,
    reached: AtomicBool,
}

impl Gate {
    /// Blocks until the gate is open.
    pub fn wait_until_open(&self) {
        self.0.reached.store(true, Ordering::SeqCst);
        self.0.opened.wait_while(&mut self.0.open.lock(), |open| !*open);
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        wait_until("a request to reach the gate", || self.0.reached.load(Ordering::SeqCst));
    }

    pub fn open(&self) {
        *self.0.open.lock() = true;
        self.0.opened.notify_all();
    }
}
