//! `kreflex state`: exports and imports saved state, and forgets that of a removed rule.

use std::fs::File;
use std::io;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::args::state_location::StateLocationArgs;
use super::{CommandResult, Exit};
use crate::server::control::{self, Request};
use crate::server::state_location::StateLocation;
use crate::server::{backup, supervisor};
use crate::store::{BufferedStore, HALF_IMPORTED, Sqlite, Store, keys, migrate};
use crate::util::output::print;
use crate::util::text::count;
use crate::util::units::Size;

#[derive(clap::Args)]
#[command(mut_arg("state", |state| state.help("The directory or the NATS address that has the state")))]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: StateLocationArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write out all saved state; hosts may go on running
    Export {
        /// Write this file, which only you can read [default: stdout]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Load an export while no host runs; on NATS each rule goes to the shard that its label last named
    Import {
        #[arg(value_name = "FILE|-")]
        file: PathBuf,
        /// Delete the state that is there
        #[arg(long)]
        replace: bool,
    },
    /// Delete what is kept of a removed rule; its pending events become dead letters
    Forget { rule: String },
}

pub async fn run(Args { command, host }: Args) -> CommandResult {
    let location = || host.location()?.context("say where the state is, with --state DIR or --state nats://…");
    match command {
        Command::Forget { rule } => {
            let dead_letters = match host.location()? {
                Some(StateLocation::Directory(state))
                    if Sqlite::exists_in(&state) && control::connect(Some(&state)).is_err() =>
                {
                    forget_offline(&state, &rule).await?
                }
                _ => host.send(&Request::Forget(rule.clone())).await?.one().await?,
            };
            print(format_args!("forgot the rule {rule}"));
            if dead_letters > 0 {
                let kept = count(dead_letters, "dead letter");
                print(format_args!("{kept} kept; `kreflex dead drop --all --rule {rule}` drops them"));
            }
        }
        Command::Export { output } => {
            let location = location()?;
            let rules = match output {
                Some(output) if output != Path::new("-") => export_to_file(&location, &output).await?,
                _ => backup::export(&location, io::stdout().lock()).await?,
            };
            tracing::info!("exported the state of {} from {location}", count(rules, "rule"));
        }
        Command::Import { file, replace } => {
            let location = location()?;
            let input: Box<dyn Read> = if file == Path::new("-") {
                Box::new(io::stdin().lock())
            } else {
                Box::new(File::open(&file).with_context(|| format!("cannot read the export {}", file.display()))?)
            };
            let rules = backup::import(input, &location, replace).await?;
            tracing::info!("imported the state of {} into {location}", count(rules, "rule"));
        }
    }
    Ok(Exit::Success)
}

async fn forget_offline(state: &Path, rule: &str) -> anyhow::Result<usize> {
    let backend = Sqlite::open(state)?;
    anyhow::ensure!(backend.get(keys::IMPORTING)?.is_none(), HALF_IMPORTED);
    migrate(&backend)?;
    let store = BufferedStore::open(Box::new(backend), Size(u64::MAX))?;
    let forget = async {
        let dead_letters = supervisor::forget_in(&store, rule).await?;
        store.close().await;
        Ok(dead_letters)
    };
    tokio::select! {
        forgotten = forget => forgotten,
        error = store.fatal_error() => anyhow::bail!(error),
    }
}

/// Writes to a temporary file first, so that an existing backup survives an export that fails.
async fn export_to_file(location: &StateLocation, output: &Path) -> anyhow::Result<usize> {
    let unwritable = || format!("cannot write {}", output.display());
    let directory = output.parent().filter(|directory| *directory != Path::new("")).unwrap_or(Path::new("."));
    let file = tempfile::NamedTempFile::new_in(directory).with_context(unwritable)?;
    let rules = backup::export(location, file.as_file()).await?;
    file.as_file().sync_all().with_context(unwritable)?;
    file.persist(output).with_context(unwritable)?;
    Ok(rules)
}
