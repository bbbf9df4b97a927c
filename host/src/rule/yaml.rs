//! Reads YAML as people save it, and says where it is wrong.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use crate::util::text;

/// A cause, and the line of its file on which it stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub cause: String,
}

impl Problem {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    pub fn in_file(&self, file: impl fmt::Display) -> String {
        format!("{file}:{}: {}", self.line, self.cause)
    }
}

/// The text of a file in UTF-8 or, given a byte order mark, UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units)
            .map(Cow::Owned)
            .map_err(|_| Problem::new(1, "the file is not valid UTF-16; save it as UTF-8"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => std::str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
            let line = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1;
            Problem::new(line, "the text is not UTF-8; save the file as UTF-8")
        }),
    }
}

/// One document of a file.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub text: String,
    lines_before: usize,
}

/// Splits a file at its `---` lines, so that a mistake in one document cannot spoil the others.
/// YAML allows that marker at the start of a line nowhere else, not even inside a string.
pub fn documents(text: &str) -> Vec<Document> {
    let text = text.replace("\r\n", "\n");
    let mut documents = Vec::new();
    let mut current = Document::default();
    let mut has_content = false;
    for (number, line) in text.split_inclusive(['\n', '\r']).enumerate() {
        // Joining files leaves their byte order marks at the start of lines.
        let line = line.trim_start_matches('\u{feff}');
        let marker = line.strip_prefix("---").filter(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        if marker.is_some() && has_content {
            documents.push(std::mem::take(&mut current));
        }
        if marker.is_some() {
            (current, has_content) = (Document { text: String::new(), lines_before: number }, false);
        }
        let content = marker.unwrap_or(line).trim();
        has_content |= !(content.is_empty() || content == "..." || content.starts_with(['#', '%']));
        current.text.push_str(line);
    }
    documents.extend(has_content.then_some(current));
    documents
}

impl Document {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        // Booleans are YAML 1.2's, so `on` and `no` stay words. `0644` is octal, as it is to kubectl.
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true, legacy_octal_numbers: true, reject_unsupported_tags: true };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line() as usize);
            let mut cause = explain(error.original_error());
            if self.text.lines().nth(line.saturating_sub(1)).is_some_and(|line| line.contains('\u{a0}')) {
                cause += " (the line holds a no-break space; type a plain one)";
            }
            self.problem(line, cause)
        })
    }

    /// `line` counts from the start of this document.
    pub fn problem(&self, line: usize, cause: impl Into<String>) -> Problem {
        Problem::new(self.lines_before + line.max(1), cause)
    }

    /// The first line from `from` on that holds `needle`, for mistakes found after parsing.
    pub fn line_of(&self, needle: &str, from: usize) -> usize {
        let lines = self.text.lines().zip(1..).skip(from.saturating_sub(1));
        let mut code = lines.filter(|(line, _)| !line.trim_start().starts_with('#'));
        code.find(|(line, _)| line.contains(needle)).map_or(from, |(_, number)| number)
    }
}

fn explain(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => text::unknown("field", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => text::unknown("value", variant, expected),
        Error::SerdeMissingField { field, .. } => format!("the field `{field}` is missing; add it"),
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            "expected a list, such as [a, b]".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") => {
            "expected a map of `name: value` fields".to_owned()
        }
        Error::NullIntoString { .. } => "the value is missing; write one, in quotes if it is `null` or `~`".to_owned(),
        other => {
            let message = other.render_with_formatter(&UserMessageFormatter);
            let message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            text::clip(message, 600).into_owned()
        }
    }
}

/// Takes a field with nothing after it, as when all its items are commented out, to be empty.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A value, and its line within its document.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub line: usize,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { value: spanned.value, line: spanned.defined.line() as usize })
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        generator.subschema_for::<T>()
    }
}

/// A string or a map. Unlike an untagged enum, it keeps the map's own errors and their lines.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, inline)]
pub enum TextOr<T> {
    Text(String),
    Map(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string in quotes, or a map")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(TextOr::Text(text.to_owned()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Err(E::custom("the value is missing; write one, in quotes if it starts with `!` or `#`"))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(TextOr::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(TextOr::Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(TextOr::Text(value.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(map)).map(TextOr::Map)
    }
}
