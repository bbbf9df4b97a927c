//! An event's `data`, kept as JSON text. A webhook's body or a batch would take many times the memory as a tree.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::Value;

use super::object::FieldPath;

/// The default is null.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Data(Option<Arc<String>>);

impl Data {
    /// `json` must be valid.
    pub fn from_json(json: String) -> Self {
        Self(Some(Arc::new(json)))
    }

    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    pub fn json(&self) -> &str {
        self.0.as_ref().map_or("null", |json| json)
    }

    /// Returns `None` if the field is missing or has another type.
    pub fn field<T: DeserializeOwned>(&self, path: &[&str]) -> Option<T> {
        serde_json::from_str(path.iter().copied().collect::<FieldPath>().find(self.json())?).ok()
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        if value.is_null() { Self(None) } else { Self::from_json(value.to_string()) }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<Value>(self.json()).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from)
    }
}
