//! The directory and ConfigMaps that a host's rules come from. They are scanned together, so that a
//! rule that is in both is reported as a duplicate.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

use crate::model::names::Instance;
use crate::pipeline::rule_config_maps::RuleConfigMaps;
use crate::rule;
use crate::rule::{RuleDirectory, RuleFiles, Scan, Unreadable};
use crate::server::reload::configmaps::Snapshot;

#[derive(Clone, Default)]
pub struct RuleSources {
    pub directory: Option<PathBuf>,
    pub configmaps: Option<watch::Receiver<Option<Snapshot>>>,
    /// `None` selects the rules of every instance.
    pub instance: Option<Instance>,
    /// Is told what each scan finds mounted.
    pub rule_config_maps: Arc<RuleConfigMaps>,
}

impl RuleSources {
    pub(super) fn open_directory(&self) -> anyhow::Result<RuleDirectory> {
        match &self.directory {
            Some(path) => RuleDirectory::open(path),
            None => Ok(RuleDirectory::default()),
        }
    }

    pub(super) fn configmaps_have_changed(&self) -> bool {
        self.configmaps.as_ref().is_some_and(|snapshots| snapshots.has_changed().unwrap_or(false))
    }

    pub(super) fn scan(&mut self, directory: &mut RuleDirectory) -> Scan {
        if !directory.directories.is_empty() || directory.unreadable.is_empty() {
            self.rule_config_maps.set_volume_files(directory.volume_files());
        }
        let configmaps = self.configmaps.as_mut().and_then(|snapshots| snapshots.borrow_and_update().clone());
        let mut files = CombinedFiles { directory, configmaps: configmaps.unwrap_or_default() };
        let mut scan = rule::scan_for(self.instance.as_ref(), &mut files);
        scan.warnings.extend(files.configmaps.warnings());
        scan
    }
}

struct CombinedFiles<'a> {
    directory: &'a mut RuleDirectory,
    configmaps: Snapshot,
}

impl RuleFiles for CombinedFiles<'_> {
    fn rule_files(&self) -> Vec<PathBuf> {
        [self.directory.rule_files(), self.configmaps.rule_files()].concat()
    }

    fn unreadable_directories(&self) -> &[Unreadable] {
        self.directory.unreadable_directories()
    }

    fn contains(&self, path: &Path) -> bool {
        if Snapshot::covers(path) { self.configmaps.contains(path) } else { self.directory.contains(path) }
    }

    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes> {
        if Snapshot::covers(path) { self.configmaps.read(path, limit) } else { self.directory.read(path, limit) }
    }
}
