//! What is wrong with a part of a rule, before its file and line are known.

use std::fmt;

use crate::util::text;

/// The cause of an error or a warning, for code that must tell causes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    /// A file is missing, empty, too large or not text.
    UnreadableFile,
    /// The YAML is malformed, or a value in it does not parse.
    Yaml,
    /// A field, enum value, variable, function or endpoint does not exist.
    UnknownName,
    MissingField,
    InvalidValue,
    /// Fields that exclude each other are given together, or none of them is.
    ConflictingFields,
    DuplicateName,
    /// A CEL expression or a `${…}` template does not compile.
    Expression,
    /// A plugin cannot be read, pulled, compiled or started.
    Plugin,
    /// An environment variable or a file that a setting refers to has no value on this machine.
    UnavailableSetting,
    /// The rule asks for more than its tenant may have.
    Policy,
    /// Something in the cluster that the rule needs is missing or forbidden. The rule loads by itself once that changes.
    Awaited,
    /// No error: something in the cluster that the rule needs is being read or written.
    InProgress,
    /// A warning: a document or a field is ignored.
    Ignored,
    /// A test case cannot be run.
    TestCase,
}

/// An error without a location. [`Diagnostic`](super::Diagnostic) adds the location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleError {
    pub code: ErrorCode,
    pub message: String,
    /// How to fix the error.
    pub hint: Option<String>,
    /// The offending text as the rule spells it, by which its line is found.
    pub word: Option<String>,
}

impl RuleError {
    pub fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), hint: None, word: None }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidValue, message)
    }

    /// Reports that the value of `field` breaks `requirement`, such as "must be 1 or more".
    pub fn in_field(field: &str, requirement: impl fmt::Display) -> Self {
        Self::invalid(format!("`{field}` {requirement}")).at_word(field)
    }

    /// Like [`Self::in_field`], for a `field` that does not go with the others.
    pub fn conflict(field: &str, requirement: impl fmt::Display) -> Self {
        Self { code: ErrorCode::ConflictingFields, ..Self::in_field(field, requirement) }
    }

    /// Reports that `value` is not `expected`, such as "a webhook path".
    pub fn is_not(value: &str, expected: impl fmt::Display) -> Self {
        Self::invalid(format!("`{value}` is not {expected}")).at_word(value)
    }

    /// Reports an unknown `word`, and suggests the nearest known name or else all of them.
    pub fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        Self::new(ErrorCode::UnknownName, format!("unknown {what} `{}`", text::clip(word, 100)))
            .with_hint(text::suggest(word, known))
            .at_word(word)
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn at_word(self, word: impl Into<String>) -> Self {
        Self { word: Some(word.into()), ..self }
    }

    /// Puts `context` before the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(hint) = &self.hint {
            write!(f, "; {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for RuleError {}

/// Keeps the names that serde reports as data.
impl serde::de::Error for RuleError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::invalid(text::clip(&message.to_string(), 500))
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("field", field, expected)
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("name", variant, expected)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(ErrorCode::MissingField, format!("missing field `{field}`"))
    }
}
