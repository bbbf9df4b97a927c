//! `kreflex pack`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

use crate::cli::Verdict;
use crate::cli::args::loading::CacheOption;
use crate::plugin::PluginFile;
use crate::rule;
use crate::rule::pack::{ConfigMap, RuleFile};
use crate::rule::{Rule, RuleDirectory, pack, yaml};
use crate::util::text::count;
use crate::util::units::Size;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of rules and plugins
    dir: PathBuf,
    /// The ConfigMap's name. What does not fit goes into NAME.part-1, NAME.part-2 and so on
    #[arg(long, env = "KREFLEX_NAME", value_parser = dns_label)]
    name: String,
    /// The host's namespace [default: none, so that kubectl chooses]
    #[arg(long, short, env = "KREFLEX_NAMESPACE", value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    cache: CacheOption,
}

fn dns_label(name: &str) -> Result<String, &'static str> {
    let is_label = (1..=63).contains(&name.len())
        && name.trim_matches('-') == name
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_label
        .then(|| name.to_owned())
        .ok_or("use up to 63 lower-case letters, digits and `-`, with a letter or digit at each end")
}

/// What the rules of one file need.
#[derive(Default)]
struct Used {
    /// One within each rule.
    lines: Vec<usize>,
    plugins: BTreeMap<String, PluginFile>,
}

pub async fn run(args: Args) -> Verdict {
    let runtime = args.cache.runtime(&args.dir)?;
    let scan = rule::scan(&mut RuleDirectory::open(&args.dir)?);
    scan.require_rules(&args.dir)?;
    scan.warnings.iter().for_each(|notice| tracing::warn!("{notice}"));
    let mut errors: Vec<_> = scan.errors.into_iter().map(|broken| broken.to_string()).collect();
    let (rule_count, mut files) = (scan.rules.len(), BTreeMap::<PathBuf, Used>::new());
    for draft in scan.rules {
        let used = files.entry(draft.file.clone()).or_default();
        used.lines.push(draft.line);
        used.plugins.extend(draft.plugin_files.clone());
        draft.warnings.iter().cloned().chain(left_behind(&draft)).for_each(|notice| tracing::warn!("{notice}"));
        errors.extend(draft.load(&runtime).await.err().map(|error| error.to_string()));
    }
    errors.iter().for_each(|error| tracing::error!("{error}"));
    anyhow::ensure!(errors.is_empty(), "nothing was packed, as {} did not load", count(errors.len(), "rule"));

    let files = files.into_iter().map(|(file, Used { lines, plugins })| {
        let inside = file.strip_prefix(&args.dir).ok().filter(|inside| *inside != "").map(Path::as_os_str);
        let path = inside.or(file.file_name()).unwrap_or_default().to_string_lossy().into_owned();
        let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let text = yaml::decode(&bytes).map_err(|problem| anyhow!(problem.in_file(file.display())))?;
        Ok((path, RuleFile { text: rules_alone(&text, &lines), plugins }))
    });
    let maps = pack::lay_out(&args.name, &files.collect::<anyhow::Result<_>>()?)?;

    let manifests: String = maps.iter().map(|map| map.to_yaml(args.namespace.as_deref())).collect();
    // Half a pack must not pass for a whole one.
    std::io::stdout().write_all(manifests.as_bytes()).context("cannot write the ConfigMaps")?;
    let size = Size(maps.iter().map(ConfigMap::size).sum::<usize>().next_multiple_of(1024) as u64);
    tracing::info!("packed {} into {} ({size})", count(rule_count, "rule"), count(maps.len(), "ConfigMap"));
    if maps.iter().any(ConfigMap::needs_server_side_apply) {
        tracing::warn!("this is too large for plain `kubectl apply`; use `kubectl apply --server-side`");
    }
    if maps.len() > 1 {
        let names: Vec<_> = maps.iter().map(|map| map.name.as_str()).collect();
        tracing::info!("if the host mounts its rules, its projected volume must list {}", names.join(", "));
    }
    Ok(true)
}

/// Files that an endpoint reads may be secrets, which have no place in a ConfigMap.
fn left_behind(rule: &Rule) -> impl Iterator<Item = String> {
    let folder = rule.file.parent().filter(|folder| folder.is_absolute());
    let files = rule.endpoints.values().flat_map(|endpoint| endpoint.files());
    files.filter(move |file| file.is_relative() || folder.is_some_and(|folder| file.starts_with(folder))).map(|file| {
        format!(
            "rule `{}` reads {}, which is not packed; mount it into the host's pod and give its absolute path",
            rule.name,
            file.display()
        )
    })
}

/// Leaves out the documents that hold none of `lines`, since one may be a Secret. Line numbers stay.
fn rules_alone(text: &str, lines: &[usize]) -> String {
    let documents = yaml::documents(text);
    if documents.len() == lines.len() {
        return text.to_owned();
    }
    let breaks = |text: &str| text.matches(['\n', '\r']).count();
    let (mut kept, mut next_line) = (String::new(), 1);
    for document in documents {
        let first = document.problem(1, "").line;
        let end = first + document.text.split_inclusive(['\n', '\r']).count();
        if lines.iter().any(|line| (first..end).contains(line)) {
            kept.extend(std::iter::repeat_n('\n', first.saturating_sub(next_line)));
            kept += &document.text;
            next_line = first + breaks(&document.text);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_documents_are_left_out_and_lines_keep_their_numbers() {
        let text = "secret: 1\n---\nrule: 1\n---\nsecret: 2\n---\n# note\nrule: 2";
        assert_eq!(rules_alone(text, &[3, 8]), "\n---\nrule: 1\n\n\n---\n# note\nrule: 2");
        assert_eq!(rules_alone("# note\r\n---\r\nrule: 1\r\n", &[3]), "# note\r\n---\r\nrule: 1\r\n");
    }
}
