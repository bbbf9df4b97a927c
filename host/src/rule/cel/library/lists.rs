//! The functions of lists, and those that treat lists as sets.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use super::{Error, Meter, OUT_OF_RANGE, OVERFLOW, Overload, Result, Style, Type, Value};

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Method "indexOf"(List items, Dyn item) -> Int = position_of(item, items.iter().enumerate(), meter)?;
    Method "lastIndexOf"(List items, Dyn item) -> Int = position_of(item, items.iter().enumerate().rev(), meter)?;
    Method "first"(List items) -> Optional = items.first().cloned();
    Method "last"(List items) -> Optional = items.last().cloned();
    Method "min"(List items) -> Dyn = extreme(items, Ordering::Less, meter)?;
    Method "max"(List items) -> Dyn = extreme(items, Ordering::Greater, meter)?;
    Method "sum"(List items) -> Dyn = sum(items)?;
    Method "isSorted"(List items) -> Bool = is_sorted(items, meter)?;
    Method "sort"(List items) -> List = sort_by_key(items.iter().map(|item| (item.clone(), item.clone())).collect(), meter)?;
    Method "reverse"(List items) -> List = items.iter().rev().cloned().collect::<Vec<_>>();
    Method "slice"(List items, Int start, Int end) -> List = items.get(index(*start)?..index(*end)?).ok_or(OUT_OF_RANGE)?.to_vec();
    Method "flatten"(List items) -> List = flatten(items, 1, meter)?;
    Method "flatten"(List items, Int depth) -> List = flatten(items, index(*depth)?, meter)?;
    Method "distinct"(List items) -> List = distinct(items, meter)?;
    Function "lists.range"(Int count) -> List = {
        meter.require_room(index(*count)?.saturating_mul(size_of::<Value>()))?;
        (0..*count).map(Value::Int).collect::<Vec<_>>()
    };
    Function "sets.contains"(List all, List some) -> Bool = !has_any(all, some, false, meter)?;
    Function "sets.equivalent"(List a, List b) -> Bool = !has_any(a, b, false, meter)? && !has_any(b, a, false, meter)?;
    Function "sets.intersects"(List a, List b) -> Bool = has_any(a, b, true, meter)?;
};

fn index(number: i64) -> Result<usize> {
    number.try_into().map_err(|_| OUT_OF_RANGE)
}

/// Returns -1 if no item equals `wanted`.
pub(super) fn position_of<'a>(
    wanted: &Value,
    items: impl Iterator<Item = (usize, &'a Value)>,
    meter: &mut Meter,
) -> Result<i64> {
    for (index, item) in items {
        if item.equals(wanted, meter)? {
            return Ok(index as i64);
        }
    }
    Ok(-1)
}

/// Returns the first item that no other is `beyond`.
pub(super) fn extreme(items: &[Value], beyond: Ordering, meter: &mut Meter) -> Result<Value> {
    let mut best = items.first().ok_or(Error::Invalid("an empty list has no least or greatest item"))?;
    for item in &items[1..] {
        if item.compare(best, meter)? == beyond {
            best = item;
        }
    }
    Ok(best.clone())
}

fn sum(items: &[Value]) -> Result<Value> {
    let zero = match items.first() {
        Some(Value::Uint(_)) => Value::Uint(0),
        Some(Value::Double(_)) => Value::Double(0.0),
        Some(Value::Duration(_)) => Value::Duration(0),
        _ => Value::Int(0),
    };
    items.iter().try_fold(zero, |total, item| match (total, item) {
        (Value::Int(a), Value::Int(b)) => a.checked_add(*b).map(Value::Int).ok_or(OVERFLOW),
        (Value::Uint(a), Value::Uint(b)) => a.checked_add(*b).map(Value::Uint).ok_or(OVERFLOW),
        (Value::Duration(a), Value::Duration(b)) => a.checked_add(*b).map(Value::Duration).ok_or(OVERFLOW),
        (Value::Double(a), Value::Double(b)) => Ok(Value::Double(a + b)),
        _ => Err(Error::Invalid("`sum` takes numbers or durations, all of one type")),
    })
}

fn is_sorted(items: &[Value], meter: &mut Meter) -> Result<bool> {
    for pair in items.windows(2) {
        if pair[0].compare(&pair[1], meter)?.is_gt() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Takes each item with its key. Items with equal keys keep their order.
pub fn sort_by_key(mut pairs: Vec<(Value, Value)>, meter: &mut Meter) -> Result<Vec<Value>> {
    for (_, key) in &pairs {
        if key.type_() != pairs[0].1.type_() {
            return Err(Error::Invalid("a list can be sorted only by values of one type"));
        }
        key.compare(key, meter)?;
    }
    // The standard library's sort cannot be stopped, so sorted runs are merged here.
    const RUN: usize = 16;
    for run in pairs.chunks_mut(RUN) {
        meter.scan(run.iter().map(|(_, key)| key.own_bytes() + size_of::<Value>()).sum::<usize>() * RUN)?;
        run.sort_by(|(_, a), (_, b)| a.ordering(b).unwrap_or(Ordering::Equal));
    }
    let mut width = RUN;
    while width < pairs.len() {
        let mut merged = Vec::with_capacity(pairs.len());
        for both in pairs.chunks(width * 2) {
            let (mut left, mut right) = both.split_at(width.min(both.len()));
            while let (Some(a), Some(b)) = (left.first(), right.first()) {
                let from = if b.1.compare(&a.1, meter)?.is_lt() { &mut right } else { &mut left };
                merged.extend(from.split_off_first().cloned());
            }
            merged.extend(left.iter().chain(right).cloned());
        }
        pairs = merged;
        width *= 2;
    }
    Ok(pairs.into_iter().map(|(item, _)| item).collect())
}

fn flatten(items: &[Value], depth: usize, meter: &mut Meter) -> Result<Vec<Value>> {
    let mut flat = Vec::new();
    for item in items {
        meter.allocate(size_of::<Value>())?;
        match item {
            Value::List(inner) if depth > 0 => flat.extend(flatten(inner, depth - 1, meter)?),
            _ => flat.push(item.clone()),
        }
    }
    Ok(flat)
}

fn distinct(items: &[Value], meter: &mut Meter) -> Result<Vec<Value>> {
    let mut seen = Set::default();
    items
        .iter()
        .filter_map(|item| seen.insert(item, meter).map(|is_new| is_new.then(|| item.clone())).transpose())
        .collect()
}

/// Whether any of `others` is, or without `is_member` is not, in `items`.
fn has_any(items: &[Value], others: &[Value], is_member: bool, meter: &mut Meter) -> Result<bool> {
    let mut set = Set::default();
    for item in items {
        set.insert(item, meter)?;
    }
    for other in others {
        if set.find(other, meter)?.1 == is_member {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Default)]
struct Set<'a> {
    hasher: RandomState,
    by_hash: HashMap<u64, Vec<&'a Value>>,
}

impl<'a> Set<'a> {
    /// Returns the value's hash, and whether the set has the value.
    fn find(&self, value: &Value, meter: &mut Meter) -> Result<(u64, bool)> {
        let mut hasher = self.hasher.build_hasher();
        hash(value, &mut hasher, meter)?;
        let hash = hasher.finish();
        let alike = self.by_hash.get(&hash).into_iter().flatten().copied();
        Ok((hash, position_of(value, alike.enumerate(), meter)? >= 0))
    }

    /// Returns whether the value is new.
    fn insert(&mut self, value: &'a Value, meter: &mut Meter) -> Result<bool> {
        let (hash, is_member) = self.find(value, meter)?;
        if !is_member {
            meter.allocate(size_of::<Value>() * 3)?;
            self.by_hash.entry(hash).or_default().push(value);
        }
        Ok(!is_member)
    }
}

/// Equal values have equal hashes.
fn hash(value: &Value, hasher: &mut impl Hasher, meter: &mut Meter) -> Result<()> {
    meter.scan(value.own_bytes())?;
    match value {
        Value::String(text) => text.hash(hasher),
        Value::Bytes(bytes) => bytes.hash(hasher),
        Value::List(items) => items.iter().try_for_each(|item| hash(item, hasher, meter))?,
        Value::Map(map) => {
            map.entries().iter().flat_map(|(a, b)| [a, b]).try_for_each(|part| hash(part, hasher, meter))?
        }
        Value::Timestamp(time) => time.second().hash(hasher),
        Value::Ip(address) => address.hash(hasher),
        // Adding zero makes -0.0 the same as 0.0.
        other => other.as_double().map(|number| (number + 0.0).to_bits()).hash(hasher),
    }
    Ok(())
}
