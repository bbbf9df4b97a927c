//! `kreflex schema`

use super::{CommandResult, Exit};
use crate::authoring::schema;
use crate::util::output;

#[derive(clap::Args)]
pub struct Args {
    of: Document,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Document {
    Rule,
    Test,
}

pub fn run(args: &Args) -> CommandResult {
    let schema = match args.of {
        Document::Rule => schema::rule(),
        Document::Test => schema::test(),
    };
    output::print(format_args!("{schema:#}"));
    Ok(Exit::Success)
}
