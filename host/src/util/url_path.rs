//! Compares the paths of URLs, whatever a server may make of them.

use percent_encoding::percent_decode_str;

/// Servers differ in how often they decode a path, and in what they take for a separator.
pub fn has_parent_segment(path: &str) -> bool {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    decode(&decode(path)).split(['/', '\\', ';']).any(|segment| segment.trim() == "..")
}

/// Whether `path` starts with the whole segments of `base`, and cannot lead out of it.
pub fn is_within(path: &str, base: &str) -> bool {
    let base = base.trim_matches('/');
    let rest = path.strip_prefix('/').unwrap_or(path).strip_prefix(base);
    rest.is_some_and(|rest| base.is_empty() || rest.is_empty() || rest.starts_with('/')) && !has_parent_segment(path)
}
