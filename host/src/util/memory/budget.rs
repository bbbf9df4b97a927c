//! Shares memory between rules.
//!
//! A rule may have twice as much as is left free. So one rule gets two thirds at most, and however many are busy, some
//! is left for the next. Work that does not fit waits. Since it may hold memory while it waits for more, one job at a
//! time may *overdraw*: it gets whatever it asks for until it ends, and so there is always progress.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};

type Turn = Arc<tokio::sync::Mutex<()>>;

pub struct Budget {
    free: Mutex<usize>,
    released: Notify,
    overdraft: Turn,
}

/// One rule's use of the budget.
#[derive(Clone)]
pub struct Account(Arc<AccountState>);

struct AccountState {
    budget: Arc<Budget>,
    /// Changes under the budget's lock.
    bytes: AtomicUsize,
    /// Only one of an account's jobs queues for the overdraft, so that accounts take turns.
    overdraft: Turn,
}

/// One piece of work, such as a plugin's call.
struct Job {
    account: Account,
    overdraft: OnceLock<[OwnedMutexGuard<()>; 2]>,
}

/// Memory that a job holds until this is dropped.
pub struct Reservation {
    job: Arc<Job>,
    bytes: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { free: Mutex::new(bytes), released: Notify::new(), overdraft: Turn::default() })
    }

    pub fn new_account(self: &Arc<Self>) -> Account {
        Account(Arc::new(AccountState { budget: self.clone(), bytes: AtomicUsize::new(0), overdraft: Turn::default() }))
    }
}

impl Account {
    /// Starts a job, with no memory yet.
    pub fn reserve(&self) -> Reservation {
        Reservation {
            job: Arc::new(Job { account: self.clone(), overdraft: OnceLock::new() }),
            bytes: AtomicUsize::new(0),
        }
    }
}

impl Reservation {
    /// Returns an empty reservation for the same job, which can be released sooner.
    pub fn part(&self) -> Self {
        Self { job: self.job.clone(), bytes: AtomicUsize::new(0) }
    }

    pub fn try_grow(&self, bytes: usize) -> bool {
        if bytes == 0 || self.job.overdraft.get().is_some() {
            return true;
        }
        let account = &self.job.account.0;
        let mut free = account.budget.free.lock();
        let Some(left) = free.checked_sub(bytes).filter(|left| (account.bytes.load(Relaxed) + bytes) / 2 <= *left)
        else {
            return false;
        };
        *free = left;
        account.bytes.fetch_add(bytes, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        true
    }

    /// A job must not wait for two of these at once.
    pub async fn grow(&self, bytes: usize) {
        if self.try_grow(bytes) {
            return;
        }
        let account = &self.job.account.0;
        let fits = async {
            loop {
                let released = account.budget.released.notified();
                if self.try_grow(bytes) {
                    return;
                }
                released.await;
            }
        };
        let overdraft = async {
            [account.overdraft.clone().lock_owned().await, account.budget.overdraft.clone().lock_owned().await]
        };
        tokio::select! {
            biased;
            () = fits => {}
            turns = overdraft => drop(self.job.overdraft.set(turns)),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (account, bytes) = (&self.job.account.0, *self.bytes.get_mut());
        if bytes > 0 {
            let mut free = account.budget.free.lock();
            *free += bytes;
            account.bytes.fetch_sub(bytes, Relaxed);
            drop(free);
            account.budget.released.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[test]
    fn busy_rules_leave_room_for_another() {
        let budget = Budget::new(900);
        let fill = || {
            let reservation = budget.new_account().reserve();
            let taken = (0..).take_while(|_| reservation.try_grow(10)).count() * 10;
            (taken, reservation)
        };
        let rules = [fill(), fill(), fill()];
        assert_eq!(rules.each_ref().map(|(taken, _)| *taken), [600, 200, 60]);
        drop(rules);
        assert_eq!(*budget.free.lock(), 900);
    }

    #[test]
    fn one_job_at_a_time_overdraws() {
        let budget = Budget::new(10);
        let [first, second] = [(); 2].map(|()| budget.new_account().reserve());
        assert_eq!(first.grow(100).now_or_never(), Some(()));
        assert_eq!(first.part().grow(100).now_or_never(), Some(()));
        assert_eq!(second.grow(100).now_or_never(), None);
        assert!(second.try_grow(5), "what is overdrawn is not taken from the others");
        drop(first);
        assert_eq!(second.grow(100).now_or_never(), Some(()));
    }

    #[tokio::test(start_paused = true)]
    async fn jobs_that_wait_while_they_hold_memory_all_finish_within_the_limit() {
        const LIMIT: usize = 1000;
        const MAX_JOB: usize = 3 * 300;
        let budget = Budget::new(LIMIT);
        let accounts = [(); 4].map(|()| budget.new_account());
        let in_use = AtomicUsize::new(0);
        let job = async |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let reservation = accounts[random.usize(..4)].reserve();
            let mut held = 0;
            for _ in 0..3 {
                let bytes = random.usize(..=300);
                reservation.grow(bytes).await;
                held += bytes;
                assert!(in_use.fetch_add(bytes, Relaxed) + bytes <= LIMIT + MAX_JOB);
                tokio::time::sleep(Duration::from_millis(random.u64(..50))).await;
            }
            in_use.fetch_sub(held, Relaxed);
        };
        tokio::time::timeout(Duration::from_secs(3600), join_all((0..300).map(job))).await.unwrap();
        assert_eq!(*budget.free.lock(), LIMIT);
    }
}
