//! Which of a Secret's values a rule asks for.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::util::text;

/// Written, and **stored**, as `false`, a list of keys or `true`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SecretData {
    #[default]
    None,
    Keys(Arc<BTreeSet<String>>),
    All,
}

impl SecretData {
    pub fn keeps_any(&self) -> bool {
        *self != Self::None
    }

    pub fn keeps(&self, key: &str) -> bool {
        match self {
            Self::None => false,
            Self::Keys(keys) => keys.contains(key),
            Self::All => true,
        }
    }

    /// Whether this keeps every value that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        match other {
            Self::None => true,
            Self::Keys(keys) => keys.iter().all(|key| self.keeps(key)),
            Self::All => *self == Self::All,
        }
    }

    pub fn key_count(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Keys(keys) => keys.len(),
            Self::All => usize::MAX,
        }
    }

    pub fn only_if(&self, applies: bool) -> Self {
        if applies { self.clone() } else { Self::None }
    }
}

/// Whether Kubernetes takes `text` as a key of a Secret.
pub fn is_secret_key(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Serialize for SecretData {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Keys(keys) => keys.serialize(serializer),
            _ => serializer.serialize_bool(self.keeps_any()),
        }
    }
}

impl<'de> Deserialize<'de> for SecretData {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BoolOrKeys)
    }
}

struct BoolOrKeys;

impl<'de> Visitor<'de> for BoolOrKeys {
    type Value = SecretData;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`secretData` to be true, false or a list of keys such as [tls.crt]")
    }

    fn visit_bool<E>(self, keeps_all: bool) -> Result<SecretData, E> {
        Ok(if keeps_all { SecretData::All } else { SecretData::None })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<SecretData, A::Error> {
        let mut keys = BTreeSet::new();
        while let Some(key) = items.next_element::<String>()? {
            if !is_secret_key(&key) {
                return Err(de::Error::custom(format!(
                    "`{}` in `secretData` is not a key of a Secret; list each key whole, with no wildcard",
                    text::clip(&key, 100)
                )));
            }
            keys.insert(key);
        }
        Ok(if keys.is_empty() { SecretData::None } else { SecretData::Keys(Arc::new(keys)) })
    }
}

impl JsonSchema for SecretData {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "SecretData".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "boolean"}, {"type": "array", "items": {"type": "string"}}]})
    }
}
