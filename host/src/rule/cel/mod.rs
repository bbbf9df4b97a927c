//! CEL expressions, and the JSON templates that contain them.
//!
//! ```text
//! source ─▶ the `cel` crate's parser ─▶ compile ─▶ Node ─▶ evaluate ─▶ Value ─▶ JSON
//!                                          │                  │
//!                                       library             Meter
//! ```

mod compile;
mod error;
mod evaluate;
mod false_parts;
mod json;
mod library;
mod macros;
mod meter;
mod node;
mod re2;
mod reads;
mod regex;
mod syntax;
mod template;
#[cfg(test)]
pub mod tests;
mod value;

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use serde_json::Value as Json;

use self::compile::Compiler;
use self::evaluate::Evaluation;
pub use self::false_parts::FalsePart;
pub use self::meter::{Evaluator, Meter, try_inline};
use self::node::Node;
use self::reads::Reads;
pub use self::template::Template;
use self::value::{Type, Value};
use crate::model::event::{Event, json_or_null};
use crate::model::failure::Failure;
use crate::rule::{ErrorCode, RuleError};
use crate::util::text;

const EVENT_VARIABLES: &[&str] = &["event", "object", "oldObject"];
/// The limit on compiling an expression of a rule's own, which only very many large patterns can reach.
const COMPILE_TIMEOUT: Duration = Duration::from_secs(5);

/// A compiled expression. Running it builds values only for the fields that it reads.
#[derive(Debug)]
pub struct Expression {
    source: String,
    root: Node,
    type_: Type,
    /// One for each variable.
    reads: Vec<Option<Reads>>,
}

impl Expression {
    /// Compiles an expression on `event`, `object` and `oldObject`.
    pub fn on_event(source: &str) -> Result<Self, RuleError> {
        Self::compile(source, EVENT_VARIABLES, &mut Self::meter_for_load())
    }

    /// Compiles a condition on `response`. It may come from a plugin, so compiling counts towards the limit.
    pub fn on_response(source: &str, meter: &mut Meter) -> Result<Self, RuleError> {
        Self::compile(source, &["response"], meter)?.into_condition()
    }

    pub fn meter_for_load() -> Meter {
        Meter::with_timeout(COMPILE_TIMEOUT)
    }

    fn compile(source: &str, variables: &[&str], meter: &mut Meter) -> Result<Self, RuleError> {
        let tree = syntax::parse(source).map_err(|error| in_source(source, error))?;
        let (root, type_) = Compiler::new(variables, meter).compile(&tree).map_err(|error| in_source(source, error))?;
        Ok(Self { source: source.to_owned(), reads: reads::analyse(&root, variables.len()), root, type_ })
    }

    /// Fails if the result can never be true or false.
    pub fn into_condition(self) -> Result<Self, RuleError> {
        if self.type_.fits(Type::Bool) || self.type_ == Type::Optional {
            return Ok(self);
        }
        let error = compile_error(format!("its result must be true or false, not {}", self.type_.name()));
        Err(in_source(&self.source, error))
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it reads a field of `object` or `oldObject`, which fails if they are null.
    pub fn reads_objects(&self) -> bool {
        self.reads.iter().skip(1).flatten().any(|reads| reads.count().is_some())
    }

    pub fn reads_old_object(&self) -> bool {
        matches!(&self.reads[..], [event, _, old] if old.is_some() || event.as_ref().is_some_and(|event| event.includes("oldObject")))
    }

    pub fn is_true_for(&self, event: &Event, meter: &mut Meter) -> Result<bool, Failure> {
        let before = meter.bytes;
        let value = self.run_on(event, meter)?;
        meter.bytes = before;
        self.require_bool(&value)
    }

    pub fn is_true_for_response(&self, response: &str, meter: &mut Meter) -> Result<bool, Failure> {
        self.require_bool(&self.run(|_, _| response.into(), meter)?)
    }

    /// Returns `None` for an empty optional.
    pub fn value_for(&self, event: &Event, meter: &mut Meter) -> Result<Option<Json>, Failure> {
        let before = meter.bytes;
        let value = self.run_on(event, meter)?;
        let with_input = meter.bytes;
        let json = json::write(&value, &mut |bytes| meter.output(bytes)).map_err(|error| self.failure(error))?;
        meter.bytes -= with_input - before;
        Ok(json)
    }

    /// Returns the result as text: a string as it is, anything else as JSON.
    pub fn text_for(&self, event: &Event, meter: &mut Meter) -> Result<String, Failure> {
        match self.value_for(event, meter)? {
            Some(Json::String(text)) => Ok(text),
            Some(other) => Ok(other.to_string()),
            None => Err(self.failure(EMPTY_OPTIONAL)),
        }
    }

    fn run_on(&self, event: &Event, meter: &mut Meter) -> Result<Value, Failure> {
        let json_of = |variable: usize, reads: &Reads| match EVENT_VARIABLES[variable] {
            "object" => json_or_null(&event.object).into(),
            "oldObject" => json_or_null(&event.old_object).into(),
            _ if reads.includes("object") || reads.includes("oldObject") => event.to_json("{}").into(),
            _ => event.to_json_without_objects().into(),
        };
        self.run(json_of, meter)
    }

    /// `json_of` returns a variable's JSON, of which only the given fields will be read.
    fn run<'a>(&self, json_of: impl Fn(usize, &Reads) -> Cow<'a, str>, meter: &mut Meter) -> Result<Value, Failure> {
        let mut variables = Vec::new();
        for (variable, reads) in self.reads.iter().enumerate() {
            let value =
                reads.as_ref().map_or(Ok(Value::Null), |reads| json::read(&json_of(variable, reads), reads, meter));
            variables.push(value.map_err(|error| self.failure(error))?);
        }
        Evaluation { variables, meter }.value_of(&self.root).map_err(|error| self.failure(error))
    }

    fn require_bool(&self, value: &Value) -> Result<bool, Failure> {
        match value {
            Value::Bool(verdict) => Ok(*verdict),
            Value::Optional(Some(value)) => self.require_bool(value),
            Value::Optional(None) => Err(self.failure(EMPTY_OPTIONAL)),
            _ => Err(self.failure("its result must be true or false")),
        }
    }

    fn failure(&self, cause: impl Display) -> Failure {
        let source = shorten(&self.source);
        Failure::fault(format!("CEL `{source}`: {cause}")).with_summary(format_args!("CEL `{source}` failed"))
    }
}

const EMPTY_OPTIONAL: &str = "its result is an empty optional; add `.orValue(…)`";

fn compile_error(message: impl Display) -> RuleError {
    RuleError::new(ErrorCode::Expression, message)
}

/// An error is reported at the line of the filter or action, and quotes the expression.
fn in_source(source: &str, error: RuleError) -> RuleError {
    RuleError { word: None, ..error.context(format!("in the CEL `{}`", shorten(source))) }
}

/// Returns `source` on one line, clipped for use in a message.
fn shorten(source: &str) -> String {
    text::clip(&source.split_whitespace().collect::<Vec<_>>().join(" "), 160).into_owned()
}
