//! Resource quantities, such as `500m` and `2Gi`.

use std::cmp::Ordering;
use std::fmt;

use super::{Error, Overload, Style, Type, Value};

const NANOS: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NOT_A_QUANTITY: Error = Error::Invalid("a text is not a quantity such as 500m or 2Gi");
const NOT_AN_INTEGER: Error =
    Error::Invalid("a quantity is not held as an integer; test `isInteger()`, or use `asApproximateFloat()`");

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "quantity"(String text) -> Quantity = Quantity::parse(text).ok_or(NOT_A_QUANTITY)?;
    Function "isQuantity"(String text) -> Bool = Quantity::parse(text).is_some();
    Function "sign"(Quantity quantity) -> Int = quantity.nanos.cmp(&0);
    Method "sign"(Quantity quantity) -> Int = quantity.nanos.cmp(&0);
    Method "isInteger"(Quantity quantity) -> Bool = quantity.integer().is_some();
    Method "asInteger"(Quantity quantity) -> Int = quantity.integer().ok_or(NOT_AN_INTEGER)?;
    Method "asApproximateFloat"(Quantity quantity) -> Double = quantity.approximate;
    Method "add"(Quantity a, Quantity b) -> Quantity = a.plus(b, 1);
    Method "add"(Quantity a, Int b) -> Quantity = a.plus(&Quantity::of(*b), 1);
    Method "sub"(Quantity a, Quantity b) -> Quantity = a.plus(b, -1);
    Method "sub"(Quantity a, Int b) -> Quantity = a.plus(&Quantity::of(*b), -1);
    Method "isLessThan"(Quantity a, Quantity b) -> Bool = a.compare(b).is_lt();
    Method "isGreaterThan"(Quantity a, Quantity b) -> Bool = a.compare(b).is_gt();
    Method "compareTo"(Quantity a, Quantity b) -> Int = a.compare(b);
};

#[derive(Debug)]
pub struct Quantity {
    /// Exact up to about 1e29, and ±`i128::MAX` beyond.
    nanos: i128,
    approximate: f64,
    /// Kubernetes decides this by how a quantity is written: `1000m` and `1.5Gi` are whole, but not held as integers.
    is_held_as_integer: bool,
    is_binary: bool,
}

impl Quantity {
    fn of(number: i64) -> Self {
        Self {
            nanos: i128::from(number) * NANOS,
            approximate: number as f64,
            is_held_as_integer: true,
            is_binary: false,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let is_digit = |c: char| c.is_ascii_digit();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = unsigned.split_at(unsigned.find(|c| !is_digit(c)).unwrap_or(unsigned.len()));
        let (fraction, suffix) = match rest.strip_prefix('.') {
            Some(rest) => rest.split_at(rest.find(|c| !is_digit(c)).unwrap_or(rest.len())),
            None => ("", rest),
        };
        let position_in = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|at| at as i64);
        let (exponent, shift) = match (position_in(&DECIMAL_SUFFIXES), position_in(&BINARY_SUFFIXES)) {
            _ if text.is_empty() => return None,
            (Some(position), _) => (position * 3 - 9, 0),
            (_, Some(position)) => (0, position * 10 + 10),
            _ => (suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0),
        };

        let whole = whole.trim_start_matches('0');
        let digits = whole.len().max(1) as i64 + fraction.len() as i64;
        let scale = exponent - fraction.len() as i64;
        let is_held_as_integer = scale >= 0 && digits <= if shift == 0 { 18 } else { 14 - shift * 3 / 10 };
        let mut nanos = to_nanos(&format!("{whole}{fraction}"), scale + 9, shift);
        if shift > 0 {
            nanos = nanos.min(i128::from(i64::MAX) * NANOS);
        }
        let huge = format!("0{whole}.{fraction}e{exponent}").parse().ok()?;
        let approximate = if nanos == i128::MAX { huge } else { approximate(nanos) };
        let sign = if text.starts_with('-') { -1 } else { 1 };
        Some(Self {
            nanos: nanos * i128::from(sign),
            approximate: approximate * f64::from(sign),
            is_held_as_integer,
            is_binary: shift > 0,
        })
    }

    fn integer(&self) -> Option<i64> {
        (self.nanos / NANOS).try_into().ok().filter(|_| self.is_held_as_integer)
    }

    fn is_exact(&self) -> bool {
        self.nanos.abs() < i128::MAX
    }

    fn plus(&self, other: &Self, sign: i8) -> Self {
        let sum = self.approximate + other.approximate * f64::from(sign);
        let exact =
            self.nanos.checked_add(other.nanos * i128::from(sign)).filter(|_| self.is_exact() && other.is_exact());
        Self {
            nanos: exact.unwrap_or((sum * 1e9) as i128).max(-i128::MAX),
            approximate: exact.map_or(sum, approximate),
            is_held_as_integer: [self, other].iter().all(|operand| operand.is_held_as_integer || operand.nanos == 0),
            is_binary: if self.nanos == 0 { other.is_binary } else { self.is_binary },
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        match self.nanos.cmp(&other.nanos) {
            Ordering::Equal if !self.is_exact() => self.approximate.total_cmp(&other.approximate),
            ordering => ordering,
        }
    }
}

fn approximate(nanos: i128) -> f64 {
    format!("{nanos}e-9").parse().unwrap_or(f64::NAN)
}

/// Returns `digits` times ten to the `scale` times two to the `shift`, rounded up, or `i128::MAX` if that is too large.
fn to_nanos(digits: &str, scale: i64, shift: i64) -> i128 {
    let below_point = scale.min(0).unsigned_abs() as usize;
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(below_point));
    // Multiplying the fraction digit by digit keeps the result exact however long it is.
    let mut carry = 0i128;
    let mut has_remainder = false;
    let leading_zeros = std::iter::repeat_n(b'0', (below_point - fraction.len()).min(20));
    for digit in fraction.bytes().rev().chain(leading_zeros) {
        let product = (i128::from(digit - b'0') << shift) + carry;
        has_remainder |= product % 10 != 0;
        carry = product / 10;
    }
    let whole: i128 = format!("0{whole}").parse().unwrap_or(i128::MAX);
    let factor = 10i128.saturating_pow(scale.clamp(0, 40) as u32).saturating_mul(1 << shift);
    whole.saturating_mul(factor).saturating_add(carry + i128::from(has_remainder))
}

/// Writes the largest suffix that leaves a whole number, as Kubernetes does.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_exact() {
            return write!(f, "{:e}", self.approximate);
        }
        let binary = (1..).zip(BINARY_SUFFIXES).map(|(power, suffix)| (1024i128.pow(power) * NANOS, suffix));
        let decimal = (0..).zip(DECIMAL_SUFFIXES).map(|(power, suffix)| (1000i128.pow(power), suffix));
        let units = decimal.chain(binary.filter(|_| self.is_binary));
        let (unit, suffix) =
            units.filter(|(unit, _)| self.nanos != 0 && self.nanos % unit == 0).last().unwrap_or((1, ""));
        write!(f, "{}{suffix}", self.nanos / unit)
    }
}
