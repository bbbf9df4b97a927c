//! One replica's dealings with one shard: stand by, take its Lease, run it, and give it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::lease::Lease;
use super::pipeline::Pipeline;
use super::{Replica, Role, lease};
use crate::model::names::Shard;
use crate::server::reload::RuleSources;
use crate::server::replica::Catalog;
use crate::store::StoreError;
use crate::store::jetstream::Claim;
use crate::store::nats::{Nats, Stream};
use crate::util::clock;

const POLL: Duration = Duration::from_secs(1);
/// How long a free shard is left for the replica that should take it.
const COURTESY: Duration = Duration::from_secs(3);
/// The same for a replica that has none of its rules, and could only collect their events.
const LONG_COURTESY: Duration = Duration::from_secs(10);
/// How long a shard that its chosen replica did not take is kept from being offered again.
const SETTLING: Duration = Duration::from_secs(60);
const RELEASING: Duration = Duration::from_secs(3);
const TRIES: u32 = 3;

struct Attendant {
    replica: Arc<Replica>,
    nats: Nats,
    origins: RuleSources,
    shard: Shard,
    lease: Lease,
    /// Runs in a row that have failed early.
    failures: u32,
}

enum End {
    /// To another replica, or because this one stops.
    GivenUp,
    Lost,
    Failed(String),
}

/// Returns once the replica stops and has let go of the shard.
pub async fn attend(replica: Arc<Replica>, nats: Nats, origins: RuleSources, shard: Shard) {
    let lease = Lease::new(replica.cluster.clone(), nats.lease_name(&shard), replica.name.clone());
    let stopping = replica.stopping.clone();
    let mut seat = Attendant { replica, nats, origins, shard, lease, failures: 0 };
    while let Some(keep_for) = stopping.run_until_cancelled(seat.stand_by()).await {
        seat.note_renewal();
        seat.set_role(Role::Holder);
        tracing::info!(shard = %seat.shard, "taking the shard");
        let end = seat.hold(Instant::now() + keep_for).await;
        match &end {
            End::GivenUp => tracing::info!(shard = %seat.shard, "gave up the shard"),
            End::Lost => tracing::warn!(shard = %seat.shard, holder = seat.lease.holder(), "lost the shard's Lease"),
            End::Failed(problem) => seat.set_problem(Some(problem.clone())),
        }
        seat.release().await;
        if matches!(end, End::Failed(_)) {
            let rest = clock::backoff(seat.failures / TRIES + 1, POLL, 2 * SETTLING);
            stopping.run_until_cancelled(sleep(rest)).await;
        }
    }
    seat.release().await;
}

impl Attendant {
    /// Returns with the Lease, and with how long to keep it whoever is chosen.
    async fn stand_by(&mut self) -> Duration {
        let mut stirs = self.replica.stir.subscribe();
        let (mut free_since, mut refusal) = (None::<Instant>, None);
        loop {
            let looked = self.lease.look().await;
            let is_free = looked.is_ok() && self.lease.is_free();
            // Being able to read the Lease says nothing about being able to write it.
            self.set_problem(looked.err().or(refusal.clone().filter(|_| is_free)));
            self.set_role(if is_free { Role::Candidate } else { Role::Standby });
            stirs.mark_unchanged();
            free_since = free_since.or(Some(Instant::now())).filter(|_| is_free && self.replica.trouble().is_none());
            let chosen = self.replica.chosen_for(&self.shard);
            let is_chosen = chosen.as_ref() == Some(&self.replica.name);
            let has_rules = self.replica.shards_with_rules().contains(&self.shard);
            let has_waited =
                free_since.is_some_and(|since| since.elapsed() > if has_rules { COURTESY } else { LONG_COURTESY });
            if free_since.is_some() && (is_chosen || has_waited) {
                match self.lease.take().await {
                    Ok(true) if is_chosen || chosen.is_none() => return Duration::ZERO,
                    Ok(true) => return SETTLING,
                    Ok(false) => refusal = None,
                    Err(problem) => self.set_problem(Some(refusal.insert(problem).clone())),
                }
            }
            // News is a reason to look sooner only for the replica that it may make the holder.
            let is_due = async { while stirs.changed().await.is_ok() && !self.is_chosen() {} };
            let _ = timeout(POLL, is_due).await;
        }
    }

    fn is_chosen(&self) -> bool {
        self.replica.chosen_for(&self.shard).is_some_and(|name| name == self.replica.name)
    }

    async fn hold(&mut self, keep_until: Instant) -> End {
        let stopping = self.replica.stopping.clone();
        loop {
            let started = Instant::now();
            let end = match stopping.run_until_cancelled(self.claim()).await {
                None => End::GivenUp,
                Some(Ok(claim)) => self.run(claim, keep_until).await,
                Some(Err(end)) => end,
            };
            let End::Failed(problem) = end else { return end };
            // Being fenced is the usual way to learn that the Lease has gone, and a new claim would fence its holder.
            match stopping.run_until_cancelled(self.confirm()).await {
                None => return End::GivenUp,
                Some(false) => return End::Lost,
                Some(true) => {}
            }
            self.replica.update_seat(&self.shard, |seat| seat.failure = Some(problem.clone()));
            self.failures = if started.elapsed() > SETTLING { 1 } else { self.failures + 1 };
            if self.failures.is_multiple_of(TRIES) {
                return End::Failed(problem);
            }
            self.set_problem(Some(problem));
            stopping.run_until_cancelled(sleep(POLL / 4)).await;
        }
    }

    /// The Lease is checked after the claim. So whoever takes it later also claims later, and fences us.
    async fn claim(&mut self) -> Result<Claim, End> {
        loop {
            let stake = async {
                let enter = |catalog: &mut Catalog| {
                    catalog.shards.insert(self.shard.clone());
                    catalog.check_whole()
                };
                let log = Stream::log(&self.nats, &self.shard);
                // A shard in the catalog always has its log, or an export would fail on it.
                log.create().await?;
                self.replica.note_catalog(Catalog::update(&self.nats, enter).await?);
                Claim::stake(log).await
            };
            let staked = stake.await;
            if let Err(StoreError::Unavailable(problem)) = &staked {
                self.set_problem(Some(problem.clone()));
                sleep(POLL).await;
            }
            match staked {
                _ if !self.confirm().await => return Err(End::Lost),
                Ok(claim) => return Ok(claim),
                Err(StoreError::Fatal(problem)) => return Err(End::Failed(problem)),
                Err(StoreError::Unavailable(_)) => {}
            }
        }
    }

    /// Renews the Lease, however long that takes, or finds that it has gone.
    async fn confirm(&mut self) -> bool {
        loop {
            // Cut off from NATS for this long, we let the Lease run out in case another replica is not.
            let is_cut_off = self.replica.trouble().is_some_and(|(_, since)| since.elapsed() > lease::DURATION);
            if !is_cut_off {
                match self.lease.renew().await {
                    Ok(false) => return false,
                    Ok(true) => {
                        self.note_renewal();
                        return true;
                    }
                    Err(problem) => self.set_problem(Some(problem)),
                }
            }
            sleep(POLL).await;
        }
    }

    /// The shard runs on while the Lease cannot be renewed. That is safe, because the log fences.
    async fn run(&mut self, claim: Claim, keep_until: Instant) -> End {
        let (replica, shard) = (self.replica.clone(), self.shard.clone());
        let mut pipeline = match Pipeline::start(&replica, &self.nats, &self.origins, &shard, claim) {
            Ok(pipeline) => pipeline,
            Err(error) => return End::Failed(format!("cannot start a thread: {error}")),
        };
        let keep_lease = async {
            loop {
                sleep(lease::RENEWAL).await;
                if !self.confirm().await {
                    return;
                }
                if replica.seat(&shard).running.is_some() {
                    self.set_problem(None);
                }
            }
        };
        tokio::select! {
            Err(error) = pipeline.ended() => End::Failed(format!("{error:#}")),
            () = keep_lease => {
                pipeline.abort().await;
                End::Lost
            }
            _ = replica.stopping.run_until_cancelled(unwanted(&replica, &shard, keep_until)) => {
                if let Err(error) = pipeline.stop().await {
                    tracing::warn!(%shard, "{error:#}");
                }
                End::GivenUp
            }
        }
    }

    async fn release(&mut self) {
        if !matches!(timeout(RELEASING, self.lease.release()).await, Ok(Ok(()))) {
            tracing::warn!(shard = %self.shard, "cannot release the Lease, so the next holder waits for it to run out");
        }
        self.set_role(Role::Candidate);
    }

    fn note_renewal(&self) {
        self.replica.update_seat(&self.shard, |seat| seat.renewed = Some(Instant::now()));
    }

    fn set_role(&self, role: Role) {
        self.replica.update_seat(&self.shard, |seat| seat.role = role);
    }

    /// Logs each problem once.
    fn set_problem(&self, problem: Option<String>) {
        self.replica.update_seat(&self.shard, |seat| {
            if let Some(problem) = problem.as_ref().filter(|_| seat.problem != problem) {
                tracing::warn!(shard = %self.shard, "{problem}");
            }
            seat.problem = problem;
        });
    }
}

/// Returns once another replica should have the shard.
async fn unwanted(replica: &Replica, shard: &Shard, keep_until: Instant) {
    tokio::time::sleep_until(keep_until.into()).await;
    let mut stirs: watch::Receiver<()> = replica.stir.subscribe();
    while replica.chosen_for(shard).is_none_or(|name| name == replica.name) {
        let _ = timeout(POLL, stirs.changed()).await;
    }
}
