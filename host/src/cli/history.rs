//! `kreflex history`: shows what became of past events. It reads the history itself, so no host need run.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::args::object_name::ObjectName;
use super::args::state_location::StateLocationArgs;
use super::table::print_wrapped;
use super::{CommandResult, Exit};
use crate::k8s::{Cluster, Connection};
use crate::model::kinds::Resource;
use crate::pipeline::history::{ActionRecord, Named, Outcome, Record};
use crate::server::control::{self, Request};
use crate::server::history::{Found, Search};
use crate::server::state_location::StateLocation;
use crate::store::Sqlite;
use crate::store::history::{self, Location};
use crate::util::clock::{self, Millis};
use crate::util::output::{print, print_json};
use crate::util::text::{self, count};
use crate::util::units::Period;

const MAX_ROWS: usize = 500;
const MAX_ACTIONS_IN_ROW: usize = 20;
/// A host that hangs must not keep its history from being read.
const HOST_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// Only this rule's events
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Only the events of this object, and those whose actions had it as their target
    #[arg(long, value_name = "KIND/[NS/]NAME")]
    object: Option<ObjectName>,
    /// The namespace of --object [default: any]
    #[arg(long, short, value_name = "NS", requires = "object")]
    namespace: Option<String>,
    /// Only the events of this last period, such as 12h
    #[arg(long, value_name = "DURATION")]
    since: Option<Period>,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    host: StateLocationArgs,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Shown<'a> {
    time: String,
    #[serde(flatten)]
    record: &'a Record,
}

pub async fn run(args: Args) -> CommandResult {
    let object = args.object.map(|object| object.in_namespace(args.namespace)).transpose()?;
    let location = open(&args.host).await?;
    let flush = async { args.host.send(&Request::FlushHistory).await?.one::<bool>().await };
    let is_off = matches!(tokio::time::timeout(HOST_TIMEOUT, flush).await, Ok(Ok(false)));
    let search = Search {
        rule: args.rule,
        name: object.as_ref().map(|object| object.name.clone()),
        since: args.since.map_or(0, |since| clock::wall_time().saturating_sub(clock::millis(since.0))),
    };
    let mut found = search.run(&location).await?;
    let mut wanted = Wanted { object, resource: None };
    wanted.look_up_kind(&found, args.connection).await;
    let candidates = std::mem::take(&mut found.events);
    let (events, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|(_, record)| wanted.is_in(record));

    if found.damaged > 0 {
        tracing::warn!("the history is damaged in {}, which cannot be shown", count(found.damaged, "place"));
    }
    if events.is_empty() {
        let mut lines = vec![format!("no events{}", describe(&search, &wanted, args.since)), reach(&found, is_off)];
        lines.extend(hint(&search, &wanted, &others, &args.host).await);
        for line in lines {
            if args.json { tracing::info!("{line}") } else { print(text::one_line(&line)) }
        }
    } else if args.json {
        for (time, record) in &events {
            print_json(&serde_json::to_string(&Shown { time: clock::rfc3339(*time), record })?);
        }
    } else {
        let left_out = events.len().saturating_sub(MAX_ROWS);
        let rows: Vec<_> = events[left_out..].iter().map(|(time, record)| row(*time, record, &wanted)).collect();
        print_wrapped(["TIME", "RULE", "TYPE", "OBJECT", "OUTCOME", "DETAIL"], &rows);
        if left_out > 0 {
            print(format_args!("{} left out; narrow the search, or use --json", count(left_out, "older event")));
        }
    }
    if is_off && !events.is_empty() {
        tracing::warn!("{}", reach(&found, is_off));
    }
    Ok(Exit::Success)
}

async fn open(host: &StateLocationArgs) -> anyhow::Result<Location> {
    let state = match host.location()? {
        Some(StateLocation::Nats(nats)) => return Ok(Location::Nats(Box::new(nats.connect().await?))),
        Some(StateLocation::Directory(state)) => state,
        None => control::find_state()?,
    };
    anyhow::ensure!(
        Sqlite::exists_in(&state) || history::exists_in(&state),
        "there is no state in {}; give the --state that the host was started with",
        state.display()
    );
    Ok(Location::Directory(state))
}

/// The object that was asked for, if any.
struct Wanted {
    object: Option<ObjectName>,
    /// Its kind, if the cluster had to be asked for that.
    resource: Option<Arc<Resource>>,
}

impl Wanted {
    /// Only the cluster knows a custom kind's short names.
    async fn look_up_kind(&mut self, found: &Found, connection: Connection) {
        let Some(object) = self.object.as_ref().filter(|object| !object.is_builtin()) else { return };
        if found.events.is_empty() || found.events.iter().any(|(_, record)| self.is_in(record)) {
            return;
        }
        let resolved = async { object.resolve(&*Cluster::connect(connection, REQUEST_TIMEOUT).await?).await };
        self.resource = resolved.await.inspect_err(|error| tracing::warn!("cannot look the kind up: {error:#}")).ok();
    }

    fn is_in(&self, record: &Record) -> bool {
        self.object.is_none() || record.objects().any(|named| self.is(named))
    }

    fn is(&self, named: &Named) -> bool {
        let (Some(object), Some((kind, namespace, name))) = (&self.object, parts(named)) else { return false };
        // As in kubectl, a namespace says nothing of a cluster-scoped object.
        if name != object.name || namespace.zip(object.namespace.as_deref()).is_some_and(|(its, wanted)| its != wanted)
        {
            return false;
        }
        let assumed = Resource::assume(&named.api_version, kind, true);
        self.resource.as_ref().map_or_else(|| object.is_of(&assumed), |resource| resource.same_kind(&assumed))
    }
}

/// Returns the kind, namespace and name.
fn parts(named: &Named) -> Option<(&str, Option<&str>, &str)> {
    let (kind, rest) = named.object.split_once(' ').filter(|_| !named.api_version.is_empty())?;
    Some(rest.split_once('/').map_or((kind, None, rest), |(namespace, name)| (kind, Some(namespace), name)))
}

fn describe(search: &Search, wanted: &Wanted, since: Option<Period>) -> String {
    let object = wanted.object.as_ref().map(|object| format!(" for {object}"));
    let rule = search.rule.as_ref().map(|rule| format!(" in the rule `{rule}`"));
    object.into_iter().chain(rule).chain(since.map(|since| format!(" in the last {since}"))).collect()
}

/// Says how far back the history goes.
fn reach(found: &Found, is_off: bool) -> String {
    let reach = match found.oldest.map(|oldest| oldest.map(clock::rfc3339)) {
        [None, None] => "the history is empty".to_owned(),
        [Some(time), None] | [None, Some(time)] => format!("the history goes back to {time}"),
        [Some(acted), Some(quiet)] => {
            format!("the history goes back to {acted} for writes, calls and failures, and to {quiet} for other events")
        }
    };
    if is_off { format!("history is turned off by --history-limit 0; {reach}") } else { reach }
}

/// Returns the likeliest cause of an empty answer. `others` are the events of objects with a similar name.
async fn hint(search: &Search, wanted: &Wanted, others: &[(Millis, Record)], host: &StateLocationArgs) -> Vec<String> {
    if let Some(rule) = &search.rule
        && let Ok(Ok(status)) = tokio::time::timeout(HOST_TIMEOUT, host.status()).await
        && let Err(unknown) = control::check_known(std::slice::from_ref(rule), &status)
    {
        return vec![unknown.to_string()];
    }
    let mut hints = Vec::new();
    if let Some(object) = &wanted.object {
        let mut named = others.iter().flat_map(|(_, record)| record.objects());
        let namesake = named.find(|named| parts(named).is_some_and(|(.., name)| name == object.name));
        hints.extend(namesake.map(|named| format!("there are events for {}", named.object)));
        hints.push(format!("a change that no watch selects gives no event; try `kreflex explain DIR {object}`"));
    }
    hints.push("`kreflex queue list` shows the events that are still pending".to_owned());
    hints
}

fn row(time: Millis, record: &Record, wanted: &Wanted) -> [String; 6] {
    let mut lines = Vec::new();
    if !record.detail.is_empty() {
        let cause = if record.outcome == Outcome::Filtered { "by " } else { "" };
        lines.push(format!("{cause}{}", record.detail.split_whitespace().collect::<Vec<_>>().join(" ")));
    }
    if !record.members.is_empty() {
        lines.push(format!("a batch about {}", count(record.members.len(), "object")));
    }
    let is_shown = |(index, action): &(usize, &ActionRecord)| *index < MAX_ACTIONS_IN_ROW || wanted.is(&action.target);
    let shown: Vec<_> = record.actions.iter().enumerate().filter(is_shown).collect();
    lines.extend(shown.iter().map(|(_, action)| describe_action(action, record.attempts)));
    if shown.len() < record.actions.len() {
        lines.push(format!("and {}", count(record.actions.len() - shown.len(), "more action")));
    }
    let mut identity = format!("event {:.12}", record.event);
    if !record.version.is_empty() {
        identity += &format!(", version {}", record.version);
    }
    if record.attempts > 1 {
        identity += &format!(", {} attempts", record.attempts);
    }
    lines.push(identity);
    let detail = lines.iter().map(|line| text::one_line(line)).collect::<Vec<_>>().join("\n");
    let outcome = format!("{:?}", record.outcome).to_lowercase();
    [
        clock::rfc3339(time),
        record.rule.clone(),
        record.type_.to_string(),
        record.subject.object.clone(),
        outcome,
        detail,
    ]
}

fn describe_action(record: &ActionRecord, attempts: u32) -> String {
    let ActionRecord { action, target, result, error, duration_ms, paths, attempt } = record;
    let result = format!("{result:?}").to_lowercase();
    let mut line = format!("{}: {result} in {duration_ms}ms", format!("{action} {}", target.object).trim_end());
    if attempts > 1 {
        line += &format!(" (attempt {attempt})");
    }
    for remark in [error, &paths.join(", ")].into_iter().filter(|remark| !remark.is_empty()) {
        line += &format!(": {remark}");
    }
    line
}
