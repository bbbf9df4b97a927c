//! `kreflex push`

use std::path::PathBuf;

use anyhow::{Context, anyhow};

use crate::cli::Verdict;
use crate::cli::args::loading::CacheOption;
use crate::plugin::oci::{Artifact, Reference};
use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, oci};
use crate::rule::{RuleDirectory, RuleFiles};
use crate::util::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin
    file: PathBuf,
    /// Where to, such as oci://ghcr.io/team/plugin:1.0
    #[arg(value_parser = destination)]
    reference: Reference,
    #[command(flatten)]
    cache: CacheOption,
}

fn destination(text: &str) -> Result<Reference, String> {
    Some(text.parse::<Reference>()?)
        .filter(|reference| reference.digest.is_none())
        .ok_or_else(|| "the digest comes from pushing; give a tag alone".into())
}

pub async fn run(args: Args) -> Verdict {
    let wrong = |cause: String| anyhow!("cannot push {}: {cause}", args.file.display());
    let bytes =
        RuleDirectory::default().read(&args.file, MAX_PLUGIN_BYTES).map_err(|error| wrong(error.to_string()))?;
    let file = PluginFile::new(bytes);
    let code = args.cache.runtime(&args.file)?.load(&file).await.map_err(wrong)?;
    let artifact = Artifact::new(file.wasm().map_err(wrong)?.into_owned().into(), &code);
    print(oci::push(&args.reference, artifact).await.with_context(|| format!("cannot push to {}", args.reference))?);
    Ok(true)
}
