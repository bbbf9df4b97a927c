//! Lists of name patterns.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use wildmatch::WildMatch;

use super::RuleError;

/// Names, or patterns with `*` and `?`. One that starts with `!` excludes. A list with no others matches all the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs {
    included: Vec<WildMatch>,
    /// Without their `!`.
    excluded: Vec<WildMatch>,
}

impl Globs {
    pub fn is_empty(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        let is_included = self.included.is_empty() || self.included.iter().any(|glob| glob.matches(name));
        is_included && !self.excludes(name)
    }

    fn excludes(&self, name: &str) -> bool {
        self.excluded.iter().any(|glob| glob.matches(name))
    }

    /// Whether there is a name that does not match.
    pub fn restricts(&self) -> bool {
        !self.excluded.is_empty() || (!self.included.is_empty() && !self.lists("*"))
    }

    /// Whether `name` is one of the entries, letter for letter.
    pub fn lists(&self, name: &str) -> bool {
        self.included.iter().any(|glob| glob.pattern_chars().iter().copied().eq(name.chars()))
    }

    /// Refuses a list whose exclusions leave nothing.
    pub(super) fn check(&self, field: &str) -> Result<(), RuleError> {
        let mut included: Vec<_> = self.included.iter().map(WildMatch::pattern).collect();
        if included.is_empty() {
            included.push("*".to_owned());
        }
        // A `?` matches the `*` of a pattern, but not all that the pattern does.
        let covers = |exclusion: &WildMatch, pattern: &str| {
            exclusion.matches(pattern) && !(pattern.contains('*') && exclusion.pattern_chars().contains(&'?'))
        };
        if included.iter().all(|pattern| self.excluded.iter().any(|exclusion| covers(exclusion, pattern))) {
            return Err(RuleError::in_field(field, "excludes all that it lists")
                .with_hint("an exclusion wins wherever it stands, so narrow or remove one"));
        }
        Ok(())
    }

    /// Returns the names that match, sorted, or `None` if they are not all listed.
    pub fn exact(&self) -> Option<Vec<String>> {
        let mut names: Vec<_> = self.included.iter().map(WildMatch::pattern).collect();
        if names.is_empty() || names.iter().any(|name| name.contains(['*', '?'])) {
            return None;
        }
        names.retain(|name| !self.excludes(name));
        names.sort();
        names.dedup();
        Some(names)
    }

    /// Returns the exclusions as they are written.
    pub fn exclusions(&self) -> impl Iterator<Item = String> {
        self.excluded.iter().map(|glob| format!("!{}", glob.pattern()))
    }
}

/// Deserializes a list that a rule gives. An empty one, as a template can leave, must not stand for everything.
pub(super) fn non_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
    let written = Option::<Vec<Option<String>>>::deserialize(deserializer)?.filter(|written| !written.is_empty());
    let written = written
        .ok_or_else(|| de::Error::custom("the list is empty; list some names, or leave the field out to mean all"))?;
    let patterns: Option<Vec<_>> = written.into_iter().map(|item| item.filter(|text| !text.is_empty())).collect();
    let patterns = patterns.ok_or_else(|| {
        de::Error::custom("the list has an empty item; put an exclusion in quotes, as in \"!kube-*\"")
    })?;
    Globs::try_from(patterns).map_err(de::Error::custom)
}

impl TryFrom<Vec<String>> for Globs {
    type Error = RuleError;

    fn try_from(patterns: Vec<String>) -> Result<Self, RuleError> {
        let mut globs = Self::default();
        for written in &patterns {
            let (list, pattern) = match written.strip_prefix('!') {
                Some(pattern) => (&mut globs.excluded, pattern),
                None => (&mut globs.included, written.as_str()),
            };
            // An exclusion that can match no name would exclude nothing, and nobody would notice.
            let has_stray_mark = pattern.starts_with('!') || (written.starts_with('!') && pattern.trim() != pattern);
            if ["", ".", ".."].contains(&pattern) || pattern.contains(['[', '{', ',', '/', '^', '|']) || has_stray_mark
            {
                return Err(RuleError::is_not(written, "a name or a glob").with_hint(
                    "list each name on its own, with `*` and `?` as the only wildcards, and one `!` before an exclusion",
                ));
            }
            list.push(WildMatch::new(pattern));
        }
        Ok(globs)
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.included.iter().map(WildMatch::pattern).chain(globs.exclusions()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn globs(patterns: &str) -> Globs {
        patterns.split(' ').map(String::from).collect::<Vec<_>>().try_into().unwrap()
    }

    #[test]
    fn an_exclusion_wins_wherever_it_stands() {
        for patterns in ["* !kube-*", "!kube-* *", "!kube-*"] {
            let globs = globs(patterns);
            assert!(globs.matches("shop") && !globs.matches("kube-system") && globs.restricts(), "{patterns}");
            assert_eq!(globs.exact(), None);
            assert_eq!(Globs::try_from(Vec::from(globs.clone())), Ok(globs));
        }
        assert_eq!(globs("b a kube-a !kube-*").exact().unwrap(), ["a", "b"]);
    }

    #[test]
    fn a_list_that_matches_nothing_is_refused() {
        for patterns in ["!*", "a !a", "team-a* !team-*"] {
            assert!(globs(patterns).check("names").is_err(), "{patterns}");
        }
        for patterns in ["a b !a", "team-* !team-?", "!a"] {
            assert_eq!(globs(patterns).check("names"), Ok(()), "{patterns}");
        }
        for pattern in ["!", "!!a", "! a"] {
            assert!(Globs::try_from(vec![pattern.to_owned()]).is_err(), "{pattern}");
        }
    }
}
