//! The directory, ConfigMaps and Rule objects that a host's rules come from. They are scanned together, so that a
//! rule that is in both is reported as a duplicate.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

use super::ResourceScanner;
use super::plugin_config_maps::{Content, Followed, PluginConfigMaps};
use crate::model::names::{Instance, RuleAccount};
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
    pub plugin_config_maps: Arc<PluginConfigMaps>,
    pub resources: Option<Arc<ResourceScanner>>,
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

    /// Returns the signals of the changes in the cluster, other than to the rule ConfigMaps, that call for a scan.
    pub(super) fn changes(&self) -> Vec<watch::Receiver<()>> {
        let of_resources = self.resources.iter().map(|resources| resources.objects.changes());
        of_resources.chain([self.plugin_config_maps.changes()]).collect()
    }

    /// Also returns the ConfigMaps of the files' plugins, to be kept until the next scan is done.
    pub(super) fn scan(&mut self, directory: &mut RuleDirectory) -> (Scan, Vec<Arc<Followed>>) {
        if !directory.directories.is_empty() || directory.unreadable.is_empty() {
            self.rule_config_maps.set_volume_files(directory.volume_files());
        }
        let configmaps = self.configmaps.as_mut().and_then(|snapshots| snapshots.borrow_and_update().clone());
        let mut files = CombinedFiles {
            directory,
            configmaps: configmaps.unwrap_or_default(),
            plugin_config_maps: &self.plugin_config_maps,
            followed: Vec::new(),
        };
        let mut scan = rule::scan_for(self.instance.as_ref(), &mut files);
        scan.warnings.extend(files.configmaps.warnings());
        if let Some(resources) = &self.resources {
            resources.add_to(&mut scan, files.directory, &self.plugin_config_maps);
        }
        (scan, files.followed)
    }
}

struct CombinedFiles<'a> {
    directory: &'a mut RuleDirectory,
    configmaps: Snapshot,
    plugin_config_maps: &'a PluginConfigMaps,
    followed: Vec<Arc<Followed>>,
}

impl RuleFiles for CombinedFiles<'_> {
    fn rule_files(&self) -> Vec<PathBuf> {
        [self.directory.rule_files(), self.configmaps.rule_files()].concat()
    }

    fn unreadable_directories(&self) -> &[Unreadable] {
        self.directory.unreadable_directories()
    }

    fn config_map(&mut self, account: Option<&RuleAccount>, name: &str) -> Option<Content> {
        self.followed.push(self.plugin_config_maps.follow(account, name));
        self.followed.last().map(|followed| followed.content())
    }

    fn contains(&self, path: &Path) -> bool {
        if Snapshot::covers(path) { self.configmaps.contains(path) } else { self.directory.contains(path) }
    }

    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes> {
        if Snapshot::covers(path) { self.configmaps.read(path, limit) } else { self.directory.read(path, limit) }
    }
}
