//! Loads a folder once, for the commands that do not keep running.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::names::Instance;
use crate::plugin::Runtime;
use crate::rule;
use crate::rule::{Rule, RuleDirectory};
use crate::server::control;

#[derive(Clone, clap::Args)]
pub struct CacheOption {
    /// Where compiled plugins are kept [default: ~/.cache/kreflex/compiled]
    #[arg(long, env = "KREFLEX_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl CacheOption {
    pub fn runtime(&self, rules: &Path) -> anyhow::Result<Arc<Runtime>> {
        // The cache holds native code. One in the rules folder could be planted along with a plugin.
        let resolved = |path: &Path| {
            path.ancestors().find_map(|base| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?)))
        };
        let inside =
            |cache: &Path| Some(resolved(&std::path::absolute(cache).ok()?)?.starts_with(rules.canonicalize().ok()?));
        if let Some(cache) = self.cache_dir.as_ref().filter(|cache| inside(cache) == Some(true)) {
            anyhow::bail!(
                "the cache folder {} is inside the rules folder; set --cache-dir to one outside it",
                cache.display()
            );
        }
        Runtime::new(self.cache_dir.clone().or_else(control::default_cache))
    }
}

pub struct Loaded {
    pub rules: Vec<Arc<Rule>>,
    /// Why the others did not load.
    pub errors: Vec<crate::rule::Diagnostic>,
    pub warnings: Vec<String>,
}

/// With no `instance`, it loads the rules of all.
pub async fn load_for(instance: Option<&Instance>, folder: &Path, runtime: &Arc<Runtime>) -> anyhow::Result<Loaded> {
    let scan = rule::scan_for(instance, &mut RuleDirectory::open(folder)?);
    scan.require_rules(folder)?;
    let mut loaded = Loaded { rules: Vec::new(), errors: scan.errors, warnings: scan.warnings };
    for draft in scan.rules {
        loaded.warnings.extend(draft.warnings.iter().cloned());
        match draft.load(runtime).await {
            Ok(rule) => loaded.rules.push(rule),
            Err(error) => loaded.errors.push(error),
        }
    }
    Ok(loaded)
}
