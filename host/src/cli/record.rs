//! `kreflex record`: writes the events of a cluster to a file, for tests and replays.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{CommandResult, Exit};
use crate::authoring::record::{Recorder, Watches};
use crate::k8s::{Cluster, Connection};
use crate::model::contract::EventType::{Added, Deleted, Existing, Left, Modified};
use crate::pipeline::source::Health;
use crate::rule;
use crate::rule::{RuleDirectory, Watch};
use crate::util::text;
use crate::util::units::Period;

const WATCH_TIMEOUT: Duration = Duration::from_secs(60);
const HEALTH_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// Record what the watches of the rules in this directory give, before any filter
    #[arg(required_unless_present = "kinds", conflicts_with_all = ["kinds", "namespaces", "selector", "existing"])]
    dir: Option<PathBuf>,
    /// Record for only this rule of the directory; may be repeated
    #[arg(long = "rule", value_name = "NAME", conflicts_with = "kinds")]
    rules: Vec<String>,
    /// Record this kind instead, such as pods or argoproj.io/v1alpha1/Workflow; may be repeated
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',')]
    kinds: Vec<String>,
    /// With --kind, only in this namespace; may be a glob, and be repeated [default: all]
    #[arg(long = "namespace", short, value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// With --kind, only objects whose labels match
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// With --kind, begin with an Existing event for each object that is there already
    #[arg(long)]
    existing: bool,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// Stop this long after the watches have started
    #[arg(long, value_name = "DURATION")]
    duration: Option<Period>,
    /// Write to this file [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> CommandResult {
    let watches = match &args.dir {
        Some(directory) => watches_in(directory, &args.rules)?,
        None => vec![watches_for_kinds(&args)?],
    };
    let cluster = Cluster::connect(args.connection.clone(), WATCH_TIMEOUT).await?;
    // A rule may wait for its CRD to be installed, but an unknown --kind is more likely misspelt.
    if args.dir.is_none() {
        for (_, watch) in watches.iter().flat_map(|(_, watches)| watches) {
            let resource =
                cluster.resolve(watch.api_version(), &watch.kind).await.map_err(|error| anyhow!("{error}"))?;
            watch.check_scope(&resource)?;
        }
    }
    let mut output = open_output(args.output.as_deref())?;
    // Unhandled, these signals would end the process and leave the recorder's temporary store behind.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let recorder = Recorder::start(cluster, watches)?;

    let mut written = 0;
    let ended = tokio::select! {
        ended = write_events(&recorder, &args, &mut output, &mut written) => ended,
        () = wait_for_duration(&recorder, args.duration) => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    tracing::info!("recorded {}", text::count(written, "event"));
    ended?;
    match recorder.health().max() {
        Some(Health::Waiting(cause)) => bail!("the recording is incomplete: {cause}"),
        _ => Ok(Exit::Success),
    }
}

/// Returns the watches of the `chosen` rules, or of all rules if none is chosen.
/// Plugins are not compiled, since no filter runs.
fn watches_in(directory: &Path, chosen: &[String]) -> anyhow::Result<Vec<Watches>> {
    let scan = rule::scan(&mut RuleDirectory::open(directory)?);
    scan.require_rules(directory)?;
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name);
    if let Some(error) = scan.errors.iter().find(|error| is_chosen(error.rule.as_deref().unwrap_or_default())) {
        bail!("{error}");
    }
    let known: Vec<_> = scan.rules.iter().map(|rule| &*rule.name).collect();
    if let Some(rule) = chosen.iter().find(|rule| !known.contains(&rule.as_str())) {
        bail!(text::unknown("rule", rule, &known));
    }
    let watches: Vec<Watches> = (scan.rules.iter().filter(|rule| is_chosen(&rule.name)))
        .map(|rule| (rule.name.clone(), rule.named_watches()))
        .collect();
    ensure!(watches.iter().any(|(_, watches)| !watches.is_empty()), "the rules watch nothing; name a kind with --kind");
    Ok(watches)
}

fn watches_for_kinds(args: &Args) -> anyhow::Result<Watches> {
    let mut events = vec![Added, Modified, Deleted, Left];
    if args.existing {
        events.push(Existing);
    }
    let mut watches = Vec::new();
    for (position, named) in args.kinds.iter().enumerate() {
        let (api_version, kind) = named.rsplit_once('/').unwrap_or(("", named));
        let mut watch: Watch = serde_json::from_value(json!({
            "apiVersion": api_version,
            "kind": kind,
            "labelSelector": args.selector.as_deref().unwrap_or_default(),
            "events": events,
        }))?;
        watch.namespaces = args.namespaces.clone().try_into()?;
        watch.check().map_err(|cause| anyhow!("--kind {named}: {cause}"))?;
        watches.push((position.to_string().into(), watch));
    }
    Ok(("record".into(), watches))
}

fn open_output(path: Option<&Path>) -> anyhow::Result<Box<dyn Write>> {
    let Some(path) = path.filter(|path| *path != "-") else {
        return Ok(Box::new(std::io::stdout()));
    };
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    Ok(Box::new(file.with_context(|| format!("cannot write to {}", path.display()))?))
}

async fn write_events(
    recorder: &Recorder,
    args: &Args,
    output: &mut dyn Write,
    written: &mut usize,
) -> anyhow::Result<()> {
    while args.count.is_none_or(|count| *written < count.get()) {
        let mut event = recorder.next().await?;
        if args.dir.is_none() {
            // An event that names no rule is replayed to every rule.
            (event.rule, event.source) = (Arc::default(), Arc::default());
        }
        // Replacing line breaks is safe: JSON has raw ones only between tokens.
        match output.write_all((event.to_json("{}").replace('\n', " ") + "\n").as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            result => result.context("cannot write the recording")?,
        }
        *written += 1;
    }
    Ok(())
}

/// Logs when the watches have started, and returns `duration` after that.
async fn wait_for_duration(recorder: &Recorder, duration: Option<Period>) {
    while recorder.health().any(|health| health == Health::Starting) {
        tokio::time::sleep(HEALTH_POLL_INTERVAL).await;
    }
    tracing::info!("recording; stop with Ctrl-C");
    match duration {
        Some(duration) => tokio::time::sleep(duration.0).await,
        None => std::future::pending().await,
    }
}
