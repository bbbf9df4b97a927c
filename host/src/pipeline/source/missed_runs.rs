//! Orders the runs that schedules have missed, across sources and rules. After downtime a rule that scales down in the
//! evening must not run after the one that scales up in the morning.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use crate::util::digest;

/// Lets the schedules of the rules that have loaded at the same time take their places.
const REGISTRATION_DELAY: Duration = Duration::from_millis(100);
/// However many earlier runs there are, a run waits no longer than this.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct MissedRuns(watch::Sender<BTreeSet<(Timestamp, String)>>);

/// A missed run's place. Later runs wait until this is dropped.
pub struct Turn {
    runs: watch::Sender<BTreeSet<(Timestamp, String)>>,
    run: (Timestamp, String),
}

impl MissedRuns {
    /// Waits until no run with an earlier time is left.
    pub async fn wait_for_turn(&self, time: Timestamp) -> Turn {
        let turn = Turn { runs: self.0.clone(), run: (time, digest::nonce()) };
        self.0.send_modify(|runs| {
            runs.insert(turn.run.clone());
        });
        tokio::time::sleep(REGISTRATION_DELAY).await;
        let mut runs = self.0.subscribe();
        let is_first = runs.wait_for(|runs| runs.first().is_none_or(|(earliest, _)| *earliest == time));
        let _ = tokio::time::timeout(MAX_WAIT, is_first).await;
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.runs.send_if_modified(|runs| runs.remove(&self.run));
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn runs_go_oldest_first_and_one_that_never_ends_stops_no_other() {
        let runs = MissedRuns::default();
        let started = Instant::now();
        let order = Mutex::new(Vec::new());
        let run = async |second, duration| {
            let _turn = runs.wait_for_turn(Timestamp::from_second(second).unwrap()).await;
            order.lock().push((second, started.elapsed().as_secs()));
            tokio::time::sleep(Duration::from_secs(duration)).await;
        };
        tokio::join!(run(3, 0), run(2, 600), run(1, 5));
        assert_eq!(*order.lock(), [(1, 0), (2, 5), (3, 60)]);
    }
}
