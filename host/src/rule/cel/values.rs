//! Builds CEL values straight from JSON text, skipping the fields that nothing reads.

use std::collections::HashMap;
use std::fmt;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::reads::Reads;
use crate::util::json::{Malformed, Skimmer};

pub fn build(json: &str, reads: &Reads) -> serde_json::Result<Box<dyn Val>> {
    let mut skimmer = Skimmer::new(json);
    let (Some(count), Ok(())) = (reads.count(), skimmer.enter(b'{')) else {
        return Builder.deserialize(&mut serde_json::Deserializer::from_str(json));
    };
    let invalid = |Malformed| serde_json::Error::custom("it is not valid JSON");
    let mut fields = HashMap::new();
    // Stopping at the last wanted field saves most of the work: most filters read only `metadata`, which comes early.
    while fields.len() < count
        && let Some(key) = skimmer.key().map_err(invalid)?
    {
        let value = skimmer.value().map_err(invalid)?;
        if let Some(reads) = reads.field(&key) {
            fields.insert(CelMapKey::from(key.into_owned()), build(value, reads)?);
        }
    }
    Ok(Box::new(CelMap::from(fields)))
}

/// Builds a CEL value from all of a JSON value.
struct Builder;

impl<'de> DeserializeSeed<'de> for Builder {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder {
    type Value = Box<dyn Val>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    /// Kubernetes integers are signed, and CEL does no arithmetic between `int` and `uint`.
    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(match i64::try_from(value) {
            Ok(value) => Box::new(CelInt::from(value)),
            Err(_) => Box::new(CelUInt::from(value)),
        })
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(Builder)? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = HashMap::new();
        while let Some(key) = map.next_key::<String>()? {
            fields.insert(CelMapKey::from(key), map.next_value_seed(Builder)?);
        }
        Ok(Box::new(CelMap::from(fields)))
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::cel::Expression;

    #[test]
    fn parsing_stops_after_the_last_field_that_is_read() {
        let evaluate =
            |source| Expression::on_response(source).unwrap().is_true_for_response(r#"{"a":1,"b":2,"c":?}"#).ok();
        assert_eq!(evaluate("response.b == 2 && response.a == 1"), Some(true));
        assert_eq!(evaluate("has(response.d)"), None);
        assert_eq!(evaluate("size(response) == 2"), None);
    }
}
