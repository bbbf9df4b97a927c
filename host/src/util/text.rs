//! Helpers for writing messages: clipping, escaping, plurals and suggestions.

use std::borrow::Cow;
use std::error::Error;

/// Returns at most `limit` bytes of `text`, ending in an ellipsis if any were cut.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))]).into()
}

/// Escapes control characters, so that untrusted text cannot forge a log line or send terminal commands.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if c.is_control() {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Returns an error and its causes on one line. A cause that the line already contains is left out.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Returns the known name that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 256).to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= (name.len().max(word.len()) / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Returns a message that `word` is unknown. It suggests the nearest known name, or else lists them all.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    format!("unknown {what} `{}`; {}", clip(word, 100), suggest(word, known))
}

/// Returns the hint for an unknown `word`.
pub fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// Rewords a serde error about an unknown field or variant with [`unknown`]. Other errors are only clipped.
///
/// This has to parse the message: serde_json turns those errors into strings as it creates them, and its only typed
/// detail, `Category::Data`, covers every mismatch. Only the wording of the result depends on the parsing.
pub fn explain_json_error(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let what = match message.split(" `").next() {
        Some("unknown field") => "field",
        Some("unknown variant") => "name",
        _ => return clip(&message, 500).into_owned(),
    };
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((word, known)) => unknown(what, word, known),
        None => message,
    }
}

/// Returns a number with its noun: `1 rule`, `2 rules`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clip_keeps_whole_characters_within_the_limit() {
        assert_eq!(clip("ééééé", 8), "éé…");
        assert_eq!(clip("short", 8), "short");
    }

    #[test]
    fn one_line_escapes_newlines_and_terminal_codes() {
        assert_eq!(one_line("a\nb\u{1b}[0m é"), "a\\nb\\u{1b}[0m é");
    }

    /// Fails if serde changes the wording that `explain_json_error` parses.
    #[test]
    fn an_unknown_field_or_variant_gets_a_suggestion() {
        use serde::de::Error;

        let field = serde_json::Error::unknown_field("nmae", &["kind", "name"]);
        assert_eq!(explain_json_error(&field), "unknown field `nmae`; did you mean `name`?");
        let variant = serde_json::Error::unknown_variant("zzz", &["apply", "log", "patch"]);
        assert_eq!(explain_json_error(&variant), "unknown name `zzz`; use one of: apply, log, patch");
    }

    #[test]
    fn unknown_suggests_only_a_close_name() {
        let known = ["labelSelector", "names"];
        assert_eq!(
            unknown("field", "lableselector", &known),
            "unknown field `lableselector`; did you mean `labelSelector`?"
        );
        assert_eq!(unknown("field", "zzz", &known), "unknown field `zzz`; use one of: labelSelector, names");
    }
}
