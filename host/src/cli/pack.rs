//! `kreflex pack`: prints a directory of rules and plugins as ConfigMaps, or as Rule objects.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;

use super::args::dns_label;
use super::args::loading::CacheOption;
use super::{CommandResult, Exit};
use crate::plugin::{PluginFile, Runtime};
use crate::rule;
use crate::rule::pack::{ConfigMap, RuleFile};
use crate::rule::{Diagnostic, ParsedRule, Rule, RuleDirectory, Scan, pack, yaml};
use crate::util::text::count;
use crate::util::text_file;
use crate::util::units::Size;

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules and plugins
    dir: PathBuf,
    /// The ConfigMap's name. What does not fit goes into NAME.part-1, NAME.part-2 and so on
    #[arg(long, env = "KREFLEX_NAME", value_parser = dns_label, required_unless_present = "custom_resources")]
    name: Option<String>,
    /// Print Rule objects, with ConfigMaps for their plugins. --name then only labels them
    #[arg(long)]
    custom_resources: bool,
    /// The namespace of the host, or of the Rule objects [default: none, so that kubectl chooses]
    #[arg(long, short, env = "KREFLEX_NAMESPACE", value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    cache: CacheOption,
}

/// The rules of one file, and the plugins that they use.
#[derive(Default)]
struct FileRules {
    /// The line of each rule's name.
    lines: Vec<usize>,
    plugins: BTreeMap<String, PluginFile>,
}

pub async fn run(args: Args) -> CommandResult {
    let runtime = args.cache.runtime(&args.dir)?;
    let scan = rule::scan(&mut RuleDirectory::open(&args.dir)?);
    scan.require_rules(&args.dir)?;
    for warning in &scan.warnings {
        tracing::warn!("{warning}");
    }
    let Some(name) = args.name.as_ref().filter(|_| !args.custom_resources) else {
        return pack_resources(&args, scan, &runtime).await;
    };
    let rule_count = scan.rules.len();
    let mut errors = scan.errors;
    let mut rules_by_file = BTreeMap::<PathBuf, FileRules>::new();
    for rule in scan.rules {
        let file_rules = rules_by_file.entry(rule.file.clone()).or_default();
        file_rules.lines.push(rule.line);
        file_rules
            .plugins
            .extend(rule.plugin_files.clone().into_iter().filter(|(path, _)| !rule::is_in_config_map(path)));
        for warning in rule.warnings.iter().cloned().chain(unpacked_file_warnings(&rule)) {
            tracing::warn!("{warning}");
        }
        errors.extend(load_error(rule, &runtime).await);
    }
    require_none(&errors)?;

    let mut files = BTreeMap::new();
    for (file, FileRules { lines, plugins }) in rules_by_file {
        let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let text = text_file::read(&bytes[..]).map_err(|_| Diagnostic::not_utf8(&file, &bytes))?;
        let contents = without_other_documents(&file, &text, &lines).map_or(bytes, String::into_bytes);
        files.insert(path_in_pack(&file, &args.dir), RuleFile { contents: contents.into(), plugins });
    }
    let maps = pack::lay_out(name, &files)?;

    let manifests: String = maps.iter().map(|map| map.to_yaml(args.namespace.as_deref())).collect();
    print_all(&manifests, &maps)?;
    let size = Size(maps.iter().map(ConfigMap::size).sum::<usize>().next_multiple_of(1024) as u64);
    tracing::info!("packed {} into {} ({size})", count(rule_count, "rule"), count(maps.len(), "ConfigMap"));

    if maps.len() > 1 {
        let names: Vec<_> = maps.iter().map(|map| map.name.as_str()).collect();
        tracing::info!("if the host mounts its rules, its projected volume must list {}", names.join(", "));
    }
    Ok(Exit::Success)
}

async fn pack_resources(args: &Args, scan: Scan, runtime: &Arc<Runtime>) -> CommandResult {
    let mut errors = scan.errors;
    let mut manifests = String::new();
    let mut maps = Vec::new();
    for rule in &scan.rules {
        rule.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut packed = pack::as_resource(rule, args.name.as_deref())?;
        if let Some(namespace) = &args.namespace {
            packed.object["metadata"]["namespace"] = namespace.as_str().into();
        }
        let namespace = packed.object["metadata"]["namespace"].as_str();
        match packed.read(namespace.unwrap_or("default"), rule) {
            Ok(read) => errors.extend(load_error(read, runtime).await),
            Err(error) => errors.push(error),
        }
        manifests.extend(packed.config_maps.iter().map(|map| map.to_yaml(namespace)));
        manifests += &yaml::manifest(&packed.object)?;
        maps.extend(packed.config_maps);
    }
    require_none(&errors)?;
    print_all(&manifests, &maps)?;
    tracing::info!("packed {}, with {}", count(scan.rules.len(), "Rule"), count(maps.len(), "ConfigMap"));
    Ok(Exit::Success)
}

/// A rule is not loaded if one of its plugins is only in the cluster.
async fn load_error(rule: ParsedRule, runtime: &Arc<Runtime>) -> Option<Diagnostic> {
    if rule.plugins().any(|used| rule::is_in_config_map(&used.path) && !rule.plugin_files.contains_key(&used.path)) {
        return None;
    }
    rule.load(runtime).await.err()
}

fn require_none(errors: &[Diagnostic]) -> anyhow::Result<()> {
    for error in errors {
        tracing::error!("{error}");
    }
    anyhow::ensure!(errors.is_empty(), "nothing was packed, as {} did not load", count(errors.len(), "rule"));
    Ok(())
}

/// A failed write fails the command, or part of a pack could be applied as if it were whole.
fn print_all(manifests: &str, maps: &[ConfigMap]) -> anyhow::Result<()> {
    std::io::stdout().write_all(manifests.as_bytes()).context("cannot write the ConfigMaps")?;
    if maps.iter().any(ConfigMap::needs_server_side_apply) {
        tracing::warn!("this is too large for plain `kubectl apply`; use `kubectl apply --server-side`");
    }
    Ok(())
}

/// Returns the path of `file` within `root`, or its name if `root` is the file itself.
fn path_in_pack(file: &Path, root: &Path) -> String {
    let path = match file.strip_prefix(root) {
        Ok(inside) if inside != "" => inside.as_os_str(),
        _ => file.file_name().unwrap_or_default(),
    };
    path.to_string_lossy().into_owned()
}

/// Warns of the files beside the rule that its endpoints read. They may be secrets, so they are not packed.
fn unpacked_file_warnings(rule: &Rule) -> impl Iterator<Item = String> {
    let directory = rule.file.parent().filter(|directory| directory.is_absolute());
    let files = rule.endpoints.values().flat_map(|endpoint| endpoint.files());
    files.filter(move |file| file.is_relative() || directory.is_some_and(|directory| file.starts_with(directory))).map(
        |file| {
            format!(
                "rule `{}` reads {}, which is not packed; mount it into the host's pod and give its absolute path",
                rule.name,
                file.display()
            )
        },
    )
}

/// Removes the documents that contain none of the rules' `lines`, since such a document may be a Secret. The
/// rules keep their line numbers. Returns `None` if every document is a rule.
fn without_other_documents(file: &Path, text: &str, lines: &[usize]) -> Option<String> {
    let documents = yaml::documents(file, text);
    if documents.len() == lines.len() {
        return None;
    }
    let mut kept = String::new();
    let mut next_line = 1;
    for document in documents {
        let first = document.file_line(1);
        let end = first + document.text.split_inclusive(['\n', '\r']).count();
        if lines.iter().any(|line| (first..end).contains(line)) {
            kept.extend(std::iter::repeat_n('\n', first.saturating_sub(next_line)));
            kept += &document.text;
            next_line = first + document.text.matches(['\n', '\r']).count();
        }
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_documents_are_left_out_and_lines_keep_their_numbers() {
        let packed = |text: &str, lines: &[usize]| {
            without_other_documents(Path::new("r.yaml"), text, lines).unwrap_or_else(|| text.to_owned())
        };
        let text = "secret: 1\n---\nrule: 1\n---\nsecret: 2\n---\n# note\nrule: 2";
        assert_eq!(packed(text, &[3, 8]), "\n---\nrule: 1\n\n\n---\n# note\nrule: 2");
        assert_eq!(packed("# note\r\n---\r\nrule: 1\r\n", &[3]), "# note\r\n---\r\nrule: 1\r\n");
    }
}
