//! The compiled form of an expression.

use std::cmp::Ordering;

use super::library::Overload;
use super::value::Value;

#[derive(Debug)]
pub enum Node {
    Constant(Value),
    /// An index into the stack of variables, which starts with those that the host supplies.
    Variable(usize),
    /// `operand.key` or `operand[key]`.
    Select {
        operand: Box<Node>,
        key: Box<Node>,
        mode: SelectMode,
    },
    /// `&&` if `stops_at` is false, and `||` if it is true.
    Logic {
        stops_at: bool,
        operands: Box<[Node; 2]>,
    },
    /// `==` if `is_equal`, and otherwise `!=`.
    Equality {
        is_equal: bool,
        operands: Box<[Node; 2]>,
    },
    Comparison {
        holds: fn(Ordering) -> bool,
        operands: Box<[Node; 2]>,
    },
    Conditional(Box<[Node; 3]>),
    /// `or`, or with `unwraps`, `orValue`. The second operand is evaluated only if the first is empty.
    Or {
        unwraps: bool,
        operands: Box<[Node; 2]>,
    },
    /// A method's target is the first argument.
    Call {
        overloads: Vec<&'static Overload>,
        arguments: Vec<Node>,
    },
    List(Vec<Item>),
    Map(Vec<(Node, Item)>),
    /// Evaluates `body` with one more variable.
    Bind {
        kind: BindKind,
        value: Box<Node>,
        body: Box<Node>,
    },
    Loop(Box<Loop>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SelectMode {
    Required,
    /// `.?key` or `[?key]`.
    Optional,
    /// `has()`.
    Test,
}

/// An item of a list, or the value of a map's entry.
#[derive(Debug)]
pub struct Item {
    pub value: Node,
    /// It is written with `?`, and left out if empty.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BindKind {
    Plain,
    OptMap,
    OptFlatMap,
}

#[derive(Debug)]
pub struct Loop {
    pub kind: LoopKind,
    pub range: Node,
    /// The variables are the index or key, and the value. Otherwise there is one: a list's item, or a map's key.
    pub has_two_variables: bool,
    /// Items for which this is false are passed over.
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoopKind {
    All,
    Exists,
    ExistsOne,
    ToList,
    ToMap,
    /// The body gives maps, which are merged.
    ToEntries,
    SortBy,
}

impl Node {
    pub fn children(&self) -> Vec<&Node> {
        match self {
            Self::Constant(_) | Self::Variable(_) => Vec::new(),
            Self::Select { operand, key, .. } => vec![operand, key],
            Self::Logic { operands, .. }
            | Self::Equality { operands, .. }
            | Self::Comparison { operands, .. }
            | Self::Or { operands, .. } => operands.iter().collect(),
            Self::Conditional(operands) => operands.iter().collect(),
            Self::Call { arguments, .. } => arguments.iter().collect(),
            Self::List(items) => items.iter().map(|item| &item.value).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(key, item)| [key, &item.value]).collect(),
            Self::Bind { value, body, .. } => vec![value, body],
            Self::Loop(each) => [&each.range, &each.body].into_iter().chain(&each.filter).collect(),
        }
    }
}
