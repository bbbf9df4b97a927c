//! `kreflex queue`: lists, shows, retries and drops the pending events of a running host.

use std::collections::BTreeMap;

use super::args::events::{self, SelectionArgs};
use super::args::state_location::StateLocationArgs;
use super::table::print_wrapped;
use super::{CommandResult, Exit};
use crate::pipeline::pending::PendingSummary;
use crate::server::control::{Choice, Listed, Request, Task};
use crate::util::output::{print, print_json};
use crate::util::text::{clip, count};

const MAX_ERROR_BYTES: usize = 300;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: StateLocationArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List pending events, oldest first, each with its phase, last error and next attempt
    List {
        /// Only this rule's events
        #[arg(long)]
        rule: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print one pending event, as JSON
    Show {
        /// The event's id, or a prefix of it
        id: String,
    },
    /// Attempt events now, instead of at the end of their backoff
    Retry(SelectionArgs),
    /// Delete pending events permanently, after any attempt that is under way
    Drop(SelectionArgs),
}

pub async fn run(Args { command, host }: Args) -> CommandResult {
    let send = async |task, choice: Choice| -> anyhow::Result<Vec<PendingSummary>> {
        if let Some(rule) = &choice.rule {
            host.check_rule(rule).await?;
        }
        host.send(&Request::Queue(task, choice)).await?.all().await
    };
    let (task, verb, choice) = match command {
        Command::List { rule, json } => {
            let mut events = send(Task::List, Choice { rule, ..Choice::default() }).await?;
            events.sort_by(|left, right| left.time.cmp(&right.time));
            if json {
                print_json(&serde_json::to_string_pretty(&events)?);
            } else if events.is_empty() {
                print("no pending events; `kreflex history` shows what became of past ones");
            } else {
                print_wrapped(
                    ["ID", "RULE", "TYPE", "OBJECT", "PHASE", "NEXT"],
                    &Vec::from_iter(events.into_iter().map(row)),
                );
            }
            return Ok(Exit::Success);
        }
        Command::Show { id } => return events::show(&host, Listed::Pending, id).await.map(|()| Exit::Success),
        Command::Retry(selection) => (Task::Retry, "retrying", Choice::from(selection)),
        Command::Drop(selection) => (Task::Drop, "dropped", Choice::from(selection)),
    };
    let are_named = !choice.ids.is_empty();
    let mut by_refusal = BTreeMap::<_, usize>::new();
    for event in send(task, choice).await? {
        *by_refusal.entry(event.refusal).or_default() += 1;
    }
    print(format_args!("{verb} {}", count(by_refusal.remove(&None).unwrap_or(0), "pending event")));
    for (refusal, events) in &by_refusal {
        print(format_args!("{} left alone: {}", count(*events, "event"), refusal.as_deref().unwrap_or_default()));
    }
    Ok(Exit::failure_unless(!are_named || by_refusal.is_empty()))
}

fn row(event: PendingSummary) -> [String; 6] {
    let mut next = match (event.next_attempt, event.waits_for) {
        (Some(time), _) => format!("at {time}"),
        (None, cause) => format!("waits for {}", cause.unwrap_or_default()),
    };
    if let Some(error) = event.error.lines().next() {
        let attempts = if event.attempts > 0 { count(event.attempts as usize, "attempt") } else { "it has".to_owned() };
        next += &format!("\n{attempts} failed: {}", clip(error, MAX_ERROR_BYTES));
    }
    // What follows the event's id tells its independent triggers apart, and a prefix could not include that.
    let id = if event.id.contains(['.', '@']) { event.id } else { event.id.chars().take(12).collect() };
    [id, event.rule, event.type_.to_string(), event.object, event.phase, next]
}
