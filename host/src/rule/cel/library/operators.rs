//! Arithmetic, `in`, `size`, and the functions of optionals.

use super::lists::position_of;
use super::{Error, OVERFLOW, Overload, Result, Style, Type, Value};

const BY_ZERO: Error = Error::Invalid("a division by zero");

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "!_"(Bool a) -> Bool = !a;
    Function "-_"(Int a) -> Int = a.checked_neg().ok_or(OVERFLOW)?;
    Function "-_"(Double a) -> Double = -a;
    Function "_+_"(Int a, Int b) -> Int = a.checked_add(*b).ok_or(OVERFLOW)?;
    Function "_+_"(Uint a, Uint b) -> Uint = a.checked_add(*b).ok_or(OVERFLOW)?;
    Function "_+_"(Double a, Double b) -> Double = a + b;
    Function "_+_"(String a, String b) -> String = meter.require_room(a.len() + b.len()).map(|()| [&**a, b].concat())?;
    Function "_+_"(Bytes a, Bytes b) -> Bytes = meter.require_room(a.len() + b.len()).map(|()| [&**a, b].concat())?;
    Function "_+_"(List a, List b) -> List = {
        meter.require_room(size_of_val(&**a) + size_of_val(&**b))?;
        [&**a, b].concat()
    };
    Function "_-_"(Int a, Int b) -> Int = a.checked_sub(*b).ok_or(OVERFLOW)?;
    Function "_-_"(Uint a, Uint b) -> Uint = a.checked_sub(*b).ok_or(OVERFLOW)?;
    Function "_-_"(Double a, Double b) -> Double = a - b;
    Function "_*_"(Int a, Int b) -> Int = a.checked_mul(*b).ok_or(OVERFLOW)?;
    Function "_*_"(Uint a, Uint b) -> Uint = a.checked_mul(*b).ok_or(OVERFLOW)?;
    Function "_*_"(Double a, Double b) -> Double = a * b;
    Function "_/_"(Int a, Int b) -> Int = a.checked_div(*b).ok_or(if *b == 0 { BY_ZERO } else { OVERFLOW })?;
    Function "_/_"(Uint a, Uint b) -> Uint = a.checked_div(*b).ok_or(BY_ZERO)?;
    Function "_/_"(Double a, Double b) -> Double = a / b;
    Function "_%_"(Int a, Int b) -> Int = a.checked_rem(*b).ok_or(if *b == 0 { BY_ZERO } else { OVERFLOW })?;
    Function "_%_"(Uint a, Uint b) -> Uint = a.checked_rem(*b).ok_or(BY_ZERO)?;
    Function "@in"(Dyn item, List items) -> Bool = position_of(item, items.iter().enumerate(), meter)? >= 0;
    Function "@in"(Dyn key, Map map) -> Bool = map.get(key).is_some();

    Function "size"(String text) -> Int = text.chars().count();
    Function "size"(Bytes bytes) -> Int = bytes.len();
    Function "size"(List items) -> Int = items.len();
    Function "size"(Map map) -> Int = map.entries().len();
    Method "size"(String text) -> Int = text.chars().count();
    Method "size"(Bytes bytes) -> Int = bytes.len();
    Method "size"(List items) -> Int = items.len();
    Method "size"(Map map) -> Int = map.entries().len();

    Function "optional.none"() -> Optional = Value::NONE;
    Function "optional.of"(Dyn value) -> Optional = Some(value.clone());
    Function "optional.ofNonZeroValue"(Dyn value) -> Optional = (!is_zero(value)).then(|| value.clone());
    Function "optional.unwrap"(List items) -> List = unwrap_all(items)?;
    Method "unwrapOpt"(List items) -> List = unwrap_all(items)?;
    Method "hasValue"(Optional value) -> Bool = value.is_some();
    Method "value"(Optional value) -> Dyn = value.as_deref().ok_or(Error::Invalid("an optional is empty"))?.clone();
};

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) | Value::Duration(0) => true,
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.entries().is_empty(),
        other => other.as_double() == Some(0.0),
    }
}

fn unwrap_all(items: &[Value]) -> Result<Vec<Value>> {
    let unwrap = |item: &Value| match item {
        Value::Optional(value) => value.as_deref().cloned().map(Ok),
        _ => Some(Err(Error::Invalid("the list's items must be optionals"))),
    };
    items.iter().filter_map(unwrap).collect()
}
