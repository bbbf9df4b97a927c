//! Actions written in the rule itself.

use serde::Deserialize;
use serde_json::Value;

use crate::model::contract::{Action, Http};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::rule::cel::{Expression, Template};
use crate::util::text;

/// The fields of actions that hold text, or a map of it. A number or a boolean will do in them.
const TEXT_FIELDS: [&str; 8] = ["message", "reason", "text", "path", "key", "headers", "labels", "target"];

pub struct Literal {
    template: Template,
    written: Value,
}

impl Literal {
    pub fn compile(written: &Value, endpoints: &[&str]) -> Result<Self, String> {
        if written.as_object().is_none_or(|fields| fields.len() != 1) {
            return Err(
                "an action is a map with one field, such as `log: {message: hello}`; start each with `-`".into()
            );
        }
        let unrendered = match to_action(written.clone()) {
            Ok(action) => Some(action),
            // The parser quotes the value that it stumbled on, and an expression may give any type.
            Err(error) if error.to_string().contains("${") => None,
            Err(error) => return Err(text::explain_json_error(&error)),
        };
        if let Some(Action::Http(Http { endpoint, success_when, .. })) = &unrendered {
            if !endpoint.contains("${") && !endpoints.contains(&endpoint.as_str()) {
                return Err(format!(
                    "{} Endpoints are declared under `spec.endpoints`.",
                    full_stop(text::unknown("endpoint", endpoint, endpoints))
                ));
            }
            success_when
                .iter()
                .filter(|source| !source.contains("${"))
                .try_for_each(|source| Expression::on_response(source).map(drop))?;
        }
        Ok(Self { template: Template::compile(written)?, written: written.clone() })
    }

    pub fn records_event(&self) -> bool {
        self.written.get("kubeEvent").is_some()
    }

    /// Whether it is sure to write nothing outside the namespace of its event's object.
    pub fn stays_in_namespace(&self) -> bool {
        let stays = |place: &Value| {
            place.is_object() && place.get("namespace").is_none_or(|name| name == "${object.metadata.namespace}")
        };
        self.written.as_object().into_iter().flatten().all(|(action, fields)| match action.as_str() {
            "create" | "apply" => stays(&fields["object"]["metadata"]),
            "patch" | "delete" => stays(&fields["target"]),
            _ => true,
        })
    }

    pub fn render(&self, event: &Event) -> Result<Action, Failure> {
        to_action(self.template.render(event)?).map_err(|error| Failure::invalid(text::explain_json_error(&error)))
    }
}

fn full_stop(sentence: String) -> String {
    if sentence.ends_with('?') { sentence } else { sentence + "." }
}

fn to_action(mut value: Value) -> serde_json::Result<Action> {
    let bodies =
        value.as_object_mut().into_iter().flat_map(|action| action.values_mut()).filter_map(Value::as_object_mut);
    for (_, field) in bodies.flatten().filter(|(name, _)| TEXT_FIELDS.contains(&name.as_str())) {
        match field {
            Value::Object(map) => map.values_mut().for_each(spell_out),
            scalar => spell_out(scalar),
        }
    }
    Action::deserialize(value)
}

fn spell_out(value: &mut Value) {
    if value.is_number() || value.is_boolean() {
        *value = Value::String(value.to_string());
    }
}
