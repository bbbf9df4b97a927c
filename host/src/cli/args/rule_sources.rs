//! The flags of `kreflex run` that say where its rules come from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::k8s::Cluster;
use crate::model::names::Instance;
use crate::rule::{LabelSelector, RuleDirectory, Scan};
use crate::server::reload::configmaps::Follower;
use crate::server::reload::{RuleSources, configmaps};
use crate::server::supervisor::Loader;
use crate::server::{control, reload};

pub type Scans = (Scan, mpsc::Receiver<Scan>);

#[derive(clap::Args)]
pub struct RuleSourceArgs {
    /// The folder of rules and plugins. With --configmaps it may be empty or left out
    #[arg(required_unless_present = "configmaps")]
    dir: Option<PathBuf>,
    /// Also run the rules in those ConfigMaps of the host's namespace that match, such as kreflex.dev/rules=true
    #[arg(long, env = "KREFLEX_CONFIGMAPS", value_name = "SELECTOR", value_parser = selector, conflicts_with = "events")]
    configmaps: Option<LabelSelector>,
    /// Take only the rules labelled kreflex.dev/instance=ID [default: only those without that label]
    #[arg(long, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
}

fn selector(text: &str) -> Result<LabelSelector, String> {
    Some(text.parse::<LabelSelector>()?)
        .filter(|selector| !selector.is_empty())
        .ok_or_else(|| "it would take rules from every ConfigMap; give one such as kreflex.dev/rules=true".into())
}

impl RuleSourceArgs {
    /// Empty if there is none.
    pub fn folder(&self) -> &Path {
        self.dir.as_deref().unwrap_or(Path::new(""))
    }

    pub fn instance(&self) -> Instance {
        self.instance_id.clone().unwrap_or_default()
    }

    fn origins(&self) -> RuleSources {
        RuleSources { folder: self.dir.clone(), configmaps: None, instance: Some(self.instance()) }
    }

    /// Fails early on a folder that will not do. Gives the scans, unless they need the cluster.
    pub fn open(&self) -> anyhow::Result<Option<Scans>> {
        self.dir.iter().for_each(|dir| reload::warn_of_sub_paths(dir));
        if self.configmaps.is_some() {
            return self.dir.as_deref().map(RuleDirectory::open).transpose().map(|_| None);
        }
        let (first, later) = reload::watch_all(self.origins())?;
        first.require_rules(self.folder())?;
        Ok(Some((first, later)))
    }

    /// Returns once the ConfigMaps have been listed in full, however long that takes. `tasks` keep
    /// them up to date.
    pub async fn follow(
        &self,
        cluster: &Arc<Cluster>,
        host: Arc<dyn Loader>,
        dry_run: bool,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<RuleSources> {
        let mut origins = self.origins();
        if let Some(selector) = &self.configmaps {
            let follower = Follower::new(cluster.clone(), host.clone(), selector);
            let mut snapshots = follower.snapshots();
            tasks.spawn(follower.run());
            snapshots.wait_for(Option::is_some).await?;
            if !dry_run {
                tasks.spawn(configmaps::announce(cluster.clone(), host.clone(), snapshots.clone(), self.instance()));
            }
            origins.configmaps = Some(snapshots);
        }
        Ok(origins)
    }

    /// Hosts that run different rules never share a folder.
    pub fn default_state(&self, cluster: &Cluster) -> anyhow::Result<PathBuf> {
        let mut place = cluster.server();
        if let Some(selector) = &self.configmaps {
            place += &format!("\n{}/{selector}", cluster.default_namespace());
        }
        if self.instance() != Instance::default() {
            place += &format!("\n{}", self.instance().as_str());
        }
        control::default_state(self.dir.as_deref().unwrap_or(Path::new("/configmaps")), &place)
    }
}
