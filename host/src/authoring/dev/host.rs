//! A real host on a temporary store, which gets its rules from `dev`.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::replay;
use super::reporter::DevReporter;
use super::server_dry_run::ServerDryRun;
use crate::k8s::Cluster;
use crate::model::event::Event;
use crate::plugin::Runtime;
use crate::rule::{Readable, Rule, Scan};
use crate::server::http::webhooks;
use crate::server::supervisor::{Host, Options};
use crate::store::{BufferedStore, Sqlite};
use crate::util::units::Size;

const STATE_LIMIT: Size = Size(2 << 30);
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// A long first list goes on in the background after this.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub struct DevHost {
    host: Arc<Host>,
    reporter: Arc<DevReporter>,
    scans: mpsc::Sender<Scan>,
    applies: bool,
    _state: TempDir,
}

impl DevHost {
    /// Also returns the future that runs the host until `stop`.
    pub fn open(
        cluster: Arc<Cluster>,
        runtime: Arc<Runtime>,
        applies: bool,
        takes_webhooks: bool,
        recent: usize,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<(Self, impl Future<Output = anyhow::Result<()>>)> {
        let state = tempfile::Builder::new().prefix("kreflex-dev-").tempdir()?;
        let store = BufferedStore::open(Box::new(Sqlite::open(state.path())?), STATE_LIMIT)?;
        let reporter = DevReporter::new(ServerDryRun::new(cluster.clone())?, recent);
        let options = Options {
            dry_run: !applies,
            rebaseline: false,
            forget_after: FORGET_AFTER,
            takes_webhooks,
            is_temporary: true,
            rule_config_maps: Arc::default(),
            history: Arc::default(),
            observer: reporter.clone(),
        };
        let host = Host::open(cluster, store, runtime, options)?;

        let (scans, receiver) = mpsc::channel(1);
        let dev_host = Self { host: host.clone(), reporter, scans, applies, _state: state };
        Ok((dev_host, async move { host.run(Scan::default(), receiver, stop).await }))
    }

    /// Returns once the host runs `rules`, which are those of `scan`, or has logged why it cannot.
    pub async fn load(&self, scan: Scan, rules: &[Arc<Rule>]) {
        let is_running = |rule: &Arc<Rule>| {
            let running = self.host.rule_runtime(&rule.name).and_then(|runtime| runtime.rule());
            running.is_some_and(|running| running.fingerprint == rule.fingerprint)
                || (self.applies && rule.unusable_endpoints(Readable::AlsoVariables).next().is_some())
        };
        let is_starting = || self.host.status().rules.iter().any(|rule| rule.starting);
        let started = async {
            // This fails only if the host has stopped, which ends the command.
            let _ = self.scans.send(scan).await;
            loop {
                tokio::time::sleep(Duration::from_millis(20)).await;
                if rules.iter().all(is_running) && !is_starting() {
                    break;
                }
            }
        };
        let _ = tokio::time::timeout(START_TIMEOUT, started).await;
    }

    pub fn serve_webhooks(&self, listener: TcpListener) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(webhooks::serve(listener, self.host.clone())))
    }

    pub fn recent_events(&self) -> Vec<Event> {
        self.reporter.recent_events()
    }

    pub async fn replay(&self, rules: &[Arc<Rule>], events: Vec<Event>) {
        replay::recent(rules, events, &self.host.services, &self.reporter.server).await;
    }

    pub fn describe(&self) -> String {
        let mode = if self.applies { "actions are performed" } else { "actions are only shown" };
        format!("{}; {mode}", self.host.services.cluster.server())
    }
}
