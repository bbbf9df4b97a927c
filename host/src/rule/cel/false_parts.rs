//! Finds the parts of a condition that make it false, and the values that they read, for `kreflex explain`.
//!
//! This cuts the source text, so that each part is shown as its author wrote it.

use serde_json::Value as Json;

use super::syntax::code_characters;
use super::{EVENT_VARIABLES, Expression, Meter};
use crate::model::event::Event;

#[derive(Debug)]
pub struct FalsePart {
    pub source: String,
    /// Each path that it reads, with its value unless that is absent.
    pub values: Vec<(String, Option<Json>)>,
}

impl Expression {
    /// Returns nothing unless the condition is false.
    pub fn false_parts(&self, event: &Event, meter: &mut Meter) -> Vec<FalsePart> {
        let mut parts = Vec::new();
        collect(&self.source, event, meter, &mut parts);
        parts
    }
}

fn collect(source: &str, event: &Event, meter: &mut Meter, found: &mut Vec<FalsePart>) {
    // A part that fails is guarded by another that is false.
    let verdict = Expression::compile(source, EVENT_VARIABLES, meter).map(|part| part.is_true_for(event, meter));
    if !matches!(verdict, Ok(Ok(false))) {
        return;
    }
    let (source, before) = (source.trim(), found.len());
    for operand in operands(source) {
        collect(operand, event, meter, found);
    }
    if found.len() == before {
        found.push(FalsePart { source: source.to_owned(), values: values(source, event, meter) });
    }
}

/// Returns the characters that are in no brackets, and the outermost brackets themselves.
fn top_level(source: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0usize;
    code_characters(source).filter(move |(_, c)| {
        let outside = depth == 0;
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        outside || depth == 0
    })
}

/// Returns the operands of the outermost `||` or `&&`, or what is in parentheses around all of `source`.
fn operands(source: &str) -> Vec<&str> {
    let characters: Vec<_> = top_level(source).filter(|(_, c)| !c.is_whitespace()).collect();
    if let [(open, '('), (close, ')')] = characters[..] {
        return vec![&source[open + 1..close]];
    }
    // `a ? b : c` binds less tightly than either.
    if characters.iter().any(|(_, c)| *c == ':') {
        return Vec::new();
    }
    for operator in ["||", "&&"] {
        let cuts = characters.iter().map(|(at, _)| *at).filter(|at| source[*at..].starts_with(operator));
        let starts = [0].into_iter().chain(cuts.clone().map(|at| at + operator.len()));
        let operands: Vec<_> = starts.zip(cuts.chain([source.len()])).map(|(start, end)| &source[start..end]).collect();
        if operands.len() > 1 {
            return operands;
        }
    }
    Vec::new()
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn values(source: &str, event: &Event, meter: &mut Meter) -> Vec<(String, Option<Json>)> {
    let mut values: Vec<(String, _)> = Vec::new();
    for (start, _) in code_characters(source) {
        let rest = &source[start..];
        let name = rest.split(|c| !is_in_name(c)).next().unwrap_or_default();
        if !EVENT_VARIABLES.contains(&name) || source[..start].ends_with(|c| is_in_name(c) || c == '.' || c == '?') {
            continue;
        }
        // An index may be a variable of a comprehension, and then only the path before it can be evaluated.
        let ends: Vec<_> =
            std::iter::successors(Some(name.len()), |end| Some(end + step_length(&rest[*end..])?)).collect();
        let compile = |end: &usize| Expression::compile(&rest[..*end], EVENT_VARIABLES, meter).ok();
        if let Some(path) = ends.iter().rev().find_map(compile)
            && values.iter().all(|(seen, _)| *seen != path.source)
        {
            let value = path.value_for(event, meter).ok().flatten();
            values.push((path.source, value));
        }
    }
    values
}

/// Returns the length of the `.field`, `.?field` or `[index]` with which `rest` starts.
fn step_length(rest: &str) -> Option<usize> {
    if rest.starts_with('[') {
        return top_level(rest).nth(1).map(|(close, _)| close + 1);
    }
    let field = rest.strip_prefix(".?").or_else(|| rest.strip_prefix('.'))?;
    let after = field.trim_start_matches(is_in_name);
    (after.len() < field.len() && !after.starts_with('(')).then_some(rest.len() - after.len())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::model::object::Object;

    fn explain(source: &str) -> Vec<String> {
        let metadata = json!({"name": "a", "labels": {"a/b": "x && y"}});
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "n": 1, "list": ["a/b"]});
        let event = Event { object: Some(Arc::new(Object::parse(&object.to_string()).unwrap())), ..Event::default() };
        let parts = Expression::on_event(source).unwrap().false_parts(&event, &mut Expression::meter_for_load());
        parts.iter().map(|part| format!("{} {}", part.source, json!(part.values))).collect()
    }

    #[test]
    fn only_the_false_parts_are_named() {
        assert_eq!(explain("object.n == 1 || object.n == 2"), [""; 0]);
        assert_eq!(
            explain("object.n == 1 && (object.n > 3 || // a || b\n has(object.spec) && object.spec.a)"),
            [r#"object.n > 3 [["object.n",1]]"#, "// a || b\n has(object.spec) [[\"object.spec\",null]]"]
        );
        assert_eq!(
            explain(r#"true && object.metadata.?labels[?"a/b"].orValue("") == "object.n && (""#),
            [
                r#"object.metadata.?labels[?"a/b"].orValue("") == "object.n && (" [["object.metadata.?labels[?\"a/b\"]","x && y"]]"#
            ]
        );
    }

    #[test]
    fn what_is_no_conjunction_stays_whole() {
        for source in ["true ? false && false : true", "!(true && true)", "(true) == (false || false)"] {
            assert_eq!(explain(source), [format!("{source} []")]);
        }
        let comprehension = "object.list.exists(k, true && object.metadata.labels[k] == '')";
        let values = r#"[["object.list",["a/b"]],["object.metadata.labels",{"a/b":"x && y"}]]"#;
        assert_eq!(explain(comprehension), [format!("{comprehension} {values}")]);
    }
}
