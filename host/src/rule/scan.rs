//! Finds the rules in a tree of files, and validates each on its own.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::pack::PackContents;
use super::plugin_files::PluginFiles;
use super::reader::read_rule;
use super::spec::{API_VERSION, GROUP};
use super::yaml::Document;
use super::{Diagnostic, ErrorCode, ParsedRule, RuleError, RuleFiles, yaml};
use crate::model::kinds::group_of;
use crate::model::names::{INSTANCE_LABEL, Instance, SHARD_LABEL, Shard, is_name};
use crate::util::{panics, text_file};

const MAX_RULE_FILE_BYTES: usize = 4 << 20;

/// What one pass over the rule files found.
#[derive(Default)]
pub struct Scan {
    pub rules: Vec<ParsedRule>,
    pub errors: Vec<Diagnostic>,
    /// Files that are empty, or that cannot be read and show no sign of containing rules. Such a file is
    /// an error only if it contained rules before.
    pub unreadable_files: Vec<Diagnostic>,
    pub warnings: Vec<String>,
    /// The shard that each rule's label asks for, by rule name. Invalid rules are included.
    pub shards: BTreeMap<String, Shard>,
    pub resources: Resources,
    /// The instance whose rules are wanted. `None` takes the rules of all.
    instance: Option<Instance>,
    rules_of_other_instances: usize,
}

/// What a scan knows of the Rule objects in the cluster.
#[derive(Default)]
pub enum Resources {
    #[default]
    NotRun,
    /// No list has completed yet, so none of them is known to be gone.
    Unlisted,
    /// By rule name. Each is also among the scan's rules or errors, unless it is terminating.
    Listed(BTreeMap<Arc<str>, Revision>),
}

/// A Rule object as a scan has seen it.
#[derive(Clone)]
pub struct Revision {
    pub uid: String,
    pub generation: i64,
    pub is_terminating: bool,
    /// It has the host's finalizer.
    pub has_finalizer: bool,
    /// Its namespace has more Rules than the tenant policy allows, and this is one of the newest.
    pub is_surplus: bool,
    /// The tenant policy's `store`.
    pub store_limit: u64,
}

/// Finds the rules of every instance.
pub fn scan(tree: &mut dyn RuleFiles) -> Scan {
    scan_for(None, tree)
}

/// Finds the rules of `instance`, or of every instance if it is `None`.
pub fn scan_for(instance: Option<&Instance>, tree: &mut dyn RuleFiles) -> Scan {
    let mut scan = Scan { instance: instance.cloned(), ..Scan::default() };
    let mut plugins = PluginFiles::new(tree);
    let mut packs = PackContents::default();
    for file in plugins.tree.rule_files() {
        match packs.is_left_over(plugins.tree, &file) {
            Ok(false) => {
                if let Err(panicked) = panics::contain(|| scan.add_file(&file, &mut plugins)) {
                    scan.errors.push(Diagnostic::in_file(&file, RuleError::new(ErrorCode::UnreadableFile, panicked)));
                }
            }
            Ok(true) => {
                let warning = RuleError::new(ErrorCode::Ignored, "skipped, as its pack no longer lists it");
                scan.warnings.push(Diagnostic::in_file(&file, warning.with_hint("delete it")).to_string());
            }
            Err(error) => scan.errors.push(Diagnostic::in_file(&file, error)),
        }
    }
    for directory in plugins.tree.unreadable_directories() {
        let error = Diagnostic::in_file(&directory.path, RuleError::new(ErrorCode::UnreadableFile, &directory.cause));
        // A volume may well have a directory of somebody else's.
        if directory.is_forbidden {
            scan.warnings.push(error.to_string());
            scan.unreadable_files.push(error);
        } else {
            scan.errors.push(error);
        }
    }
    scan.reject_duplicates();
    scan
}

/// The fields that tell a rule from another manifest. Any type is accepted, as the document may not be a rule.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Header {
    api_version: Value,
    kind: Value,
    metadata: Value,
}

impl Scan {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.errors.is_empty()
    }

    /// Keeps the wanted rules and their errors, and the errors that name no rule.
    pub fn retain_rules(&mut self, is_wanted: impl Fn(&str) -> bool) {
        if let Resources::Listed(revisions) = &mut self.resources {
            revisions.retain(|rule, _| is_wanted(rule));
        }
        self.rules.retain(|rule| is_wanted(&rule.name));
        self.errors.retain(|error| error.rule.as_deref().is_none_or(&is_wanted));
    }

    /// Fails if the scan of `directory` found no rule, valid or not.
    pub fn require_rules(&self, directory: &Path) -> anyhow::Result<()> {
        if !self.is_empty() {
            return Ok(());
        }
        anyhow::ensure!(
            self.rules_of_other_instances == 0,
            "every rule in {} is for another instance; make --instance-id and the rules' label {INSTANCE_LABEL} agree",
            directory.display(),
        );
        let likely_cause = match (self.warnings.first(), self.unreadable_files.first()) {
            (Some(warning), _) => format!(" ({warning})"),
            (None, Some(error)) => format!(" ({error})"),
            (None, None) => String::new(),
        };
        anyhow::bail!(
            "no rules in {}{likely_cause}; add a .yaml file with `apiVersion: {API_VERSION}` and `kind: Rule`",
            directory.display(),
        )
    }

    fn add_file(&mut self, file: &Path, plugins: &mut PluginFiles) {
        let bytes = match plugins.tree.read(file, MAX_RULE_FILE_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => {
                let message = format!("skipped, as it cannot be read: {error}");
                let diagnostic = Diagnostic::in_file(file, RuleError::new(ErrorCode::UnreadableFile, message));
                if error.kind() != ErrorKind::NotFound {
                    self.warnings.push(diagnostic.to_string());
                }
                self.unreadable_files.push(diagnostic);
                return;
            }
        };
        let Ok(text) = text_file::read(&bytes[..]) else {
            self.add_unparsable(&bytes, Diagnostic::not_utf8(file, &bytes));
            return;
        };
        if text.trim().is_empty() {
            let error = RuleError::new(ErrorCode::UnreadableFile, "the file is empty");
            self.unreadable_files.push(Diagnostic::at_line(file, 1, error));
        }
        for document in yaml::documents(file, &text) {
            self.add_document(&document, plugins);
        }
    }

    fn add_document(&mut self, document: &Document, plugins: &mut PluginFiles) {
        let header: Header = match document.parse() {
            Ok(header) => header,
            Err(diagnostic) => {
                self.add_unparsable(document.text.as_bytes(), diagnostic);
                return;
            }
        };
        let api_version = header.api_version.as_str().unwrap_or_default();
        let lacks_group = header.kind == "Rule" && group_of(api_version).is_empty();
        let is_meant_as_rule = lacks_group || api_version == GROUP || group_of(api_version) == GROUP;
        if !is_meant_as_rule {
            if api_version.to_lowercase().contains("kreflex") {
                let warning =
                    RuleError::new(ErrorCode::Ignored, format!("skipped, as its apiVersion is `{api_version}`"))
                        .with_hint(format!("a rule's is `{API_VERSION}`"));
                self.warnings.push(document.diagnostic(document.line_of("apiVersion", 1), warning).to_string());
            }
            return;
        }
        if self.instance.as_ref().is_some_and(|wanted| *wanted != Instance::of(&header.metadata)) {
            self.rules_of_other_instances += 1;
            return;
        }
        let shard = match Shard::of(&header.metadata) {
            Ok(shard) => shard,
            // The error names no rule, so the rule is assigned to no shard. A shard that already runs the rule
            // recognizes the error by its file.
            Err(cause) => {
                self.errors.push(document.diagnostic(document.line_of(SHARD_LABEL, 1), RuleError::invalid(cause)));
                return;
            }
        };
        match read_rule(document, plugins, None) {
            Ok(rule) => {
                self.shards.insert(rule.name.to_string(), shard);
                self.rules.push(rule);
            }
            Err(mut diagnostic) => {
                if let Some(name) = header.metadata["name"].as_str().filter(|name| is_name(name)) {
                    self.shards.insert(name.to_owned(), shard);
                    diagnostic = diagnostic.for_rule(name);
                }
                self.errors.push(diagnostic);
            }
        }
    }

    /// Contents that do not parse are an error only if they mention the rules' `apiVersion`, since other
    /// files, such as Helm templates, may share the directory.
    fn add_unparsable(&mut self, contents: &[u8], diagnostic: Diagnostic) {
        if memchr::memmem::find(contents, API_VERSION.as_bytes()).is_some() {
            self.errors.push(diagnostic);
        } else {
            self.unreadable_files.push(diagnostic);
        }
    }

    /// Removes every rule whose name is defined more than once, and adds one error for each such name.
    fn reject_duplicates(&mut self) {
        let mut definitions: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for rule in &self.rules {
            let location = format!("{}:{}", rule.file.display(), rule.line);
            definitions.entry(rule.name.to_string()).or_default().push(location);
        }
        for error in &self.errors {
            if let Some(name) = &error.rule {
                definitions.entry(name.clone()).or_default().push(error.file.display().to_string());
            }
        }
        let duplicates: Vec<_> = self.rules.extract_if(.., |rule| definitions[&*rule.name].len() > 1).collect();
        for rule in duplicates {
            // The error is reported once, at the first definition.
            let Some(locations) = definitions.remove(&*rule.name) else { continue };
            let error = RuleError::new(ErrorCode::DuplicateName, format!("duplicate rule name `{}`", rule.name))
                .with_hint("rename or remove all but one");
            let diagnostic = Diagnostic::at_line(&rule.file, rule.line, error).for_rule(&rule.name);
            self.errors.push(Diagnostic { also_at: locations.into_iter().skip(1).collect(), ..diagnostic });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::RuleDirectory;

    const RULE: &str = "\
apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: one
spec:
  sources:
    - watch:
        kind: Pod
        labelSelector: a=b
  triggers:
    - actions:
        - log:
            message: hello
";

    fn scan_bytes(bytes: &[u8]) -> Scan {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("r.yaml"), bytes).unwrap();
        scan(&mut RuleDirectory::open(directory.path()).unwrap())
    }

    fn error(from: &str, to: &str) -> String {
        let scan = scan_bytes(format!("# a rule\n---\nkind: Other\n---\n{}", RULE.replace(from, to)).as_bytes());
        scan.errors[0].to_string().split_once("r.yaml:").unwrap().1.to_owned()
    }

    #[test]
    fn files_load_as_people_save_them() {
        let utf16: Vec<u8> = format!("\u{feff}{RULE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            RULE.replace('\n', "\r\n"),
            format!("\u{feff}{RULE}"),
            format!("\u{feff}kind: Other\n\u{feff}---\n\u{feff}{RULE}"),
            format!("%YAML 1.2\n---\n{RULE}...\n---\n# nothing\n---\n- a list\n---\n{{{{ helm }}}}: [\n"),
            RULE.replace("name: one", "name: 123\n  labels: {n: 1.10}").replace("hello", "42"),
            RULE.replace("- watch:", "- watch: &w")
                .replace("  triggers:", "    - {name: b, watch: {<<: *w, names: [7]}}\n  filters:\n  triggers:"),
        ];
        for bytes in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
            let scan = scan_bytes(bytes);
            assert_eq!(
                (scan.rules.len(), format!("{:?}", scan.errors)),
                (1, "[]".into()),
                "{}",
                String::from_utf8_lossy(bytes)
            );
        }
    }

    #[test]
    fn errors_name_the_line_the_cause_and_the_fix() {
        assert_eq!(
            error("labelSelector", "labelSelecter"),
            "13: unknown field `labelSelecter`; did you mean `labelSelector`?"
        );
        assert_eq!(error("message:", "mesage:"), "17: unknown field `mesage`; did you mean `message`?");
        assert_eq!(
            error("labelSelector: a=b", "events: [Add]"),
            "13: unknown value `Add`; use one of: Added, Modified, Deleted, Left, Existing, Deleting, Resync, Schedule, Webhook, Startup, Batch"
        );
        assert_eq!(
            error("labelSelector: a=b", "resync: 30"),
            "13: `30` is not a duration; write a number and a unit, such as 500ms, 30s, 5m or 24h"
        );
        assert_eq!(error("labelSelector: a=b", "namespaces: a"), "13: expected a list, such as [a, b]");
        assert_eq!(
            error("a=b", "a in b"),
            "13: `a in b` is not a label key; write a selector like `team=a,stage notin (done),!legacy`"
        );
        assert_eq!(
            error("labelSelector: a=b", "labelSelector: {matchLabel: {}}"),
            "13: unknown field `matchLabel`; did you mean `matchLabels`?"
        );
        assert_eq!(error("/v1", "/v2"), "5: unknown apiVersion `kreflex.dev/v2`; did you mean `kreflex.dev/v1`?");
        assert_eq!(
            error("hello", "${objec.x}"),
            "16: in the CEL `objec.x`: unknown variable `objec`; did you mean `object`?"
        );
        assert_eq!(
            error("name: one", "name: one\n  labels:\n    kreflex.dev/shard: a.b"),
            "10: `a.b` is not a shard name; give the label kreflex.dev/shard up to 31 lower-case letters, digits and `-`"
        );
        assert!(error("a=b", "!legacy").starts_with("13: "));
        assert!(error("apiVersion: ", "apiVersion:\u{a0}").ends_with("no-break space; type a plain one)"));
        assert!(error("name: one", "name: One").starts_with("8: `One` is not a rule name"));
    }

    #[test]
    fn a_diagnostic_has_its_parts_as_fields() {
        let scan = scan_bytes(RULE.replace("message:", "mesage:").as_bytes());
        let Diagnostic { line, rule, code, message, hint, .. } = &scan.errors[0];
        assert_eq!((*line, rule.as_deref(), *code), (Some(13), Some("one"), ErrorCode::UnknownName));
        assert_eq!((&**message, hint.as_deref()), ("unknown field `mesage`", Some("did you mean `message`?")));
    }

    #[test]
    fn text_in_another_encoding_is_reported_with_its_line_and_fix() {
        let scan = scan_bytes(&[RULE.as_bytes(), b"# caf\xe9\n"].concat());
        assert!(scan.errors[0].to_string().ends_with("r.yaml:14: the text is not UTF-8; save the file as UTF-8"));
    }

    #[test]
    fn a_duplicate_name_is_one_error_with_every_location() {
        let scan = scan_bytes([RULE; 3].join("---\n").as_bytes());
        let file = scan.errors[0].file.display();
        assert_eq!(scan.errors.len(), 1);
        assert!(scan.errors[0].to_string().starts_with(&format!("{file}:4 and {file}:18 and {file}:32: duplicate")));
    }

    #[test]
    fn a_broken_document_fails_alone_and_duplicates_fail_together() {
        let two = RULE.replace("one", "two");
        let scan = scan_bytes(format!("{RULE}\t- [\n---\n{two}").as_bytes());
        assert_eq!((&*scan.rules[0].name, scan.errors.len()), ("two", 1));
        let scan = scan_bytes(format!("{two}---\n{two}").as_bytes());
        assert!(
            scan.rules.is_empty()
                && scan.errors[0].to_string().ends_with("duplicate rule name `two`; rename or remove all but one")
        );
    }

    #[test]
    fn truncated_files_alias_bombs_and_deep_nesting_cause_no_panic() {
        for end in 0..RULE.find("message").unwrap() {
            assert!(scan_bytes(&RULE.as_bytes()[..end]).rules.is_empty());
        }
        let bomb: String = (1..40).map(|n| format!("      a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        let deep = "[".repeat(100_000);
        for config in [format!("\n      a0: &a0 x\n{bomb}"), deep] {
            assert_eq!(
                scan_bytes(format!("{RULE}    - plugin: p.wasm\n      config: {config}").as_bytes()).errors.len(),
                1
            );
        }
    }
}
