//! The name of a shard: a group of rules that one replica runs at a time.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::text;

pub const LABEL: &str = "kreflex.dev/shard";
const MAX_NAME_BYTES: usize = 31;

/// A shard's name, which becomes part of the names of a Lease, a NATS stream and NATS subjects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Shard(String);

impl Shard {
    /// Returns the shard that a rule with this `metadata` asks for.
    pub fn of(metadata: &Value) -> Result<Self, String> {
        match &metadata["labels"][LABEL] {
            Value::Null => Ok(Self::default()),
            Value::String(name) if name.is_empty() => Ok(Self::default()),
            Value::String(name) => name.parse(),
            other => other.to_string().parse(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.len() > MAX_NAME_BYTES || !super::is_dns_label(name) {
            return Err(format!(
                "`{}` is not a shard name; give the label {LABEL} up to {MAX_NAME_BYTES} lower-case letters, digits and `-`",
                text::clip(name, 100)
            ));
        }
        Ok(Self(name.to_owned()))
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
