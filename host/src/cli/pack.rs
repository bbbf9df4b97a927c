//! `kreflex pack`: prints a directory of rules and plugins as ConfigMaps.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::args::loading::CacheOption;
use super::{CommandResult, Exit};
use crate::model::names::is_dns_label;
use crate::plugin::PluginFile;
use crate::rule;
use crate::rule::pack::{ConfigMap, RuleFile};
use crate::rule::{Diagnostic, Rule, RuleDirectory, pack, yaml};
use crate::util::text::count;
use crate::util::text_file;
use crate::util::units::Size;

#[derive(clap::Args)]
pub struct Args {
    /// The directory of rules and plugins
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
    if !is_dns_label(name) {
        return Err("use up to 63 lower-case letters, digits and `-`, with a letter or digit at each end");
    }
    Ok(name.to_owned())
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
    let rule_count = scan.rules.len();
    let mut errors = scan.errors;
    let mut rules_by_file = BTreeMap::<PathBuf, FileRules>::new();
    for rule in scan.rules {
        let file_rules = rules_by_file.entry(rule.file.clone()).or_default();
        file_rules.lines.push(rule.line);
        file_rules.plugins.extend(rule.plugin_files.clone());
        for warning in rule.warnings.iter().cloned().chain(unpacked_file_warnings(&rule)) {
            tracing::warn!("{warning}");
        }
        if let Err(error) = rule.load(&runtime).await {
            errors.push(error);
        }
    }
    for error in &errors {
        tracing::error!("{error}");
    }
    anyhow::ensure!(errors.is_empty(), "nothing was packed, as {} did not load", count(errors.len(), "rule"));

    let mut files = BTreeMap::new();
    for (file, FileRules { lines, plugins }) in rules_by_file {
        let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let text = text_file::read(&bytes[..]).map_err(|_| Diagnostic::not_utf8(&file, &bytes))?;
        let contents = without_other_documents(&file, &text, &lines).map_or(bytes, String::into_bytes);
        files.insert(path_in_pack(&file, &args.dir), RuleFile { contents: contents.into(), plugins });
    }
    let maps = pack::lay_out(&args.name, &files)?;

    let manifests: String = maps.iter().map(|map| map.to_yaml(args.namespace.as_deref())).collect();
    // A failed write must fail the command, or part of a pack could be applied as if it were whole.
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
    Ok(Exit::Success)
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
