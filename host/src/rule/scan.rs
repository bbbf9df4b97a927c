//! Finds the rules in a tree of files, and checks each on its own.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::directory::RuleFiles;
use super::parsed::ParsedRule;
use super::plugin_files::PluginFiles;
use super::spec::{API_VERSION, GROUP};
use super::yaml::{Document, Problem};
use super::{Diagnostic, yaml};
use crate::model::kinds::group_of;
use crate::model::names::{INSTANCE_LABEL, Instance, SHARD_LABEL, Shard, is_name};

const LARGEST_RULE_FILE: usize = 4 << 20;

#[derive(Default)]
pub struct Scan {
    pub rules: Vec<ParsedRule>,
    pub errors: Vec<Diagnostic>,
    /// Files that are empty, or cannot be read and show no sign of being rules. They matter only if
    /// they held rules before.
    pub unreadable_files: Vec<Diagnostic>,
    pub warnings: Vec<String>,
    /// By the name of each rule, broken or not, the shard that its label asks for.
    pub shards: BTreeMap<String, Shard>,
    /// Whose rules are wanted, if not everyone's.
    instance: Option<Instance>,
    /// How many rules were left to other instances.
    passed_over: usize,
}

impl Scan {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.errors.is_empty()
    }

    /// Keeps only these rules, and what cannot be tied to any.
    pub fn keep(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.rules.retain(|draft| is_wanted(&draft.name));
        self.errors.retain(|broken| broken.rule.as_deref().is_none_or(&is_wanted));
    }

    /// Fails if there is nothing here that is, or tries to be, a rule.
    pub fn require_rules(&self, folder: &Path) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.is_empty() || self.passed_over == 0,
            "every rule in {} is for another instance; make --instance-id and the rules' label {} agree",
            folder.display(),
            INSTANCE_LABEL
        );
        let clue = self.warnings.first().or(self.unreadable_files.first().map(|file| &file.message));
        anyhow::ensure!(
            !self.is_empty(),
            "no rules in {}{}; add a .yaml file with `apiVersion: {API_VERSION}` and `kind: Rule`",
            folder.display(),
            clue.map(|clue| format!(" ({clue})")).unwrap_or_default()
        );
        Ok(())
    }
}

/// Finds the rules of every instance.
pub fn scan(tree: &mut dyn RuleFiles) -> Scan {
    scan_for(None, tree)
}

pub fn scan_for(instance: Option<&Instance>, tree: &mut dyn RuleFiles) -> Scan {
    let mut scan = Scan { instance: instance.cloned(), ..Scan::default() };
    let mut plugins = PluginFiles::new(tree);
    for file in plugins.tree.rule_files() {
        let unnamed = |message| Diagnostic { rule: None, file: file.clone(), message };
        let bytes = match plugins.tree.read(&file, LARGEST_RULE_FILE) {
            Ok(bytes) => bytes,
            Err(error) => {
                let broken = unnamed(format!("{}: skipped, as it cannot be read: {error}", file.display()));
                if error.kind() != ErrorKind::NotFound {
                    scan.warnings.push(broken.message.clone());
                }
                scan.unreadable_files.push(broken);
                continue;
            }
        };
        match yaml::decode(&bytes) {
            Ok(text) if text.trim().is_empty() => {
                scan.unreadable_files.push(unnamed(format!("{}:1: the file is empty", file.display())))
            }
            Ok(text) => yaml::documents(&text).iter().for_each(|document| scan.read(&file, document, &mut plugins)),
            Err(problem) => scan.unreadable(&file, &String::from_utf8_lossy(&bytes), &problem),
        }
    }
    scan.refuse_duplicates();
    scan
}

/// What any manifest might have, in whatever shape.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Header {
    api_version: Value,
    kind: Value,
    metadata: Value,
}

impl Scan {
    fn read(&mut self, file: &Path, document: &Document, plugins: &mut PluginFiles) {
        let header: Header = match document.parse() {
            Ok(header) => header,
            Err(problem) => return self.unreadable(file, &document.text, &problem),
        };
        let api_version = header.api_version.as_str().unwrap_or_default();
        let lacks_group = header.kind == "Rule" && group_of(api_version).is_empty();
        if !(lacks_group || api_version == GROUP || group_of(api_version) == GROUP) {
            if api_version.to_lowercase().contains("kreflex") {
                let cause = format!("skipped, as its apiVersion is `{api_version}`; a rule's is `{API_VERSION}`");
                self.warnings.push(document.problem(document.line_of("apiVersion", 1), cause).in_file(file.display()));
            }
            return;
        }
        if self.instance.as_ref().is_some_and(|wanted| *wanted != Instance::of(&header.metadata)) {
            self.passed_over += 1;
            return;
        }
        let shard = match Shard::of(&header.metadata) {
            Ok(shard) => shard,
            // Without its name it is tied by its file to the shard that runs it, and placed in none.
            Err(cause) => {
                let message = document.problem(document.line_of(SHARD_LABEL, 1), cause).in_file(file.display());
                return self.errors.push(Diagnostic { rule: None, file: file.to_owned(), message });
            }
        };
        let name = match ParsedRule::read(file, document, plugins) {
            Ok(draft) => Some(self.rules.push_mut(draft).name.to_string()),
            Err(problem) => {
                let name = header.metadata["name"].as_str().filter(|name| is_name(name)).map(str::to_owned);
                let message = problem.in_file(file.display());
                self.errors.push(Diagnostic { rule: name.clone(), file: file.to_owned(), message });
                name
            }
        };
        self.shards.extend(name.map(|name| (name, shard)));
    }

    fn unreadable(&mut self, file: &Path, text: &str, problem: &Problem) {
        let list = if text.contains(API_VERSION) { &mut self.errors } else { &mut self.unreadable_files };
        list.push(Diagnostic { rule: None, file: file.to_owned(), message: problem.in_file(file.display()) });
    }

    fn refuse_duplicates(&mut self) {
        let mut places: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let rules = self.rules.iter().map(|draft| (&*draft.name, format!("{}:{}", draft.file.display(), draft.line)));
        let broken =
            self.errors.iter().filter_map(|rule| Some((rule.rule.as_deref()?, rule.file.display().to_string())));
        rules.chain(broken).for_each(|(name, place)| places.entry(name.to_owned()).or_default().push(place));
        for draft in self.rules.extract_if(.., |draft| places[&*draft.name].len() > 1) {
            let message = format!(
                "{}: duplicate rule name `{}`; rename or remove all but one",
                places[&*draft.name].join(" and "),
                draft.name
            );
            if !self.errors.iter().any(|broken| broken.message == message) {
                self.errors.push(Diagnostic { rule: Some(draft.name.to_string()), file: draft.file.clone(), message });
            }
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
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("r.yaml"), bytes).unwrap();
        scan(&mut RuleDirectory::open(folder.path()).unwrap())
    }

    fn error(from: &str, to: &str) -> String {
        let scan = scan_bytes(format!("# a rule\n---\nkind: Other\n---\n{}", RULE.replace(from, to)).as_bytes());
        scan.errors[0].message.split_once("r.yaml:").unwrap().1.to_owned()
    }

    #[test]
    fn files_load_as_people_save_them() {
        let utf16: Vec<u8> = format!("\u{feff}{RULE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            RULE.replace('\n', "\r\n"),
            format!("\u{feff}{RULE}"),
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
            "13: unknown value `Add`; use one of: Added, Modified, Deleted, Left, Existing, Deleting, Resync, Schedule, Webhook, Startup"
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
    fn a_broken_document_fails_alone_and_duplicates_fail_together() {
        let two = RULE.replace("one", "two");
        let scan = scan_bytes(format!("{RULE}\t- [\n---\n{two}").as_bytes());
        assert_eq!((&*scan.rules[0].name, scan.errors.len()), ("two", 1));
        let scan = scan_bytes(format!("{two}---\n{two}").as_bytes());
        assert!(
            scan.rules.is_empty()
                && scan.errors[0].message.ends_with("duplicate rule name `two`; rename or remove all but one")
        );
    }

    #[test]
    fn no_prefix_of_a_file_and_no_bomb_is_a_panic() {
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
