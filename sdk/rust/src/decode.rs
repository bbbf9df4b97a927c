//! Reads the host's JSON into a plugin's types.
//!
//! Structs are walked here, so that the fields which they lack are only skimmed. Every other value
//! goes to serde_json.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde_path_to_error::Track;

use crate::skim::{Malformed, Skimmer};

/// As in serde_json, so that a recursive type cannot run out of stack.
const DEEPEST: usize = 128;

/// The error names the field at fault. Line and column would mean nothing: no one sees this JSON.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let read = || {
        let mut reader = Reader { skimmer: Skimmer::new(str::from_utf8(json).or(Err(Malformed))?), depth: 0 };
        let value = T::deserialize(&mut reader)?;
        reader.skimmer.end()?;
        Ok(value)
    };
    read().map_err(|error: Error| error.to_string())
}

#[derive(Debug)]
struct Error {
    path: String,
    cause: String,
}

impl Error {
    fn of_parser(error: &serde_json::Error, track: Track) -> Self {
        let (message, path) = (error.to_string(), track.path());
        let position = format!(" at line {} column {}", error.line(), error.column());
        Self {
            path: path.iter().next().map(|_| path.to_string()).unwrap_or_default(),
            cause: message.strip_suffix(&position).unwrap_or(&message).to_owned(),
        }
    }

    fn within(self, field: &str) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: format!("{field}{dot}{}", self.path), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() { f.write_str(&self.cause) } else { write!(f, "{}: {}", self.path, self.cause) }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { path: String::new(), cause: cause.to_string() }
    }
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        de::Error::custom("it is not valid JSON")
    }
}

struct Reader<'de> {
    skimmer: Skimmer<'de>,
    depth: usize,
}

impl Reader<'_> {
    /// Says in serde_json's words that the next value is not what was `expected`.
    fn refuse(&mut self, expected: &dyn de::Expected) -> Error {
        struct Refusal<'a>(&'a dyn de::Expected);
        impl Visitor<'_> for Refusal<'_> {
            type Value = std::convert::Infallible;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
        let Err(error) = self.deserialize_str(Refusal(expected));
        error
    }
}

macro_rules! leave_to_the_parser {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            let (mut parser, mut track) = (serde_json::Deserializer::from_str(self.skimmer.value()?), Track::new());
            let tracking = serde_path_to_error::Deserializer::new(&mut parser, &mut track);
            tracking.$method($($argument,)* visitor).map_err(|error| Error::of_parser(&error, track))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.skimmer.enter(b'{').is_err() {
            return Err(self.refuse(&visitor));
        }
        if self.depth == DEEPEST {
            return Err(de::Error::custom("recursion limit exceeded"));
        }
        self.depth += 1;
        let mut fields = Fields { reader: self, key: Some(Cow::Borrowed("")) };
        let value = visitor.visit_map(&mut fields)?;
        fields.leave().map(|()| value)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.skimmer.peek() != Some(b'n') {
            return visitor.visit_some(self);
        }
        if self.skimmer.value()? == "null" { visitor.visit_none() } else { Err(Malformed.into()) }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.skimmer.value()?;
        visitor.visit_unit()
    }

    leave_to_the_parser! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_seq() deserialize_map() deserialize_identifier()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

struct Fields<'a, 'de> {
    reader: &'a mut Reader<'de>,
    /// The latest, or `None` once they have all been read.
    key: Option<Cow<'de, str>>,
}

impl Fields<'_, '_> {
    /// Passes over any that the type has not asked for.
    fn leave(self) -> Result<(), Error> {
        while self.key.is_some() && self.reader.skimmer.key()?.is_some() {
            self.reader.skimmer.value()?;
        }
        self.reader.depth -= 1;
        Ok(())
    }
}

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        if self.key.is_some() {
            self.key = self.reader.skimmer.key()?;
        }
        let Some(key) = self.key.as_deref() else { return Ok(None) };
        seed.deserialize(key.into_deserializer()).map(Some).map_err(|error: Error| error.within(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.reader).map_err(|error| error.within(self.key.as_deref().unwrap_or_default()))
    }
}
