//! `kreflex state`

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Verdict;
use super::args::state_location::{HostOption, Place};
use crate::server::backup;
use crate::server::backup::Depot;
use crate::util::text::count;

#[derive(clap::Args)]
#[command(mut_arg("state", |state| state.help("The folder or the NATS address that has the state")))]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: HostOption,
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

pub async fn run(Args { command, host }: Args) -> Verdict {
    let place = host.place()?.context("say where the state is, with --state DIR or --state nats://…")?;
    let depot = match &place {
        Place::Folder(folder) => Depot::Folder(folder.clone()),
        Place::Nats(address) => Depot::Nats(Box::new(host.connect(address).await?)),
    };
    match command {
        Command::Export { output } => {
            let rules = match output.filter(|output| output != Path::new("-")) {
                Some(output) => export_to_file(&depot, &output).await?,
                None => backup::export(&depot, io::stdout().lock()).await?,
            };
            tracing::info!("exported the state of {} from {place}", count(rules, "rule"));
        }
        Command::Import { file, replace } => {
            let input: Box<dyn BufRead> = match file == Path::new("-") {
                true => Box::new(io::stdin().lock()),
                false => Box::new(BufReader::new(
                    File::open(&file).with_context(|| format!("cannot read the export {}", file.display()))?,
                )),
            };
            let rules = backup::import(input, &depot, replace).await?;
            tracing::info!("imported the state of {} into {place}", count(rules, "rule"));
        }
    }
    Ok(true)
}

/// An earlier backup of that name stays until the new one is whole.
async fn export_to_file(depot: &Depot, output: &Path) -> anyhow::Result<usize> {
    let unwritable = || format!("cannot write {}", output.display());
    let folder = output.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
    let rules = backup::export(depot, file.as_file()).await?;
    file.as_file().sync_all().with_context(unwritable)?;
    file.persist(output).with_context(unwritable)?;
    Ok(rules)
}
