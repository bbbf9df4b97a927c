//! Turns the parser's tree into a [`Node`], and refuses what can only fail.
//!
//! The types of variables and of the values in lists and maps are unknown, so they fit anywhere.

use std::cmp::Ordering;
use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};

use super::library::{self, Overload, Style};
use super::meter::Meter;
use super::node::{Item, Node, SelectMode};
use super::regex::Regex;
use super::syntax::too_deep;
use super::value::{Type, Value, cannot_compare};
use super::{compile_error, shorten};
use crate::rule::{ErrorCode, RuleError};

/// The evaluator recurses, so this keeps it well within a thread's stack.
const MAX_TREE_DEPTH: usize = 100;

pub type Typed = (Node, Type);

pub struct Compiler<'a> {
    /// The variables in scope, innermost last.
    pub(super) scope: Vec<(&'a str, Type)>,
    meter: &'a mut Meter,
    depth: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(variables: &[&'a str], meter: &'a mut Meter) -> Self {
        Self { scope: variables.iter().map(|name| (*name, Type::Dyn)).collect(), meter, depth: 0 }
    }

    pub fn compile(&mut self, tree: &'a IdedExpr) -> Result<Typed, RuleError> {
        self.depth += 1;
        if self.depth > MAX_TREE_DEPTH {
            return Err(too_deep());
        }
        self.meter.step(32).map_err(compile_error)?;
        let typed = match &tree.expr {
            Expr::Literal(literal) => Ok(constant(value_of(literal))),
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(select) => match self.qualified_name(tree).as_deref().and_then(Type::named) {
                Some(type_) => Ok(constant(type_.into())),
                None => {
                    let mode = if select.test { SelectMode::Test } else { SelectMode::Required };
                    self.select(&select.operand, constant(select.field.as_str().into()), mode)
                }
            },
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.standard_macro(comprehension),
            Expr::List(list) => self.list(&list.elements, &list.optional_indices),
            Expr::Map(map) => self.map(map.entries.iter().map(|entry| &entry.expr)),
            Expr::Struct(_) | Expr::Unspecified => {
                Err(compile_error("there are no message types").with_hint("write a map"))
            }
        };
        self.depth -= 1;
        typed
    }

    /// Fails if the result can never be a `wanted`.
    pub(super) fn expect(&mut self, tree: &'a IdedExpr, wanted: Type) -> Result<Node, RuleError> {
        let (node, type_) = self.compile(tree)?;
        if !type_.fits(wanted) {
            return Err(compile_error(format!("expected {}, but found {}", wanted.name(), type_.name())));
        }
        Ok(node)
    }

    fn identifier(&self, name: &str) -> Result<Typed, RuleError> {
        if let Some(index) = self.scope.iter().rposition(|(known, _)| *known == name) {
            return Ok((Node::Variable(index), self.scope[index].1));
        }
        let known: Vec<_> = self.scope.iter().map(|(name, _)| *name).collect();
        let type_ = Type::named(name).ok_or_else(|| RuleError::unknown("variable", name, &known))?;
        Ok(constant(type_.into()))
    }

    /// Returns a name such as `math` or `net.IP`, unless it starts with a variable.
    pub(super) fn qualified_name(&self, mut tree: &IdedExpr) -> Option<String> {
        const MAX_SEGMENTS: usize = 3;
        let mut suffix = String::new();
        for _ in 0..MAX_SEGMENTS {
            match &tree.expr {
                Expr::Ident(name) if self.scope.iter().all(|(known, _)| known != name) => {
                    return Some(format!("{name}{suffix}"));
                }
                Expr::Select(select) if !select.test => {
                    suffix = format!(".{}{suffix}", select.field);
                    tree = &select.operand;
                }
                _ => return None,
            }
        }
        None
    }

    fn select(&mut self, operand: &'a IdedExpr, (key, _): Typed, mode: SelectMode) -> Result<Typed, RuleError> {
        let (operand, operand_type) = self.compile(operand)?;
        let type_ = match (mode, operand_type) {
            (SelectMode::Test, _) => Type::Bool,
            (SelectMode::Optional, _) | (_, Type::Optional) => Type::Optional,
            (_, Type::Dyn | Type::Map | Type::List) => Type::Dyn,
            _ => return Err(compile_error(format!("{} has no keys or items", operand_type.name()))),
        };
        Ok((Node::Select { operand: Box::new(operand), key: Box::new(key), mode }, type_))
    }

    fn item(&mut self, tree: &'a IdedExpr, is_optional: bool) -> Result<Item, RuleError> {
        Ok(Item { value: self.expect(tree, if is_optional { Type::Optional } else { Type::Dyn })?, is_optional })
    }

    fn list(&mut self, elements: &'a [IdedExpr], optional: &[usize]) -> Result<Typed, RuleError> {
        let items = elements.iter().enumerate().map(|(index, tree)| self.item(tree, optional.contains(&index)));
        let items: Vec<_> = items.collect::<Result<_, _>>()?;
        let constant_of = |item: &Item| match &item.value {
            Node::Constant(value) if !item.is_optional => Some(value.clone()),
            _ => None,
        };
        Ok(match items.iter().map(constant_of).collect::<Option<Vec<_>>>() {
            Some(values) => constant(values.into()),
            None => (Node::List(items), Type::List),
        })
    }

    fn map(&mut self, entries: impl Iterator<Item = &'a EntryExpr>) -> Result<Typed, RuleError> {
        let mut compiled = Vec::new();
        for entry in entries {
            if let EntryExpr::MapEntry(entry) = entry {
                compiled.push((self.compile(&entry.key)?.0, self.item(&entry.value, entry.optional)?));
            }
        }
        Ok((Node::Map(compiled), Type::Map))
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Typed, RuleError> {
        let name = call.func_name.as_str();
        if let Some(typed) = self.other_macro(call)? {
            return Ok(typed);
        }
        let Some(target) = &call.target else {
            return match &call.args[..] {
                [a, b] if name.starts_with('_') => self.binary(name, a, b),
                [condition, a, b] if name == operators::CONDITIONAL => {
                    let (condition, (a, a_type), (b, b_type)) =
                        (self.expect(condition, Type::Bool)?, self.compile(a)?, self.compile(b)?);
                    Ok((
                        Node::Conditional(Box::new([condition, a, b])),
                        if a_type == b_type { a_type } else { Type::Dyn },
                    ))
                }
                arguments => self.function(name, Style::Function, arguments),
            };
        };
        if let Some(namespace) = self.qualified_name(target).filter(|namespace| library::is_namespace(namespace)) {
            let name = format!("{namespace}.{name}");
            if call.args.len() > 1 && ["math.greatest", "math.least"].contains(&name.as_str()) {
                let list = self.list(&call.args, &[])?;
                return self.resolve(&name, Style::Function, vec![list]);
            }
            return self.function(&name, Style::Function, &call.args);
        }
        if let ("or" | "orValue", [other]) = (name, &call.args[..]) {
            let operands = Box::new([self.compile(target)?.0, self.compile(other)?.0]);
            return Ok((Node::Or { unwraps: name == "orValue", operands }, Type::Dyn));
        }
        self.function(name, Style::Method, [&**target].into_iter().chain(&call.args))
    }

    fn binary(&mut self, name: &str, a: &'a IdedExpr, b: &'a IdedExpr) -> Result<Typed, RuleError> {
        if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&name) {
            let key = self.compile(b)?;
            return self.select(
                a,
                key,
                if name == operators::INDEX { SelectMode::Required } else { SelectMode::Optional },
            );
        }
        let (a, b) = (self.compile(a)?, self.compile(b)?);
        let holds = match name {
            operators::LOGICAL_AND | operators::LOGICAL_OR => {
                let stops_at = name == operators::LOGICAL_OR;
                return Ok((Node::Logic { stops_at, operands: Box::new([a.0, b.0]) }, Type::Bool));
            }
            operators::EQUALS | operators::NOT_EQUALS => {
                let is_equal = name == operators::EQUALS;
                return Ok((Node::Equality { is_equal, operands: Box::new([a.0, b.0]) }, Type::Bool));
            }
            operators::LESS => Ordering::is_lt,
            operators::LESS_EQUALS => Ordering::is_le,
            operators::GREATER => Ordering::is_gt,
            operators::GREATER_EQUALS => Ordering::is_ge,
            _ => return self.resolve(name, Style::Function, vec![a, b]),
        };
        if !a.1.may_be_ordered_with(b.1) {
            return Err(compile_error(cannot_compare(a.1, b.1)));
        }
        Ok((Node::Comparison { holds, operands: Box::new([a.0, b.0]) }, Type::Bool))
    }

    fn function(
        &mut self,
        name: &str,
        style: Style,
        arguments: impl IntoIterator<Item = &'a IdedExpr>,
    ) -> Result<Typed, RuleError> {
        if library::overloads(name).is_empty() {
            return Err(RuleError::new(ErrorCode::UnknownName, format!("unknown function `{name}`")));
        }
        let arguments = arguments.into_iter().map(|tree| self.compile(tree)).collect::<Result<_, _>>()?;
        self.resolve(name, style, arguments)
    }

    /// Keeps the overloads that may take the arguments.
    fn resolve(&mut self, name: &str, style: Style, arguments: Vec<Typed>) -> Result<Typed, RuleError> {
        let (mut arguments, types): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
        let mut overloads = library::overloads(name).to_vec();
        overloads.retain(|overload| overload.style == style);
        if overloads.is_empty() {
            let usage = if style == Style::Method { format!("{name}(x)") } else { format!("x.{name}()") };
            return Err(compile_error(format!("`{name}` is not called that way")).with_hint(format!("write `{usage}`")));
        }
        overloads.retain(|overload| overload.takes(types.iter().copied()));
        let Some(&first) = overloads.first() else {
            return Err(compile_error(library::no_overload(name, types.into_iter())));
        };
        for (argument, type_) in arguments.iter_mut().zip(first.parameters) {
            if let (Node::Constant(Value::String(pattern)), Type::Regex) = (&*argument, type_) {
                *argument = Node::Constant(Value::Regex(self.regex(pattern)?));
            }
        }
        if let Some(value) = self.parse_literal(first, &arguments)? {
            return Ok((Node::Constant(value), first.result));
        }
        let has_one_result = overloads.iter().all(|overload| overload.result == first.result);
        Ok((Node::Call { overloads, arguments }, if has_one_result { first.result } else { Type::Dyn }))
    }

    fn regex(&mut self, pattern: &str) -> Result<Arc<Regex>, RuleError> {
        Regex::compile(pattern, self.meter)
            .map_err(|error| compile_error(format!("in `{}`: {error}", shorten(pattern))))
    }

    /// Evaluates a call such as `duration("1h")`.
    fn parse_literal(&mut self, overload: &Overload, arguments: &[Node]) -> Result<Option<Value>, RuleError> {
        let ([Node::Constant(Value::String(text))], Style::Function) = (arguments, overload.style) else {
            return Ok(None);
        };
        let parsed = (overload.run)(&[Value::String(text.clone())], self.meter);
        parsed.map(Some).map_err(|error| compile_error(format!("in `{}`: {error}", shorten(text))))
    }
}

pub(super) fn constant(value: Value) -> Typed {
    let type_ = value.type_();
    (Node::Constant(value), type_)
}

fn value_of(literal: &LiteralValue) -> Value {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => (*value.inner()).into(),
        LiteralValue::Int(number) => (*number.inner()).into(),
        LiteralValue::UInt(number) => (*number.inner()).into(),
        LiteralValue::Double(number) => (*number.inner()).into(),
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::Bytes(bytes) => bytes.inner().to_vec().into(),
    }
}
