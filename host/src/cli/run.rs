//! `kreflex run`: runs the rules, as a single host or as one of several replicas.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::args::loading::CacheOption;
use super::args::rule_sources::RuleSourceArgs;
use super::{CommandResult, Exit, replay};
use crate::k8s::{Cluster, Connection};
use crate::pipeline::observer::Console;
use crate::server::http::webhooks::WebhookReceiver;
use crate::server::http::{Monitored, webhooks};
use crate::server::reload::{RuleSources, Scans};
use crate::server::replica::{ElectionTiming, Replica};
use crate::server::state_location::StateLocation;
use crate::server::supervisor::{Host, Loader, Options};
use crate::server::{control, http, reload, replica};
use crate::store::history::{History, Location};
use crate::store::{BufferedStore, Sqlite, migrate, nats};
use crate::util::memory;
use crate::util::units::{Period, Size};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rules: RuleSourceArgs,
    #[command(flatten)]
    connection: Connection,
    /// Take events from a file or stdin instead of a cluster, and print the actions
    #[arg(long, env = "KREFLEX_EVENTS", value_name = "FILE|-")]
    events: Option<PathBuf>,
    /// Print the actions instead of performing them, and leave saved state alone
    #[arg(long, env = "KREFLEX_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// Serve /healthz, /readyz, /status and /metrics on this address, such as 127.0.0.1:8080
    #[arg(long, env = "KREFLEX_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// Take calls to the rules' webhook sources on this address
    #[arg(long, env = "KREFLEX_WEBHOOK_LISTEN", value_name = "ADDR")]
    webhook_listen: Option<String>,
    /// Where state is saved: a directory, or NATS for several replicas [default: a directory under ~/.local/state/kreflex]
    #[arg(long, env = "KREFLEX_STATE", hide_env_values = true, value_name = "DIR|nats://…")]
    state: Option<PathBuf>,
    /// The size of the saved state, of which a rule that is behind gets a share
    #[arg(long, env = "KREFLEX_STATE_LIMIT", value_name = "SIZE", default_value = "2Gi")]
    state_limit: Size,
    /// The size of the record of past events, for `kreflex history`; 0 turns it off
    #[arg(long, env = "KREFLEX_HISTORY_LIMIT", value_name = "SIZE", default_value = "64Mi")]
    history_limit: Size,
    /// The memory for plugin instances, their queries, list pages and webhook bodies together [default: 3/4 of the cgroup's limit, or 768Mi]
    #[arg(long, env = "KREFLEX_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_memory_limit)]
    memory_limit: Option<usize>,
    /// Accept state that was saved for another cluster: take a new baseline, and make its pending events dead letters
    #[arg(long, env = "KREFLEX_REBASELINE", value_parser = BoolishValueParser::new())]
    rebaseline: bool,
    /// How long the API server may stay silent before its connection counts as dead
    #[arg(long, env = "KREFLEX_WATCH_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = parse_watch_timeout)]
    watch_timeout: Duration,
    /// How long a removed rule's state and pending events are kept, in case it comes back
    #[arg(long, env = "KREFLEX_FORGET_AFTER", value_name = "DURATION", default_value = "7d")]
    forget_after: Period,
    /// How long a shard's Lease lasts without renewal; give all replicas the same value
    #[arg(long, hide = true, env = "KREFLEX_LEASE_DURATION", value_name = "DURATION", default_value = "15s")]
    lease_duration: ElectionTiming,
    #[command(flatten)]
    cache: CacheOption,
    #[command(flatten)]
    nats: nats::Options,
}

fn parse_watch_timeout(text: &str) -> Result<Duration, String> {
    let timeout = text.parse::<Period>()?.0;
    // The API server ends a watch after whole seconds, and must do so before the host times out.
    if timeout.as_secs() < 2 {
        return Err("it must be 2s or more".into());
    }
    Ok(timeout)
}

fn parse_memory_limit(text: &str) -> Result<usize, String> {
    const MIN: Size = Size(16 << 20);
    match text.parse::<Size>()?.0 {
        bytes if bytes < MIN.0 => Err(format!("it must be {MIN} or more")),
        bytes => Ok(bytes.try_into().unwrap_or(usize::MAX)),
    }
}

pub async fn run(args: Args) -> CommandResult {
    if let Some(limit) = args.memory_limit {
        memory::set_limit(limit);
    }
    let runtime = args.cache.runtime(args.rules.directory())?;
    if let Some(events) = &args.events {
        return replay::run(args.rules.directory(), &args.rules.instance(), events, &runtime).await;
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    });
    let given_location = match &args.state {
        Some(state) => Some(StateLocation::parse(state, &args.nats, args.rules.instance())?),
        None => None,
    };
    let local_scans = args.rules.open()?;
    let cluster = Cluster::connect(args.connection.clone(), args.watch_timeout).await?;
    let dry_run_state;
    let location = if args.dry_run {
        dry_run_state = tempfile::Builder::new().prefix("kreflex-dry-run-").tempdir()?;
        StateLocation::Directory(dry_run_state.path().to_owned())
    } else if let Some(location) = given_location {
        location
    } else {
        tokio::select! {
            directory = args.rules.default_state(&cluster) => StateLocation::Directory(directory?),
            () = &mut stop => return Ok(Exit::Success),
        }
    };
    let history = if args.dry_run { Arc::default() } else { History::new(args.history_limit) };
    let options = Options {
        dry_run: args.dry_run,
        rebaseline: args.rebaseline,
        forget_after: args.forget_after.0,
        takes_webhooks: args.webhook_listen.is_some(),
        is_temporary: args.dry_run,
        rule_config_maps: args.rules.rule_config_maps(),
        history: history.clone(),
        observer: Arc::new(Console { prints_actions: args.dry_run }),
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(history.clone().run());
    match &location {
        StateLocation::Directory(state) => {
            let backend = Sqlite::open(state)?;
            migrate(&backend)?;
            let store = BufferedStore::open(Box::new(backend), args.state_limit)?;
            history.set_location(Location::Directory(state.clone()));
            let host = Host::open(cluster.clone(), store, runtime, options)?;
            tasks.spawn(control::Server::bind(state)?.serve(host.clone()));
            tokio::select! {
                started = args.start(&host, &cluster, &location, local_scans, &mut tasks) => {
                    let (_, scans) = started?;
                    host.run(scans.first, scans.later, stop).await?;
                }
                () = &mut stop => {}
            }
        }
        StateLocation::Nats(nats) => {
            let settings = replica::Settings {
                nats: (**nats).clone(),
                timing: args.lease_duration,
                state_limit: args.state_limit,
                host: options,
            };
            let replica = Replica::new(cluster.clone(), runtime, settings)?;
            tokio::select! {
                started = args.start(&replica, &cluster, &location, local_scans, &mut tasks) => {
                    let (sources, scans) = started?;
                    replica.run(sources, scans, stop).await?;
                }
                () = &mut stop => {}
            }
        }
    }
    history.flush().await;
    tasks.shutdown().await;
    Ok(Exit::Success)
}

impl Args {
    /// Starts the HTTP listeners, and waits until the rules can be read.
    async fn start<P: Loader + Monitored + WebhookReceiver + 'static>(
        &self,
        process: &Arc<P>,
        cluster: &Arc<Cluster>,
        location: &StateLocation,
        local_scans: Option<Scans>,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<(RuleSources, Scans)> {
        if let Some(address) = &self.webhook_listen {
            tasks.spawn(webhooks::serve(http::listen(address, "listening for webhooks").await?, process.clone()));
        }
        if let Some(address) = &self.listen {
            tasks.spawn(http::serve(http::listen(address, "listening").await?, process.clone()));
        }
        let mode = if self.dry_run { " a dry run" } else { "" };
        tracing::info!(server = %cluster.server(), state = %location, version = env!("CARGO_PKG_VERSION"), "starting{mode}");
        let sources = self.rules.follow(cluster, process.clone(), self.dry_run, tasks).await?;
        let scans = match local_scans {
            Some(scans) => scans,
            None => reload::watch_all(sources.clone())?,
        };
        Ok((sources, scans))
    }
}
