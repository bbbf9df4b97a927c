//! Splits valid JSON into its fields or items, each of which stays as text. It has no limit on nesting.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::de::IgnoredAny;

use super::{Malformed, Skimmer};

/// Fails unless all of `json` is a valid JSON object. Null fields are left out.
pub fn fields_of(json: &str) -> serde_json::Result<HashMap<Cow<'_, str>, &str>> {
    serde_json::from_str::<IgnoredAny>(json)?;
    let skim = || {
        let mut skimmer = Skimmer::new(json);
        let mut fields = HashMap::new();
        skimmer.enter(b'{')?;
        while let Some(key) = skimmer.key()? {
            fields.insert(key, skimmer.value()?);
        }
        fields.retain(|_, value| *value != "null");
        Ok(fields)
    };
    skim().map_err(|Malformed| serde::de::Error::custom("expected a JSON object"))
}

/// `json` must be valid, as a value from [`fields_of`] is.
pub fn items_of(json: &str) -> serde_json::Result<Vec<&str>> {
    let skim = || {
        let mut skimmer = Skimmer::new(json);
        let mut items = Vec::new();
        skimmer.enter(b'[')?;
        while skimmer.has_more_before(b']')? {
            items.push(skimmer.value()?);
        }
        Ok(items)
    };
    skim().map_err(|Malformed| serde::de::Error::custom("expected a JSON array"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    /// A dependency could turn on a feature of serde_json that reserves these keys.
    #[test]
    fn no_key_has_a_special_meaning() {
        for key in ["$serde_json::private::RawValue", "$serde_json::private::Number"] {
            let value = json!({key: "1"});
            assert_eq!(serde_json::from_str::<Value>(&value.to_string()).unwrap(), value);
        }
    }
}
