//! Evaluates a compiled expression. The `cel` crate's own evaluator cannot be stopped, and copies values as it goes.

use super::error::{Error, OUT_OF_RANGE, Result};
use super::library::{self, Overload};
use super::meter::Meter;
use super::node::{BindKind, Item, Loop, LoopKind, Node, SelectMode};
use super::value::{Map, Type, Value};

pub struct Evaluation<'a> {
    pub variables: Vec<Value>,
    pub meter: &'a mut Meter,
}

impl Evaluation<'_> {
    pub fn value_of(&mut self, node: &Node) -> Result<Value> {
        self.meter.step(1)?;
        let before = self.meter.bytes;
        let result = self.compute(node);
        // Whatever was made on the way is freed, unless the result may contain it.
        match &result {
            Ok(value) if value.contains_values() => {}
            Ok(value) => self.meter.bytes = self.meter.bytes.min(before + value.own_bytes()),
            Err(_) => self.meter.bytes = before,
        }
        result
    }

    fn compute(&mut self, node: &Node) -> Result<Value> {
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(index) => Ok(self.variables[*index].clone()),
            Node::Select { operand, key, mode } => self.select(operand, key, *mode),
            Node::Logic { stops_at, operands } => {
                self.until(*stops_at, operands.iter(), |evaluation, operand| evaluation.is_true(operand))
            }
            Node::Equality { is_equal, operands } => {
                let (a, b) = (self.value_of(&operands[0])?, self.value_of(&operands[1])?);
                Ok((a.equals(&b, self.meter)? == *is_equal).into())
            }
            Node::Comparison { holds, operands } => {
                let (a, b) = (self.value_of(&operands[0])?, self.value_of(&operands[1])?);
                Ok(holds(a.compare(&b, self.meter)?).into())
            }
            Node::Conditional(operands) => {
                let branch = if self.is_true(&operands[0])? { 1 } else { 2 };
                self.value_of(&operands[branch])
            }
            Node::Or { unwraps, operands } => match self.value_of(&operands[0])? {
                Value::Optional(None) => self.value_of(&operands[1]),
                Value::Optional(Some(value)) if *unwraps => Ok((*value).clone()),
                value => Ok(value),
            },
            Node::Call { overloads, arguments } => self.call(overloads, arguments),
            Node::List(items) => {
                let items = items.iter().filter_map(|item| self.item(item).transpose()).collect::<Result<Vec<_>>>()?;
                self.made(items.into())
            }
            Node::Map(entries) => self.map(entries),
            Node::Bind { kind, value, body } => self.bind(*kind, value, body),
            Node::Loop(each) => self.run_loop(each),
        }
    }

    fn made(&mut self, value: Value) -> Result<Value> {
        self.meter.allocate(value.own_bytes())?;
        Ok(value)
    }

    fn is_true(&mut self, node: &Node) -> Result<bool> {
        match self.value_of(node)? {
            Value::Bool(value) => Ok(value),
            other => Err(not_a("bool", &other)),
        }
    }

    /// Returns `stops_at` if any item gives that, even if another fails.
    fn until<T>(
        &mut self,
        stops_at: bool,
        items: impl Iterator<Item = T>,
        test: impl Fn(&mut Self, T) -> Result<bool>,
    ) -> Result<Value> {
        let mut first_error = None;
        for item in items {
            match test(self, item) {
                Ok(verdict) if verdict == stops_at => return Ok(stops_at.into()),
                Ok(_) => {}
                Err(error) if error.is_limit() => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok((!stops_at).into()), Err)
    }

    /// A selection from an optional is optional too, so one `.?` covers the rest of a path.
    fn select(&mut self, operand: &Node, key_node: &Node, mode: SelectMode) -> Result<Value> {
        let operand = self.value_of(operand)?;
        let key = self.value_of(key_node)?;
        self.meter.scan(key.own_bytes())?;
        let container = match &operand {
            Value::Optional(value) => value.as_deref().unwrap_or(&Value::Null),
            value => value,
        };
        let is_lenient = mode != SelectMode::Required || matches!(operand, Value::Optional(_));
        let found = match (container, &key) {
            (Value::Map(map), _) => map.get(&key),
            (Value::List(items), Value::Int(_) | Value::Uint(_) | Value::Double(_)) => item_at(items, &key)?,
            (Value::Null, _) if is_lenient => None,
            (_, Value::String(_)) if mode != SelectMode::Required => None,
            (_, _) => return Err(cannot_select(container, key_node, &key)),
        };
        match (found, mode) {
            (_, SelectMode::Test) => Ok(found.is_some().into()),
            _ if is_lenient => Ok(found.cloned().into()),
            (Some(value), _) => Ok(value.clone()),
            (None, _) => Err(match (container, key_node) {
                (Value::List(_), _) => OUT_OF_RANGE,
                (_, Node::Constant(Value::String(name))) => Error::NoSuchKey(name.clone()),
                _ => Error::Invalid("no such key; test it with `in`, or read it as `[?key].orValue(…)`"),
            }),
        }
    }

    fn call(&mut self, overloads: &[&Overload], arguments: &[Node]) -> Result<Value> {
        let arguments = arguments.iter().map(|argument| self.value_of(argument)).collect::<Result<Vec<_>>>()?;
        let types = || arguments.iter().map(Value::type_);
        let Some(overload) = overloads.iter().find(|overload| overload.takes(types())) else {
            return Err(Error::WrongTypes(library::no_overload(overloads[0].name, types())));
        };
        self.meter.scan(arguments.iter().map(Value::own_bytes).sum())?;
        let result = (overload.run)(&arguments, self.meter)?;
        // Such a function returns a value that it was given, so it has made nothing.
        if overload.result == Type::Dyn { Ok(result) } else { self.made(result) }
    }

    fn item(&mut self, item: &Item) -> Result<Option<Value>> {
        match self.value_of(&item.value)? {
            value if !item.is_optional => Ok(Some(value)),
            Value::Optional(value) => Ok(value.as_deref().cloned()),
            other => Err(not_a("optional", &other)),
        }
    }

    fn map(&mut self, entries: &[(Node, Item)]) -> Result<Value> {
        let mut pairs = Vec::new();
        for (key, item) in entries {
            let key = self.value_of(key)?;
            self.meter.scan(key.own_bytes())?;
            pairs.extend(self.item(item)?.map(|value| (key, value)));
        }
        self.made(Map::new(pairs)?.into())
    }

    fn bind(&mut self, kind: BindKind, value: &Node, body: &Node) -> Result<Value> {
        let value = match self.value_of(value)? {
            value if kind == BindKind::Plain => value,
            Value::Optional(Some(value)) => (*value).clone(),
            Value::Optional(None) => return Ok(Value::NONE),
            other => return Err(not_a("optional", &other)),
        };
        self.variables.push(value);
        let result = self.value_of(body);
        self.variables.pop();
        match (kind, result?) {
            (BindKind::OptMap, result) => Ok(Some(result).into()),
            (BindKind::Plain, result) | (BindKind::OptFlatMap, result @ Value::Optional(_)) => Ok(result),
            (BindKind::OptFlatMap, other) => Err(not_a("optional", &other)),
        }
    }

    fn run_loop(&mut self, each: &Loop) -> Result<Value> {
        let range = self.value_of(&each.range)?;
        let rounds = rounds_of(&range, each)?;
        if let LoopKind::All | LoopKind::Exists = each.kind {
            return self.until(each.kind == LoopKind::Exists, rounds, |evaluation, round| {
                evaluation.in_round(round, |evaluation| evaluation.is_true(&each.body))
            });
        }
        let mut pairs = Vec::new();
        for round in rounds {
            let first = round.0.clone();
            let result = self.in_round(round, |evaluation| match &each.filter {
                Some(filter) if !evaluation.is_true(filter)? => Ok(None),
                _ => evaluation.value_of(&each.body).map(Some),
            })?;
            let before = pairs.len();
            match (each.kind, result) {
                (_, None) => {}
                (LoopKind::ToEntries, Some(Value::Map(map))) => pairs.extend_from_slice(map.entries()),
                (LoopKind::ToEntries, Some(other)) => return Err(not_a("map", &other)),
                (_, Some(result)) => pairs.push((first, result)),
            }
            self.meter.allocate(size_of_val(&pairs[before..]))?;
        }
        Ok(match each.kind {
            LoopKind::ExistsOne => (pairs.len() == 1).into(),
            LoopKind::ToMap | LoopKind::ToEntries => {
                pairs.iter().try_for_each(|(key, _)| self.meter.scan(key.own_bytes()))?;
                Map::new(pairs)?.into()
            }
            LoopKind::SortBy => library::sort_by_key(pairs, self.meter)?.into(),
            _ => pairs.into_iter().map(|(_, result)| result).collect::<Vec<_>>().into(),
        })
    }

    fn in_round<T>(&mut self, (first, second): (Value, Option<Value>), work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.variables.len();
        self.variables.push(first);
        self.variables.extend(second);
        let result = work(self);
        self.variables.truncate(outer);
        result
    }
}

/// Returns the values of a loop's variables in each round.
fn rounds_of<'a>(range: &'a Value, each: &Loop) -> Result<impl Iterator<Item = (Value, Option<Value>)> + 'a> {
    let (items, entries): (&[Value], &[(Value, Value)]) = match range {
        Value::List(items) => (items, &[]),
        Value::Map(map) if each.kind != LoopKind::SortBy => (&[], map.entries()),
        other => return Err(not_a("list or map", other)),
    };
    let has_two = each.has_two_variables;
    let of_items = items.iter().cloned().enumerate();
    let of_items = of_items.map(move |(index, item)| if has_two { (index.into(), Some(item)) } else { (item, None) });
    Ok(of_items.chain(entries.iter().map(move |(key, value)| (key.clone(), has_two.then(|| value.clone())))))
}

fn item_at<'a>(items: &'a [Value], index: &Value) -> Result<Option<&'a Value>> {
    match index.as_double() {
        Some(index) if index.fract() == 0.0 => Ok(items.get(index as usize).filter(|_| index >= 0.0)),
        _ => Err(Error::Invalid("a list's index must be a whole number")),
    }
}

fn cannot_select(container: &Value, key_node: &Node, key: &Value) -> Error {
    let container = if matches!(container, Value::Null) { "null" } else { container.type_().name() };
    Error::WrongTypes(match key_node {
        Node::Constant(Value::String(name)) => format!("{container} has no key `{name}`; read it as `.?{name}`"),
        _ => format!("cannot index {container} with {}", key.type_().name()),
    })
}

fn not_a(wanted: &str, found: &Value) -> Error {
    Error::WrongTypes(format!("expected {wanted}, but found {}", found.type_().name()))
}
