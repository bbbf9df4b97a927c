//! Finds which fields an expression reads, and rejects unknown variables and functions.

use std::collections::BTreeMap;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use cel::{Context, ExecutionError};

use super::syntax::too_deep;
use super::{ENV, compile_error};
use crate::rule::{ErrorCode, RuleError};

/// The evaluator recurses, so this keeps it well within a thread's stack.
const MAX_TREE_DEPTH: usize = 100;

/// Type names and function namespaces, which parse as variables.
const RESERVED: &[&str] = &[
    "base64",
    "bool",
    "bytes",
    "double",
    "google",
    "int",
    "list",
    "lists",
    "map",
    "math",
    "null_type",
    "optional",
    "optional_type",
    "string",
    "strings",
    "type",
    "uint",
];

/// The part of a value that is read: all of it, or some fields of it.
#[derive(Debug, Default)]
pub struct Reads {
    whole: bool,
    fields: BTreeMap<String, Reads>,
}

impl Reads {
    pub fn field(&self, name: &str) -> Option<&Self> {
        if self.whole { Some(self) } else { self.fields.get(name) }
    }

    /// Returns how many fields are read, or `None` if the whole value is.
    pub fn count(&self) -> Option<usize> {
        if self.whole { None } else { Some(self.fields.len()) }
    }

    pub fn includes(&self, name: &str) -> bool {
        self.field(name).is_some()
    }
}

/// Returns what the expression reads of each variable that it uses.
pub fn analyse(root: &IdedExpr, variables: &[&'static str]) -> Result<Vec<(&'static str, Reads)>, RuleError> {
    let mut walk = Walk { variables, locals: Vec::new(), reads: BTreeMap::new(), depth: 0 };
    walk.visit(root, Usage::Value)?;
    Ok(walk.reads.into_iter().collect())
}

/// What an expression needs of a value.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Value,
    /// Only whether the value exists or is null, as in `has(a.b)` and `a.b != null`.
    Presence,
}

struct Walk<'a> {
    variables: &'a [&'static str],
    locals: Vec<&'a str>,
    reads: BTreeMap<&'static str, Reads>,
    depth: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: &'a IdedExpr, usage: Usage) -> Result<(), RuleError> {
        self.depth += 1;
        if self.depth > MAX_TREE_DEPTH {
            return Err(too_deep());
        }
        let mut base = node;
        let mut path = Vec::new();
        while let Some((operand, field)) = selection(base) {
            path.push(field);
            base = operand;
        }
        if path.len() > MAX_TREE_DEPTH {
            return Err(too_deep());
        }
        let tests_presence = matches!(&node.expr, Expr::Select(select) if select.test);
        let usage = if tests_presence { Usage::Presence } else { usage };
        match &base.expr {
            Expr::Ident(name) => self.read(name, &path, usage)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(each) => {
                self.visit(&each.iter_range, Usage::Value)?;
                self.visit(&each.accu_init, Usage::Value)?;
                let outer = self.locals.len();
                self.locals.extend([each.iter_var.as_str(), each.accu_var.as_str()]);
                self.locals.extend(each.iter_var2.as_deref());
                self.visit_all([&each.loop_cond, &each.loop_step, &each.result])?;
                self.locals.truncate(outer);
            }
            Expr::List(list) => self.visit_all(&list.elements)?,
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.visit_all([&entry.key, &entry.value])?;
                    }
                }
            }
            Expr::Struct(_) => return Err(compile_error("there are no message types").with_hint("write a map")),
            Expr::Literal(_) | Expr::Select(_) | Expr::Unspecified => {}
        }
        self.depth -= 1;
        Ok(())
    }

    fn visit_all(&mut self, nodes: impl IntoIterator<Item = &'a IdedExpr>) -> Result<(), RuleError> {
        nodes.into_iter().try_for_each(|node| self.visit(node, Usage::Value))
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<(), RuleError> {
        let is_null = |node: &IdedExpr| matches!(node.expr, Expr::Literal(LiteralValue::Null));
        let compares_with_null = [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str())
            && call.args.iter().any(is_null);
        self.visit_all(call.target.as_deref())?;
        let usage = if compares_with_null { Usage::Presence } else { Usage::Value };
        for argument in &call.args {
            self.visit(argument, usage)?;
        }
        if !is_declared(call) {
            return Err(RuleError::new(ErrorCode::UnknownName, format!("unknown function `{}`", call.func_name)));
        }
        Ok(())
    }

    /// Records a read of the variable `name`. `path` runs from the last field back to the first.
    fn read(&mut self, name: &str, path: &[&str], usage: Usage) -> Result<(), RuleError> {
        if self.locals.contains(&name) || RESERVED.contains(&name) || name.starts_with('@') {
            return Ok(());
        }
        let variable = self.variables.iter().find(|variable| **variable == name);
        let variable = variable.ok_or_else(|| RuleError::unknown("variable", name, self.variables))?;
        let root = self.reads.entry(variable).or_default();
        let leaf = path.iter().rev().fold(root, |reads, field| reads.fields.entry((*field).to_owned()).or_default());
        leaf.whole |= usage == Usage::Value;
        Ok(())
    }
}

/// Splits `a.b`, `a.?b`, `a["b"]` or `a[?"b"]` into the operand and the field name.
fn selection(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) => Some((&select.operand, &select.field)),
        Expr::Call(CallExpr { func_name, args, .. })
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&func_name.as_str()) =>
        {
            match args.as_slice() {
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] => {
                    Some((operand, field.inner()))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// The `cel` crate cannot list its functions, so this calls the function on nulls and looks at the error.
fn is_declared(call: &CallExpr) -> bool {
    let in_namespace = matches!(call.target.as_deref(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if RESERVED.contains(&name.as_str()));
    if in_namespace || !call.func_name.starts_with(char::is_alphabetic) {
        return true;
    }
    let null = || IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Null) };
    let probe = CallExpr {
        func_name: call.func_name.clone(),
        target: call.target.as_ref().map(|_| Box::new(null())),
        args: call.args.iter().map(|_| null()).collect(),
    };
    let result = Context::with_env(ENV.clone()).resolve(&IdedExpr { id: 0, expr: Expr::Call(probe) });
    !matches!(result, Err(ExecutionError::UndeclaredReference(_)))
}
