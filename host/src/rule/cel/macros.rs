//! Compiles the calls that introduce variables: comprehensions, `cel.bind`, `optMap` and `optFlatMap`.

use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, IdedExpr, operators};

use super::compile::{Compiler, Typed};
use super::compile_error;
use super::node::{BindKind, Loop, LoopKind, Node};
use super::value::{Type, Value};
use crate::rule::RuleError;

/// A comprehension as it is written.
struct Written<'a> {
    kind: LoopKind,
    range: &'a IdedExpr,
    variables: Vec<&'a str>,
    filter: Option<&'a IdedExpr>,
    /// `None` where only the filter matters.
    body: Option<&'a IdedExpr>,
}

impl<'a> Compiler<'a> {
    /// The parser expands `all`, `exists`, `exists_one`, `map` and `filter` into folds. This undoes that, since a fold
    /// would copy its list in every round.
    pub(super) fn standard_macro(&mut self, fold: &'a ComprehensionExpr) -> Result<Typed, RuleError> {
        let (filter, step) = match operation(&fold.loop_step) {
            (operators::CONDITIONAL, [filter, step, _]) => (Some(filter), step),
            _ => (None, &fold.loop_step),
        };
        let (kind, body) = match operation(step) {
            (operators::LOGICAL_AND, [_, test]) => (LoopKind::All, Some(test)),
            (operators::LOGICAL_OR, [_, test]) => (LoopKind::Exists, Some(test)),
            (operators::ADD, [_, IdedExpr { expr: Expr::List(list), .. }]) => (LoopKind::ToList, list.elements.first()),
            (operators::ADD, _) => (LoopKind::ExistsOne, None),
            _ => return Err(compile_error("it has a macro that is not supported")),
        };
        self.comprehension(Written { kind, range: &fold.iter_range, variables: vec![&fold.iter_var], filter, body })
    }

    /// Returns `None` if the call is no macro.
    pub(super) fn other_macro(&mut self, call: &'a CallExpr) -> Result<Option<Typed>, RuleError> {
        let Some(range) = call.target.as_deref() else { return Ok(None) };
        let name = call.func_name.as_str();
        let kind = match (name, &call.args[..]) {
            ("bind", [variable, value, body]) if self.qualified_name(range).as_deref() == Some("cel") => {
                return self.bind(BindKind::Plain, variable, value, body).map(Some);
            }
            ("optMap", [variable, body]) => return self.bind(BindKind::OptMap, variable, range, body).map(Some),
            ("optFlatMap", [variable, body]) => {
                return self.bind(BindKind::OptFlatMap, variable, range, body).map(Some);
            }
            ("sortBy", [_, _]) => LoopKind::SortBy,
            ("all", [_, _, _]) => LoopKind::All,
            ("exists", [_, _, _]) => LoopKind::Exists,
            ("existsOne" | "exists_one", [_, _, _]) => LoopKind::ExistsOne,
            ("transformList", [_, _, _] | [_, _, _, _]) => LoopKind::ToList,
            ("transformMap", [_, _, _] | [_, _, _, _]) => LoopKind::ToMap,
            ("transformMapEntry", [_, _, _] | [_, _, _, _]) => LoopKind::ToEntries,
            _ => return Ok(None),
        };
        let (variables, rest) = call.args.split_at(if kind == LoopKind::SortBy { 1 } else { 2 });
        let variables: Vec<_> = variables.iter().map(variable_name).collect::<Result<_, _>>()?;
        if variables.get(1) == variables.first() {
            return Err(compile_error(format!("the two variables of `{name}` need different names")));
        }
        let (filter, body) = match rest {
            [test] if kind == LoopKind::ExistsOne => (Some(test), None),
            [filter, body] => (Some(filter), Some(body)),
            _ => (None, rest.first()),
        };
        self.comprehension(Written { kind, range, variables, filter, body }).map(Some)
    }

    fn comprehension(
        &mut self,
        Written { kind, range, variables, filter, body }: Written<'a>,
    ) -> Result<Typed, RuleError> {
        let (range, range_type) = self.compile(range)?;
        if !range_type.fits(Type::List) && range_type != Type::Map {
            return Err(compile_error(format!("expected list or map, but found {}", range_type.name())));
        }
        let (body_type, result) = match kind {
            LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => (Type::Bool, Type::Bool),
            LoopKind::ToList | LoopKind::SortBy => (Type::Dyn, Type::List),
            LoopKind::ToMap => (Type::Dyn, Type::Map),
            LoopKind::ToEntries => (Type::Map, Type::Map),
        };
        let outer = self.scope.len();
        self.scope.extend(variables.iter().map(|name| (*name, Type::Dyn)));
        let filter = filter.map(|filter| self.expect(filter, Type::Bool)).transpose()?;
        let body = body.map_or(Ok(Node::Constant(Value::Null)), |body| self.expect(body, body_type))?;
        self.scope.truncate(outer);
        Ok((Node::Loop(Box::new(Loop { kind, range, has_two_variables: variables.len() == 2, filter, body })), result))
    }

    fn bind(
        &mut self,
        kind: BindKind,
        variable: &'a IdedExpr,
        value: &'a IdedExpr,
        body: &'a IdedExpr,
    ) -> Result<Typed, RuleError> {
        let is_plain = kind == BindKind::Plain;
        let (value, type_) =
            if is_plain { self.compile(value)? } else { (self.expect(value, Type::Optional)?, Type::Dyn) };
        self.scope.push((variable_name(variable)?, type_));
        let (body, result) = self.compile(body)?;
        self.scope.pop();
        let node = Node::Bind { kind, value: Box::new(value), body: Box::new(body) };
        Ok((node, if is_plain { result } else { Type::Optional }))
    }
}

fn operation(tree: &IdedExpr) -> (&str, &[IdedExpr]) {
    if let Expr::Call(call) = &tree.expr { (&call.func_name, &call.args) } else { ("", &[]) }
}

fn variable_name(tree: &IdedExpr) -> Result<&str, RuleError> {
    match &tree.expr {
        Expr::Ident(name) => Ok(name),
        _ => Err(compile_error("a macro's variable must be a plain name")),
    }
}
