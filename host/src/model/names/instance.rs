//! The id of an instance, which decides the rules that it runs when several instances read the same ones.

use std::str::FromStr;

use serde_json::Value;

pub const LABEL: &str = "kreflex.dev/instance";

/// An instance's id. Empty for an instance that was given none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance(String);

impl Instance {
    /// Returns the instance that a rule with this `metadata` is meant for.
    pub fn of(metadata: &Value) -> Self {
        Self(match &metadata["labels"][LABEL] {
            Value::Null => String::new(),
            Value::String(id) => id.clone(),
            other => other.to_string(),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Instance {
    type Err = &'static str;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        if !super::is_label_value(id) {
            return Err(
                "it must be a label value: up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
            );
        }
        Ok(Self(id.to_owned()))
    }
}
