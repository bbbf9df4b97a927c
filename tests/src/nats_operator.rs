//! NATS operator, account and user JWTs, generated for each test so that no credential is committed.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::objects::Json;

/// An operator with one account that may use JetStream.
pub struct Operator {
    key: KeyPair,
    account: KeyPair,
}

impl Default for Operator {
    fn default() -> Self {
        Self { key: KeyPair::new_operator(), account: KeyPair::new_account() }
    }
}

impl Operator {
    /// The server configuration that trusts this operator, for [`Nats::with`](crate::Nats::with).
    pub fn config(&self) -> Value {
        let system = KeyPair::new_account();
        let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1});
        let storage = json!({"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1});
        let account = |key, limits: Value| issue_jwt(&self.key, key, json!({"type": "account", "limits": limits}));
        json!({
            "operator": issue_jwt(&self.key, &self.key, json!({"type": "operator"})),
            "system_account": system.public_key(),
            "resolver": "MEMORY",
            "resolver_preload": {
                system.public_key(): account(&system, limits.clone()),
                self.account.public_key(): account(&self.account, limits.with(storage)),
            },
        })
    }

    /// The `.creds` file of a new user of the account.
    pub fn credentials(&self) -> String {
        let user = KeyPair::new_user();
        let jwt = issue_jwt(&self.account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
        let block = |title: &str, text: &str| format!("-----BEGIN {title}-----\n{text}\n------END {title}------\n");
        format!("{}\n{}", block("NATS USER JWT", &jwt), block("USER NKEY SEED", &user.seed().unwrap()))
    }
}

/// Signs a JWT about `subject`, with these claims under `nats`.
fn issue_jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let nats = nats.with(json!({"version": 2}));
    let claims = json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let text = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64.encode(issuer.sign(text.as_bytes()).unwrap()))
}
