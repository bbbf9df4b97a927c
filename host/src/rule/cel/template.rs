//! JSON with `${…}` in its strings.
//!
//! The shape is fixed at load and results are never scanned again, so an object's content cannot
//! add a field or start an expression.

use serde_json::Value;

use super::Expression;
use crate::model::event::Event;
use crate::model::failure::Failure;

#[derive(Debug)]
pub enum Template {
    Fixed(Value),
    /// A string that is one expression, and so takes the type of its result.
    Whole(Box<Expression>),
    Text(Vec<Piece>),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
}

#[derive(Debug)]
pub enum Piece {
    Fixed(String),
    Computed(Box<Expression>),
}

impl Template {
    pub fn compile(value: &Value) -> Result<Self, String> {
        Ok(match value {
            Value::String(text) => {
                let mut pieces = split(text)?;
                match (pieces.pop(), pieces.is_empty()) {
                    (Some(Piece::Computed(expression)), true) => Self::Whole(expression),
                    (last, _) => Self::Text(pieces.into_iter().chain(last).collect()),
                }
            }
            Value::Array(items) => Self::List(items.iter().map(Self::compile).collect::<Result<_, _>>()?),
            Value::Object(fields) => Self::Map(
                fields
                    .iter()
                    .map(|(key, value)| Ok((fixed_key(key)?, Self::compile(value)?)))
                    .collect::<Result<_, String>>()?,
            ),
            other => Self::Fixed(other.clone()),
        })
    }

    pub fn render(&self, event: &Event) -> Result<Value, Failure> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Whole(expression) => expression.value_for(event),
            Self::Text(pieces) => pieces
                .iter()
                .map(|piece| match piece {
                    Piece::Fixed(text) => Ok(text.clone()),
                    Piece::Computed(expression) => expression.text_for(event),
                })
                .collect::<Result<String, _>>()
                .map(Value::String),
            Self::List(items) => items.iter().map(|item| item.render(event)).collect(),
            Self::Map(fields) => fields.iter().map(|(key, value)| Ok((key, value.render(event)?))).collect(),
        }
    }
}

fn fixed_key(key: &str) -> Result<String, String> {
    if key.replace("$${", "").contains("${") {
        return Err(format!(
            "the key `{key}` cannot hold `${{…}}`; make the whole map one expression, such as \
             \"${{ {{object.metadata.name: 'value'}} }}\""
        ));
    }
    Ok(key.replace("$${", "${"))
}

fn split(text: &str) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if before.ends_with('$') {
            pieces.push(Piece::Fixed(format!("{before}{{")));
            rest = after;
            continue;
        }
        let end = closing_brace(after).ok_or_else(|| {
            format!(
                "a `${{` is never closed in `{}`; write `$${{` for a literal one",
                crate::util::text::clip(text, 100)
            )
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

fn closing_brace(source: &str) -> Option<usize> {
    let mut depth = 0;
    let end = code_characters(source).find(|(_, c)| {
        depth += i32::from(*c == '{') - i32::from(*c == '}');
        depth < 0
    });
    end.map(|(at, _)| at)
}

/// The characters of CEL source that stand outside its string literals and comments.
pub(super) fn code_characters(source: &str) -> impl Iterator<Item = (usize, char)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = &source[at..];
            let c = rest.chars().next()?;
            if rest.starts_with("//") {
                at += rest.find('\n')?;
            } else if let Some(quote) = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|q| rest.starts_with(q)) {
                let raw = source[..at].ends_with(['r', 'R']);
                at += quote.len();
                while !source[at..].starts_with(quote) {
                    let mut characters = source[at..].chars();
                    let next = characters.next()?;
                    at += next.len_utf8();
                    if next == '\\' && !raw {
                        at += characters.next()?.len_utf8();
                    }
                }
                at += quote.len();
            } else {
                at += c.len_utf8();
                return Some((at - c.len_utf8(), c));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rule::cel::tests::event;

    fn render(value: Value) -> Value {
        Template::compile(&value).unwrap().render(&event()).unwrap()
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
    fn content_is_never_evaluated() {
        assert_eq!(render(json!("<${object.metadata.labels['x.y/z']}>")), json!("<${event.id}\"}>"));
    }

    #[test]
    fn mistakes_are_found_at_load() {
        assert!(Template::compile(&json!("${object")).unwrap_err().contains("never closed"));
        assert!(Template::compile(&json!({"${event.id}": 1})).unwrap_err().contains("cannot hold"));
    }
}
