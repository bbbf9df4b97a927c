//! Keeps a host's running rules in line with the latest scan of the rule files.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::loads::{Loaded, Loads};
use super::slot::{RuleRecord, Slot};
use super::{Options, removal, rule_tasks};
use crate::model::failure::Failure;
use crate::model::names::tenant_of;
use crate::pipeline::journal::Journal;
use crate::pipeline::observer::RuleObserver;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::{LoadedRules, Services};
use crate::pipeline::worker::Worker;
use crate::plugin::Runtime;
use crate::rule::cel::Expression;
use crate::rule::{Diagnostic, ParsedRule, Readable, Resources, Rule, Scan, tenant};
use crate::store::{StoreError, keys};
use crate::util::clock::{self, Millis};
use crate::util::units::Period;

const CATCH_UP_INTERVAL: Duration = Duration::from_millis(50);
/// A rule that is missing for this long no longer costs watches, and no longer holds up deletions.
const STOP_AFTER: Duration = Duration::from_secs(300);

pub struct RuleSet {
    /// Signals that the load results may have changed.
    pub load_changes: watch::Sender<()>,
    /// Signals that a rule has been stopped or removed.
    pub removals: Notify,
    pub(super) services: Arc<Services>,
    options: Options,
    rules: Mutex<Rules>,
    /// Keeps a scan from bringing a rule back while its state is being deleted.
    changing: tokio::sync::Mutex<()>,
    stopping: CancellationToken,
    workers: TaskTracker,
}

#[derive(Default)]
pub struct Rules {
    pub slots: BTreeMap<Arc<str>, Slot>,
    /// Errors in documents so broken that they name no rule.
    pub unnamed_errors: Vec<Diagnostic>,
    pub is_scanned: bool,
    /// Why the rules in ConfigMaps may be out of date.
    pub configmaps_error: Option<String>,
    /// As of the last scan.
    pub resources: Resources,
    /// Why the finalizers of stopped and removed rules could not be released, by rule.
    pub release_failures: BTreeMap<Arc<str>, Failure>,
    /// The last scan's warnings, so that each is logged once.
    warnings: Vec<String>,
}

impl RuleSet {
    pub fn restore(services: Arc<Services>, options: Options) -> Result<Self, StoreError> {
        let set = Self {
            load_changes: watch::Sender::new(()),
            removals: Notify::new(),
            services,
            options,
            rules: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            stopping: CancellationToken::new(),
            workers: TaskTracker::new(),
        };
        for (name, record) in set.services.store.all_json(keys::RULES)? {
            let slot = set.open_slot(keys::unescape(&name).into(), record)?;
            if !slot.record().is_stopped {
                set.services.sources.restore(&slot.runtime.name, &slot.sink())?;
            }
            set.lock().slots.insert(slot.runtime.name.clone(), slot);
        }
        Ok(set)
    }

    pub fn lock(&self) -> MutexGuard<'_, Rules> {
        self.rules.lock()
    }

    pub fn runtime(&self, rule: &str) -> Option<Arc<RuleRuntime>> {
        self.lock().slots.get(rule).map(|slot| slot.runtime.clone())
    }

    /// Returns the rule unless it has been stopped or removed.
    pub fn unstopped(&self, rule: &str) -> Option<Arc<RuleRuntime>> {
        self.lock().slots.get(rule).filter(|slot| !slot.record().is_stopped).map(|slot| slot.runtime.clone())
    }

    pub fn forget_after(&self) -> Duration {
        self.options.forget_after
    }

    /// No attempt starts after this call. The returned future waits for those that have begun.
    pub fn stop_workers(&self) -> impl Future<Output = ()> {
        self.stopping.cancel();
        self.workers.close();
        self.workers.wait()
    }

    /// Applies each scan and each loaded version. Ends only if the store fails.
    pub async fn follow(
        &self,
        first: Scan,
        mut scans: mpsc::Receiver<Scan>,
        plugins: Arc<Runtime>,
    ) -> Result<(), StoreError> {
        let mut loads = Loads::new(plugins, self.services.clone());
        let changing = self.changing.lock().await;
        self.remove_deleted(&first.resources).await?;
        self.apply_scan(first, &mut loads)?;
        drop(changing);
        self.lock().is_scanned = true;
        loop {
            self.load_changes.send_replace(());
            self.services.sources.start(loads.compiling());
            let is_catching_up = self.lock().slots.values().any(|slot| slot.is_catching_up);
            let (due, vanished) = self.next_expiry().unzip();
            tokio::select! {
                Some(scan) = scans.recv() => {
                    let _changing = self.changing.lock().await;
                    self.remove_deleted(&scan.resources).await?;
                    self.apply_scan(scan, &mut loads)?;
                }
                loaded = loads.next() => self.apply_version(loaded)?,
                () = tokio::time::sleep(CATCH_UP_INTERVAL), if is_catching_up => self.continue_catching_up()?,
                () = tokio::time::sleep(clock::until(due.unwrap_or_default())), if due.is_some() => {
                    self.expire(&vanished.unwrap_or_default()).await?;
                }
            }
        }
    }

    /// Each changed rule loads by itself, so a slow or broken one delays no other.
    fn apply_scan(&self, scan: Scan, loads: &mut Loads) -> Result<(), StoreError> {
        let mut rules = self.lock();
        let mut present: HashSet<Arc<str>> = HashSet::new();
        if let Resources::Unlisted = scan.resources {
            present.extend(rules.slots.keys().filter(|name| tenant_of(name).is_some()).cloned());
        }
        self.apply_revisions(&mut rules, scan.resources)?;
        for parsed in scan.rules {
            present.insert(parsed.name.clone());
            let slot = self.slot_for(&mut rules, &parsed.name, &parsed.file)?;
            self.load_if_changed(slot, parsed, loads);
        }
        let mut unnamed_errors = Vec::new();
        for error in scan.errors {
            let Some(name) = error.rule.as_deref().map(Arc::<str>::from) else {
                unnamed_errors.push(error);
                continue;
            };
            if present.insert(name.clone()) {
                self.slot_for(&mut rules, &name, &error.file)?.reject(error);
            }
        }
        let elsewhere = scan.shards.keys().filter(|name| !rules.slots.contains_key(name.as_str())).cloned().collect();
        for (name, shard) in scan.shards {
            if let Some(slot) = rules.slots.get_mut(&*name) {
                slot.update_record(|record| record.shard = shard);
            }
        }

        let mut attributed = Vec::new();
        for (name, slot) in &mut rules.slots {
            if present.contains(name) || slot.record().vanished.is_some() {
                continue;
            }
            // A rule that is missing from a file which no longer parses is broken, not gone.
            let is_its_file = |error: &&Diagnostic| tenant_of(name).is_none() && slot.came_from(&error.file);
            match unnamed_errors.iter().chain(&scan.unreadable_files).find(is_its_file) {
                Some(error) => {
                    attributed.push(error.clone());
                    slot.reject(error.clone());
                }
                None => self.mark_vanished(slot),
            }
        }
        let here =
            rules.slots.iter().filter(|(_, slot)| slot.record().vanished.is_none()).map(|(name, _)| name.to_string());
        *self.services.loaded_rules.lock() = LoadedRules { here: here.collect(), elsewhere };
        unnamed_errors.retain(|error| !attributed.contains(error));
        loads.retain_pulls(|name| rules.slots.get(name).is_some_and(|slot| slot.wanted.is_some()));
        rules.log_new(unnamed_errors, scan.warnings);
        Ok(())
    }

    fn apply_revisions(&self, rules: &mut Rules, resources: Resources) -> Result<(), StoreError> {
        let revisions = if let Resources::Listed(revisions) = &resources { Some(revisions) } else { None };
        for (name, revision) in revisions.into_iter().flatten() {
            if !revision.is_terminating {
                let slot = self.slot_for(rules, name, &tenant::file_of(name))?;
                slot.update_record(|record| record.uid = Some(revision.uid.clone()));
                slot.runtime.state_usage.iter().for_each(|usage| usage.quota.set_limit(revision.store_limit));
                slot.enforce_policy(revision.is_surplus);
            } else if let Some(slot) = rules.slots.get_mut(name).filter(|slot| !slot.record().is_stopped) {
                tracing::info!(rule = %name, "the Rule is being deleted, so it stops and its finalizers are released");
                slot.vanish();
                slot.stop()?;
                self.removals.notify_one();
            }
        }
        rules.resources = resources;
        Ok(())
    }

    fn load_if_changed(&self, slot: &mut Slot, parsed: ParsedRule, loads: &mut Loads) {
        slot.in_progress = None;
        if !self.options.dry_run
            && let Some(error) = parsed.unusable_endpoints(Readable::AlsoVariables).next()
        {
            return slot.reject(error);
        }
        if slot.wanted.as_ref() != Some(&parsed.fingerprint) {
            slot.wanted = Some(parsed.fingerprint.clone());
            slot.wanted_paths = parsed.webhook_paths().map(str::to_owned).collect();
            slot.is_load_pending = true;
            loads.start(parsed);
        }
    }

    fn mark_vanished(&self, slot: &mut Slot) {
        let kept_for = Period(self.options.forget_after);
        tracing::info!(rule = %slot.runtime.name, "rule has vanished and no longer acts; its state is kept for {kept_for}");
        slot.vanish();
    }

    /// Returns the slot of a rule that a scan has found in `file`, and opens one if the rule is new.
    fn slot_for<'a>(&self, rules: &'a mut Rules, name: &Arc<str>, file: &Path) -> Result<&'a mut Slot, StoreError> {
        let slot = match rules.slots.entry(name.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.open_slot(name.clone(), RuleRecord::default())?),
        };
        slot.update_record(|record| {
            record.file = file.to_string_lossy().into_owned();
            record.vanished = None;
        });
        if slot.record().is_stopped {
            slot.resume()?;
        }
        Ok(slot)
    }

    fn open_slot(&self, name: Arc<str>, record: RuleRecord) -> Result<Slot, StoreError> {
        let services = &self.services;
        let key = record.key.as_deref().and_then(|source| Expression::on_event(source).ok()).map(Arc::new);
        let observer =
            RuleObserver::new(services.tap.clone(), self.options.history.clone(), self.options.observer.clone());
        let runtime = RuleRuntime::open(name, &services.store, key, observer, services.binding.epoch.clone())?;

        let worker = Worker::new(runtime.clone(), services.clone(), self.options.dry_run);
        let binding = services.binding.clone();
        let stopping = self.stopping.clone();
        let worker = self.workers.spawn(async move {
            // Saved events must not be delivered to another cluster.
            if stopping.run_until_cancelled(binding.confirmed()).await.is_some() {
                worker.run(stopping).await;
            }
        });
        let other_tasks = tokio::spawn(rule_tasks::run(runtime.clone(), services.clone()));
        Ok(Slot::new(services.clone(), runtime, record, [worker, other_tasks].map(AbortOnDropHandle::new)))
    }

    /// The swap has no `.await` in it, so each event meets either the old version whole or the new.
    fn apply_version(&self, Loaded { name, fingerprint, rule }: Loaded) -> Result<(), StoreError> {
        let mut rules = self.lock();
        let Some(slot) = rules.slots.get_mut(&name).filter(|slot| slot.wanted.as_ref() == Some(&fingerprint)) else {
            return Ok(());
        };
        slot.is_load_pending = false;
        let rule = match rule {
            Ok(rule) => rule,
            Err(error) => {
                slot.set_error(error);
                return Ok(());
            }
        };
        let is_reload = slot.runtime.rule().is_some();
        if is_reload {
            slot.runtime.observer.counters.reloads.inc();
        }
        slot.error = None;
        if self.services.store.get_json(&keys::account(&name))? != rule.account {
            self.services.sources.drop_read_caches(&name)?;
        }
        let rule = slot.runtime.activate(rule)?;
        slot.update_record(|record| {
            record.key.clone_from(&rule.delivery.key);
            record.webhook_paths = rule.webhook_paths().map(str::to_owned).collect();
        });
        slot.configure_sources()?;
        tracing::info!(rule = %name, version = %rule.version(), "rule {}", if is_reload { "reloaded" } else { "loaded" });
        self.log_warnings(&rule);
        Ok(())
    }

    fn log_warnings(&self, rule: &Rule) {
        let warn = |warning: &dyn std::fmt::Display| tracing::warn!(rule = %rule.name, "{warning}");
        if rule.webhook_paths().next().is_some() && !self.options.takes_webhooks {
            warn(&"nothing can call this rule's webhook; start the host with --webhook-listen");
        }
        for warning in &rule.warnings {
            warn(warning);
        }
        for warning in rule.unusable_endpoints(Readable::AlsoFiles) {
            warn(&warning);
        }
        for warning in rule.unusable_webhooks() {
            warn(&warning);
        }
    }

    fn continue_catching_up(&self) -> Result<(), StoreError> {
        self.lock().slots.values_mut().filter(|slot| slot.is_catching_up).try_for_each(Slot::configure_sources)
    }

    /// Returns the vanished rule that is to be stopped or forgotten first, and when.
    fn next_expiry(&self) -> Option<(Millis, Arc<str>)> {
        let forget_after = self.options.forget_after;
        let expiry = |slot: &Slot| {
            let wait = if slot.record().is_stopped { forget_after } else { forget_after.min(STOP_AFTER) };
            Some((clock::add(slot.record().vanished?, wait), slot.runtime.name.clone()))
        };
        self.lock().slots.values().filter_map(expiry).min()
    }

    async fn expire(&self, name: &Arc<str>) -> Result<(), StoreError> {
        if let Some(slot) = self.lock().slots.get_mut(name)
            && let Some(vanished) = slot.record().vanished
            && clock::now() < clock::add(vanished, self.options.forget_after)
        {
            tracing::info!(rule = %name, "rule is still missing, so its watches stop and its finalizers are released");
            self.removals.notify_one();
            return slot.stop();
        }
        self.remove(name).await.map(drop)
    }

    /// Deletes a removed rule's state at once. Returns the number of its dead letters, which stay.
    pub async fn forget(&self, name: &str) -> anyhow::Result<usize> {
        let _changing = self.changing.lock().await;
        let name = {
            let mut rules = self.lock();
            let slot = rules.slots.get_mut(name).with_context(|| removal::no_state(name))?;
            anyhow::ensure!(slot.record().vanished.is_some(), "the rule `{name}` is loaded; remove it first");
            // If this is interrupted, the next start finishes it.
            slot.update_record(|record| record.vanished = Some(0));
            slot.runtime.name.clone()
        };
        let dead_letters = self.remove(&name).await?;
        self.load_changes.send_replace(());
        self.services.store.verify_writer().await;
        Ok(dead_letters)
    }

    async fn remove(&self, name: &Arc<str>) -> Result<usize, StoreError> {
        let Some(journal) = self.close(name).await? else { return Ok(0) };
        let dead_letters = removal::delete_state(&self.services.store, name, &journal).await?;
        tracing::info!(rule = %name, "rule removed");
        Ok(dead_letters)
    }

    /// Takes a rule out of the host, and returns its journal. The caller deletes its records.
    pub(super) async fn close(&self, name: &Arc<str>) -> Result<Option<Arc<Journal>>, StoreError> {
        let Services { sources, metrics, .. } = &*self.services;
        let Some(slot) = self.lock().slots.remove(name) else { return Ok(None) };
        sources.configure(name, &[], &slot.sink())?;
        let journal = slot.runtime.journal.clone();
        slot.close().await;
        sources.drop_read_caches(name)?;
        metrics.forget(name);
        self.removals.notify_one();
        Ok(Some(journal))
    }
}

impl Rules {
    /// Takes a scan's errors and warnings, and logs those that the last scan did not have.
    fn log_new(&mut self, unnamed_errors: Vec<Diagnostic>, warnings: Vec<String>) {
        for error in unnamed_errors.iter().filter(|error| !self.unnamed_errors.contains(error)) {
            tracing::error!("cannot load a rule: {error}");
        }
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.unnamed_errors = unnamed_errors;
        self.warnings = warnings;
    }
}
