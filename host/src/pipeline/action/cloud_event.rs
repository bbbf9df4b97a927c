//! Wraps an `http` action's body as a CloudEvent 1.0, in the structured mode.

use serde_json::{Value, json};

use crate::model::contract::Http;
use crate::model::event::Event;
use crate::model::failure::Failure;

const RESERVED_ATTRIBUTES: [&str; 3] = ["specversion", "data", "datacontenttype"];

/// Replaces the body with its envelope, if `cloudEvent` is set. `id` must be the same on every attempt.
pub fn wrap(request: &mut Http, event: &Event, id: &str) -> Result<(), Failure> {
    let attributes = match request.cloud_event.take() {
        None | Some(Value::Bool(false)) => return Ok(()),
        Some(Value::Bool(true)) => serde_json::Map::new(),
        Some(Value::Object(attributes)) => attributes,
        Some(_) => {
            return Err(Failure::invalid(
                "`cloudEvent` must be true, or a map of attributes such as `type` and `source`",
            ));
        }
    };
    let (content_type, data) = match (request.body.take(), request.text.take(), &event.object) {
        (Some(body), _, _) => ("application/json", body),
        (None, Some(text), _) => ("text/plain", text.into()),
        (None, None, object) => {
            let json = object.as_ref().map_or(event.data.json(), |object| object.json());
            (
                "application/json",
                serde_json::from_str(json).map_err(|_| Failure::invalid(crate::util::json::too_deep()))?,
            )
        }
    };
    let kind_prefix = event.object.as_ref().map(|object| format!("{}.", object.kind)).unwrap_or_default();
    let mut envelope = json!({
        "specversion": "1.0",
        "id": id,
        "source": format!("/kreflex/{}", event.rule),
        "type": format!("dev.kreflex.{kind_prefix}{}", event.type_).to_lowercase(),
        "subject": event.subject(),
        "time": event.time,
        "datacontenttype": content_type,
        "data": data,
    });
    for (name, value) in attributes.into_iter().filter(|(_, value)| !value.is_null()) {
        let has_valid_name = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
            && !RESERVED_ATTRIBUTES.contains(&name.as_str());
        let is_text = value.as_str().is_some_and(|text| !text.is_empty());
        let is_extension = envelope.get(&name).is_none() && (value.is_string() || value.is_boolean() || value.is_i64());
        if !has_valid_name || !(is_text || is_extension) {
            return Err(Failure::invalid(format!(
                "`{}` cannot be set as a CloudEvent attribute; names are lower-case letters and digits, and values are text",
                crate::util::text::clip(&name, 100)
            )));
        }
        envelope[name] = value;
    }
    request.body = Some(envelope);
    request.headers.retain(|name, _| !name.eq_ignore_ascii_case("content-type"));
    request.headers.insert("content-type".into(), "application/cloudevents+json".into());
    Ok(())
}
