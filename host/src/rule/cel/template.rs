//! JSON with `${…}` in its strings.
//!
//! The shape is fixed at load and results are never scanned again, so an object's content cannot
//! add a field or start an expression.

use serde_json::Value;

use super::syntax::closing_brace;
use super::{Expression, Meter, compile_error};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::rule::RuleError;
use crate::util::text::clip;

#[derive(Debug)]
pub enum Template {
    /// A scalar with no expression in it.
    Fixed(Value),
    /// A string that is one expression, and so takes the type of its result.
    Whole(Box<Expression>),
    /// A string with an expression and something else in it. It always renders to a string.
    Text(Vec<Piece>),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
}

#[derive(Debug)]
pub enum Piece {
    Fixed(String),
    Computed(Box<Expression>),
}

impl Piece {
    fn fixed_text(&self) -> Option<&str> {
        if let Self::Fixed(text) = self { Some(text) } else { None }
    }
}

impl Template {
    pub fn compile(value: &Value) -> Result<Self, RuleError> {
        Ok(match value {
            Value::String(text) => Self::compile_string(text)?,
            Value::Array(items) => Self::List(items.iter().map(Self::compile).collect::<Result<_, _>>()?),
            Value::Object(fields) => Self::Map(
                fields
                    .iter()
                    .map(|(key, value)| Ok((fixed_key(key)?, Self::compile(value)?)))
                    .collect::<Result<_, RuleError>>()?,
            ),
            other => Self::Fixed(other.clone()),
        })
    }

    fn compile_string(text: &str) -> Result<Self, RuleError> {
        let pieces = split(text)?;
        if let Some(fixed) = pieces.iter().map(Piece::fixed_text).collect::<Option<String>>() {
            return Ok(Self::Fixed(Value::String(fixed)));
        }
        Ok(match <[Piece; 1]>::try_from(pieces) {
            Ok([Piece::Computed(expression)]) => Self::Whole(expression),
            Ok(pieces) => Self::Text(pieces.into()),
            Err(pieces) => Self::Text(pieces),
        })
    }

    /// Returns a field of a map that is written out, and not computed.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(fields) = self else { return None };
        fields.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Returns the string that the template always renders to, if there is one.
    pub fn fixed_text(&self) -> Option<&str> {
        if let Self::Fixed(value) = self { value.as_str() } else { None }
    }

    pub fn reads_objects(&self) -> bool {
        match self {
            Self::Fixed(_) => false,
            Self::Whole(expression) => expression.reads_objects(),
            Self::Text(pieces) => {
                pieces.iter().any(|piece| matches!(piece, Piece::Computed(part) if part.reads_objects()))
            }
            Self::List(items) => items.iter().any(Self::reads_objects),
            Self::Map(fields) => fields.iter().any(|(_, value)| value.reads_objects()),
        }
    }

    /// Returns `None` for an empty optional, which is left out of a list or a map.
    pub fn render(&self, event: &Event, meter: &mut Meter) -> Result<Option<Value>, Failure> {
        Ok(Some(match self {
            Self::Fixed(value) => value.clone(),
            Self::Whole(expression) => return expression.value_for(event, meter),
            Self::Text(pieces) => {
                let mut text = String::new();
                for piece in pieces {
                    match piece {
                        Piece::Fixed(fixed) => text += fixed,
                        Piece::Computed(expression) => text += &expression.text_for(event, meter)?,
                    }
                }
                text.into()
            }
            Self::List(items) => {
                items.iter().filter_map(|item| item.render(event, meter).transpose()).collect::<Result<_, _>>()?
            }
            Self::Map(fields) => {
                let mut map = serde_json::Map::new();
                for (key, value) in fields {
                    map.extend(value.render(event, meter)?.map(|value| (key.clone(), value)));
                }
                map.into()
            }
        }))
    }
}

fn fixed_key(key: &str) -> Result<String, RuleError> {
    if key.replace("$${", "").contains("${") {
        return Err(compile_error(format!("the key `{key}` cannot hold `${{…}}`"))
            .with_hint("make the whole map one expression, such as \"${ {object.metadata.name: 'value'} }\"")
            .at_word(key));
    }
    Ok(key.replace("$${", "${"))
}

/// Splits `text` into fixed text and expressions. `$${` is an escaped `${`.
fn split(text: &str) -> Result<Vec<Piece>, RuleError> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if before.ends_with('$') {
            pieces.push(Piece::Fixed(format!("{before}{{")));
            rest = after;
            continue;
        }
        let end = closing_brace(after).ok_or_else(|| {
            compile_error(format!("a `${{` is never closed in `{}`", clip(text, 100)))
                .with_hint("write `$${` for a literal one")
                .at_word("${")
        })?;
        if !before.is_empty() {
            pieces.push(Piece::Fixed(before.to_owned()));
        }
        pieces.push(Piece::Computed(Box::new(Expression::on_event(&after[..end])?)));
        rest = &after[end + 1..];
    }
    if !rest.is_empty() {
        pieces.push(Piece::Fixed(rest.to_owned()));
    }
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rule::cel::tests::event;

    fn render(value: Value) -> Value {
        Template::compile(&value).unwrap().render(&event(), &mut Expression::meter_for_load()).unwrap().unwrap()
    }

    #[test]
    fn a_whole_expression_keeps_its_type() {
        assert_eq!(
            render(json!(["${object.spec.n}", "n=${object.spec.n}", "${object.spec.ports[0]}", "", 1])),
            json!([9007199254740993_i64, "n=9007199254740993", {"port": 80}, "", 1])
        );
    }

    #[test]
    fn braces_quotes_and_escapes_are_told_apart() {
        assert_eq!(render(json!("${ {'a': '}'}.a }${\"\\\"}\"}é")), json!("}\"}é"));
        assert_eq!(render(json!({"$${k}": "$${event.id} $5"})), json!({"${k}": "${event.id} $5"}));
    }

    #[test]
    fn an_optional_gives_its_value_and_an_empty_one_is_left_out() {
        let [team, none] = ["${object.metadata.?labels.team}", "${object.metadata.?labels.none}"];
        assert_eq!(render(json!({"a": team, "b": none, "c": [team, none]})), json!({"a": "a", "c": ["a"]}));
        assert_eq!(render(json!("${ {'a': optional.of(1), 'b': optional.none()} }")), json!({"a": 1}));
        assert_eq!(render(json!(format!("team {team}"))), json!("team a"));
        let in_text = Template::compile(&json!(format!("team {none}"))).unwrap();
        assert!(in_text.render(&event(), &mut Expression::meter_for_load()).unwrap_err().message.contains("orValue"));
    }

    #[test]
    fn content_is_never_evaluated() {
        assert_eq!(render(json!("<${object.metadata.labels['x.y/z']}>")), json!("<${event.id}\"}>"));
    }

    #[test]
    fn errors_are_found_at_load() {
        assert!(Template::compile(&json!("${object")).unwrap_err().message.contains("never closed"));
        assert!(Template::compile(&json!({"${event.id}": 1})).unwrap_err().message.contains("cannot hold"));
    }
}
