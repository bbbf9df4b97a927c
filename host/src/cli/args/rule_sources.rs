//! The flags of `kreflex run` that say where its rules come from.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use clap::builder::BoolishValueParser;
use tokio::task::JoinSet;

use crate::k8s::Cluster;
use crate::model::names::Instance;
use crate::pipeline::rule_config_maps::RuleConfigMaps;
use crate::rule::{LabelSelector, RuleDirectory};
use crate::server::http::Monitored;
use crate::server::reload::configmaps::ConfigMapWatcher;
use crate::server::reload::{PluginConfigMaps, ResourceScanner, RuleSources, Scans, configmaps};
use crate::server::resources::{RuleObjects, keep_status_current};
use crate::server::supervisor::Loader;
use crate::server::{default_state, reload};

#[derive(clap::Args)]
pub struct RuleSourceArgs {
    /// The directory of rules and plugins. With --configmaps or --custom-resources it may be empty or left out
    #[arg(required_unless_present_any = ["configmaps", "custom_resources"])]
    dir: Option<PathBuf>,
    /// Also run the rules in those ConfigMaps of the host's namespace that match, such as kreflex.dev/rules=true
    #[arg(long, env = "KREFLEX_CONFIGMAPS", value_name = "SELECTOR", value_parser = parse_selector, conflicts_with = "events")]
    configmaps: Option<LabelSelector>,
    /// The ConfigMaps that are mounted as the directory, which rules may not touch [default: any that looks like one]
    #[arg(long, env = "KREFLEX_MOUNTED_CONFIGMAPS", value_name = "NAMES", value_delimiter = ',', requires = "dir")]
    mounted_configmaps: Vec<String>,
    /// Also run the Rule objects of all namespaces, each as a service account in its own
    #[arg(long, env = "KREFLEX_CUSTOM_RESOURCES", value_parser = BoolishValueParser::new(), conflicts_with = "events")]
    custom_resources: bool,
    /// The endpoints, registries and limits that each namespace's Rule objects may have [default: no endpoints or registries]
    #[arg(long, env = "KREFLEX_TENANT_POLICY", value_name = "FILE", requires = "custom_resources")]
    tenant_policy: Option<PathBuf>,
    #[arg(skip)]
    rule_config_maps: OnceLock<Arc<RuleConfigMaps>>,
    #[arg(skip)]
    plugin_config_maps: Arc<PluginConfigMaps>,
    /// Take only the rules labelled kreflex.dev/instance=ID [default: only those without that label]
    #[arg(long, env = "KREFLEX_INSTANCE_ID", value_name = "ID")]
    instance_id: Option<Instance>,
}

fn parse_selector(text: &str) -> Result<LabelSelector, String> {
    let selector = text.parse::<LabelSelector>().map_err(|error| error.to_string())?;
    if selector.is_empty() {
        return Err("it would take rules from every ConfigMap; give one such as kreflex.dev/rules=true".into());
    }
    Ok(selector)
}

impl RuleSourceArgs {
    /// Returns an empty path if no directory was given.
    pub fn directory(&self) -> &Path {
        self.dir.as_deref().unwrap_or(Path::new(""))
    }

    pub fn instance(&self) -> Instance {
        self.instance_id.clone().unwrap_or_default()
    }

    pub fn rule_config_maps(&self) -> Arc<RuleConfigMaps> {
        let new = || Arc::new(RuleConfigMaps::new(self.configmaps.clone(), self.mounted_configmaps.clone()));
        self.rule_config_maps.get_or_init(new).clone()
    }

    fn local_sources(&self) -> RuleSources {
        RuleSources {
            directory: self.dir.clone(),
            configmaps: None,
            instance: Some(self.instance()),
            rule_config_maps: self.rule_config_maps(),
            plugin_config_maps: self.plugin_config_maps.clone(),
            resources: None,
        }
    }

    /// Checks the directory, so that an error is reported before connecting to the cluster. Starts
    /// watching and returns the scans, unless the cluster has to be read first.
    pub fn open(&self) -> anyhow::Result<Option<Scans>> {
        if let Some(dir) = &self.dir {
            reload::refuse_sub_paths(dir)?;
        }
        if let Some(file) = &self.tenant_policy {
            reload::refuse_sub_paths(file)?;
        }
        if self.configmaps.is_some() || self.custom_resources {
            if let Some(dir) = &self.dir {
                RuleDirectory::open(dir)?;
            }
            return Ok(None);
        }
        let scans = reload::watch_all(self.local_sources())?;
        scans.first.require_rules(self.directory())?;
        Ok(Some(scans))
    }

    /// Returns the sources once any ConfigMaps have been listed in full, however long that takes.
    /// Adds the tasks that keep them and the Rule objects up to date to `tasks`.
    pub async fn follow<P: Loader + Monitored + 'static>(
        &self,
        cluster: &Arc<Cluster>,
        host: Arc<P>,
        dry_run: bool,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<RuleSources> {
        let mut sources = self.local_sources();
        self.plugin_config_maps.connect(cluster.clone());
        if self.custom_resources {
            let objects = RuleObjects::new(self.instance());
            sources.resources =
                Some(ResourceScanner::new(objects.clone(), self.tenant_policy.clone(), dry_run)?.into());
            let mut changes = objects.changes();
            tasks.spawn(objects.clone().follow(cluster.clone()));
            // The other rules start even if this first list fails.
            changes.changed().await?;
            if !dry_run {
                tasks.spawn(keep_status_current(cluster.clone(), objects, host.clone()));
            }
        }
        if let Some(selector) = &self.configmaps {
            let follower = ConfigMapWatcher::new(cluster.clone(), host.clone(), selector, self.rule_config_maps());
            let mut snapshots = follower.snapshots();
            tasks.spawn(follower.run());
            snapshots.wait_for(Option::is_some).await?;
            if !dry_run {
                tasks.spawn(configmaps::report_load_results(
                    cluster.clone(),
                    host.clone(),
                    snapshots.clone(),
                    self.instance(),
                ));
            }
            sources.configmaps = Some(snapshots);
        }
        Ok(sources)
    }

    /// Returns the default state directory, which differs for hosts that run different rules.
    pub async fn default_state(&self, cluster: &Cluster) -> anyhow::Result<PathBuf> {
        let mut selection = String::new();
        if let Some(selector) = &self.configmaps {
            selection += &format!("\n{}/{selector}", cluster.default_namespace());
        }
        // A directory keeps its state when the flag is added.
        if self.custom_resources && self.dir.is_none() && self.configmaps.is_none() {
            selection += "\ncustom resources";
        }
        if self.instance() != Instance::default() {
            selection += &format!("\n{}", self.instance().as_str());
        }
        default_state::directory(self.dir.as_deref().unwrap_or(Path::new("/configmaps")), &selection, cluster).await
    }
}
