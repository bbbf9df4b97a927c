//! `kreflex new`: writes a rule with its plugin and its test cases.

use std::path::PathBuf;

use super::{CommandResult, Exit};
use crate::authoring::scaffold::{self, EXAMPLES, Example, Form};
use crate::util::output;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write to; the rule is named after it, unless it is an example's
    dir: PathBuf,
    /// The plugin's language [default: javascript]
    #[arg(long, env = "KREFLEX_LANG", ignore_case = true)]
    lang: Option<Form>,
    #[arg(long, value_name = "EXAMPLE", value_parser = Example::named, help = examples_help())]
    from: Option<&'static Example>,
}

fn examples_help() -> String {
    format!("Copy an example: {}", EXAMPLES.iter().map(|example| example.name).collect::<Vec<_>>().join(", "))
}

pub fn run(args: &Args) -> CommandResult {
    let form = args.from.map(|example| example.form).or(args.lang).unwrap_or(Form::Script);
    anyhow::ensure!(args.lang.is_none_or(|lang| lang == form), "that example is in another language; leave out --lang");
    scaffold::create(&args.dir, form, args.from)?;
    let written = if form == Form::Yaml { "a rule" } else { "a plugin, its rule" };
    output::print(format!("Wrote {written} and its test cases. Next:\n"));
    for step in scaffold::next_steps(&args.dir, form) {
        output::print(format!("  {step}"));
    }
    Ok(Exit::Success)
}
