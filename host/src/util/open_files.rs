//! The limit on open files, and how it is divided. Every watch and every caller takes a connection.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS has no hard limit, and refuses a soft one above some value that is at least this.
const OPEN_MAX: u64 = 10_240;
/// The store, the plugins' files and the actions' connections get a quarter of the limit, and at least this many.
const MIN_RESERVED: u64 = 96;
const MAX_CALLERS: u64 = 512;

static LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = [maximum.unwrap_or(u64::MAX), OPEN_MAX].into_iter().find(|wanted| {
        current.is_some_and(|current| current < *wanted)
            && setrlimit(Resource::Nofile, Rlimit { current: Some(*wanted), maximum }).is_ok()
    });
    raised.or(current).unwrap_or(u64::MAX)
});

/// Raises the soft limit as far as it goes, and returns it.
pub fn raise_limit() -> u64 {
    *LIMIT
}

pub fn max_watches() -> usize {
    LIMIT.saturating_sub(MIN_RESERVED.max(*LIMIT / 4)).try_into().unwrap_or(usize::MAX)
}

/// The connections that one listener keeps.
pub fn max_callers() -> usize {
    (*LIMIT / 16).clamp(8, MAX_CALLERS) as usize
}
