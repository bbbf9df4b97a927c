//! Checks a call's token or signature. Every comparison takes constant time.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use super::header;
use crate::rule::{Proof, Scheme};
use crate::util::clock::Millis;

/// How far a signed timestamp may be from the host's clock. All three senders advise five minutes.
const TOLERANCE_SECONDS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Refusal {
    #[error("the token or signature is wrong")]
    Wrong,
    #[error("the signed timestamp is over five minutes from the host's clock")]
    Stale,
}

pub fn verify(proof: &Proof, key: &[u8], headers: &HeaderMap, body: &[u8], now: Millis) -> Result<(), Refusal> {
    let header = |name| header(headers, name);
    let is_right = match proof {
        Proof::Bearer => header("authorization")
            .split_once(' ')
            .is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && is_token(token.trim(), key)),
        Proof::Token { header: name } => is_token(header(name), key),
        Proof::Hmac { header: name } => {
            let given = header(name);
            is_signed(key, "", body, hex::decode(given.strip_prefix("sha256=").unwrap_or(given)).ok())
        }
        Proof::Signature(scheme) => {
            let Signed { timestamp, before_body, signatures } = Signed::read(*scheme, headers);
            let seconds: u64 = timestamp.parse().map_err(|_| Refusal::Wrong)?;
            let is_right = is_signed(key, &before_body, body, signatures);
            if is_right && seconds.abs_diff(now / 1000) > TOLERANCE_SECONDS {
                return Err(Refusal::Stale);
            }
            is_right
        }
    };
    if is_right { Ok(()) } else { Err(Refusal::Wrong) }
}

/// Digests are compared, so that the time does not show the token's length.
fn is_token(given: &str, token: &[u8]) -> bool {
    let digest = |bytes| digest::digest(&digest::SHA256, bytes);
    digest(given.as_bytes()).as_ref().ct_eq(digest(token).as_ref()).into()
}

/// While a secret is being rotated, a sender signs with the old one and the new.
fn is_signed(key: &[u8], before_body: &str, body: &[u8], signatures: impl IntoIterator<Item = Vec<u8>>) -> bool {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    context.update(before_body.as_bytes());
    context.update(body);
    let expected = context.sign();
    signatures.into_iter().any(|given| given.ct_eq(expected.as_ref()).into())
}

/// What a sender's headers say.
struct Signed<'a> {
    timestamp: &'a str,
    /// The signed text is this and the body.
    before_body: String,
    signatures: Vec<Vec<u8>>,
}

impl<'a> Signed<'a> {
    fn read(scheme: Scheme, headers: &'a HeaderMap) -> Self {
        let header = |name| header(headers, name);
        match scheme {
            Scheme::Slack => {
                let timestamp = header("x-slack-request-timestamp");
                let signature = header("x-slack-signature").strip_prefix("v0=").and_then(|text| hex::decode(text).ok());
                Self { timestamp, before_body: format!("v0:{timestamp}:"), signatures: Vec::from_iter(signature) }
            }
            Scheme::Stripe => {
                let values_of =
                    |name| header("stripe-signature").split(',').filter_map(move |item| item.trim().strip_prefix(name));
                let timestamp = values_of("t=").next().unwrap_or_default();
                let signatures = values_of("v1=").filter_map(|text| hex::decode(text).ok()).collect();
                Self { timestamp, before_body: format!("{timestamp}."), signatures }
            }
            Scheme::Standard => {
                let timestamp = header("webhook-timestamp");
                let listed = header("webhook-signature").split(' ').filter_map(|item| item.strip_prefix("v1,"));
                let signatures = listed.filter_map(|text| BASE64_STANDARD.decode(text).ok()).collect();
                Self { timestamp, before_body: format!("{}.{timestamp}.", header("webhook-id")), signatures }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example that the Standard Webhooks libraries test with.
    #[test]
    fn a_signature_counts_among_others_and_within_the_window() {
        let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let check = |signatures: &str, seconds: u64| {
            let headers = [
                ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
                ("webhook-timestamp", "1614265330"),
                ("webhook-signature", signatures),
            ];
            let headers = headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            verify(
                &Proof::Signature(Scheme::Standard),
                &key,
                &headers.collect(),
                br#"{"test": 2432232314}"#,
                seconds * 1000,
            )
        };
        let right = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
        assert_eq!(check(&format!("v1,AAAA v1a,x {right}"), 1_614_265_630), Ok(()));
        assert_eq!([1_614_265_631, 1_614_265_029].map(|now| check(right, now)), [Err(Refusal::Stale); 2]);
        for wrong in ["", "v1,", &right.replace("v1", "v2"), &right.replace('g', "h")] {
            assert_eq!(check(wrong, 1_614_265_330), Err(Refusal::Wrong), "{wrong}");
        }
    }
}
