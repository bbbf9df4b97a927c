//! `"…".format([…])`.

use super::conversions::{to_text, with_go_exponent};
use super::{Error, Meter, Result, Value};

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 100;
const BAD_CLAUSE: Error = Error::Invalid("a clause of `format` is none of %s, %d, %f, %e, %b, %o, %x and %X");

pub fn format(template: &str, arguments: &[Value], meter: &mut Meter) -> Result<String> {
    let mut out = String::new();
    let mut arguments = arguments.iter();
    let mut rest = template;
    while let Some((before, mut clause)) = rest.split_once('%') {
        out += before;
        if let Some(after) = clause.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let mut precision = DEFAULT_PRECISION;
        if let Some(digits) = clause.strip_prefix('.') {
            clause = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &digits[..digits.len() - clause.len()];
            precision = digits.parse().ok().filter(|given| *given <= MAX_PRECISION).ok_or(BAD_CLAUSE)?;
        }
        let (verb, after) = clause.split_at_checked(1).ok_or(BAD_CLAUSE)?;
        let argument = arguments.next().ok_or(Error::Invalid("`format` has fewer arguments than clauses"))?;
        if verb == "s" {
            write_any(argument, &mut out, meter)?;
        } else {
            push(&mut out, &number(verb, precision, argument)?, meter)?;
        }
        rest = after;
    }
    Ok(out + rest)
}

fn push(out: &mut String, text: &str, meter: &mut Meter) -> Result<()> {
    meter.allocate(text.len())?;
    *out += text;
    Ok(())
}

fn number(verb: &str, precision: usize, value: &Value) -> Result<String> {
    let integer = match *value {
        Value::Int(number) => Some(i128::from(number)),
        Value::Uint(number) => Some(number.into()),
        Value::Bool(bit) if verb == "b" => Some(bit.into()),
        _ => None,
    };
    let sign = if integer.is_some_and(i128::is_negative) { "-" } else { "" };
    Ok(match (verb, integer.map(i128::unsigned_abs), value.as_double(), value) {
        ("X", ..) => number("x", precision, value)?.to_uppercase(),
        ("d", Some(digits), ..) => format!("{sign}{digits}"),
        ("b", Some(digits), ..) => format!("{sign}{digits:b}"),
        ("o", Some(digits), ..) => format!("{sign}{digits:o}"),
        ("x", Some(digits), ..) => format!("{sign}{digits:x}"),
        ("x", .., Value::String(text)) => hex::encode(&**text),
        ("x", .., Value::Bytes(bytes)) => hex::encode(bytes),
        ("f", _, Some(double), _) if double.is_finite() => format!("{double:.precision$}"),
        ("e", _, Some(double), _) if double.is_finite() => with_go_exponent(&format!("{double:.precision$e}")),
        ("d" | "f" | "e", _, Some(double), _) => plain_double(double),
        ("d" | "f" | "e" | "b" | "o" | "x", ..) => {
            return Err(Error::WrongTypes(format!("%{verb} cannot format {}", value.type_().name())));
        }
        _ => return Err(BAD_CLAUSE),
    })
}

fn plain_double(number: f64) -> String {
    number.to_string().replace("inf", "Infinity")
}

fn write_any(value: &Value, out: &mut String, meter: &mut Meter) -> Result<()> {
    match value {
        Value::Null => push(out, "null", meter),
        Value::Double(number) => push(out, &plain_double(*number), meter),
        Value::Type(type_) => push(out, type_.name(), meter),
        Value::Bytes(bytes) => push(out, &String::from_utf8_lossy(bytes), meter),
        Value::List(items) => {
            push(out, "[", meter)?;
            for (index, item) in items.iter().enumerate() {
                push(out, if index > 0 { ", " } else { "" }, meter)?;
                write_any(item, out, meter)?;
            }
            push(out, "]", meter)
        }
        Value::Map(map) => {
            push(out, "{", meter)?;
            let mut entries =
                map.entries().iter().map(|(key, value)| Ok((to_text(key)?, value))).collect::<Result<Vec<_>>>()?;
            entries.sort_by(|(a, _), (b, _)| a.cmp(b));
            for (index, (key, value)) in entries.into_iter().enumerate() {
                push(out, &format!("{}{key}: ", if index > 0 { ", " } else { "" }), meter)?;
                write_any(value, out, meter)?;
            }
            push(out, "}", meter)
        }
        other => push(out, &to_text(other)?, meter),
    }
}
