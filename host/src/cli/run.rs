//! `kreflex run`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::args::loading::CacheOption;
use super::args::rule_sources::{RuleSourceArgs, Scans};
use super::args::state_location::Place;
use super::{Verdict, replay};
use crate::k8s::{Cluster, Connection};
use crate::server::http::webhooks::WebhookReceiver;
use crate::server::http::{Monitored, webhooks};
use crate::server::reload::RuleSources;
use crate::server::replica::Replica;
use crate::server::supervisor::{Host, Loader, Options};
use crate::server::{control, http, reload, replica};
use crate::store::{BufferedStore, Sqlite, nats};
use crate::util::units::{Period, Size};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    supply: RuleSourceArgs,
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
    /// Where state is saved: a folder, or NATS for several replicas [default: a folder under ~/.local/state/kreflex]
    #[arg(long, env = "KREFLEX_STATE", hide_env_values = true, value_name = "DIR|nats://…")]
    state: Option<PathBuf>,
    /// Take no new events while the saved state is larger than this
    #[arg(long, env = "KREFLEX_STATE_LIMIT", value_name = "SIZE", default_value = "2Gi")]
    state_limit: Size,
    /// Accept state that was saved for another cluster, and start from a new baseline
    #[arg(long, env = "KREFLEX_REBASELINE", value_parser = BoolishValueParser::new())]
    rebaseline: bool,
    /// How long the API server may stay silent before its connection counts as dead
    #[arg(long, env = "KREFLEX_WATCH_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = watch_timeout)]
    watch_timeout: Duration,
    /// How long a rule that has vanished from the folder keeps its place
    #[arg(long, env = "KREFLEX_FORGET_AFTER", value_name = "DURATION", default_value = "5m")]
    forget_after: Period,
    #[command(flatten)]
    cache: CacheOption,
    #[command(flatten)]
    nats: nats::Options,
}

fn watch_timeout(text: &str) -> Result<Duration, String> {
    // The server ends watches after whole seconds, and must do so before we give up on them.
    Some(text.parse::<Period>()?.0)
        .filter(|timeout| timeout.as_secs() >= 2)
        .ok_or_else(|| "it must be 2s or more".into())
}

pub async fn run(args: Args) -> Verdict {
    let runtime = args.cache.runtime(args.supply.folder())?;
    if let Some(events) = &args.events {
        return replay::run(args.supply.folder(), &args.supply.instance(), events, &runtime).await;
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    });
    let place = args.state.as_deref().map(Place::parse).transpose()?;
    let opened = args.supply.open()?;
    let cluster = Cluster::connect(args.connection.clone(), args.watch_timeout).await?;
    let scratch = args.dry_run.then(|| tempfile::Builder::new().prefix("kreflex-dry-run-").tempdir()).transpose()?;
    let place = match (&scratch, place) {
        (Some(scratch), _) => Place::Folder(scratch.path().to_owned()),
        (None, Some(place)) => place,
        (None, None) => Place::Folder(args.supply.default_state(&cluster)?),
    };
    let options = Options {
        dry_run: args.dry_run,
        rebaseline: args.rebaseline,
        forget_after: args.forget_after.0,
        takes_webhooks: args.webhook_listen.is_some(),
        catches_up: matches!(place, Place::Nats(_)),
    };
    let mut tasks = JoinSet::new();
    match &place {
        Place::Folder(state) => {
            let store = BufferedStore::open(Box::new(Sqlite::open(state)?), args.state_limit)?;
            let host = Host::open(cluster.clone(), store, runtime, options)?;
            tasks.spawn(control::Server::bind(state)?.serve(host.clone()));
            tokio::select! {
                begun = args.begin(&host, &cluster, &place, opened, &mut tasks) => {
                    let (_, (first, scans)) = begun?;
                    host.run(first, scans, stop).await?;
                }
                () = &mut stop => {}
            }
        }
        Place::Nats(address) => {
            let settings = replica::Settings {
                address: address.clone(),
                nats: args.nats.clone(),
                instance: args.supply.instance(),
                state_limit: args.state_limit,
                host: options,
            };
            let replica = Replica::new(cluster.clone(), runtime, settings)?;
            tokio::select! {
                begun = args.begin(&replica, &cluster, &place, opened, &mut tasks) => {
                    let (origins, (first, scans)) = begun?;
                    replica.run(origins, first, scans, stop).await?;
                }
                () = &mut stop => {}
            }
        }
    }
    tasks.shutdown().await;
    Ok(true)
}

impl Args {
    /// Opens the ports, and waits for the rules.
    async fn begin<P: Loader + Monitored + WebhookReceiver + 'static>(
        &self,
        process: &Arc<P>,
        cluster: &Arc<Cluster>,
        place: &Place,
        opened: Option<Scans>,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<(RuleSources, Scans)> {
        if let Some(address) = &self.webhook_listen {
            tasks.spawn(webhooks::serve(http::listen(address, "listening for webhooks").await?, process.clone()));
        }
        if let Some(address) = &self.listen {
            tasks.spawn(http::serve(http::listen(address, "listening").await?, process.clone()));
        }
        let mode = if self.dry_run { " a dry run" } else { "" };
        tracing::info!(server = %cluster.server(), state = %place, version = env!("CARGO_PKG_VERSION"), "starting{mode}");
        let origins = self.supply.follow(cluster, process.clone(), self.dry_run, tasks).await?;
        let scans = opened.map_or_else(|| reload::watch_all(origins.clone()), Ok)?;
        Ok((origins, scans))
    }
}
