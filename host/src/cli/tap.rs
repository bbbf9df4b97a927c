//! `kreflex tap`

use std::io::Write;

use crate::cli::Verdict;
use crate::cli::args::state_location::HostOption;
use crate::pipeline::observer::TapRecord;
use crate::server::control::{Request, TapLine};
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: HostOption,
    /// Follow only this rule; may be repeated
    #[arg(long = "rule", value_name = "NAME")]
    rules: Vec<String>,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Verdict {
    let mut answer = args.host.ask(&Request::Tap(args.rules)).await?;
    while let Some(line) = answer.next().await? {
        match line {
            TapLine::Attached => tracing::info!("following the host; stop with Ctrl-C"),
            TapLine::Dropped(count) => {
                tracing::warn!(count, "lines were dropped because they came faster than they were read; try --rule")
            }
            TapLine::Seen(sighting) => {
                let line = if args.json { serde_json::json!(sighting).to_string() } else { describe(&sighting) };
                // A reader that has had enough, as `head` does, ends the tap.
                if writeln!(std::io::stdout(), "{line}").is_err() {
                    break;
                }
            }
        }
    }
    Ok(true)
}

fn describe(TapRecord { time, rule, event, type_, object, stage, detail, .. }: &TapRecord) -> String {
    let id = event.get(..8).unwrap_or(event);
    let joint = match (stage.as_str(), detail.is_empty()) {
        (_, true) => "",
        ("filtered", _) => ", stopped by ",
        _ => ": ",
    };
    text::one_line(&format!("{time} {id} {stage:9} {rule}: {type_} {object}{joint}{detail}")).into_owned()
}
