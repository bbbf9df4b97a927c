//! What Slack sends besides events, and the credential that it puts in its bodies.

use crate::model::object::FieldPath;
use crate::util::json::{Skimmer, Writer, normalise};

/// Returns the response, if the body only tests the URL.
pub fn handshake(body: &str) -> Option<String> {
    let text = |field| serde_json::from_str::<String>(FieldPath::from([field]).find(body)?).ok();
    if text("type").as_deref() == Some("url_verification") {
        return text("challenge");
    }
    text("ssl_check").map(|_| String::new())
}

/// Removes the verification token. An interaction comes as JSON in the form field `payload`, which is parsed.
pub fn clean(body: &str) -> Option<String> {
    let (mut out, mut skimmer) = (Writer::with_capacity(body.len()), Skimmer::new(body));
    skimmer.enter(b'{').ok()?;
    while let Some(name) = skimmer.key().ok()? {
        let value = skimmer.value().ok()?;
        let payload = || clean(&normalise(&serde_json::from_str::<String>(value).ok()?).ok()?);
        match &*name {
            "token" => {}
            "payload" => out.raw(&name, payload().as_deref().unwrap_or(value)),
            _ => out.raw(&name, value),
        }
    }
    Some(out.finish())
}
