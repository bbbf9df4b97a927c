//! `kreflex dead`

use serde_json::Value;
use serde_json::value::RawValue;

use super::args::state_location::HostOption;
use super::{Verdict, print_table};
use crate::server::control::{Choice, Request, Summary, Task};
use crate::util::output::print;
use crate::util::text::{clip, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: HostOption,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List dead letters, oldest first
    List {
        /// Only this rule's
        #[arg(long)]
        rule: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print one dead letter with its event, as JSON
    Show {
        /// Its id, or the start of it
        id: String,
    },
    /// Run them through the rule as it is now
    Retry(Which),
    /// Delete them for good
    Drop(Which),
}

#[derive(clap::Args)]
struct Which {
    /// Their ids, or the start of each
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "ID")]
    ids: Vec<String>,
    /// Every dead letter, or with --rule every one of that rule's
    #[arg(long)]
    all: bool,
    /// Only this rule's
    #[arg(long)]
    rule: Option<String>,
}

pub async fn run(Args { command, host }: Args) -> Verdict {
    let ask = async |task, rule, ids| host.ask(&Request::Dead(task, Choice { rule, ids, is_search: false })).await;
    let change = async |done: &str, task, Which { ids, rule, .. }| {
        let all = ask(task, rule, ids).await?.all::<Summary>().await;
        all.map(|all| print(format_args!("{done} {}", count(all.len(), "dead letter"))))
    };
    match command {
        Command::List { rule, json } => match ask(Task::List, rule, Vec::new()).await?.all::<Summary>().await? {
            all if json => print(serde_json::to_string_pretty(&all)?),
            all if all.is_empty() => print("no dead letters"),
            all => print_table(
                ["ID", "TIME", "RULE", "TYPE", "OBJECT", "ERROR"],
                &all.into_iter().map(row).collect::<Vec<_>>(),
            ),
        },
        Command::Show { id } => {
            let letter: Box<RawValue> = ask(Task::Show, None, vec![id]).await?.one().await?;
            // One whose object is nested too deeply to parse is shown as it is.
            let parsed = serde_json::from_str::<Value>(letter.get());
            print(parsed.map_or_else(|_| letter.to_string(), |letter| format!("{letter:#}")));
        }
        Command::Retry(which) => change("retrying", Task::Retry, which).await?,
        Command::Drop(which) => change("dropped", Task::Drop, which).await?,
    }
    Ok(true)
}

fn row(letter: Summary) -> [String; 6] {
    let error = clip(letter.error.lines().next().unwrap_or_default(), 200).into_owned();
    [letter.id, letter.time, letter.rule, letter.type_.to_string(), letter.object, error]
}
