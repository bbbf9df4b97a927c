//! The `math` functions.

use std::cmp::Ordering;

use super::lists::extreme;
use super::{Error, Meter, OVERFLOW, Overload, Result, Style, Type, Value};

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "math.greatest"(Dyn numbers) -> Dyn = extreme_number(numbers, Ordering::Greater, meter)?;
    Function "math.least"(Dyn numbers) -> Dyn = extreme_number(numbers, Ordering::Less, meter)?;
    Function "math.ceil"(Double number) -> Double = number.ceil();
    Function "math.floor"(Double number) -> Double = number.floor();
    Function "math.round"(Double number) -> Double = number.round();
    Function "math.trunc"(Double number) -> Double = number.trunc();
    Function "math.isNaN"(Double number) -> Bool = number.is_nan();
    Function "math.isInf"(Double number) -> Bool = number.is_infinite();
    Function "math.isFinite"(Double number) -> Bool = number.is_finite();
    Function "math.abs"(Int number) -> Int = number.checked_abs().ok_or(OVERFLOW)?;
    Function "math.abs"(Uint number) -> Uint = *number;
    Function "math.abs"(Double number) -> Double = number.abs();
    Function "math.sign"(Int number) -> Int = number.signum();
    Function "math.sign"(Uint number) -> Uint = *number.min(&1);
    Function "math.sign"(Double number) -> Double = if *number == 0.0 { 0.0 } else { number.signum() };
    Function "math.sqrt"(Int number) -> Double = (*number as f64).sqrt();
    Function "math.sqrt"(Uint number) -> Double = (*number as f64).sqrt();
    Function "math.sqrt"(Double number) -> Double = number.sqrt();
    Function "math.bitAnd"(Int a, Int b) -> Int = a & b;
    Function "math.bitAnd"(Uint a, Uint b) -> Uint = a & b;
    Function "math.bitOr"(Int a, Int b) -> Int = a | b;
    Function "math.bitOr"(Uint a, Uint b) -> Uint = a | b;
    Function "math.bitXor"(Int a, Int b) -> Int = a ^ b;
    Function "math.bitXor"(Uint a, Uint b) -> Uint = a ^ b;
    Function "math.bitNot"(Int bits) -> Int = !bits;
    Function "math.bitNot"(Uint bits) -> Uint = !bits;
    Function "math.bitShiftLeft"(Int bits, Int by) -> Int = bits.unbounded_shl(distance(*by)?);
    Function "math.bitShiftLeft"(Uint bits, Int by) -> Uint = bits.unbounded_shl(distance(*by)?);
    Function "math.bitShiftRight"(Int bits, Int by) -> Int = bits.cast_unsigned().unbounded_shr(distance(*by)?).cast_signed();
    Function "math.bitShiftRight"(Uint bits, Int by) -> Uint = bits.unbounded_shr(distance(*by)?);
};

/// Takes one number, or a list of them.
fn extreme_number(numbers: &Value, beyond: Ordering, meter: &mut Meter) -> Result<Value> {
    let numbers = if let Value::List(items) = numbers { items } else { std::slice::from_ref(numbers) };
    if !numbers.iter().all(|number| number.type_().is_number()) {
        return Err(Error::Invalid("`math.greatest` and `math.least` take numbers"));
    }
    extreme(numbers, beyond, meter)
}

fn distance(by: i64) -> Result<u32> {
    by.min(64).try_into().map_err(|_| Error::Invalid("a shift cannot be negative"))
}
