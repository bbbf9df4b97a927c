//! `kreflex status`: shows the state of each rule of a running host.

use super::args::state_location::StateLocationArgs;
use super::table::print_table;
use super::{CommandResult, Exit};
use crate::server::supervisor::{RemovedRule, RuleStatus};
use crate::util::output::print;
use crate::util::text::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: StateLocationArgs,
    /// Print JSON, as /status does
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> CommandResult {
    let status = args.host.status().await?;
    if args.json {
        print(format_args!("{:#}", serde_json::json!(status)));
        return Ok(Exit::Success);
    }
    let rows = status.rules.iter().map(row);
    if status.replica.is_some() {
        print_table(["RULE", "STATE", "QUEUED", "DEAD", "SHARD", "REPLICA", "MESSAGE"], &rows.collect::<Vec<_>>());
    } else {
        let rows = rows.map(|[name, state, queued, dead, _, _, message]| [name, state, queued, dead, message]);
        print_table(["RULE", "STATE", "QUEUED", "DEAD", "MESSAGE"], &rows.collect::<Vec<_>>());
    }
    if !status.removed.is_empty() {
        print("\nThe state of these removed rules is kept; `kreflex state forget RULE` drops it.");
        let row = |rule: &RemovedRule| {
            let RemovedRule { name, removed_at, kept_until, queued, dead_letters } = rule;
            [name.clone(), queued.to_string(), dead_letters.to_string(), removed_at.clone(), kept_until.clone()]
        };
        print_table(
            ["RULE", "QUEUED", "DEAD", "REMOVED", "KEPT UNTIL"],
            &status.removed.iter().map(row).collect::<Vec<_>>(),
        );
    }
    for manifest in status.rules.iter().filter_map(|rule| rule.manifest.as_ref()) {
        print(manifest.trim_end());
    }
    Ok(Exit::Success)
}

fn row(rule: &RuleStatus) -> [String; 7] {
    [
        rule.name.clone(),
        format!("{:?}", rule.state),
        rule.queued.to_string(),
        rule.dead_letters.to_string(),
        rule.shard.as_ref().map_or("-", |shard| shard.as_str()).to_owned(),
        rule.replica.as_deref().unwrap_or("-").to_owned(),
        match rule.waiting {
            1.. if rule.message.is_empty() => format!("{} held back by `for` or `batch`", count(rule.waiting, "event")),
            _ => rule.message.clone(),
        },
    ]
}
