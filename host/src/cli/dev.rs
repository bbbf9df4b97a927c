//! `kreflex dev`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use tokio::signal::unix::{SignalKind, signal};

use super::args::loading::CacheOption;
use super::{CommandResult, Exit};
use crate::authoring::dev::{DevHost, EventInput, Session};
use crate::authoring::terminal::Style;
use crate::k8s::{Cluster, Connection, NoKubeconfig};
use crate::rule;
use crate::rule::RuleDirectory;
use crate::server::http::listen;
use crate::util::output::print;

const WATCH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules, test cases and plugins' sources
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    connection: Connection,
    /// Take events from a recording instead of a cluster
    #[arg(long, env = "KREFLEX_EVENTS", value_name = "FILE")]
    events: Option<PathBuf>,
    /// Only build and test, even if there is a kubeconfig
    #[arg(long, conflicts_with = "events")]
    offline: bool,
    /// Perform the actions of live events, and not only show them
    // No variable: writing to a cluster should be asked for each time.
    #[arg(long, conflicts_with_all = ["events", "offline"])]
    apply: bool,
    /// Take calls to the rules' webhook sources on this address
    #[arg(long, env = "KREFLEX_WEBHOOK_LISTEN", value_name = "ADDR", conflicts_with_all = ["events", "offline"])]
    webhook_listen: Option<String>,
    /// How many events to show again after a save, and as many more that a filter stopped
    #[arg(long, env = "KREFLEX_RECENT", value_name = "N", default_value = "5", value_parser = clap::value_parser!(u16).range(..=1000))]
    recent: u16,
    #[command(flatten)]
    cache: CacheOption,
}

pub async fn run(
    Args { dir, connection, events, offline, apply, webhook_listen, recent, cache }: Args,
) -> CommandResult {
    ensure!(!dir.is_file(), "{} is a file; give the directory that holds it", dir.display());
    rule::scan(&mut RuleDirectory::open(&dir)?).require_rules(&dir)?;
    let runtime = cache.runtime(&dir)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hang_up.recv() => {}
        }
    };

    let needs_cluster =
        apply || webhook_listen.is_some() || connection.kubeconfig.is_some() || connection.context.is_some();
    let input = match events {
        Some(path) => {
            ensure!(path.is_file(), "there is no file {}; make one with `kreflex record`", path.display());
            EventInput::Recording { path, shown: recent.into() }
        }
        None if offline => EventInput::Nothing,
        None => match Cluster::connect(connection, WATCH_TIMEOUT).await {
            Ok(cluster) => {
                let (host, running) =
                    DevHost::open(cluster, runtime.clone(), apply, webhook_listen.is_some(), recent.into(), stop)?;
                let _webhooks = match &webhook_listen {
                    Some(address) => Some(host.serve_webhooks(listen(address, "listening for webhooks").await?)),
                    None => None,
                };
                let input = EventInput::Cluster(host);
                tokio::select! {
                    ended = running => ended?,
                    () = Session::new(&dir, &runtime, &input).run() => {}
                }
                return Ok(Exit::Success);
            }
            Err(error) if needs_cluster => return Err(error),
            Err(error) => {
                let cause = if error.is::<NoKubeconfig>() { "no kubeconfig".to_owned() } else { format!("{error:#}") };
                print(
                    Style::Yellow
                        .on(format!("Only the tests run ({cause}). For events, pass --kubeconfig or --events.")),
                );
                EventInput::Nothing
            }
        },
    };
    tokio::select! {
        () = stop => {}
        () = Session::new(&dir, &runtime, &input).run() => {}
    }
    Ok(Exit::Success)
}
