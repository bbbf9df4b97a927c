//! Writes an object's old version as its difference from the new one, which about halves a pending event.
//!
//! The form is **stored**: `~HEAD FROM TO TAIL TEXT`, with four offsets in bytes. The old JSON is `TEXT[..HEAD]`, the
//! new JSON's `[FROM..TO]`, the rest of `TEXT`, and the new JSON from `TAIL` on.

use super::Object;

const MARK: &str = "~";

impl Object {
    /// The head is the JSON up to `resourceVersion`, which always differs.
    pub fn delta_from(&self, new: &Self) -> String {
        let (head, old) = self.json.split_at(self.content_start);
        let content = &new.json[new.content_start..];
        let prefix = old.floor_char_boundary(count_equal(old.bytes(), content.bytes()));
        let old = &old[prefix..];
        let end = old.ceil_char_boundary(old.len() - count_equal(old.bytes().rev(), content.bytes().rev()));
        let (from, tail) = (new.content_start, new.json.len() - (old.len() - end));
        format!("{MARK}{} {from} {} {tail} {head}{}", head.len(), from + prefix, &old[..end])
    }

    /// Reads back what [`Self::delta_from`] or [`Self::to_bytes`] returned.
    pub fn decode_delta(bytes: &[u8], new: &Self) -> Option<Self> {
        let Some(delta) = bytes.strip_prefix(MARK.as_bytes()) else { return Self::decode(bytes) };
        let mut parts = str::from_utf8(delta).ok()?.splitn(5, ' ');
        let mut offset = || parts.next()?.parse::<usize>().ok();
        let (head, from, to, tail) = (offset()?, offset()?, offset()?, offset()?);
        let (head, middle) = parts.next()?.split_at_checked(head)?;
        Self::decode([head, new.json.get(from..to)?, middle, new.json.get(tail..)?].concat())
    }
}

fn count_equal(left: impl Iterator<Item = u8>, right: impl Iterator<Item = u8>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).count()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(version: Option<&str>, text: &str) -> Object {
        let mut json = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": text});
        if let Some(version) = version {
            json["metadata"]["resourceVersion"] = version.into();
        }
        Object::parse(&json.to_string()).unwrap()
    }

    #[test]
    fn any_old_version_is_read_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        // Some of these share their first bytes, and some their last.
        let alphabet = ['a', ' ', '~', '"', 'é', 'è', 'ĩ', '😀', '😁'];
        let mut any = || {
            let text: String = (0..random.usize(..6)).filter_map(|_| random.choice(alphabet)).collect();
            object(random.choice([None, Some("9"), Some("10")]).unwrap(), &text)
        };
        for _ in 0..3000 {
            let (old, new) = (any(), any());
            let read = Object::decode_delta(old.delta_from(&new).as_bytes(), &new).unwrap();
            assert_eq!((read.json(), &read.resource_version), (old.json(), &old.resource_version));
        }
    }

    #[test]
    fn only_the_head_and_the_difference_are_written() {
        let same = "x".repeat(1000);
        let (old, new) =
            (object(Some("9"), &format!("{same}old{same}")), object(Some("10"), &format!("{same}a{same}")));
        let expected = r#"~65 66 1087 1088 {"apiVersion":"v1","kind":"Pod","metadata":{"resourceVersion":"9"old"#;
        assert_eq!(old.delta_from(&new), expected);
    }

    #[test]
    fn a_whole_object_is_read_too_and_a_damaged_delta_is_refused() {
        let (old, new) = (object(Some("9"), "old"), object(Some("10"), "new"));
        assert_eq!(Object::decode_delta(old.json().as_bytes(), &new).unwrap().json(), old.json());
        for damaged in ["~", "~1 2 3", "~9 0 0 0 x", "~0 5 1 0 ", "~0 0 0 9999 ", "~0 0 0 -1 "] {
            assert!(Object::decode_delta(damaged.as_bytes(), &new).is_none(), "{damaged}");
        }
    }
}
