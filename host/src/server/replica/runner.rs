//! Leader election for one shard, as one replica takes part in it.
//!
//! ```text
//! stand by -> acquire the Lease -> claim the log -> run the host -> release the Lease -> stand by
//!                                        ^                |
//!                                        +--- restart ----+
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::lease::{LeaseLock, Ownership};
use super::shards::Role;
use super::thread::ShardThread;
use super::{Catalog, ElectionTiming, Replica};
use crate::model::names::Shard;
use crate::server::reload::RuleSources;
use crate::store::StoreError;
use crate::store::jetstream::WriterClaim;
use crate::store::nats::{Nats, Stream};
use crate::util::clock;

/// How long a leader keeps a shard that the preferred replica failed to take, before it steps down for that replica.
const REBALANCE_DELAY: Duration = Duration::from_secs(60);
const CLAIM_RETRY_DELAY: Duration = Duration::from_secs(1);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
const RESTART_DELAY: Duration = Duration::from_millis(250);
/// After this many failures in a row the leader releases the Lease, so that a standby can try.
const MAX_FAILURES_PER_TERM: u32 = 3;
/// A host that ran for this long before it failed starts a new count of failures.
const STABLE_RUN: Duration = Duration::from_secs(60);
/// The backoff before a replica whose term ended in failure stands by again.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(120);

pub struct ShardRunner {
    replica: Arc<Replica>,
    nats: Nats,
    sources: RuleSources,
    shard: Shard,
    timing: ElectionTiming,
    lease: LeaseLock,
    consecutive_failures: u32,
}

/// Why a replica's term as the leader ended.
enum TermEnd {
    /// Another replica is preferred, or this replica is stopping.
    SteppedDown,
    LeaseLost,
    Failed(String),
}

impl ShardRunner {
    pub fn new(replica: Arc<Replica>, nats: Nats, sources: RuleSources, shard: Shard) -> Self {
        let timing = replica.settings.timing;
        let lease = LeaseLock::new(replica.cluster.clone(), nats.lease_name(&shard), replica.name.clone(), timing);
        Self { replica, nats, sources, shard, timing, lease, consecutive_failures: 0 }
    }

    /// Returns once the replica is stopping and has released the shard.
    pub async fn run(mut self) {
        let stopping = self.replica.stopping.clone();
        while let Some(min_term) = stopping.run_until_cancelled(self.stand_by()).await {
            self.record_renewal();
            self.set_role(Role::Leader);
            tracing::info!(shard = %self.shard, "taking the shard");
            let end = self.lead(Instant::now() + min_term).await;
            match &end {
                TermEnd::SteppedDown => tracing::info!(shard = %self.shard, "gave up the shard"),
                TermEnd::LeaseLost => {
                    tracing::warn!(shard = %self.shard, holder = self.lease.holder_identity(), "lost the shard's Lease");
                }
                TermEnd::Failed(error) => self.set_error(Some(error.clone())),
            }
            self.release().await;
            if matches!(end, TermEnd::Failed(_)) {
                let failed_terms = self.consecutive_failures / MAX_FAILURES_PER_TERM;
                stopping.run_until_cancelled(sleep(clock::backoff(failed_terms + 1, MIN_BACKOFF, MAX_BACKOFF))).await;
            }
        }
        self.release().await;
    }

    /// Waits until this replica has acquired the Lease. Returns how long to keep the shard even if
    /// another replica is preferred.
    async fn stand_by(&mut self) -> Duration {
        let mut changes = self.replica.changes.subscribe();
        let mut free_since: Option<Instant> = None;
        let mut write_error = None;
        loop {
            let read = self.lease.read().await;
            let is_free = read.is_ok() && self.lease.is_free();
            self.set_error(match read {
                Err(error) => Some(error),
                // A successful read does not show that the Lease can be written.
                Ok(()) if is_free => write_error.clone(),
                Ok(()) => None,
            });
            self.set_role(if is_free { Role::Candidate } else { Role::Standby });
            changes.mark_unchanged();

            if is_free && self.replica.connection.outage().is_none() {
                let free_for = free_since.get_or_insert_with(Instant::now).elapsed();
                let preferred = self.replica.preferred_leader(&self.shard);
                let is_preferred = preferred.as_ref() == Some(&self.replica.name);
                if is_preferred || free_for > self.takeover_delay() {
                    match self.lease.acquire().await {
                        Ok(Ownership::Ours) if is_preferred || preferred.is_none() => return Duration::ZERO,
                        Ok(Ownership::Ours) => return REBALANCE_DELAY,
                        Ok(Ownership::NotOurs) => write_error = None,
                        Err(error) => {
                            self.set_error(Some(error.clone()));
                            write_error = Some(error);
                        }
                    }
                }
            } else {
                free_since = None;
            }

            // Only a change that leaves this replica preferred is a reason to read the Lease early.
            let until_preferred = async { while changes.changed().await.is_ok() && !self.is_preferred() {} };
            let _ = timeout(self.timing.poll_interval(), until_preferred).await;
        }
    }

    fn is_preferred(&self) -> bool {
        self.replica.preferred_leader(&self.shard).is_some_and(|name| name == self.replica.name)
    }

    fn takeover_delay(&self) -> Duration {
        if self.replica.shards_with_rules().contains(&self.shard) {
            self.timing.takeover_delay()
        } else {
            self.timing.takeover_delay_without_rules()
        }
    }

    /// Runs the shard's host for one term, and restarts the host if it fails.
    async fn lead(&mut self, keep_until: Instant) -> TermEnd {
        let stopping = self.replica.stopping.clone();
        loop {
            let started = Instant::now();
            let end = match stopping.run_until_cancelled(self.claim_log()).await {
                None => TermEnd::SteppedDown,
                Some(Ok(claim)) => self.run_host(claim, keep_until).await,
                Some(Err(end)) => end,
            };
            let TermEnd::Failed(error) = end else { return end };
            // The host may have failed because a new leader fenced it. Another claim would fence that leader.
            match stopping.run_until_cancelled(self.renew()).await {
                None => return TermEnd::SteppedDown,
                Some(Ownership::NotOurs) => return TermEnd::LeaseLost,
                Some(Ownership::Ours) => {}
            }
            self.replica.shards.update(&self.shard, |state| state.last_failure = Some(error.clone()));
            if started.elapsed() > STABLE_RUN {
                self.consecutive_failures = 0;
            }
            self.consecutive_failures += 1;
            if self.consecutive_failures.is_multiple_of(MAX_FAILURES_PER_TERM) {
                return TermEnd::Failed(error);
            }
            self.set_error(Some(error));
            stopping.run_until_cancelled(sleep(RESTART_DELAY)).await;
        }
    }

    /// Claims the log and then renews the Lease. In that order, any replica that acquires the Lease
    /// later also claims the log later, and so fences this replica.
    async fn claim_log(&mut self) -> Result<WriterClaim, TermEnd> {
        loop {
            let claimed = self.try_claim_log().await;
            if let Err(StoreError::Unavailable(error)) = &claimed {
                self.set_error(Some(error.clone()));
                sleep(CLAIM_RETRY_DELAY).await;
            }
            if self.renew().await == Ownership::NotOurs {
                return Err(TermEnd::LeaseLost);
            }
            match claimed {
                Ok(claim) => return Ok(claim),
                Err(StoreError::Fatal(error)) => return Err(TermEnd::Failed(error)),
                Err(StoreError::Unavailable(_)) => {}
            }
        }
    }

    async fn try_claim_log(&self) -> Result<WriterClaim, StoreError> {
        let log = Stream::log(&self.nats, &self.shard);
        // The log is created first, because an export fails on a shard in the catalog that has no log.
        log.create().await?;
        let add_shard = |catalog: &mut Catalog| {
            catalog.shards.insert(self.shard.clone());
            catalog.check_not_importing()
        };
        self.replica.connection.set_catalog(Catalog::update(&self.nats, add_shard).await?);
        WriterClaim::acquire(log).await
    }

    /// Retries until the Lease is renewed or is found to be lost.
    async fn renew(&mut self) -> Ownership {
        loop {
            // After a long NATS outage the Lease is left to expire, in case a standby can still reach NATS.
            let outage = self.replica.connection.outage();
            let is_isolated = outage.is_some_and(|outage| outage.since.elapsed() > self.timing.lease_duration());
            if !is_isolated {
                match self.lease.renew().await {
                    Ok(Ownership::Ours) => {
                        self.record_renewal();
                        return Ownership::Ours;
                    }
                    Ok(Ownership::NotOurs) => return Ownership::NotOurs,
                    Err(error) => self.set_error(Some(error)),
                }
            }
            sleep(self.timing.poll_interval()).await;
        }
    }

    /// The host keeps running while the Lease cannot be renewed. That is safe, because a new leader fences it.
    async fn run_host(&mut self, claim: WriterClaim, keep_until: Instant) -> TermEnd {
        let replica = self.replica.clone();
        let shard = self.shard.clone();
        let mut thread = match ShardThread::start(&replica, &self.nats, &self.sources, &shard, claim) {
            Ok(thread) => thread,
            Err(error) => return TermEnd::Failed(format!("cannot start a thread: {error}")),
        };
        tokio::select! {
            Err(error) = thread.join() => TermEnd::Failed(format!("{error:#}")),
            () = self.renew_until_lost() => {
                thread.abort().await;
                TermEnd::LeaseLost
            }
            _ = replica.stopping.run_until_cancelled(wait_for_rebalance(&replica, &shard, keep_until)) => {
                if let Err(error) = thread.stop().await {
                    tracing::warn!(%shard, "{error:#}");
                }
                TermEnd::SteppedDown
            }
        }
    }

    async fn renew_until_lost(&mut self) {
        loop {
            sleep(self.timing.renew_interval()).await;
            if self.renew().await == Ownership::NotOurs {
                return;
            }
            if self.replica.shards.running(&self.shard).is_some() {
                self.set_error(None);
            }
        }
    }

    async fn release(&mut self) {
        if !matches!(timeout(RELEASE_TIMEOUT, self.lease.release()).await, Ok(Ok(()))) {
            tracing::warn!(shard = %self.shard, "cannot release the Lease, so the next leader waits for it to expire");
        }
        self.set_role(Role::Candidate);
    }

    fn record_renewal(&self) {
        self.replica.shards.update(&self.shard, |state| state.renewed_at = Some(Instant::now()));
    }

    fn set_role(&self, role: Role) {
        self.replica.shards.update(&self.shard, |state| state.role = role);
    }

    /// Records the error, and logs it if it is new.
    fn set_error(&self, error: Option<String>) {
        self.replica.shards.update(&self.shard, |state| {
            if state.error != error
                && let Some(error) = &error
            {
                tracing::warn!(shard = %self.shard, "{error}");
            }
            state.error = error;
        });
    }
}

/// Returns once `keep_until` has passed and another replica is the preferred leader.
async fn wait_for_rebalance(replica: &Replica, shard: &Shard, keep_until: Instant) {
    tokio::time::sleep_until(keep_until.into()).await;
    let mut changes = replica.changes.subscribe();
    while replica.preferred_leader(shard).is_none_or(|name| name == replica.name) {
        let _ = timeout(replica.settings.timing.poll_interval(), changes.changed()).await;
    }
}
