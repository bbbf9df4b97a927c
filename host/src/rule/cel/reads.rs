//! Finds which fields an expression reads, and the names in it that mean nothing.

use std::collections::BTreeMap;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use cel::{Context, ExecutionError};

use super::ENV;
use super::template::code_characters;
use crate::util::text;

/// The parser and the evaluator both recurse, so depth is held well within a thread's stack.
const DEEPEST_BRACKETS: usize = 24;
const DEEPEST_TREE: usize = 100;
const MOST_OPERATORS: usize = 1000;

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

    /// How many of its fields are read, unless all are.
    pub fn count(&self) -> Option<usize> {
        (!self.whole).then_some(self.fields.len())
    }

    pub fn touches(&self, name: &str) -> bool {
        self.field(name).is_some()
    }
}

pub fn check_nesting(source: &str) -> Result<(), String> {
    let (mut depth, mut operators) = (0usize, 0);
    for (_, c) in code_characters(source) {
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        operators += usize::from("+-*/%.?<>=!([".contains(c));
        if depth > DEEPEST_BRACKETS || operators > MOST_OPERATORS {
            return Err(too_deep());
        }
    }
    Ok(())
}

fn too_deep() -> String {
    "it is too long or too deeply nested; split it into several, or use a plugin".to_owned()
}

pub fn analyse(root: &IdedExpr, variables: &[&'static str]) -> Result<Vec<(&'static str, Reads)>, String> {
    let mut walk = Walk { variables, locals: Vec::new(), reads: BTreeMap::new(), depth: 0 };
    walk.visit(root, true)?;
    Ok(walk.reads.into_iter().collect())
}

struct Walk<'a> {
    variables: &'a [&'static str],
    locals: Vec<&'a str>,
    reads: BTreeMap<&'static str, Reads>,
    depth: usize,
}

impl<'a> Walk<'a> {
    /// Without `whole`, all that matters of the value is whether it is there.
    fn visit(&mut self, node: &'a IdedExpr, whole: bool) -> Result<(), String> {
        self.depth += 1;
        if self.depth > DEEPEST_TREE {
            return Err(too_deep());
        }
        let (mut base, mut path) = (node, Vec::new());
        while let Some((operand, field)) = selection(base) {
            path.push(field);
            base = operand;
        }
        if path.len() > DEEPEST_TREE {
            return Err(too_deep());
        }
        let tests_presence = matches!(&node.expr, Expr::Select(select) if select.test);
        match &base.expr {
            Expr::Ident(name) => self.read(name, &path, whole && !tests_presence)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(each) => {
                self.visit(&each.iter_range, true)?;
                self.visit(&each.accu_init, true)?;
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
            Expr::Struct(_) => return Err("there are no message types; write a map".to_owned()),
            Expr::Literal(_) | Expr::Select(_) | Expr::Unspecified => {}
        }
        self.depth -= 1;
        Ok(())
    }

    fn visit_all(&mut self, nodes: impl IntoIterator<Item = &'a IdedExpr>) -> Result<(), String> {
        nodes.into_iter().try_for_each(|node| self.visit(node, true))
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<(), String> {
        let is_null = |node: &IdedExpr| matches!(node.expr, Expr::Literal(LiteralValue::Null));
        let compares_with_null = [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str())
            && call.args.iter().any(is_null);
        self.visit_all(call.target.as_deref())?;
        call.args.iter().try_for_each(|argument| self.visit(argument, !compares_with_null))?;
        if is_declared(call) { Ok(()) } else { Err(format!("unknown function `{}`", call.func_name)) }
    }

    /// `path` runs from the last field back to the first.
    fn read(&mut self, name: &str, path: &[&str], whole: bool) -> Result<(), String> {
        if self.locals.contains(&name) || RESERVED.contains(&name) || name.starts_with('@') {
            return Ok(());
        }
        let variable = self.variables.iter().find(|variable| **variable == name);
        let variable = variable.ok_or_else(|| text::unknown("variable", name, self.variables))?;
        let root = self.reads.entry(variable).or_default();
        let leaf = path.iter().rev().fold(root, |reads, field| reads.fields.entry((*field).to_owned()).or_default());
        leaf.whole |= whole;
        Ok(())
    }
}

/// Takes apart `a.b`, `a.?b`, `a["b"]` and `a[?"b"]`.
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

/// The evaluator has no list of its functions, so it is asked to call this one on nulls.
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
    let answer = Context::with_env(ENV.clone()).resolve(&IdedExpr { id: 0, expr: Expr::Call(probe) });
    !matches!(answer, Err(ExecutionError::UndeclaredReference(_)))
}
