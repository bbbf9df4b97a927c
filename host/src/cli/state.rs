//! `kreflex state`: exports and imports saved state.

use std::fs::File;
use std::io;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::args::state_location::StateLocationArgs;
use super::{CommandResult, Exit};
use crate::server::backup;
use crate::server::state_location::StateLocation;
use crate::util::text::count;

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
}

pub async fn run(Args { command, host }: Args) -> CommandResult {
    let location = host.location()?.context("say where the state is, with --state DIR or --state nats://…")?;
    match command {
        Command::Export { output } => {
            let rules = match output {
                Some(output) if output != Path::new("-") => export_to_file(&location, &output).await?,
                _ => backup::export(&location, io::stdout().lock()).await?,
            };
            tracing::info!("exported the state of {} from {location}", count(rules, "rule"));
        }
        Command::Import { file, replace } => {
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
