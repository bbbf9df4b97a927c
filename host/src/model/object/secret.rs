//! Redacts Secret values as objects are read, so that they reach no plugin, log or store.

use std::borrow::Cow;
use std::cell::LazyCell;

use ring::hmac;

use super::fields::{Fields, Outline};
use super::secret_copies::{LAST_APPLIED, Values, annotation_has_values, looks_like_a_copy};
use super::{ObjectError, SecretData};
use crate::util::json::{Malformed, Skimmer, Writer, unquote};

const REDACTED_PREFIX: &str = "redacted:";
const DIGEST_BYTES: usize = 12;
const PLACEHOLDER_BYTES: usize = REDACTED_PREFIX.len() + DIGEST_BYTES * 2;

/// Replaces each value with a *placeholder*, which has a keyed digest: a rotation shows, but a guess cannot be checked.
#[derive(Clone)]
pub struct Redactor {
    key: hmac::Key,
    kept: SecretData,
    /// Makes no exception, whatever a rule asks for.
    is_strict: bool,
}

impl Redactor {
    pub fn new(key: &[u8]) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, key), kept: SecretData::None, is_strict: false }
    }

    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Returns the redactor that leaves the `kept` values as they are, or `None` if that is all of them.
    pub fn except(&self, kept: &SecretData) -> Option<Cow<'_, Self>> {
        match kept {
            _ if self.is_strict => Some(Cow::Borrowed(self)),
            SecretData::None => Some(Cow::Borrowed(self)),
            SecretData::Keys(_) => Some(Cow::Owned(Self { kept: kept.clone(), ..self.clone() })),
            SecretData::All => None,
        }
    }

    pub fn random_key() -> anyhow::Result<[u8; 32]> {
        ring::rand::generate(&ring::rand::SystemRandom::new())
            .map(|random| random.expose())
            .map_err(|_| anyhow::anyhow!("the system gave no random numbers"))
    }

    /// Returns the JSON of a Secret's `data` with its values redacted.
    pub(super) fn redact_values(&self, map: &str) -> Result<String, ObjectError> {
        rewrite(
            map,
            |out, key, value| {
                if self.kept.keeps(key) { out.raw(key, value) } else { self.write_placeholder(out, key, value) }
            },
        )
    }

    /// Returns the JSON of a Secret's annotations, with those redacted in which tools keep copies of its values.
    /// kubectl's is removed, as a rule that copies annotations must not pass that one on.
    pub(super) fn redact_annotations(&self, map: &str, secret: &Outline) -> Result<String, ObjectError> {
        let values = LazyCell::new(|| Values::of(secret, map.len()));
        rewrite(map, |out, key, value| {
            if key == LAST_APPLIED {
                return;
            }
            let text = unquote(value).unwrap_or_default();
            if annotation_has_values(key) || looks_like_a_copy(&text) || values.are_in(&text) {
                self.write_placeholder(out, key, value);
            } else {
                out.raw(key, value);
            }
        })
    }

    fn write_placeholder(&self, out: &mut Writer, key: &str, value: &str) {
        if is_redacted(value) {
            return out.raw(key, value);
        }
        let digest = hmac::sign(&self.key, value.as_bytes());
        out.string(key, &format!("{REDACTED_PREFIX}{}", hex::encode(&digest.as_ref()[..DIGEST_BYTES])));
    }
}

/// Whether a value is a digest already, as in a recording. Such a value is not redacted again.
fn is_redacted(json: &str) -> bool {
    let text = json.trim_matches('"');
    text.len() == PLACEHOLDER_BYTES && contains_placeholder(text.as_bytes())
}

/// Whether any part of `text` is a redacted value.
pub fn contains_placeholder(text: &[u8]) -> bool {
    memchr::memmem::find_iter(text, REDACTED_PREFIX).any(|start| {
        let digest = text.get(start + REDACTED_PREFIX.len()..start + PLACEHOLDER_BYTES);
        digest.is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    })
}

/// Rebuilds a JSON map from what `write_field` writes for each key and JSON value.
fn rewrite(map: &str, write_field: impl Fn(&mut Writer, &str, &str)) -> Result<String, ObjectError> {
    if map == "null" {
        return Ok(map.to_owned());
    }
    let fields = Fields::read(&mut Skimmer::new(map))
        .map_err(|Malformed| ObjectError("a Secret's data and annotations must be maps".into()))?;
    let mut out = Writer::with_capacity(64);
    for (key, value) in fields.iter() {
        write_field(&mut out, key, value);
    }
    Ok(out.finish())
}
