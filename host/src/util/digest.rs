//! Hashes that are saved or shown, and so must never change.

use ring::digest::{Context, Digest, SHA256};

/// Returns the SHA-256 of `bytes` in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&SHA256, bytes))
}

/// Returns 32 hex digits that identify a sequence of strings.
pub fn id(parts: &[&str]) -> String {
    hex::encode(&hash_parts(parts).as_ref()[..16])
}

/// Returns [`id`] as a number, for in-memory indexes.
pub fn number(parts: &[&str]) -> u128 {
    hash_parts(parts).as_ref()[..16].iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte))
}

/// Returns 16 random hex digits. They are not suitable for secrets.
pub fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Hashes each part after its length, so that `["ab", "c"]` and `["a", "bc"]` differ.
fn hash_parts(parts: &[&str]) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    context.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boundaries_between_parts_change_the_id() {
        assert_ne!(id(&["ab", "c"]), id(&["a", "bc"]));
        assert_eq!(format!("{:032x}", number(&["x"])), id(&["x"]));
    }
}
