//! Restates the YAML parser's errors for the author of the file.

use std::borrow::Cow;

use serde_saphyr::localizer::Localizer;
use serde_saphyr::{Error, Location, UserMessageFormatter};

use crate::rule::{ErrorCode, RuleError};
use crate::util::text;

/// The parser's messages quote values, which may be of any length.
const MAX_MESSAGE_BYTES: usize = 600;

/// `line_text` is the line at which the parser reports `error`.
pub(super) fn explain(error: &Error, line_text: &str) -> RuleError {
    let mut explained = restate(error);
    let starts_a_tag = |(at, _)| line_text[..at].trim_end().ends_with(['[', ',', '-', ':']);
    if explained.code == ErrorCode::Yaml && line_text.match_indices('!').any(starts_a_tag) {
        explained.hint = Some("YAML takes a value that starts with `!` for a tag, so put it in quotes".to_owned());
    }
    // A no-break space looks like a plain one, and comes with text that is pasted from a web page.
    if line_text.contains('\u{a0}') {
        let last_part = explained.hint.as_mut().unwrap_or(&mut explained.message);
        last_part.push_str(" (the line holds a no-break space; type a plain one)");
    }
    explained
}

fn restate(error: &Error) -> RuleError {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => RuleError::unknown("field", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => RuleError::unknown("value", variant, expected),
        Error::SerdeMissingField { field, .. } => {
            RuleError::new(ErrorCode::MissingField, format!("the field `{field}` is missing")).with_hint("add it")
        }
        // The parser identifies the event that it expected only by these labels.
        Error::Unexpected { expected: "sequence start", .. } => RuleError::invalid("expected a list, such as [a, b]"),
        Error::Unexpected { expected: "mapping start" | "mapping end", .. } => {
            RuleError::invalid("expected a map of `name: value` fields")
        }
        Error::NullIntoString { .. } => {
            RuleError::invalid("the value is missing").with_hint("write one, in quotes if it is `null` or `~`")
        }
        Error::MultipleDocuments { .. } => RuleError::new(ErrorCode::Yaml, "another document starts here")
            .with_hint("start it with a `---` line, with no byte order mark or other character before the dashes"),
        other => {
            let message = other.render_with_formatter(&UserMessageFormatter.with_localizer(&WithoutLocation));
            RuleError::new(ErrorCode::Yaml, text::clip(&message, MAX_MESSAGE_BYTES))
        }
    }
}

/// Leaves the parser's line and column out of a message, as they count from the document and not the file.
struct WithoutLocation;

impl Localizer for WithoutLocation {
    fn attach_location<'a>(&self, message: Cow<'a, str>, _: Location) -> Cow<'a, str> {
        message
    }
}
