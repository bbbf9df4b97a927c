//! The intervals and delays of leader election, which are fixed fractions of the Lease's duration.

use std::str::FromStr;
use std::time::Duration;

use crate::util::units::Period;

const MIN_LEASE_SECONDS: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub struct ElectionTiming {
    /// An `i32`, as in a Lease. Never below [`MIN_LEASE_SECONDS`].
    lease_seconds: i32,
}

impl ElectionTiming {
    pub(super) fn lease_seconds(self) -> i32 {
        self.lease_seconds
    }

    pub(super) fn lease_duration(self) -> Duration {
        Duration::from_secs(self.lease_seconds.unsigned_abs().into())
    }

    pub(super) fn renew_interval(self) -> Duration {
        self.fifteenths(2)
    }

    /// How often a standby reads the Lease, and how often a replica announces itself to its peers.
    pub(super) fn poll_interval(self) -> Duration {
        self.fifteenths(1)
    }

    /// How long a silent peer is remembered. A dead leader must be forgotten before its Lease expires,
    /// or balancing would still prefer it.
    pub(super) fn peer_ttl(self) -> Duration {
        self.fifteenths(5)
    }

    /// A read of the Lease that takes longer than this suggests that the API server has stalled.
    pub(super) fn slow_read(self) -> Duration {
        self.fifteenths(5)
    }

    /// How long a free Lease is left for the preferred leader.
    pub(super) fn takeover_delay(self) -> Duration {
        self.fifteenths(3)
    }

    /// The takeover delay of a replica that has none of the shard's rules, and could only queue their events.
    pub(super) fn takeover_delay_without_rules(self) -> Duration {
        self.fifteenths(10)
    }

    /// With the default duration, a fifteenth is one second.
    fn fifteenths(self, count: u32) -> Duration {
        self.lease_duration() * count / 15
    }
}

impl FromStr for ElectionTiming {
    type Err = String;

    /// Parses a Lease's duration, such as `15s`.
    fn from_str(text: &str) -> Result<Self, String> {
        let duration = text.parse::<Period>()?.0;
        if duration.subsec_nanos() != 0 || duration.as_secs() < MIN_LEASE_SECONDS {
            return Err(format!("it must be a whole number of seconds, and {MIN_LEASE_SECONDS}s or more"));
        }
        match duration.as_secs().try_into() {
            Ok(lease_seconds) => Ok(Self { lease_seconds }),
            Err(_) => Err(format!("it must be {}s or less", i32::MAX)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(lease_duration: &str) -> [Duration; 5] {
        let timing: ElectionTiming = lease_duration.parse().unwrap();
        [
            timing.poll_interval(),
            timing.renew_interval(),
            timing.takeover_delay(),
            timing.peer_ttl(),
            timing.takeover_delay_without_rules(),
        ]
    }

    #[test]
    fn delays_scale_with_the_lease_duration() {
        assert_eq!(delays("15s"), [1, 2, 3, 5, 10].map(Duration::from_secs));
        assert_eq!(delays("3s"), [200, 400, 600, 1000, 2000].map(Duration::from_millis));
    }

    #[test]
    fn a_short_or_fractional_lease_duration_is_refused() {
        for text in ["2s", "3500ms"] {
            let error = text.parse::<ElectionTiming>().unwrap_err();
            assert_eq!(error, "it must be a whole number of seconds, and 3s or more");
        }
    }
}
