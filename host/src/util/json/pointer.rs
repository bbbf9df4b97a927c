//! Splits the JSON pointers of a patch, to see what it touches.

/// Returns the unescaped segments, of which there is at least one. Returns `None` for the whole document, and for
/// what implementations read in different ways: no leading `/`, or an empty segment.
pub fn pointer_segments(pointer: &str) -> Option<Vec<String>> {
    let unescape = |segment: &str| (!segment.is_empty()).then(|| segment.replace("~1", "/").replace("~0", "~"));
    pointer.strip_prefix('/')?.split('/').map(unescape).collect()
}
