//! `kreflex dead`: lists, shows, retries and drops the dead letters of a running host.

use super::args::events::{self, SelectionArgs};
use super::args::state_location::StateLocationArgs;
use super::table::print_table;
use super::{CommandResult, Exit};
use crate::server::control::{Choice, Listed, Request, Summary, Task};
use crate::util::output::{print, print_json};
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

pub async fn run(Args { command, host }: Args) -> CommandResult {
    let send = async |task, choice| host.send(&Request::Dead(task, choice)).await;
    match command {
        Command::List { rule, json } => {
            let letters: Vec<Summary> = send(Task::List, Choice { rule, ..Choice::default() }).await?.all().await?;
            if json {
                print_json(&serde_json::to_string_pretty(&letters)?);
            } else if letters.is_empty() {
                print("no dead letters");
            } else {
                let rows: Vec<_> = letters.into_iter().map(row).collect();
                print_table(["ID", "TIME", "RULE", "TYPE", "OBJECT", "ERROR"], &rows);
            }
        }
        Command::Show { id } => events::show(&host, Listed::Dead, id).await?,
        Command::Retry(selection) => {
            let letters: Vec<Summary> = send(Task::Retry, selection.into()).await?.all().await?;
            print(format_args!("retrying {}", count(letters.len(), "dead letter")));
        }
        Command::Drop(selection) => {
            let letters: Vec<Summary> = send(Task::Drop, selection.into()).await?.all().await?;
            print(format_args!("dropped {}", count(letters.len(), "dead letter")));
        }
    }
    Ok(Exit::Success)
}

fn row(letter: Summary) -> [String; 6] {
    let error = clip(letter.error.lines().next().unwrap_or_default(), MAX_ERROR_LENGTH).into_owned();
    [letter.id, letter.time, letter.rule, letter.type_.to_string(), letter.object, error]
}
