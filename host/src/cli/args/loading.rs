//! Loads a rules directory once, for the commands that do not keep running.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::names::Instance;
use crate::plugin::Runtime;
use crate::rule;
use crate::rule::{Diagnostic, Rule, RuleDirectory, Scan, pack};
use crate::server::control;

#[derive(Clone, clap::Args)]
pub struct CacheOption {
    /// Where compiled plugins are kept [default: ~/.cache/kreflex/compiled]
    #[arg(long, env = "KREFLEX_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl CacheOption {
    pub fn runtime(&self, rules: &Path) -> anyhow::Result<Arc<Runtime>> {
        // The cache contains native code, so whoever can write plugins must not be able to write the cache.
        if let Some(cache) = &self.cache_dir
            && is_inside(cache, rules)
        {
            anyhow::bail!(
                "the cache directory {} is inside the rules directory; set --cache-dir to one outside it",
                cache.display()
            );
        }
        Runtime::new(self.cache_dir.clone().or_else(control::default_cache))
    }
}

/// Whether `path`, which need not exist, is inside `directory` once symbolic links are resolved.
fn is_inside(path: &Path, directory: &Path) -> bool {
    let (Ok(path), Ok(directory)) = (std::path::absolute(path), directory.canonicalize()) else {
        return false;
    };
    let resolved =
        path.ancestors().find_map(|base| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?)));
    resolved.is_some_and(|path| path.starts_with(directory))
}

pub struct Loaded {
    pub rules: Vec<Arc<Rule>>,
    /// Why the other rules did not load.
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<String>,
}

/// Scans the rules of `instance`, or of every instance if it is `None`. With a `tenant`, each is read as the Rule object
/// that `pack --custom-resources` would make of it in that namespace.
pub fn scan_for(instance: Option<&Instance>, tenant: Option<&str>, directory: &Path) -> anyhow::Result<Scan> {
    let mut scan = rule::scan_for(instance, &mut RuleDirectory::open(directory)?);
    let Some(namespace) = tenant else { return Ok(scan) };
    for rule in std::mem::take(&mut scan.rules) {
        match pack::as_resource(&rule, None).and_then(|packed| packed.read(namespace, &rule)) {
            Ok(read) => scan.rules.push(read),
            Err(error) => scan.errors.push(error),
        }
    }
    Ok(scan)
}

pub async fn load_for(
    instance: Option<&Instance>,
    tenant: Option<&str>,
    directory: &Path,
    runtime: &Arc<Runtime>,
) -> anyhow::Result<Loaded> {
    let scan = scan_for(instance, tenant, directory)?;
    scan.require_rules(directory)?;
    let mut loaded = Loaded { rules: Vec::new(), errors: scan.errors, warnings: scan.warnings };
    for parsed in scan.rules {
        loaded.warnings.extend(parsed.warnings.iter().cloned());
        match parsed.load(runtime).await {
            Ok(rule) => loaded.rules.push(Arc::new(rule)),
            Err(error) => loaded.errors.push(error),
        }
    }
    Ok(loaded)
}
