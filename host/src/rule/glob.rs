//! Lists of name patterns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::RuleError;

/// Names, or patterns with `*` and `?`. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.is_empty() || self.0.iter().any(|glob| glob.matches(name))
    }

    /// Returns the names, sorted, or `None` if the list is empty or has a wildcard.
    pub fn exact(&self) -> Option<Vec<String>> {
        let mut names = Vec::from(self.clone());
        names.sort();
        names.dedup();
        let has_wildcard = names.iter().any(|name| name.contains(['*', '?']));
        if names.is_empty() || has_wildcard { None } else { Some(names) }
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = RuleError;

    fn try_from(patterns: Vec<String>) -> Result<Self, RuleError> {
        for pattern in &patterns {
            if ["", ".", ".."].contains(&pattern.as_str()) || pattern.contains(['[', '{', ',', '/', '^', '|']) {
                return Err(RuleError::is_not(pattern, "a name or a glob")
                    .with_hint("list each name on its own, with `*` and `?` as the only wildcards"));
            }
        }
        Ok(Self(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect()))
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.0.iter().map(WildMatch::pattern).collect()
    }
}
