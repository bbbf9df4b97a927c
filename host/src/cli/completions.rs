//! `kreflex completions`

use clap::CommandFactory;

use super::{Cli, CommandResult, Exit};
use crate::util::output;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> CommandResult {
    // Given stdout itself, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "kreflex", &mut script);
    output::print(str::from_utf8(&script)?.trim_end());
    Ok(Exit::Success)
}
