//! One level of a JSON object, read without parsing the values.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::ObjectError;
use crate::util::json::{Malformed, Skimmer, unquote};

/// Each key with the JSON text of its value, in order.
#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, &'a str)>);

/// A Kubernetes object's fields and those of its metadata, found in one pass.
pub struct Outline<'a> {
    /// The top-level fields, without `metadata`.
    pub(super) top: Fields<'a>,
    pub(super) metadata: Fields<'a>,
}

impl<'a> Fields<'a> {
    pub fn read(skimmer: &mut Skimmer<'a>) -> Result<Self, Malformed> {
        let mut fields = Vec::with_capacity(12);
        skimmer.enter(b'{')?;
        while let Some(key) = skimmer.key()? {
            fields.push((key, skimmer.value()?));
        }
        Ok(Self(fields))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(key, value)| (key.as_ref(), *value))
    }

    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Whether the field is present and not `null`.
    pub fn has(&self, key: &str) -> bool {
        self.raw(key).is_some_and(|value| value != "null")
    }

    /// Returns a string field, or an empty string if the field is absent or `null`.
    pub fn string(&self, key: &str) -> serde_json::Result<String> {
        let json = self.raw(key).unwrap_or("null");
        match unquote(json) {
            Ok(text) => Ok(text.into_owned()),
            Err(Malformed) => serde_json::from_str(json).map(Option::unwrap_or_default),
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }

    /// Estimates the length of the JSON text, in bytes.
    pub fn size(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len() + 4).sum()
    }
}

impl<'a> Outline<'a> {
    /// Reads an outline, after checking that all of the text is valid JSON.
    pub fn parse(json: &'a str) -> Result<Self, ObjectError> {
        serde_json::from_str::<IgnoredAny>(json)?;
        Self::read(&mut Skimmer::new(json))
            .map_err(|Malformed| ObjectError("an object and its `metadata` must both be maps".into()))
    }

    /// Reads an outline without validating the values. Use this only on what the API server has written.
    pub fn read(skimmer: &mut Skimmer<'a>) -> Result<Self, Malformed> {
        let mut top = Vec::with_capacity(8);
        let mut metadata = Fields::default();
        skimmer.enter(b'{')?;
        while let Some(key) = skimmer.key()? {
            if key == "metadata" {
                metadata = Fields::read(skimmer)?;
            } else {
                top.push((key, skimmer.value()?));
            }
        }
        metadata.remove("managedFields");
        Ok(Self { top: Fields(top), metadata })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns text made of the characters that could mislead a skimmer, at every offset within a word.
    fn text(random: &mut fastrand::Rng) -> String {
        let characters: Vec<_> = "\"\\{}[],: \n|;aaaaaaaå💥".chars().collect();
        (0..random.usize(..20)).map(|_| characters[random.usize(..characters.len())]).collect()
    }

    fn map(random: &mut fastrand::Rng, depth: u8) -> Value {
        Value::Object((0..random.usize(..5)).map(|_| (text(random), value(random, depth))).collect())
    }

    fn value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match (random.u8(..6), depth.checked_sub(1)) {
            (0 | 1, Some(depth)) => map(random, depth),
            (2, Some(depth)) => (0..random.usize(..4)).map(|_| value(random, depth)).collect(),
            (3, _) => json!([null, true, false, -7, 1.5e300])[random.usize(..5)].clone(),
            _ => text(random).into(),
        }
    }

    #[test]
    fn skimming_finds_the_fields_that_parsing_does_and_notices_any_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let whole = map(&mut random, 5);
            let json = if random.bool() { format!("{whole}") } else { format!("{whole:#}") };
            let fields = Fields::read(&mut Skimmer::new(&json)).unwrap();
            let found = fields.iter().map(|(key, value)| (key.to_owned(), serde_json::from_str(value).unwrap()));
            assert_eq!(Value::Object(found.collect()), whole);

            let cut = &json[..json.floor_char_boundary(random.usize(..json.len()))];
            assert!(Fields::read(&mut Skimmer::new(cut)).is_err(), "{cut}");
            assert_eq!(Skimmer::new(cut).value(), Err(Malformed), "{cut}");
        }
    }

    #[test]
    fn misplaced_punctuation_is_refused() {
        for json in [r#"{,"a":1}"#, r#"{"a":1,}"#, r#"{"a" 1}"#, r#"{"a":1 "b":2}"#, r#"{"a":}"#, "{a:1}", "{å", "[]"]
        {
            assert!(Fields::read(&mut Skimmer::new(json)).is_err(), "{json}");
        }
    }

    #[test]
    fn parse_validates_the_values_too() {
        assert!(Outline::parse(r#"{"metadata":{},"spec":{"a":tru}}"#).is_err());
        assert!(Outline::parse(r#"{"metadata":{},"spec":{"a":true}}"#).is_ok());
    }
}
