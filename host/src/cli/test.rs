//! `kreflex test`: runs the cases in `*.test.yaml` files.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::args::loading::CacheOption;
use super::{CommandResult, Exit};
use crate::authoring::test;
use crate::authoring::test::{Options, Suite};
use crate::util::output;

#[derive(clap::Args)]
pub struct Args {
    /// A directory to search for *.test.yaml files, or one such file
    #[arg(default_value = ".", value_name = "PATH")]
    path: PathBuf,
    /// Run only the cases that have this in their name
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// Rewrite unmet expectations to what happens now, and save their files as UTF-8
    #[arg(long)]
    update: bool,
    /// Also write the results to this file as JUnit XML
    #[arg(long, env = "KREFLEX_JUNIT", value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheOption,
}

pub async fn run(Args { path, case, update, junit, cache }: Args) -> CommandResult {
    let runtime = cache.runtime(&path)?;
    let mut suite = Suite::open(&path, &runtime, Options { update, only: case.clone() })?;
    let mut files = Vec::new();
    while let Some(file) = suite.next().await {
        file.print(true);
        if !file.cases.is_empty() {
            files.push(file);
        }
    }
    if let Some(report) = junit {
        write_report(&report, &test::junit::render(&files))
            .with_context(|| format!("cannot write {}", report.display()))?;
    }
    match case {
        Some(part) if files.is_empty() => bail!("no case in {} has `{part}` in its name", path.display()),
        None if files.is_empty() => bail!("no tests in {}; add a *.test.yaml file beside a rule", path.display()),
        _ => output::print(test::totals(&files)),
    }
    Ok(Exit::failure_unless(test::all_good(&files)))
}

fn write_report(path: &Path, xml: &str) -> std::io::Result<()> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    std::fs::write(path, xml)
}
