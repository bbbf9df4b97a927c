//! Rewrites JSON as a parsed value would print it, without the memory of a tree.

use std::fmt;
use std::io::Write;
use std::ops::Range;

use serde::Serialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::depth::{MAX_DEPTH, too_deep};

/// The result has no white space, and of a repeated key only the last value.
pub fn normalise(json: &str) -> serde_json::Result<String> {
    let mut out = Vec::with_capacity(json.len());
    let mut deserializer = serde_json::Deserializer::from_str(json);
    Copier { out: &mut out, levels: MAX_DEPTH }.deserialize(&mut deserializer)?;
    deserializer.end()?;
    String::from_utf8(out).map_err(Error::custom)
}

struct Copier<'a> {
    out: &'a mut Vec<u8>,
    /// How much deeper the value may nest.
    levels: usize,
}

impl Copier<'_> {
    fn write<E: Error>(self, scalar: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(self.out.by_ref(), &scalar).map_err(E::custom)
    }

    fn inner<E: Error>(&mut self) -> Result<Copier<'_>, E> {
        let levels = self.levels.checked_sub(1).ok_or_else(|| E::custom(too_deep()))?;
        Ok(Copier { out: self.out, levels })
    }

    /// Ends a list or a map, each of whose items is followed by a comma.
    fn close(self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! copy_scalars {
    ($($visit:ident: $type:ty),+) => {$(
        fn $visit<E: Error>(self, scalar: $type) -> Result<(), E> {
            self.write(scalar)
        }
    )+};
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    copy_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.write(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.out.push(b'[');
        while items.next_element_seed(self.inner()?)?.is_some() {
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        self.out.push(b'{');
        let start = self.out.len();
        // For each field, where its key is and where it ends, counted from `start`.
        let mut fields: Vec<(Range<usize>, usize)> = Vec::new();
        while map.next_key_seed(self.inner()?)?.is_some() {
            let key = fields.last().map_or(0, |(_, end)| *end)..self.out.len() - start - 1;
            self.out.push(b':');
            map.next_value_seed(self.inner()?)?;
            self.out.push(b',');
            fields.push((key, self.out.len() - start));
        }
        let written = self.out.split_off(start);
        fields.sort_unstable_by_key(|(key, end)| (&written[key.clone()], std::cmp::Reverse(*end)));
        fields.dedup_by_key(|(key, _)| &written[key.clone()]);
        for (key, end) in fields {
            self.out.extend_from_slice(&written[key.start..end]);
        }
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_text_is_that_of_the_parsed_value() {
        for json in [
            " {\"b\": [1, -2, 1e2, null, true, {}, []],\n \"a b\": \"\\u00e9\\n,\", \"a\": 1, \"\\u0061\": {\"z\": 1, \"y\": \",\"}} ",
            "[[],[[]],\",\"]",
            "18446744073709551616",
        ] {
            assert_eq!(normalise(json).unwrap(), serde_json::from_str::<Value>(json).unwrap().to_string());
        }
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert!(normalise(&nested(MAX_DEPTH)).is_ok());
        for refused in [&nested(MAX_DEPTH + 1), "[1e999]", "{} {}", ""] {
            assert!(normalise(refused).is_err(), "{refused}");
        }
    }
}
