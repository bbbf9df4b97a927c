//! Kinds of object, and the ways that people name them.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::util::text;

/// A kind as one API group and version serves it.
///
/// This type is **stored**, in the records of sources and inside every `Selection`. Keep its serialised names, and give
/// a new field a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    #[serde(skip)]
    pub details: Details,
}

/// What discovery adds. Any two compare equal, so that a stored `Resource`, which has none, equals a discovered one.
#[derive(Clone, Debug, Default, Eq)]
pub struct Details {
    pub short_names: Vec<String>,
    /// Empty if unknown.
    pub verbs: Vec<String>,
}

impl PartialEq for Details {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Resource {
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn is_pod(&self) -> bool {
        self.api_version == "v1" && self.kind == "Pod"
    }

    pub fn is_secret(&self) -> bool {
        self.api_version == "v1" && self.kind == "Secret"
    }

    /// Some kinds, such as those of `metrics.k8s.io`, can only be read.
    pub fn can_watch(&self) -> bool {
        self.details.verbs.is_empty() || self.details.verbs.iter().any(|verb| verb == "watch")
    }

    /// Whether `name` is the kind, plural or a short name, in any letter case.
    pub fn has_name(&self, name: &str) -> bool {
        self.has_full_name(name) || self.details.short_names.iter().any(|short| short.eq_ignore_ascii_case(name))
    }

    fn has_full_name(&self, name: &str) -> bool {
        self.kind.eq_ignore_ascii_case(name) || self.plural.eq_ignore_ascii_case(name)
    }

    /// Whether both are the same kind, in whatever version.
    pub fn same_kind(&self, other: &Self) -> bool {
        self.group() == other.group() && (self.plural == other.plural || self.kind == other.kind)
    }

    /// Returns the plural with its group, as kubectl writes it: `deployments.apps`.
    pub fn qualified_plural(&self) -> String {
        match self.group() {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// Describes a kind without discovery. A built-in kind is exact. Any other gets a guessed plural, and `namespaced`.
    pub fn assume(api_version: &str, kind: &str, namespaced: bool) -> Arc<Self> {
        let known =
            builtin().iter().find(|resource| resource.group() == group_of(api_version) && resource.has_name(kind));
        let api_version = api_version.to_owned();
        Arc::new(match known {
            Some(known) => Self { api_version, ..Self::clone(known) },
            None => Self {
                api_version,
                kind: kind.to_owned(),
                plural: guess_plural(kind),
                namespaced,
                details: Details::default(),
            },
        })
    }
}

/// Returns the API group, which is empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Checks the shape of an `apiVersion`, which becomes part of a URL.
pub fn check_api_version(api_version: &str) -> Result<(), String> {
    let plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
    };
    match api_version.split_once('/') {
        None if api_version == "v1" => Ok(()),
        Some((group, version)) if plain(group) && plain(version) => Ok(()),
        _ => Err(format!(
            "`{}` is not an apiVersion; write `v1` or `group/version`, such as `apps/v1`",
            text::clip(api_version, 100)
        )),
    }
}

fn guess_plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| kind.ends_with(end)) => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the kind `{name}` is in more than one API group; set `apiVersion` to one of: {}", .choices.join(", "))]
pub struct Ambiguous {
    name: String,
    choices: Vec<String>,
}

/// Returns the kind that `name` means among `resources`, which list each group's preferred version first.
/// The core group takes precedence over others, and a full name over a short one.
pub fn choose(resources: &[Arc<Resource>], name: &str) -> Result<Option<Arc<Resource>>, Ambiguous> {
    let mut matches: Vec<_> = resources.iter().filter(|resource| resource.has_name(name)).collect();
    if matches.iter().any(|resource| resource.group().is_empty()) {
        matches.retain(|resource| resource.group().is_empty());
    }
    if matches.iter().any(|resource| resource.has_full_name(name)) {
        matches.retain(|resource| resource.has_full_name(name));
    }
    matches.dedup_by(|later, first| later.same_kind(first));
    match matches.as_slice() {
        [] => Ok(None),
        [only] => Ok(Some(Arc::clone(only))),
        several => Err(Ambiguous {
            name: name.to_owned(),
            choices: several.iter().map(|resource| resource.api_version.clone()).collect(),
        }),
    }
}

/// Returns the kinds that every cluster has. A running host uses discovery instead.
pub fn builtin() -> &'static [Arc<Resource>] {
    static ALL: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
        let parse = |line: &str| {
            let mut words = line.split(' ').map(str::to_owned);
            Some(Arc::new(Resource {
                api_version: words.next()?,
                kind: words.next()?,
                plural: words.next()?,
                namespaced: words.next()? == "namespaced",
                details: Details { short_names: words.collect(), verbs: Vec::new() },
            }))
        };
        include_str!("builtin.txt").lines().filter(|line| !line.starts_with('#')).filter_map(parse).collect()
    });
    &ALL
}

/// Returns the built-in kind that `name` means, if there is one.
pub fn builtin_named(api_version: Option<&str>, name: &str) -> Option<Arc<Resource>> {
    match api_version {
        None => choose(builtin(), name).ok().flatten(),
        Some(version) => builtin()
            .iter()
            .any(|resource| resource.group() == group_of(version) && resource.has_name(name))
            .then(|| Resource::assume(version, name, true)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_core_group_takes_precedence_under_any_name() {
        for name in ["Event", "EVENTS", "ev"] {
            assert_eq!(choose(builtin(), name).unwrap().unwrap().api_version, "v1");
        }
        assert!(!builtin_named(None, "ns").unwrap().namespaced);
    }

    #[test]
    fn an_ambiguous_kind_lists_its_groups() {
        let all = ["a.dev/v2", "a.dev/v1", "b.dev/v1"].map(|v| Resource::assume(v, "Policy", true));
        assert_eq!(choose(&all[..2], "policies").unwrap().unwrap().api_version, "a.dev/v2");
        assert_eq!(
            choose(&all, "policy").unwrap_err().to_string(),
            "the kind `policy` is in more than one API group; set `apiVersion` to one of: a.dev/v2, b.dev/v1"
        );
    }

    #[test]
    fn an_api_version_cannot_change_the_shape_of_a_url() {
        for bad in ["", "apps", "../v1", "apps/..", "a/b/c", "v1?x", "apps/v1#"] {
            assert!(check_api_version(bad).is_err(), "{bad}");
        }
        assert!(check_api_version("argoproj.io/v1alpha1").is_ok());
    }
}
