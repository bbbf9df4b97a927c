//! Redacts Secret values as objects are read, so that they reach no plugin, log or store.

use ring::hmac;

use super::ObjectError;
use super::fields::Fields;
use crate::util::json::{Malformed, Skimmer, Writer};

const REDACTED_PREFIX: &str = "redacted:";
const DIGEST_BYTES: usize = 12;

/// Replaces each value with a keyed digest: a rotation shows, but a guess cannot be checked. The
/// colon keeps the result from being valid base64, so a blind copy is refused by the API server.
#[derive(Clone)]
pub struct Redactor(hmac::Key);

impl Redactor {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    pub fn random_key() -> anyhow::Result<[u8; 32]> {
        ring::rand::generate(&ring::rand::SystemRandom::new())
            .map(|random| random.expose())
            .map_err(|_| anyhow::anyhow!("the system gave no random numbers"))
    }

    /// Returns the JSON of a Secret's `data` with every value redacted.
    pub(super) fn redact_values(&self, map: &str) -> Result<String, ObjectError> {
        rewrite(map, |out, key, value| {
            if is_redacted(value) {
                return out.raw(key, value);
            }
            let digest = hmac::sign(&self.0, value.as_bytes());
            out.string(key, &format!("{REDACTED_PREFIX}{}", hex::encode(&digest.as_ref()[..DIGEST_BYTES])));
        })
    }
}

/// Whether a value is a digest already, as in a recording. Such a value is not redacted again.
fn is_redacted(json: &str) -> bool {
    let digest = json.trim_matches('"').strip_prefix(REDACTED_PREFIX);
    digest.is_some_and(|hex| hex.len() == DIGEST_BYTES * 2 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// Removes the annotation in which `kubectl apply` leaves a copy of the whole Secret.
pub(super) fn without_last_applied(annotations: &str) -> Result<String, ObjectError> {
    rewrite(annotations, |out, key, value| {
        if key != "kubectl.kubernetes.io/last-applied-configuration" {
            out.raw(key, value);
        }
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
