//! `kreflex new`: writes a new plugin project.

use std::path::PathBuf;

use super::{CommandResult, Exit};
use crate::authoring::build::Language;
use crate::authoring::scaffold;
use crate::util::output;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write to; the rule is named after it
    dir: PathBuf,
    /// The plugin's language
    #[arg(long, env = "KREFLEX_LANG", ignore_case = true)]
    lang: Language,
}

pub fn run(args: &Args) -> CommandResult {
    scaffold::create(&args.dir, args.lang)?;
    output::print("Wrote a plugin, its rule and its test cases. Next:\n");
    for step in scaffold::next_steps(&args.dir, args.lang) {
        output::print(format!("  {step}"));
    }
    Ok(Exit::Success)
}
