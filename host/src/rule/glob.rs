//! Lists of name patterns.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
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

    /// Whether there is a name that does not match.
    pub fn restricts(&self) -> bool {
        !self.is_empty() && !self.lists("*")
    }

    /// Whether `name` is one of the entries, letter for letter.
    pub fn lists(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.pattern_chars().iter().copied().eq(name.chars()))
    }

    /// Refuses an exclusion, which would match nothing and so exclude nothing.
    pub(super) fn check(&self) -> Result<(), RuleError> {
        match self.0.iter().map(WildMatch::pattern).find(|pattern| pattern.starts_with('!')) {
            Some(pattern) => Err(RuleError::is_not(&pattern, "a name or a glob")
                .with_hint("`!` excludes nothing here, so list what is wanted, or use a selector or a filter")),
            None => Ok(()),
        }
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

/// Deserializes a list that a rule gives. An empty one, as a template can leave, must not stand for everything.
pub(super) fn non_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
    let globs = Option::<Globs>::deserialize(deserializer)?.filter(|globs| !globs.is_empty());
    globs.ok_or_else(|| de::Error::custom("the list is empty; list some names, or leave the field out to mean all"))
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
