//! `kreflex push`: uploads a plugin to an OCI registry.

use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::args::loading::CacheOption;
use super::{CommandResult, Exit};
use crate::plugin::oci::{Artifact, Reference};
use crate::plugin::{Limits, Plugin, oci};
use crate::rule::read_plugin;
use crate::util::memory;
use crate::util::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin: a script, which goes with its imports, or a compiled file
    file: PathBuf,
    /// Where to, such as oci://ghcr.io/team/plugin:1.0
    #[arg(value_parser = parse_destination)]
    reference: Reference,
    #[command(flatten)]
    cache: CacheOption,
}

fn parse_destination(text: &str) -> Result<Reference, String> {
    let reference: Reference = text.parse()?;
    if reference.digest.is_some() {
        return Err("the digest comes from pushing; give a tag alone".into());
    }
    Ok(reference)
}

pub async fn run(args: Args) -> CommandResult {
    let cannot_push = |cause: String| anyhow!("cannot push {}: {cause}", args.file.display());
    let file = read_plugin(&args.file).map_err(|error| cannot_push(error.to_string()))?;
    let code = args.cache.runtime(&args.file)?.load(&file).await.map_err(cannot_push)?;
    let artifact = if code.is_script() {
        Plugin::start(code, Limits::default(), memory::new_account())
            .await
            .map_err(|failure| cannot_push(failure.message))?;
        Artifact::of_script(file.bytes)
    } else {
        Artifact::new(file.wasm().map_err(cannot_push)?.into_owned().into(), &code)
    };
    print(oci::push(&args.reference, artifact).await.with_context(|| format!("cannot push to {}", args.reference))?);
    Ok(Exit::Success)
}
