//! CEL's operators and functions: the standard ones, and the libraries that Kubernetes adds.

/// Builds a list of [`Overload`]s. A parameter is a [`Type`] and a name for the value's content. `Dyn` and `Regex` give
/// the value itself. A method's target is its first parameter. A body can use the meter by the name that comes first.
macro_rules! overloads {
    ($meter:ident; $($style:ident $name:literal ($($type:ident $parameter:ident),*) -> $result:ident = $body:expr;)+) => {
        &[$(Overload {
            name: $name,
            style: Style::$style,
            parameters: &[$(Type::$type),*],
            result: Type::$result,
            run: |arguments, $meter| {
                let _ = &$meter;
                let [$(parameter!($type $parameter)),*] = arguments else {
                    return Err(Error::Invalid("an argument has the wrong type"));
                };
                Ok(Value::from($body))
            },
        }),+]
    };
}

macro_rules! parameter {
    (Dyn $name:ident) => {
        $name
    };
    (Regex $name:ident) => {
        $name
    };
    ($type:ident $name:ident) => {
        Value::$type($name)
    };
}

mod conversions;
mod format_string;
mod formats;
mod lists;
mod math;
mod network;
mod operators;
mod quantity;
mod semver;
mod strings;
mod time;
mod url;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use self::conversions::to_text;
pub use self::formats::NamedFormat;
pub use self::lists::sort_by_key;
pub use self::quantity::Quantity;
pub use self::time::Timestamp;
pub use self::url::Url;
use super::error::{Error, OUT_OF_RANGE, OVERFLOW, Result};
use super::json;
use super::meter::Meter;
use super::regex::Regex;
use super::value::{Map, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Function,
    Method,
}

#[derive(Debug)]
pub struct Overload {
    pub name: &'static str,
    pub style: Style,
    pub parameters: &'static [Type],
    pub result: Type,
    /// The caller charges the meter for one pass over the arguments and for the result's own bytes.
    pub run: fn(&[Value], &mut Meter) -> Result<Value>,
}

impl Overload {
    pub fn takes(&self, arguments: impl ExactSizeIterator<Item = Type>) -> bool {
        arguments.len() == self.parameters.len()
            && arguments.zip(self.parameters).all(|(given, wanted)| given.fits(*wanted))
    }
}

static BY_NAME: LazyLock<HashMap<&str, Vec<&Overload>>> = LazyLock::new(|| {
    let libraries = [
        operators::OVERLOADS,
        conversions::OVERLOADS,
        strings::OVERLOADS,
        lists::OVERLOADS,
        math::OVERLOADS,
        time::OVERLOADS,
        quantity::OVERLOADS,
        network::OVERLOADS,
        url::OVERLOADS,
        semver::OVERLOADS,
        formats::OVERLOADS,
    ];
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for overload in libraries.into_iter().flatten() {
        by_name.entry(overload.name).or_default().push(overload);
    }
    by_name
});

pub fn overloads(name: &str) -> &'static [&'static Overload] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

pub fn is_namespace(name: &str) -> bool {
    ["base64", "format", "ip", "lists", "math", "optional", "sets", "strings"].contains(&name)
}

pub fn no_overload(name: &str, arguments: impl Iterator<Item = Type>) -> String {
    let arguments: Vec<_> = arguments.map(Type::name).collect();
    format!("no overload of `{}` takes ({})", name.trim_matches(['_', '@']), arguments.join(", "))
}

#[cfg(test)]
#[test]
fn the_manual_lists_every_function() {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/cel.md");
    let page = std::fs::read_to_string(path).unwrap();
    for name in BY_NAME.keys().filter(|name| name.starts_with(char::is_alphabetic)) {
        assert!(page.contains(&format!("`{name}`")) || page.contains(&format!("{name}(")), "{name}");
    }
}
