//! `kreflex build`: compiles a plugin's project.

use std::path::PathBuf;

use anyhow::Context;

use super::{CommandResult, Exit};
use crate::authoring::build::{MARKERS, Project};
use crate::plugin::is_script;
use crate::util::output;

#[derive(clap::Args)]
pub struct Args {
    /// The directory with the plugin's sources
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> CommandResult {
    let project = Project::detect(dir)?;
    if project.is_none() && dir.read_dir().into_iter().flatten().flatten().any(|entry| is_script(&entry.path())) {
        output::print("Nothing to build: a script runs as it is");
        return Ok(Exit::Success);
    }
    let project = project.with_context(|| {
        let markers = MARKERS.map(|(marker, _)| marker).join(", ");
        format!(
            "no plugin to build in {}; name the directory of one (known by {markers}), or run `kreflex new`",
            dir.display()
        )
    })?;
    let plugin = project.build_with_progress()?;
    output::print(format!("Built {} ({} KiB)", plugin.display(), plugin.metadata()?.len().div_ceil(1024)));
    Ok(Exit::Success)
}
