//! CEL's values, and how they compare. A value is immutable, and a copy shares its content.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use semver::Version;

use super::error::{Error, Result};
use super::library::{NamedFormat, Quantity, Timestamp, Url};
use super::meter::Meter;
use super::regex::Regex;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    List(Arc<[Value]>),
    Map(Map),
    Optional(Option<Arc<Value>>),
    Timestamp(Timestamp),
    /// In nanoseconds.
    Duration(i64),
    Type(Type),
    Quantity(Arc<Quantity>),
    Ip(IpAddr),
    Cidr(IpNet),
    Url(Arc<Url>),
    Semver(Arc<Version>),
    Format(&'static NamedFormat),
    /// A literal pattern, compiled. Only a function's argument can be one.
    Regex(Arc<Regex>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Any type. No value has this one.
    Dyn,
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    List,
    Map,
    Optional,
    Timestamp,
    Duration,
    #[allow(clippy::enum_variant_names, reason = "CEL's name for it")]
    Type,
    Quantity,
    Ip,
    Cidr,
    Url,
    Semver,
    Format,
    Regex,
}

const TYPE_NAMES: [(Type, &str); 19] = [
    (Type::Null, "null_type"),
    (Type::Bool, "bool"),
    (Type::Int, "int"),
    (Type::Uint, "uint"),
    (Type::Double, "double"),
    (Type::String, "string"),
    (Type::Bytes, "bytes"),
    (Type::List, "list"),
    (Type::Map, "map"),
    (Type::Optional, "optional_type"),
    (Type::Timestamp, "google.protobuf.Timestamp"),
    (Type::Duration, "google.protobuf.Duration"),
    (Type::Type, "type"),
    (Type::Quantity, "kubernetes.Quantity"),
    (Type::Ip, "net.IP"),
    (Type::Cidr, "net.CIDR"),
    (Type::Url, "kubernetes.URL"),
    (Type::Semver, "kubernetes.Semver"),
    (Type::Format, "kubernetes.NamedFormat"),
];

impl Type {
    pub fn named(name: &str) -> Option<Self> {
        TYPE_NAMES.iter().find(|(_, known)| *known == name).map(|(type_, _)| *type_)
    }

    pub fn name(self) -> &'static str {
        let listed = if self == Self::Regex { Self::String } else { self };
        TYPE_NAMES.iter().find(|(type_, _)| *type_ == listed).map_or("dyn", |(_, name)| name)
    }

    /// Whether something of this type may be passed as `wanted`.
    pub fn fits(self, wanted: Self) -> bool {
        self == wanted || self == Self::Dyn || wanted == Self::Dyn || (self, wanted) == (Self::String, Self::Regex)
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Uint | Self::Double)
    }

    pub fn may_be_ordered_with(self, other: Self) -> bool {
        let is_ordered = |type_: Self| {
            type_.is_number()
                || matches!(
                    type_,
                    Self::Dyn | Self::Bool | Self::String | Self::Bytes | Self::Timestamp | Self::Duration
                )
        };
        is_ordered(self) && is_ordered(other) && (self.fits(other) || (self.is_number() && other.is_number()))
    }
}

impl Value {
    pub const NONE: Self = Self::Optional(None);

    pub fn type_(&self) -> Type {
        match self {
            Self::Null => Type::Null,
            Self::Bool(_) => Type::Bool,
            Self::Int(_) => Type::Int,
            Self::Uint(_) => Type::Uint,
            Self::Double(_) => Type::Double,
            Self::String(_) => Type::String,
            Self::Bytes(_) => Type::Bytes,
            Self::List(_) => Type::List,
            Self::Map(_) => Type::Map,
            Self::Optional(_) => Type::Optional,
            Self::Timestamp(_) => Type::Timestamp,
            Self::Duration(_) => Type::Duration,
            Self::Type(_) => Type::Type,
            Self::Quantity(_) => Type::Quantity,
            Self::Ip(_) => Type::Ip,
            Self::Cidr(_) => Type::Cidr,
            Self::Url(_) => Type::Url,
            Self::Semver(_) => Type::Semver,
            Self::Format(_) => Type::Format,
            Self::Regex(_) => Type::Regex,
        }
    }

    /// Returns the memory that the value takes, without that of the values in it.
    pub fn own_bytes(&self) -> usize {
        const HEADER: usize = 32;
        match self {
            Self::String(text) => HEADER + text.len(),
            Self::Bytes(bytes) => HEADER + bytes.len(),
            Self::List(items) => HEADER + size_of_val(&**items),
            Self::Map(map) => HEADER + size_of_val(map.entries()),
            Self::Url(url) => HEADER + url.bytes(),
            Self::Semver(version) => HEADER + version.pre.len() + version.build.len(),
            Self::Optional(Some(_)) | Self::Quantity(_) => HEADER,
            _ => 0,
        }
    }

    pub fn contains_values(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_) | Self::Optional(Some(_)))
    }

    /// Values of different types are unequal, except for numbers.
    pub fn equals(&self, other: &Self, meter: &mut Meter) -> Result<bool> {
        meter.step(1)?;
        Ok(match (self, other) {
            (Self::String(a), Self::String(b)) => meter.scan(a.len().min(b.len())).map(|()| a == b)?,
            (Self::Bytes(a), Self::Bytes(b)) => meter.scan(a.len().min(b.len())).map(|()| a == b)?,
            (Self::List(a), Self::List(b)) => a.len() == b.len() && all_equal(a.iter().zip(b.iter()), meter)?,
            (Self::Map(Map(a)), Self::Map(Map(b))) => {
                let pairs = a.iter().zip(b.iter()).flat_map(|(a, b)| [(&a.0, &b.0), (&a.1, &b.1)]);
                a.len() == b.len() && all_equal(pairs, meter)?
            }
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => a.equals(b, meter)?,
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => true,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a.compare(b).is_eq(),
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Url(a), Self::Url(b)) => meter.scan(a.bytes()).map(|()| a == b)?,
            (Self::Semver(a), Self::Semver(b)) => meter.scan(a.pre.len()).map(|()| a.cmp_precedence(b).is_eq())?,
            (Self::Format(a), Self::Format(b)) => a.name == b.name,
            _ => self.ordering(other) == Some(Ordering::Equal),
        })
    }

    pub fn compare(&self, other: &Self, meter: &mut Meter) -> Result<Ordering> {
        meter.scan(self.own_bytes().min(other.own_bytes()))?;
        self.ordering(other).ok_or_else(|| match (self.type_(), other.type_()) {
            (a, b) if a.is_number() && b.is_number() => Error::Invalid("NaN has no order"),
            (a, b) => cannot_compare(a, b),
        })
    }

    pub fn ordering(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Int(a), Self::Int(b)) | (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Uint(a), Self::Uint(b)) => Some(a.cmp(b)),
            (Self::Int(a), Self::Uint(b)) => Some(i128::from(*a).cmp(&i128::from(*b))),
            (Self::Uint(a), Self::Int(b)) => Some(i128::from(*a).cmp(&i128::from(*b))),
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) => Some(a.cmp(b)),
            _ => self.as_double()?.partial_cmp(&other.as_double()?),
        }
    }

    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Uint(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }
}

pub fn cannot_compare(a: Type, b: Type) -> Error {
    Error::WrongTypes(format!("cannot compare {} with {}", a.name(), b.name()))
}

fn all_equal<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>, meter: &mut Meter) -> Result<bool> {
    for (a, b) in pairs {
        if !a.equals(b, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The entries are sorted by key, so a list that is built from a map is the same each time.
#[derive(Clone, Debug)]
pub struct Map(Arc<[(Value, Value)]>);

impl Map {
    pub fn new(mut entries: Vec<(Value, Value)>) -> Result<Self> {
        if !entries.iter().all(|(key, _)| matches!(key.type_(), Type::Bool | Type::Int | Type::Uint | Type::String)) {
            return Err(Error::Invalid("a map's key must be a string, an integer or a bool"));
        }
        entries.sort_by(|(a, _), (b, _)| key_order(a, b));
        if entries.windows(2).any(|pair| key_order(&pair[0].0, &pair[1].0).is_eq()) {
            return Err(Error::Invalid("a map would have the same key twice"));
        }
        Ok(Self(entries.into()))
    }

    /// Of two fields with the same name, the later counts.
    pub fn of_fields(mut fields: Vec<(Value, Value)>) -> Self {
        fields.reverse();
        fields.sort_by(|(a, _), (b, _)| key_order(a, b));
        fields.dedup_by(|(a, _), (b, _)| key_order(a, b).is_eq());
        Self(fields.into())
    }

    pub fn get(&self, key: &Value) -> Option<&Value> {
        let index = self.0.binary_search_by(|(other, _)| key_order(other, key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn entries(&self) -> &[(Value, Value)] {
        &self.0
    }
}

/// Bools come before numbers, and numbers before strings. Anything else, NaN included, equals no key.
fn key_order(a: &Value, b: &Value) -> Ordering {
    let rank = |key: &Value| match key {
        Value::Bool(_) => 0,
        Value::Int(_) | Value::Uint(_) => 1,
        Value::String(_) => 2,
        _ => 3,
    };
    a.ordering(b).unwrap_or_else(|| rank(a).cmp(&rank(b)))
}

macro_rules! from_rust {
    ($($rust:ty => $variant:ident),+ $(,)?) => {$(
        impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

from_rust! {
    bool => Bool, i64 => Int, u64 => Uint, f64 => Double, &str => String, String => String, Vec<u8> => Bytes,
    Vec<Value> => List, Map => Map, Timestamp => Timestamp, Type => Type, Quantity => Quantity, IpAddr => Ip,
    IpNet => Cidr, Url => Url, Version => Semver,
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl From<Ordering> for Value {
    fn from(ordering: Ordering) -> Self {
        Self::Int(ordering as i64)
    }
}

impl From<Option<Value>> for Value {
    fn from(value: Option<Value>) -> Self {
        Self::Optional(value.map(Arc::new))
    }
}
