//! Keeps Secret values out of everything downstream.

use ring::hmac;

use super::ObjectError;
use super::fields::Fields;
use crate::util::json::{Malformed, Skimmer, Writer};

const MARK: &str = "redacted:";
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

    pub(super) fn values(&self, map: &str) -> Result<String, ObjectError> {
        rewrite(map, |out, key, value| {
            if is_redacted(value) {
                return out.raw(key, value);
            }
            let digest = hmac::sign(&self.0, value.as_bytes());
            out.string(key, &format!("{MARK}{}", hex::encode(&digest.as_ref()[..DIGEST_BYTES])));
        })
    }
}

/// Recordings are redacted already, and keep the digests that they have.
fn is_redacted(json: &str) -> bool {
    let digest = json.trim_matches('"').strip_prefix(MARK);
    digest.is_some_and(|hex| hex.len() == DIGEST_BYTES * 2 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// `kubectl apply` leaves a copy of the whole Secret in this annotation.
pub(super) fn without_last_applied(annotations: &str) -> Result<String, ObjectError> {
    rewrite(annotations, |out, key, value| {
        if key != "kubectl.kubernetes.io/last-applied-configuration" {
            out.raw(key, value);
        }
    })
}

fn rewrite(map: &str, each: impl Fn(&mut Writer, &str, &str)) -> Result<String, ObjectError> {
    if map == "null" {
        return Ok(map.to_owned());
    }
    let fields = Fields::read(&mut Skimmer::new(map))
        .map_err(|Malformed| ObjectError("a Secret's data and annotations must be maps".into()))?;
    let mut out = Writer::with_capacity(64);
    for (key, value) in fields.iter() {
        each(&mut out, key, value);
    }
    Ok(out.finish())
}
