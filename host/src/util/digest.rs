//! Hashes that are saved or shown, and so must never change.

use ring::digest::{Context, Digest, SHA256};

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&SHA256, bytes))
}

/// 32 hex digits that stand for a sequence of strings.
pub fn id(parts: &[&str]) -> String {
    hex::encode(&of_parts(parts).as_ref()[..16])
}

/// The same as a number, for indexes held in memory.
pub fn number(parts: &[&str]) -> u128 {
    of_parts(parts).as_ref()[..16].iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte))
}

/// 16 random hex digits.
pub fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn of_parts(parts: &[&str]) -> Digest {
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
    fn parts_do_not_run_together() {
        assert_ne!(id(&["ab", "c"]), id(&["a", "bc"]));
        assert_eq!(format!("{:032x}", number(&["x"])), id(&["x"]));
    }
}
