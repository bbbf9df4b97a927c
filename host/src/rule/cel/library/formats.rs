//! The `format` library, which checks names and other texts as the API server does.

use super::conversions::decode_base64;
use super::time::{Timestamp, has_shape};
use super::{Error, Overload, Style, Type, Url, Value};
use crate::model::names::{is_dns_label, is_dns_subdomain, is_label_value};

#[derive(Debug)]
pub struct NamedFormat {
    pub name: &'static str,
    is_valid: fn(&str) -> bool,
    requirement: &'static str,
}

const LABEL: &str = "must be at most 63 lower case letters, digits or '-', and start and end with a letter or a digit";
const LETTER_LABEL: &str =
    "must be at most 63 lower case letters, digits or '-', start with a letter, and not end in '-'";
const SUBDOMAIN: &str = "must be at most 253 characters: DNS labels with '.' between them";
const NAME: &str = "must be at most 63 letters, digits, '-', '_' or '.', and start and end with a letter or a digit";

const FORMATS: [NamedFormat; 13] = [
    format("dns1123Label", is_dns_label, LABEL),
    format("dns1123Subdomain", is_dns_subdomain, SUBDOMAIN),
    format("dns1035Label", is_letter_label, LETTER_LABEL),
    format("dns1123LabelPrefix", |text| is_dns_label(&completed(text)), LABEL),
    format("dns1123SubdomainPrefix", |text| is_dns_subdomain(&completed(text)), SUBDOMAIN),
    format("dns1035LabelPrefix", |text| is_letter_label(&completed(text)), LETTER_LABEL),
    format("qualifiedName", is_qualified_name, "must be a label's key, such as example.com/name"),
    format("labelValue", is_label_value, NAME),
    format("uri", |text| Url::parse(text).is_some(), "must be an absolute URL or an absolute path"),
    format("uuid", is_uuid, "must be a UUID"),
    format(
        "byte",
        |text| !text.is_empty() && text.len().is_multiple_of(4) && decode_base64(text).is_some(),
        "must be base64",
    ),
    format("date", |text| has_shape(text, "0000-00-00") && is_time(&format!("{text}T00:00:00Z")), "must be a date"),
    format("datetime", is_time, "must be a time in RFC 3339"),
];

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Method "validate"(Format format, String text) -> Optional =
        (!(format.is_valid)(text)).then(|| Value::from(vec![Value::from(format.requirement)]));
    Function "format.named"(String name) -> Optional = named(name);
    Function "format.dns1123Label"() -> Format = Value::Format(&FORMATS[0]);
    Function "format.dns1123Subdomain"() -> Format = Value::Format(&FORMATS[1]);
    Function "format.dns1035Label"() -> Format = Value::Format(&FORMATS[2]);
    Function "format.dns1123LabelPrefix"() -> Format = Value::Format(&FORMATS[3]);
    Function "format.dns1123SubdomainPrefix"() -> Format = Value::Format(&FORMATS[4]);
    Function "format.dns1035LabelPrefix"() -> Format = Value::Format(&FORMATS[5]);
    Function "format.qualifiedName"() -> Format = Value::Format(&FORMATS[6]);
    Function "format.labelValue"() -> Format = Value::Format(&FORMATS[7]);
    Function "format.uri"() -> Format = Value::Format(&FORMATS[8]);
    Function "format.uuid"() -> Format = Value::Format(&FORMATS[9]);
    Function "format.byte"() -> Format = Value::Format(&FORMATS[10]);
    Function "format.date"() -> Format = Value::Format(&FORMATS[11]);
    Function "format.datetime"() -> Format = Value::Format(&FORMATS[12]);
};

const fn format(name: &'static str, is_valid: fn(&str) -> bool, requirement: &'static str) -> NamedFormat {
    NamedFormat { name, is_valid, requirement }
}

fn named(name: &str) -> Option<Value> {
    FORMATS.iter().find(|format| format.name == name).map(Value::Format)
}

fn is_letter_label(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// A prefix for `generateName` may end in `-`.
fn completed(prefix: &str) -> String {
    prefix.strip_suffix('-').filter(|rest| !rest.is_empty()).map_or(prefix.to_owned(), |rest| format!("{rest}a"))
}

fn is_qualified_name(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(text),
    }
}

fn is_uuid(text: &str) -> bool {
    let digits = text.replace(|c: char| c.is_ascii_hexdigit(), "0");
    has_shape(&digits, "00000000-0000-0000-0000-000000000000") || has_shape(&digits, &"0".repeat(32))
}

fn is_time(text: &str) -> bool {
    Timestamp::parse(&text.to_ascii_uppercase()).is_some()
}
