//! `kreflex dead`: lists, shows, retries and drops the dead letters of a running host.

use serde_json::Value;

use super::args::state_location::StateLocationArgs;
use super::{CommandResult, Exit, print_table};
use crate::server::control::{Choice, Request, Summary, Task};
use crate::util::output::print;
use crate::util::text::{clip, count};

/// How much of an error's first line the table shows.
const MAX_ERROR_LENGTH: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: StateLocationArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List dead letters, oldest first
    List {
        /// Only this rule's dead letters
        #[arg(long)]
        rule: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print one dead letter with its event, as JSON
    Show {
        /// The dead letter's id, or a prefix of it
        id: String,
    },
    /// Run dead letters through the rule as it is now
    Retry(SelectionArgs),
    /// Delete dead letters permanently
    Drop(SelectionArgs),
}

#[derive(clap::Args)]
struct SelectionArgs {
    /// The dead letters' ids, or a prefix of each
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "ID")]
    ids: Vec<String>,
    /// Every dead letter, or with --rule every one of that rule's
    #[arg(long)]
    all: bool,
    /// Only this rule's dead letters
    #[arg(long)]
    rule: Option<String>,
}

pub async fn run(Args { command, host }: Args) -> CommandResult {
    let send = async |task, rule, ids| host.send(&Request::Dead(task, Choice { rule, ids, is_search: false })).await;
    match command {
        Command::List { rule, json } => {
            let letters: Vec<Summary> = send(Task::List, rule, Vec::new()).await?.all().await?;
            if json {
                print(serde_json::to_string_pretty(&letters)?);
            } else if letters.is_empty() {
                print("no dead letters");
            } else {
                let rows: Vec<_> = letters.into_iter().map(row).collect();
                print_table(["ID", "TIME", "RULE", "TYPE", "OBJECT", "ERROR"], &rows);
            }
        }
        Command::Show { id } => {
            let letter = send(Task::Show, None, vec![id]).await?.next_json().await?;
            let letter = letter.ok_or_else(|| anyhow::anyhow!("the host's response was empty"))?;
            match serde_json::from_str::<Value>(&letter) {
                Ok(parsed) => print(format_args!("{parsed:#}")),
                // The event's object is nested too deeply to parse, so it cannot be indented.
                Err(_) => print(letter),
            }
        }
        Command::Retry(SelectionArgs { ids, rule, .. }) => {
            let letters: Vec<Summary> = send(Task::Retry, rule, ids).await?.all().await?;
            print(format_args!("retrying {}", count(letters.len(), "dead letter")));
        }
        Command::Drop(SelectionArgs { ids, rule, .. }) => {
            let letters: Vec<Summary> = send(Task::Drop, rule, ids).await?.all().await?;
            print(format_args!("dropped {}", count(letters.len(), "dead letter")));
        }
    }
    Ok(Exit::Success)
}

fn row(letter: Summary) -> [String; 6] {
    let error = clip(letter.error.lines().next().unwrap_or_default(), MAX_ERROR_LENGTH).into_owned();
    [letter.id, letter.time, letter.rule, letter.type_.to_string(), letter.object, error]
}
