//! The groups in which replicas run rules.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const LABEL: &str = "kreflex.dev/shard";
const LONGEST: usize = 31;

/// Its name goes into those of a Lease, a stream and some subjects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Shard(String);

impl Shard {
    /// The shard that a rule with this `metadata` asks for.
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
        let is_plain = name.len() <= LONGEST && super::is_name(name) && !name.contains('.');
        is_plain.then(|| Self(name.to_owned())).ok_or_else(|| {
            format!(
                "`{}` is not a shard name; give the label {LABEL} up to {LONGEST} lower-case letters, digits and `-`",
                crate::util::text::clip(name, 100)
            )
        })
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
