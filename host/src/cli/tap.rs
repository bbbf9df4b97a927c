//! `kreflex tap`: prints each stage that a running host's events pass through.

use std::io::Write;

use super::args::state_location::StateLocationArgs;
use super::{CommandResult, Exit};
use crate::pipeline::observer::TapRecord;
use crate::server::control::{Request, TapLine};
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: StateLocationArgs,
    /// Follow only this rule; may be repeated
    #[arg(long = "rule", value_name = "NAME")]
    rules: Vec<String>,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> CommandResult {
    let mut response = args.host.send(&Request::Tap(args.rules)).await?;
    while let Some(line) = response.next().await? {
        match line {
            TapLine::Attached => tracing::info!("following the host; stop with Ctrl-C"),
            TapLine::Dropped(count) => {
                tracing::warn!(count, "lines were dropped because they came faster than they were read; try --rule")
            }
            TapLine::Seen(record) => {
                let line = if args.json { serde_json::json!(record).to_string() } else { describe(&record) };
                // The tap ends when its reader closes the pipe, as `head` does.
                if writeln!(std::io::stdout(), "{line}").is_err() {
                    break;
                }
            }
        }
    }
    Ok(Exit::Success)
}

fn describe(TapRecord { time, rule, event, type_, object, stage, detail, .. }: &TapRecord) -> String {
    let id = event.get(..8).unwrap_or(event);
    let separator = if detail.is_empty() {
        ""
    } else if stage == "filtered" {
        ", stopped by "
    } else {
        ": "
    };
    text::one_line(&format!("{time} {id} {stage:9} {rule}: {type_} {object}{separator}{detail}")).into_owned()
}
