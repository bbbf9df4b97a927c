//! Checks an action's field names and types at load, when its expressions have no values yet.
//!
//! The template is deserialized into an [`Action`], so the contract stays the only definition of an action.
//! An expression supplies a placeholder of whichever type its field expects, and so causes no error that
//! would stop the check before the remaining fields.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{Error, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::Value;

use crate::model::contract::Action;
use crate::rule::RuleError;
use crate::rule::cel::Template;

/// Fails if `template` renders to an invalid action whatever its expressions return.
pub(super) fn check(template: &Template) -> Result<(), RuleError> {
    Action::deserialize(Unrendered(template))?;
    Ok(())
}

#[derive(Clone, Copy)]
struct Unrendered<'a>(&'a Template);

impl Unrendered<'_> {
    /// Only a string that is one whole expression can become something other than a string.
    fn has_any_type(self) -> bool {
        matches!(self.0, Template::Whole(_))
    }
}

/// Defines methods that give the visitor a placeholder for a value that may have any type.
macro_rules! with_placeholder {
    ($($method:ident => $visit:ident($($placeholder:expr)?),)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RuleError> {
            if self.has_any_type() { visitor.$visit($($placeholder)?) } else { self.deserialize_any(visitor) }
        }
    )+};
}

impl<'de> Deserializer<'de> for Unrendered<'de> {
    type Error = RuleError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RuleError> {
        match self.0 {
            Template::Fixed(value) => value.deserialize_any(visitor).map_err(|error| wrong_type(value, &error)),
            Template::Whole(_) | Template::Text(_) => visitor.visit_str("…${…}…"),
            Template::List(items) => SeqDeserializer::new(items.iter().map(Unrendered)).deserialize_any(visitor),
            Template::Map(fields) => visitor.visit_map(map_access(fields)),
        }
    }

    with_placeholder! {
        deserialize_unit => visit_unit(),
        deserialize_bool => visit_bool(false),
        deserialize_i8 => visit_u8(0),
        deserialize_i16 => visit_u8(0),
        deserialize_i32 => visit_u8(0),
        deserialize_i64 => visit_u8(0),
        deserialize_u8 => visit_u8(0),
        deserialize_u16 => visit_u8(0),
        deserialize_u32 => visit_u8(0),
        deserialize_u64 => visit_u8(0),
        deserialize_f32 => visit_u8(0),
        deserialize_f64 => visit_u8(0),
        deserialize_seq => visit_seq(SeqDeserializer::new(std::iter::empty::<()>())),
        deserialize_map => visit_map(map_access(&[])),
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RuleError> {
        match self.0 {
            Template::Fixed(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RuleError> {
        if self.has_any_type() {
            // The expression stands in for each field in turn.
            return visitor.visit_map(MapDeserializer::new(fields.iter().map(|field| (*field, self))));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RuleError> {
        match self.0 {
            Template::Fixed(Value::String(variant)) => visitor.visit_enum(StrDeserializer::new(variant)),
            Template::Fixed(value) => {
                value.deserialize_enum(name, variants, visitor).map_err(|error| wrong_type(value, &error))
            }
            Template::Whole(_) | Template::Text(_) => {
                visitor.visit_enum(StrDeserializer::new(variants.first().copied().unwrap_or_default()))
            }
            Template::Map(fields) if fields.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(map_access(fields)))
            }
            Template::Map(_) => Err(Error::invalid_value(Unexpected::Map, &"map with a single key")),
            Template::List(_) => Err(Error::invalid_type(Unexpected::Seq, &"string or map")),
        }
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, RuleError> for Unrendered<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn map_access(fields: &[(String, Template)]) -> impl serde::de::MapAccess<'_, Error = RuleError> {
    MapDeserializer::new(fields.iter().map(|(name, value)| (name.as_str(), Unrendered(value))))
}

fn wrong_type(value: &Value, error: &serde_json::Error) -> RuleError {
    let error = RuleError::custom(error);
    if value.is_number() || value.is_boolean() { error.at_word(value.to_string()) } else { error }
}
