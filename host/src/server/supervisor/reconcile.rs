//! Brings the running rules in line with the folder.

use std::collections::HashSet;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::sync::Arc;

use super::loads::{Loaded, Loads};
use super::{Host, Record, Rules, Slot};
use crate::rule::Scan;
use crate::store::StoreError;
use crate::util::clock;
use crate::util::units::Period;

impl Host {
    /// Each changed rule loads on its own, so a slow or broken one holds up no other.
    pub(super) fn take_scan(&self, scan: Scan, loads: &mut Loads) -> Result<(), StoreError> {
        let mut rules = self.rules.lock();
        let mut present: HashSet<Arc<str>> = HashSet::new();
        for draft in scan.rules {
            let slot = self.slot(&mut rules, &draft.name, &draft.file)?;
            present.insert(draft.name.clone());
            if let Some(problem) = draft.unusable_endpoints(false).next().filter(|_| !self.options.dry_run) {
                slot.refuse(problem.to_string());
            } else if slot.wanted.as_ref() != Some(&draft.fingerprint) {
                slot.wanted = Some(draft.fingerprint.clone());
                slot.wanted_paths = draft.webhook_paths().map(str::to_owned).collect();
                loads.start(draft);
            }
        }
        let (named, unnamed_errors): (Vec<_>, Vec<_>) =
            scan.errors.into_iter().partition(|broken| broken.rule.is_some());
        for error in named {
            let (name, file, message) = (error.rule.clone(), error.file.clone(), error.to_string());
            let name: Arc<str> = name.unwrap_or_default().into();
            if present.insert(name.clone()) {
                self.slot(&mut rules, &name, &file)?.refuse(message);
            }
        }

        for (name, shard) in scan.shards {
            rules.slots.get_mut(&*name).into_iter().for_each(|slot| slot.update(|record| record.shard = shard.clone()));
        }

        // A rule that is missing from a file which no longer parses is broken, not gone.
        let mut explained = HashSet::new();
        for (name, slot) in rules.slots.iter_mut().filter(|(name, _)| !present.contains(*name)) {
            match unnamed_errors
                .iter()
                .chain(&scan.unreadable_files)
                .find(|broken| slot.came_from(&broken.file))
                .filter(|_| slot.record.vanished.is_none())
            {
                Some(broken) => {
                    explained.insert(broken.to_string());
                    slot.refuse(broken.to_string());
                }
                None if slot.record.vanished.is_none() => {
                    tracing::info!(rule = %name, "rule has vanished and no longer acts; it keeps its place for {}", Period(self.options.forget_after));
                    slot.journal.suspend();
                    (slot.wanted, slot.error) = (None, None);
                    slot.update(|record| record.vanished = Some(clock::now()));
                }
                None => {}
            }
        }
        loads.keep_pulling(|name| rules.slots.get(name).is_some_and(|slot| slot.wanted.is_some()));
        let unnamed_errors: Vec<_> =
            unnamed_errors.into_iter().filter(|broken| !explained.contains(&broken.to_string())).collect();
        for broken in unnamed_errors.iter().filter(|broken| !rules.unnamed_errors.iter().any(|known| known == *broken))
        {
            tracing::error!("cannot load a rule: {broken}");
        }
        scan.warnings
            .iter()
            .filter(|notice| !rules.warnings.contains(notice))
            .for_each(|notice| tracing::warn!("{notice}"));
        (rules.unnamed_errors, rules.warnings) = (unnamed_errors, scan.warnings);
        Ok(())
    }

    fn slot<'a>(&self, rules: &'a mut Rules, name: &Arc<str>, file: &Path) -> Result<&'a mut Slot, StoreError> {
        let slot = match rules.slots.entry(name.clone()) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(place) => place.insert(self.new_slot(name.clone(), Record::default())?),
        };
        slot.update(|record| (record.file, record.vanished) = (file.to_string_lossy().into_owned(), None));
        Ok(slot)
    }

    /// The swap has no wait in it, so each event meets either the old version whole or the new.
    pub(super) fn take_version(&self, Loaded { name, fingerprint, rule }: Loaded) -> Result<(), StoreError> {
        let mut rules = self.rules.lock();
        let Some(slot) = rules.slots.get_mut(&name).filter(|slot| slot.wanted.as_ref() == Some(&fingerprint)) else {
            return Ok(());
        };
        let rule = match rule {
            Ok(rule) => rule,
            Err(error) => {
                slot.report(error.to_string());
                return Ok(());
            }
        };
        let replaced = slot.journal.rule().is_some();
        slot.journal.observer.reloads.inc_by(replaced.into());
        slot.error = None;
        slot.update(|record| record.key.clone_from(&rule.delivery.key));
        slot.journal.run_with(rule.clone());
        self.warn_of_deaf_webhooks(&rule);
        self.configure_sources(slot)?;
        tracing::info!(rule = %name, "rule {}", if replaced { "reloaded" } else { "loaded" });
        rule.warnings
            .iter()
            .cloned()
            .chain(rule.unusable_endpoints(true).map(|error| error.to_string()))
            .chain(rule.unusable_webhooks())
            .for_each(|notice| tracing::warn!(rule = %name, "{notice}"));
        Ok(())
    }
}

impl Slot {
    /// The folder's version cannot even be tried.
    fn refuse(&mut self, error: String) {
        self.wanted = None;
        self.report(error);
    }

    fn report(&mut self, error: String) {
        if self.error.as_ref() != Some(&error) {
            match self.journal.rule() {
                Some(_) => {
                    self.journal.observer.failed_reloads.inc();
                    tracing::error!(rule = %self.journal.name, "cannot reload, so the last good version goes on running: {error}")
                }
                None => tracing::error!(rule = %self.journal.name, "cannot load: {error}"),
            }
        }
        self.error = Some(error);
    }
}
