//! CEL expressions, and the JSON templates that contain them.

mod reads;
mod syntax;
mod template;
mod values;

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Program, extensions};
use serde_json::Value;

use self::reads::Reads;
pub use self::template::Template;
use crate::model::event::{Event, json_or_null};
use crate::model::failure::Failure;
use crate::rule::{ErrorCode, RuleError};
use crate::util::text;

const MAX_SOURCE_BYTES: usize = 16 * 1024;
const EVENT_VARIABLES: &[&str] = &["event", "object", "oldObject"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        // Adding an extension fails only if it is added twice.
        let _ = env.add_extension(extension);
    }
    Arc::new(env)
});

/// A compiled expression. Running it builds values only for the fields that it reads.
#[derive(Debug)]
pub struct Expression {
    source: String,
    program: Program,
    reads: Vec<(&'static str, Reads)>,
}

impl Expression {
    /// Compiles an expression on `event`, `object` and `oldObject`.
    pub fn on_event(source: &str) -> Result<Self, RuleError> {
        Self::compile(source, EVENT_VARIABLES)
    }

    /// Compiles an expression on `response`.
    pub fn on_response(source: &str) -> Result<Self, RuleError> {
        Self::compile(source, &["response"])
    }

    fn compile(source: &str, variables: &[&'static str]) -> Result<Self, RuleError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(compile_error(format!("a CEL expression may be {MAX_SOURCE_BYTES} bytes long at most")));
        }
        // An error is reported at the line of the filter or action, and quotes the expression.
        let in_source =
            |error: RuleError| RuleError { word: None, ..error.context(format!("in the CEL `{}`", shorten(source))) };
        let program = parse(source).map_err(in_source)?;
        let reads = reads::analyse(program.expression(), variables).map_err(in_source)?;
        Ok(Self { source: source.to_owned(), program, reads })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn reads_old_object(&self) -> bool {
        self.reads
            .iter()
            .any(|(variable, reads)| *variable == "oldObject" || (*variable == "event" && reads.includes("oldObject")))
    }

    pub fn is_true_for(&self, event: &Event) -> Result<bool, Failure> {
        self.require_bool(self.value_for(event)?)
    }

    pub fn is_true_for_response(&self, response: &str) -> Result<bool, Failure> {
        self.require_bool(self.run(|_, _| response.into())?)
    }

    pub fn value_for(&self, event: &Event) -> Result<Value, Failure> {
        self.run(|variable, reads| match variable {
            "object" => json_or_null(&event.object).into(),
            "oldObject" => json_or_null(&event.old_object).into(),
            _ if reads.includes("object") || reads.includes("oldObject") => event.to_json("{}").into(),
            _ => event.to_json_without_objects().into(),
        })
    }

    /// Returns the result as text: a string as it is, anything else as JSON.
    pub fn text_for(&self, event: &Event) -> Result<String, Failure> {
        Ok(match self.value_for(event)? {
            Value::String(text) => text,
            other => other.to_string(),
        })
    }

    /// `json_of` returns a variable's JSON, of which only the given fields will be read.
    fn run<'a>(&self, json_of: impl Fn(&str, &Reads) -> Cow<'a, str>) -> Result<Value, Failure> {
        let mut context = Context::with_env(ENV.clone());
        for (variable, reads) in &self.reads {
            let value = values::build(&json_of(variable, reads), reads)
                .map_err(|error| self.failure(&format!("cannot read `{variable}`: {error}")))?;
            context.add_variable_as_val(*variable, value);
        }
        let result = catch_unwind(AssertUnwindSafe(|| self.program.execute(&context)))
            .map_err(|_| self.failure("the evaluator gave up on it"))?
            .map_err(|error| self.failure(&explain(&error)))?;
        result.json().map_err(|_| self.failure("its result has no form in JSON"))
    }

    fn require_bool(&self, value: Value) -> Result<bool, Failure> {
        value.as_bool().ok_or_else(|| self.failure("its result must be true or false"))
    }

    fn failure(&self, cause: &str) -> Failure {
        Failure::fault(format!("CEL `{}`: {cause}", shorten(&self.source)))
    }
}

fn parse(source: &str) -> Result<Program, RuleError> {
    const UNPARSABLE: &str = "it cannot be parsed";
    syntax::check_nesting(source)?;
    let parsed = catch_unwind(AssertUnwindSafe(|| ENV.compile(source))).map_err(|_| compile_error(UNPARSABLE))?;
    parsed.map_err(|errors| match errors.errors.first() {
        Some(first) => compile_error(format!("column {}: {}", first.pos.1, text::clip(&first.msg, 120))),
        None => compile_error(UNPARSABLE),
    })
}

fn compile_error(message: impl std::fmt::Display) -> RuleError {
    RuleError::new(ErrorCode::Expression, message)
}

/// Returns `source` on one line, clipped for use in a message.
fn shorten(source: &str) -> String {
    text::clip(&source.split_whitespace().collect::<Vec<_>>().join(" "), 160).into_owned()
}

/// Restates an evaluator's error with types in place of values, which may be large or secret.
fn explain(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => {
            format!("no such key `{key}`; test it with has(), or read it as `.?{key}.orValue(…)`")
        }
        ExecutionError::ValuesNotComparable(a, b) => {
            format!("cannot compare {} with {}", a.type_of(), b.type_of())
        }
        ExecutionError::UnsupportedBinaryOperator(operator, a, b) => {
            format!("cannot {operator} {} and {}", a.type_of(), b.type_of())
        }
        ExecutionError::UnsupportedIndex(index, target) => {
            format!("cannot index {} with {}", target.type_of(), index.type_of())
        }
        ExecutionError::UnsupportedTargetType { target } => {
            format!("{} is the wrong type here", target.type_of())
        }
        ExecutionError::NotSupportedAsMethod { method, target } => {
            format!("{} has no method `{method}`", target.type_of())
        }
        other => text::clip(&other.to_string(), 300).into_owned(),
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::failure::FailureKind;
    use crate::model::object::Object;

    pub fn event() -> Event {
        let object = json!({"apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "web", "labels": {"team": "a", "x.y/z": "${event.id}\"}"}},
            "spec": {"n": 9007199254740993_i64, "half": 0.5, "ports": [{"port": 80}, {"port": 443}]}});
        Event {
            rule: "r".into(),
            object: Some(Arc::new(Object::parse(&object.to_string()).unwrap())),
            ..Event::default()
        }
    }

    #[test]
    fn reading_only_some_fields_gives_the_same_results() {
        for source in [
            "object.metadata.name == 'web' && event.type == 'Added' && event.rule == 'r'",
            "object.metadata.?labels.?team.orValue('') == 'a'",
            "object.?status.?phase.orValue('none') == 'none'",
            "object.metadata.labels[?'missing'].orValue('') == ''",
            "has(object.spec.n) && !has(object.status) && oldObject == null && object != null",
            "object.spec.ports.exists(p, p.port == 443) && object.spec.ports[0].port == 80",
            "object.spec.ports.all(object, object.port > 1)",
            "'team' in object.metadata.labels && size(object.metadata.labels) == 2",
            "object.metadata.labels['te' + 'am'].upperAscii() == 'A'",
            "object.spec.n == 9007199254740993 && object.spec.n - 1 > 0 && object.spec.half < 1",
            "event.object.metadata.name.startsWith('w') && type(object.spec.n) == int",
            "(true ? object.metadata : object.spec).name.matches('^w')",
            "{'k': object.spec}.k.half == 0.5 && math.greatest(1, 2) == 2 && optional.of(1).hasValue()",
            "timestamp('2026-01-01T00:00:00Z') + duration('1h') > timestamp('2026-01-01T00:00:00Z')",
        ] {
            assert!(Expression::on_event(source).unwrap().is_true_for(&event()).unwrap(), "{source}");
        }
    }

    #[test]
    fn every_read_of_the_old_object_is_detected() {
        let reads = |source| Expression::on_event(source).unwrap().reads_old_object();
        for source in [
            "oldObject == null",
            "has(event.oldObject.spec)",
            "event['oldObject'] != null",
            "event['old' + 'Object'] != null",
            "[event].all(e, e.oldObject != null)",
        ] {
            assert!(reads(source), "{source}");
        }
        assert!(!reads("event.type == 'Modified' && event.object.spec == object.oldObject"));
    }

    #[test]
    fn errors_are_found_at_load() {
        let error = |source: &str| Expression::on_event(source).unwrap_err().to_string();
        assert_eq!(error("objet.x"), "in the CEL `objet.x`: unknown variable `objet`; did you mean `object`?");
        assert_eq!(
            error("object.x.startWith('a')"),
            "in the CEL `object.x.startWith('a')`: unknown function `startWith`"
        );
        assert!(error("object.x ==").contains("column"));
        assert!(error(&format!("{}1{}", "(".repeat(5000), ")".repeat(5000))).contains("nested"));
        assert!(error(&format!("1{}", "+1".repeat(5000))).contains("nested"));
    }

    #[test]
    fn a_missing_field_is_a_fault_with_a_hint() {
        let failure = Expression::on_event("object.status.phase == 'x'").unwrap().is_true_for(&event()).unwrap_err();
        assert_eq!(failure.kind, FailureKind::Fault);
        assert_eq!(
            failure.message,
            "CEL `object.status.phase == 'x'`: no such key `status`; test it with has(), or read it as `.?status.orValue(…)`"
        );
    }
}
