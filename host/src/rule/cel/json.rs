//! Converts between JSON and CEL's values. Fields that nothing reads are skipped.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;

use super::error::{Error, Result};
use super::library::to_text;
use super::meter::Meter;
use super::reads::Reads;
use super::value::{Map, Value};
use crate::util::json::{Malformed, Skimmer};

const NOT_JSON: Error = Error::Invalid("a text is not valid JSON, or is nested too deeply");

pub fn read(json: &str, reads: &Reads, meter: &mut Meter) -> Result<Value> {
    let mut skimmer = Skimmer::new(json);
    let (Some(count), Ok(())) = (reads.count(), skimmer.enter(b'{')) else {
        return parse(json, meter);
    };
    let mut fields = Vec::with_capacity(count);
    // Stopping at the last wanted field saves most of the work: most filters read only `metadata`, which comes early.
    while fields.len() < count
        && let Some(key) = skimmer.key().map_err(|Malformed| NOT_JSON)?
    {
        let value = skimmer.value().map_err(|Malformed| NOT_JSON)?;
        meter.scan(value.len())?;
        if let Some((name, reads)) = reads.named_field(&key) {
            fields.push((Value::String(name.clone()), read(value, reads, meter)?));
        }
    }
    Ok(Map::of_fields(fields).into())
}

pub fn parse(json: &str, meter: &mut Meter) -> Result<Value> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let mut builder = Builder { meter, limit: None };
    let value = builder.deserialize(&mut deserializer).and_then(|value| deserializer.end().map(|()| value));
    value.map_err(|_| builder.limit.unwrap_or(NOT_JSON))
}

struct Builder<'a> {
    meter: &'a mut Meter,
    /// The limit that has stopped the parser.
    limit: Option<Error>,
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<Value, D::Error> {
        let value = deserializer.deserialize_any(&mut *self)?;
        let own_bytes = if value.contains_values() { 0 } else { value.own_bytes() };
        match self.meter.allocate(size_of::<Value>() + own_bytes) {
            Ok(()) => Ok(value),
            Err(limit) => Err(de::Error::custom(self.limit.insert(limit))),
        }
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> std::result::Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> std::result::Result<Value, E> {
        Ok(value.into())
    }

    /// Kubernetes integers are signed, and CEL does no arithmetic between `int` and `uint`.
    fn visit_u64<E>(self, value: u64) -> std::result::Result<Value, E> {
        Ok(i64::try_from(value).map_or(Value::Uint(value), Value::Int))
    }

    fn visit_f64<E>(self, value: f64) -> std::result::Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> std::result::Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> std::result::Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(key) = map.next_key_seed(&mut *self)? {
            fields.push((key, map.next_value_seed(&mut *self)?));
        }
        Ok(Map::of_fields(fields).into())
    }
}

/// An optional gives its value. An empty one gives `None`, and is left out of a list or a map. `count` is told the
/// size of each part.
pub fn write(value: &Value, count: &mut impl FnMut(usize) -> Result<()>) -> Result<Option<Json>> {
    let json = match value {
        Value::Optional(None) => return count(1).map(|()| None),
        Value::Optional(Some(value)) => return write(value, count),
        Value::Null => Json::Null,
        Value::Bool(value) => Json::from(*value),
        Value::Int(number) => Json::from(*number),
        Value::Uint(number) => Json::from(*number),
        Value::Double(number) if number.is_finite() => Json::from(*number),
        Value::Double(_) => return Err(Error::Invalid("JSON has no NaN or infinity")),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::List(items) => {
            items.iter().filter_map(|item| write(item, count).transpose()).collect::<Result<Vec<_>>>()?.into()
        }
        Value::Map(map) => {
            let mut fields = serde_json::Map::new();
            for (key, value) in map.entries() {
                let key = to_text(key)?;
                count(key.len() + 3)?;
                if let Some(value) = write(value, count)?
                    && fields.insert(key, value).is_some()
                {
                    return Err(Error::Invalid("two keys of a map are the same in JSON"));
                }
            }
            fields.into()
        }
        Value::Type(_) | Value::Format(_) | Value::Regex(_) => {
            return Err(Error::WrongTypes(format!("a {} has no form in JSON", value.type_().name())));
        }
        _ => to_text(value)?.into(),
    };
    count(2 + json.as_str().map_or(0, str::len))?;
    Ok(Some(json))
}
