//! The process's memory: how `--memory-limit` is divided, and returning freed memory to the system.
//!
//! Each use has a part of its own, so that none waits for another and no two can deadlock.
//!
//! | Part | Share |
//! | --- | --- |
//! | Plugin calls with their answers, and long CEL evaluations: the [`Budget`] | 3/8 |
//! | The one call that may overdraw the budget | 1/4 |
//! | Idle plugin instances | 1/4 |
//! | Pages of lists | 1/16 |
//! | Bodies of webhook calls | 1/16 |

mod budget;
mod cgroup;
mod heap;

use std::sync::{Arc, LazyLock, OnceLock};

use self::budget::Budget;
pub use self::budget::{Account, Reservation};
pub use self::heap::{release, release_soon};

/// Three quarters of what the chart gives the host.
const DEFAULT_LIMIT: usize = 768 << 20;

/// `None` if neither a flag nor a cgroup sets one.
static LIMIT: OnceLock<Option<usize>> = OnceLock::new();
static BUDGET: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(limit() / 8 * 3));

/// Has no effect once the limit has been used.
pub fn set_limit(bytes: usize) {
    let _ = LIMIT.set(Some(bytes));
}

/// Returns the limit that a flag or a cgroup sets.
pub fn stated_limit() -> Option<usize> {
    *LIMIT.get_or_init(|| Some(cgroup::limit()? / 4 * 3))
}

pub fn limit() -> usize {
    stated_limit().unwrap_or(DEFAULT_LIMIT)
}

/// Returns an account for one rule.
pub fn new_account() -> Account {
    BUDGET.new_account()
}

pub fn for_idle_instances() -> usize {
    limit() / 4
}

/// The size to aim for in one page. A few lists run at once, and each has a page as text and as objects.
pub fn for_a_page() -> usize {
    (limit() / 256).clamp(256 << 10, 4 << 20)
}

pub fn for_webhook_bodies() -> usize {
    limit() / 16
}
