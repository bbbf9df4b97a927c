//! Finds which fields of the host's variables an expression reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::{Node, SelectMode};
use super::value::Value;

/// The part of a value that is read: all of it, or some fields of it.
#[derive(Debug, Default)]
pub struct Reads {
    whole: bool,
    fields: BTreeMap<Arc<str>, Reads>,
}

impl Reads {
    pub fn named_field(&self, name: &str) -> Option<(&Arc<str>, &Self)> {
        self.fields.get_key_value(name)
    }

    /// Returns how many fields are read, or `None` if the whole value is.
    pub fn count(&self) -> Option<usize> {
        if self.whole { None } else { Some(self.fields.len()) }
    }

    pub fn includes(&self, name: &str) -> bool {
        self.whole || self.fields.contains_key(name)
    }
}

/// What an expression needs of a value.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Value,
    /// Only whether the value exists or is null, as in `has(a.b)` and `a.b != null`.
    Presence,
}

/// Returns what is read of each of the first `count` variables, or `None` for one that is not used.
pub fn analyse(root: &Node, count: usize) -> Vec<Option<Reads>> {
    let mut variables: Vec<_> = (0..count).map(|_| None).collect();
    visit(root, Usage::Value, &mut variables);
    variables
}

fn visit(node: &Node, mut usage: Usage, variables: &mut [Option<Reads>]) {
    if matches!(node, Node::Select { mode: SelectMode::Test, .. }) {
        usage = Usage::Presence;
    }
    let mut base = node;
    let mut path = Vec::new();
    while let Node::Select { operand, key, .. } = base
        && let Node::Constant(Value::String(field)) = &**key
    {
        path.push(field);
        base = operand;
    }
    if let Node::Variable(index) = base
        && let Some(variable) = variables.get_mut(*index)
    {
        let root = variable.get_or_insert_default();
        let leaf = path.into_iter().rev().fold(root, |reads, field| reads.fields.entry(field.clone()).or_default());
        leaf.whole |= usage == Usage::Value;
        return;
    }
    let is_null = |node: &Node| matches!(node, Node::Constant(Value::Null));
    let compares_with_null = matches!(base, Node::Equality { operands, .. } if operands.iter().any(is_null));
    for child in base.children() {
        visit(child, if compares_with_null { Usage::Presence } else { Usage::Value }, variables);
    }
}
