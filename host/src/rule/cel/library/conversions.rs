//! Conversions between types. Each refuses a text that it does not wholly understand.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::time::duration_text;
use super::{Error, Meter, OVERFLOW, Overload, Result, Style, Type, Value, json};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
const NOT_AN_INTEGER: Error = Error::Invalid("a text is not a whole number, or is out of range");

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "dyn"(Dyn value) -> Dyn = value.clone();
    Function "type"(Dyn value) -> Type = value.type_();
    Function "bool"(Bool value) -> Bool = *value;
    Function "bool"(String text) -> Bool = parse_bool(text)?;
    Function "int"(Int number) -> Int = *number;
    Function "int"(Uint number) -> Int = i64::try_from(*number).map_err(|_| OVERFLOW)?;
    Function "int"(Double number) -> Int = (number.abs() < i64::MAX as f64).then_some(*number as i64).ok_or(OVERFLOW)?;
    Function "int"(String text) -> Int = text.parse::<i64>().map_err(|_| NOT_AN_INTEGER)?;
    Function "int"(Timestamp time) -> Int = time.second();
    Function "int"(Duration nanos) -> Int = *nanos;
    Function "uint"(Uint number) -> Uint = *number;
    Function "uint"(Int number) -> Uint = u64::try_from(*number).map_err(|_| OVERFLOW)?;
    Function "uint"(Double number) -> Uint = (0.0..u64::MAX as f64).contains(number).then_some(*number as u64).ok_or(OVERFLOW)?;
    Function "uint"(String text) -> Uint = text.parse::<u64>().ok().filter(|_| !text.starts_with('+')).ok_or(NOT_AN_INTEGER)?;
    Function "double"(Double number) -> Double = *number;
    Function "double"(Int number) -> Double = *number as f64;
    Function "double"(Uint number) -> Double = *number as f64;
    Function "double"(String text) -> Double = parse_double(text)?;
    Function "bytes"(Bytes bytes) -> Bytes = Value::Bytes(bytes.clone());
    Function "bytes"(String text) -> Bytes = text.as_bytes().to_vec();
    Function "string"(String text) -> String = Value::String(text.clone());
    Function "string"(Bytes bytes) -> String = str::from_utf8(bytes).map_err(|_| Error::Invalid("bytes are not UTF-8"))?;
    Function "string"(Bool value) -> String = value.to_string();
    Function "string"(Int number) -> String = number.to_string();
    Function "string"(Uint number) -> String = number.to_string();
    Function "string"(Double number) -> String = double_text(*number);
    Function "string"(Timestamp time) -> String = time.to_string();
    Function "string"(Duration nanos) -> String = duration_text(*nanos);
    Function "string"(Ip address) -> String = address.to_string();
    Function "string"(Cidr network) -> String = network.to_string();
    Function "base64.encode"(Bytes bytes) -> String = BASE64.encode(bytes);
    Function "base64.decode"(String text) -> Bytes = decode_base64(text).ok_or(Error::Invalid("a text is not base64"))?;
    Function "fromJson"(String text) -> Dyn = json::parse(text, meter)?;
    Function "toJson"(Dyn value) -> String = to_json(value, meter)?;
};

/// Returns the text of a value that contains no others.
pub fn to_text(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.to_string(),
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Timestamp(time) => time.to_string(),
        Value::Duration(nanos) => duration_text(*nanos),
        Value::Quantity(quantity) => quantity.to_string(),
        Value::Ip(address) => address.to_string(),
        Value::Cidr(network) => network.to_string(),
        Value::Url(url) => url.to_string(),
        Value::Semver(version) => version.to_string(),
        other => return Err(Error::WrongTypes(format!("{} has no form as text", other.type_().name()))),
    })
}

/// Go passes over line breaks, which `base64` writes into a long text.
pub(super) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.replace(['\r', '\n'], "")).ok()
}

fn to_json(value: &Value, meter: &mut Meter) -> Result<String> {
    let json = json::write(value, &mut |bytes| meter.allocate(bytes + size_of::<serde_json::Value>()))?;
    Ok(json.unwrap_or_default().to_string())
}

fn parse_bool(text: &str) -> Result<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(Error::Invalid("a text is neither true nor false")),
    }
}

fn parse_double(text: &str) -> Result<f64> {
    match text.parse::<f64>() {
        Ok(number) if number.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) => Err(OVERFLOW),
        Ok(number) => Ok(number),
        Err(_) => Err(Error::Invalid("a text is not a number")),
    }
}

/// Go's `%g`: the shortest digits, with an exponent if that is below -4 or from 6 on.
fn double_text(number: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned();
    }
    if number.is_nan() || number == 0.0 || (1e-4..1e6).contains(&number.abs()) {
        return number.to_string();
    }
    with_go_exponent(&format!("{number:e}"))
}

/// Gives the exponent of a number such as `1e5` a sign and two digits.
pub(super) fn with_go_exponent(text: &str) -> String {
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.to_owned(),
    }
}
