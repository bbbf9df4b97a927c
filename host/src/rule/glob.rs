use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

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

    /// The names, sorted, if there are some and none is a pattern.
    pub fn exact(&self) -> Option<Vec<String>> {
        let mut names = Vec::from(self.clone());
        names.sort();
        names.dedup();
        Some(names).filter(|names| !names.is_empty() && !names.iter().any(|name| name.contains(['*', '?'])))
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        let unfit = |pattern: &&String| {
            ["", ".", ".."].contains(&pattern.as_str()) || pattern.contains(['[', '{', ',', '/', '^', '|'])
        };
        match patterns.iter().find(unfit) {
            Some(pattern) => Err(format!(
                "`{pattern}` is not a name or a glob; list each name on its own, with `*` and `?` as the only wildcards"
            )),
            None => Ok(Self(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect())),
        }
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.0.iter().map(WildMatch::pattern).collect()
    }
}
