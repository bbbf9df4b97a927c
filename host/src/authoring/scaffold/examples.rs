//! The examples in `plugins/`, which `kreflex new --from` copies.

use super::Form;
use super::files::{File, embed};
use crate::util::text;

pub struct Example {
    pub name: &'static str,
    pub form: Form,
    /// Without the manifest of its language, which points into this repository.
    pub files: &'static [File],
}

macro_rules! example {
    ($name:literal, $form:ident $(, $file:literal)*) => {
        Example {
            name: $name,
            form: Form::$form,
            files: embed!(concat!("examples/", $name), ["rule.yaml", concat!($name, ".test.yaml") $(, $file)*]),
        }
    };
}

pub const EXAMPLES: &[Example] = &[
    example!("cert-expiry", Script, "cert-expiry.js"),
    example!("config-reloader", Script, "config-reloader.js"),
    example!("crash-report", Script, "crash-report.js"),
    example!("crashloop-alert", Script, "crashloop-alert.js", "episode.js"),
    example!("event-digest", Script, "event-digest.js"),
    example!("github-job", TypeScript, "plugin.ts"),
    example!("namespace-workflow", Script, "namespace-workflow.js"),
    example!("night-scaler", Script, "night-scaler.js"),
    example!("node-drainer", Script, "node-drainer.js"),
    example!("node-pager", Script, "node-pager.js"),
    example!("replicator", Script, "replicator.js"),
    example!("task-controller", Rust, "crd.yaml", "src/lib.rs", "src/status.rs"),
    example!("ttl-reaper", Script, "ttl-reaper.js"),
    example!("wait-for-all", Python, "plugin.py"),
    example!("warning-events", Script, "warning-events.js"),
    example!("workflow-succeeded", Go, "plugin.go"),
];

impl Example {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let wanted = name.trim_matches('/').trim_start_matches("plugins/");
        EXAMPLES.iter().find(|example| example.name.eq_ignore_ascii_case(wanted)).ok_or_else(|| {
            text::unknown("example", name, &EXAMPLES.iter().map(|example| example.name).collect::<Vec<_>>())
        })
    }

    /// Returns the example's section of the examples' page.
    pub fn readme(&self) -> String {
        let mut sections = include_str!("embedded/examples/README.md").split("\n## ");
        let section = sections.find(|section| section.lines().next() == Some(self.name));
        format!("# {}", section.unwrap_or(self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authoring::scaffold::files::tests::{files_in, paths};

    #[test]
    fn every_example_is_listed_whole_and_described() {
        let directories = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../plugins")).unwrap();
        let count = directories.filter(|entry| entry.as_ref().unwrap().path().join("rule.yaml").exists()).count();
        assert_eq!(EXAMPLES.len(), count);
        for example in EXAMPLES {
            let mut files = files_in(&format!("examples/{}", example.name));
            files.remove("go.mod");
            assert_eq!(paths(example.files.iter().copied()), files);
            let readme = example.readme();
            assert!(readme.lines().count() > 2 && !readme.contains("](../"), "{readme}");
        }
    }
}
