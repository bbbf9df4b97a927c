//! Compares the JSON skimmer with `serde_json`, for `cargo fuzz` and for a seeded test.

#[cfg(test)]
mod seeded;
#[path = "../../../host/src/util/json/skim.rs"]
mod skim;

use serde::de::IgnoredAny;

use self::skim::{Malformed, Skimmer, unquote};

/// Each level reads its children again, so deeper values are compared only as a whole.
const MAX_DEPTH: usize = 16;

/// Panics if the skimmer panics on `input`, or disagrees with `serde_json` about valid JSON in it.
///
/// The skimmer does not validate, so it may accept text that `serde_json` rejects.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    // Any result is allowed here: these calls look for panics and endless loops.
    let _ = skim_entries(&text);
    let _ = skim_items(&text);
    let _ = unquote(&text);
    let mut skimmer = Skimmer::new(&text);
    let skimmed = skimmer.value();

    let Some((first, rest)) = split_first(&text) else { return };
    assert_eq!(skimmed, Ok(first), "the first value of {text:?}");
    assert_eq!(skimmer.end().is_ok(), rest.is_empty(), "the end of {text:?}");
    check_valid(first, 0);
}

/// Returns the first value and the rest, both trimmed, as `serde_json` divides them.
fn split_first(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (first, rest) = text.split_at(values.byte_offset());
    Some((first.trim_ascii(), rest.trim_ascii()))
}

/// Returns the items of a valid array, or the keys and values of a valid object in turn.
fn parts_of(json: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut rest = json;
    // What remains always starts with a bracket, a comma or a colon.
    while let Some((part, after)) = split_first(&rest[1..]) {
        parts.push(part);
        rest = after;
    }
    parts
}

/// Compares the contents of one valid value, and checks that a truncated copy is an error.
fn check_valid(json: &str, depth: usize) {
    let children = match json.as_bytes()[0] {
        b'{' => {
            let entry = |pair: &[_]| Ok((serde_json::from_str::<String>(pair[0]).or(Err(Malformed))?, pair[1]));
            let expected: Result<Vec<_>, _> = parts_of(json).chunks(2).map(entry).collect();
            assert_eq!(skim_entries(json), expected, "the entries of {json:?}");
            expected.unwrap_or_default().into_iter().map(|(_, value)| value).collect()
        }
        b'[' => {
            let expected = parts_of(json);
            assert_eq!(skim_items(json).as_ref(), Ok(&expected), "the items of {json:?}");
            expected
        }
        b'"' => {
            // A lone surrogate is valid JSON but not a valid `String`, so both must fail on it.
            let expected = serde_json::from_str::<String>(json).or(Err(Malformed));
            assert_eq!(unquote(json).map(String::from), expected, "the content of {json:?}");
            Vec::new()
        }
        _ => return,
    };
    for length in [json.floor_char_boundary(json.len() / 2), json.len() - 1] {
        let truncated = &json[..length];
        assert_eq!(Skimmer::new(truncated).value(), Err(Malformed), "the truncated {truncated:?}");
    }
    if depth < MAX_DEPTH {
        for child in children {
            check_valid(child, depth + 1);
        }
    }
}

fn skim_entries(json: &str) -> Result<Vec<(String, &str)>, Malformed> {
    let mut skimmer = Skimmer::new(json);
    let mut entries = Vec::new();
    skimmer.enter(b'{')?;
    while let Some(key) = skimmer.key()? {
        entries.push((key.into_owned(), skimmer.value()?));
    }
    skimmer.end()?;
    Ok(entries)
}

fn skim_items(json: &str) -> Result<Vec<&str>, Malformed> {
    let mut skimmer = Skimmer::new(json);
    let mut items = Vec::new();
    skimmer.enter(b'[')?;
    while skimmer.has_more_before(b']')? {
        items.push(skimmer.value()?);
    }
    skimmer.end()?;
    Ok(items)
}
