//! Reads the host's JSON into a plugin's types.
//!
//! Structs are walked here, so that the fields which they lack are only skimmed. Every other value
//! goes to serde_json.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde_path_to_error::Track;

use crate::skim::{Malformed, Skimmer};

/// The same limit as serde_json's, so that a recursive type cannot run out of stack.
const MAX_DEPTH: usize = 128;

/// An error names the wrong field. It has no line or column, since users never see this JSON.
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
        let message = error.to_string();
        let path = track.path();
        let position = format!(" at line {} column {}", error.line(), error.column());
        Self {
            path: if path.iter().next().is_some() { path.to_string() } else { String::new() },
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
    /// Returns serde_json's error for a next value that is not of the `expected` type.
    fn invalid_type(&mut self, expected: &dyn de::Expected) -> Error {
        struct RejectAll<'a>(&'a dyn de::Expected);
        impl Visitor<'_> for RejectAll<'_> {
            type Value = std::convert::Infallible;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
        let Err(error) = self.deserialize_str(RejectAll(expected));
        error
    }
}

macro_rules! forward_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            let mut parser = serde_json::Deserializer::from_str(self.skimmer.value()?);
            let mut track = Track::new();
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
            return Err(self.invalid_type(&visitor));
        }
        if self.depth == MAX_DEPTH {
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

    forward_to_serde_json! {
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
    /// The latest key, or `None` once all fields have been read.
    key: Option<Cow<'de, str>>,
}

impl Fields<'_, '_> {
    /// Skips the fields that the type has not read.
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
