//! Everywhere that a host's rules come from, scanned as one so that duplicates show.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tokio::sync::watch;

use crate::model::names::Instance;
use crate::rule;
use crate::rule::{RuleDirectory, RuleFiles, Scan};
use crate::server::reload::configmaps::Snapshot;

#[derive(Clone, Default)]
pub struct RuleSources {
    pub folder: Option<PathBuf>,
    pub configmaps: Option<watch::Receiver<Option<Snapshot>>>,
    /// `None` takes the rules of every instance.
    pub instance: Option<Instance>,
}

impl RuleSources {
    pub(super) fn open_folder(&self) -> anyhow::Result<RuleDirectory> {
        self.folder.as_deref().map_or_else(|| Ok(RuleDirectory::default()), RuleDirectory::open)
    }

    pub(super) fn configmaps_have_changed(&self) -> bool {
        self.configmaps.as_ref().is_some_and(|snapshots| snapshots.has_changed().unwrap_or(false))
    }

    pub(super) fn scan(&mut self, folder: &mut RuleDirectory) -> Scan {
        let configmaps = self.configmaps.as_mut().and_then(|snapshots| snapshots.borrow_and_update().clone());
        let mut both = Both { folder, configmaps: configmaps.unwrap_or_default() };
        let mut scan = rule::scan_for(self.instance.as_ref(), &mut both);
        scan.warnings.extend(both.configmaps.warnings());
        scan
    }
}

struct Both<'a> {
    folder: &'a mut RuleDirectory,
    configmaps: Snapshot,
}

impl RuleFiles for Both<'_> {
    fn rule_files(&self) -> Vec<PathBuf> {
        [self.folder.rule_files(), self.configmaps.rule_files()].concat()
    }

    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes> {
        if Snapshot::covers(path) { self.configmaps.read(path, limit) } else { self.folder.read(path, limit) }
    }
}
