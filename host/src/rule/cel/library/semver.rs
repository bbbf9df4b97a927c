//! Semantic versions.

use semver::Version;

use super::{Error, OVERFLOW, Overload, Result, Style, Type, Value};

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "semver"(String text) -> Semver = parse(text, false)?;
    Function "semver"(String text, Bool normalize) -> Semver = parse(text, *normalize)?;
    Function "isSemver"(String text) -> Bool = parse(text, false).is_ok();
    Function "isSemver"(String text, Bool normalize) -> Bool = parse(text, *normalize).is_ok();
    Method "major"(Semver version) -> Int = i64::try_from(version.major).map_err(|_| OVERFLOW)?;
    Method "minor"(Semver version) -> Int = i64::try_from(version.minor).map_err(|_| OVERFLOW)?;
    Method "patch"(Semver version) -> Int = i64::try_from(version.patch).map_err(|_| OVERFLOW)?;
    Method "isLessThan"(Semver a, Semver b) -> Bool = a.cmp_precedence(b).is_lt();
    Method "isGreaterThan"(Semver a, Semver b) -> Bool = a.cmp_precedence(b).is_gt();
    Method "compareTo"(Semver a, Semver b) -> Int = a.cmp_precedence(b);
};

fn parse(text: &str, normalize: bool) -> Result<Version> {
    let parsed = if normalize { normalized(text).parse() } else { text.parse() };
    parsed.map_err(|_| Error::Invalid("a text is not a semantic version such as 1.2.3"))
}

/// Drops a `v` and leading zeros, and adds a missing minor or patch number.
fn normalized(text: &str) -> String {
    let without_zeros = |part: &str| match part.trim_start_matches('0') {
        rest if rest.len() < part.len() && !rest.starts_with(|c: char| c.is_ascii_digit()) => format!("0{rest}"),
        rest => rest.to_owned(),
    };
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(without_zeros).collect();
    if !text.contains(['-', '+']) {
        parts.resize(3, "0".to_owned());
    }
    parts.join(".")
}
