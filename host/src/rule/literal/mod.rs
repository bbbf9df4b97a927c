//! Literal actions: those written in the rule itself, whose strings may contain `${…}` expressions.

mod access;
mod shape;

use serde::Deserialize;
use serde_json::Value;

pub use self::access::Access;
use super::RuleError;
use super::cel::{Expression, Meter, Template};
use crate::model::contract::Action;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::util::text;

/// The action fields that contain text, or a map of text. A number or a boolean is accepted in them.
const TEXT_FIELDS: [&str; 8] = ["message", "reason", "text", "path", "key", "headers", "labels", "target"];

pub struct Literal {
    template: Template,
    written: Value,
}

impl Literal {
    /// Compiles an action, and checks every part that does not depend on an expression's value.
    pub fn compile(written: &Value, access: Access) -> Result<Self, RuleError> {
        if written.as_object().is_none_or(|fields| fields.len() != 1) {
            return Err(RuleError::invalid("an action is a map with one field, such as `log: {message: hello}`")
                .with_hint("start each with `-`"));
        }
        let template = Template::compile(&with_scalars_as_text(written.clone()))?;
        shape::check(&template)?;
        access.check(&template)?;
        if let Some(source) = template.field("http").and_then(|http| http.field("successWhen")?.fixed_text()) {
            Expression::on_response(source, &mut Expression::meter_for_load())?;
        }
        Ok(Self { template, written: written.clone() })
    }

    pub fn written(&self) -> &Value {
        &self.written
    }

    pub fn reads_objects(&self) -> bool {
        self.template.reads_objects()
    }

    /// Whether the action creates a Kubernetes Event.
    pub fn records_event(&self) -> bool {
        self.written.get("kubeEvent").is_some()
    }

    /// Whether the action's text proves that it writes only in the namespace of the event's object.
    pub fn stays_in_namespace(&self) -> bool {
        let is_local = |target: &Value| {
            target.is_object() && target.get("namespace").is_none_or(|name| name == "${object.metadata.namespace}")
        };
        self.written.as_object().into_iter().flatten().all(|(action, fields)| match action.as_str() {
            "create" | "apply" => is_local(&fields["object"]["metadata"]),
            "patch" | "delete" => is_local(&fields["target"]),
            "evict" => fields["targets"].as_array().is_some_and(|targets| targets.iter().all(is_local)),
            "own" | "kubeEvent" | "http" | "setState" | "metric" | "log" => true,
            _ => false,
        })
    }

    pub fn render(&self, event: &Event, meter: &mut Meter) -> Result<Action, Failure> {
        let rendered = with_scalars_as_text(self.template.render(event, meter)?.unwrap_or_default());
        Action::deserialize(rendered).map_err(|error| Failure::invalid(text::explain_json_error(&error)))
    }
}

/// Turns the numbers and booleans in an action's [`TEXT_FIELDS`] into strings.
fn with_scalars_as_text(mut action: Value) -> Value {
    let body = action.as_object_mut().and_then(|action| action.values_mut().next()).and_then(Value::as_object_mut);
    for (name, field) in body.into_iter().flatten() {
        if !TEXT_FIELDS.contains(&name.as_str()) {
            continue;
        }
        match field {
            Value::Object(map) => {
                for value in map.values_mut() {
                    scalar_to_text(value);
                }
            }
            value => scalar_to_text(value),
        }
    }
    action
}

fn scalar_to_text(value: &mut Value) {
    if value.is_number() || value.is_boolean() {
        *value = Value::String(value.to_string());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rule::ErrorCode::{self, InvalidValue, MissingField, UnknownName};
    use crate::rule::cel::tests::event;

    fn compile(action: &Value) -> Result<Literal, RuleError> {
        let allow: Vec<_> = serde_json::from_value(json!([{"kind": "Pod", "verbs": ["apply", "delete"]}])).unwrap();
        let endpoints = serde_json::from_value(json!({"chat": {"url": "https://chat.test"}})).unwrap();
        Literal::compile(action, Access { allow: &allow, endpoints: &endpoints })
    }

    #[test]
    fn an_expression_hides_no_error_in_another_field() {
        // Fields are visited in the order of their names, so each error is tried before and after an expression.
        for (action, code, message) in [
            (json!({"apply": {"force": "${true}", "objet": {}}}), UnknownName, "unknown field `objet`"),
            (json!({"apply": {"dry": 1, "force": "${true}", "object": {}}}), UnknownName, "unknown field `dry`"),
            (json!({"apply": {"force": "${true}"}}), MissingField, "missing field `object`"),
            (json!({"metric": {"kind": "${'gauge'}", "name": "m", "value": "x"}}), InvalidValue, "expected f64"),
            (json!({"metric": {"kind": "gage", "name": "m", "value": "${1}"}}), UnknownName, "unknown name `gage`"),
            (json!({"patch": {"patch": {}, "target": "${object}", "type": 1}}), InvalidValue, "integer `1`"),
            (json!({"delete": {"propagation": "${'Orphan'}", "target": {}}}), MissingField, "`apiVersion`"),
            (json!({"http": {"endpoint": "chta", "headers": "${{}}"}}), UnknownName, "unknown endpoint `chta`"),
            (
                json!({"http": {"endpoint": "chat", "headers": "${{}}", "successWhen": "response.status =="}}),
                ErrorCode::Expression,
                "in the CEL `response.status ==`",
            ),
            (
                json!({"http": {"endpoint": "${'chat'}", "successWhen": "respons.body == '$${a}'"}}),
                UnknownName,
                "unknown variable `respons`",
            ),
        ] {
            let error = compile(&action).err().unwrap_or_else(|| panic!("{action} loaded"));
            assert_eq!(error.code, code, "{action}: {error}");
            assert!(error.message.contains(message), "{action}: {error}");
        }
    }

    #[test]
    fn an_expression_may_return_any_type() {
        for action in [
            json!({"apply": {"force": "${true}", "object": "${object}"}}),
            json!({"own": {"objects": "${[object]}", "mode": "${'once'}", "set": "${null}"}}),
            json!({"metric": {"name": "m", "kind": "gau${'ge'}", "value": "${1}", "labels": "${{'a': 1}}"}}),
            json!({"delete": {"target": "${{'apiVersion': 'v1', 'kind': 'Pod', 'name': 'a'}}"}}),
            json!({"delete": "${{'target': {'apiVersion': 'v1', 'kind': 'Pod', 'name': 'a'}}}"}),
            json!({"http": "${{'endpoint': 'chat'}}"}),
            json!({"http": {"endpoint": "ch${'at'}", "path": null, "successWhen": "response.status == ${200}"}}),
            json!({"log": {"level": "${'warn'}", "message": 42}}),
        ] {
            let literal = compile(&action).unwrap_or_else(|error| panic!("{action}: {error}"));
            assert_eq!(
                literal.render(&event(), &mut Expression::meter_for_load()).err().map(|failure| failure.message),
                None,
                "{action}"
            );
        }
    }

    #[test]
    fn text_around_an_expression_and_an_escaped_one_are_strings() {
        for force in ["is ${true}", "$${true}"] {
            let error = compile(&json!({"apply": {"force": force, "object": {}}})).err().unwrap();
            assert!(error.message.ends_with("expected a boolean"), "{error}");
        }
    }
}
