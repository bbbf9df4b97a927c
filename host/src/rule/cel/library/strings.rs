//! The functions of strings. Indexes count code points.

use super::format_string::format;
use super::{Error, Meter, OUT_OF_RANGE, Overload, Regex, Result, Style, Type, Value};

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Method "contains"(String text, String part) -> Bool = text.contains(&**part);
    Method "startsWith"(String text, String part) -> Bool = text.starts_with(&**part);
    Method "endsWith"(String text, String part) -> Bool = text.ends_with(&**part);
    Method "charAt"(String text, Int index) -> String = String::from_iter(text[offset_of(text, *index)?..].chars().next());
    Method "indexOf"(String text, String part) -> Int = index_of(text, part, 0)?;
    Method "indexOf"(String text, String part, Int from) -> Int = index_of(text, part, *from)?;
    Method "lastIndexOf"(String text, String part) -> Int = index_at(text, text.rfind(&**part));
    Method "lastIndexOf"(String text, String part, Int until) -> Int = last_index_of(text, part, *until)?;
    Method "substring"(String text, Int start) -> String = &text[offset_of(text, *start)?..];
    Method "substring"(String text, Int start, Int end) -> String =
        text.get(offset_of(text, *start)?..offset_of(text, *end)?).ok_or(OUT_OF_RANGE)?;
    Method "lowerAscii"(String text) -> String = text.to_ascii_lowercase();
    Method "upperAscii"(String text) -> String = text.to_ascii_uppercase();
    Method "trim"(String text) -> String = text.trim();
    Method "reverse"(String text) -> String = text.chars().rev().collect::<String>();
    Method "replace"(String text, String old, String new) -> String = replace(text, old, new, usize::MAX, meter)?;
    Method "replace"(String text, String old, String new, Int limit) -> String = replace(text, old, new, count(*limit), meter)?;
    Method "split"(String text, String separator) -> List = split(text, separator, usize::MAX, meter)?;
    Method "split"(String text, String separator, Int limit) -> List = split(text, separator, count(*limit), meter)?;
    Method "join"(List items) -> String = join(items, "", meter)?;
    Method "join"(List items, String separator) -> String = join(items, separator, meter)?;
    Method "format"(String template, List arguments) -> String = format(template, arguments, meter)?;
    Function "strings.quote"(String text) -> String = quote(text);

    Function "matches"(String text, Regex pattern) -> Bool = Regex::of(pattern, meter)?.is_match(text, meter)?;
    Method "matches"(String text, Regex pattern) -> Bool = Regex::of(pattern, meter)?.is_match(text, meter)?;
    Method "find"(String text, Regex pattern) -> String = find_all(text, pattern, 1, meter)?.pop().unwrap_or("".into());
    Method "findAll"(String text, Regex pattern) -> List = find_all(text, pattern, usize::MAX, meter)?;
    Method "findAll"(String text, Regex pattern, Int limit) -> List = find_all(text, pattern, count(*limit), meter)?;
};

/// A negative limit means none.
fn count(limit: i64) -> usize {
    limit.try_into().unwrap_or(usize::MAX)
}

/// Returns the byte offset of a code point, or of the text's end.
fn offset_of(text: &str, index: i64) -> Result<usize> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    index.try_into().ok().and_then(|index| offsets.nth(index)).ok_or(OUT_OF_RANGE)
}

fn index_at(text: &str, offset: Option<usize>) -> i64 {
    offset.map_or(-1, |offset| text[..offset].chars().count() as i64)
}

fn index_of(text: &str, part: &str, from: i64) -> Result<i64> {
    let from = offset_of(text, from)?;
    Ok(index_at(text, text[from..].find(part).map(|offset| from + offset)))
}

fn last_index_of(text: &str, part: &str, until: i64) -> Result<i64> {
    let end = text.floor_char_boundary(offset_of(text, until)? + part.len());
    Ok(index_at(text, text[..end].rfind(part)))
}

fn replace(text: &str, old: &str, new: &str, limit: usize, meter: &mut Meter) -> Result<String> {
    meter.require_room(text.matches(old).take(limit).count().saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, limit))
}

fn split(text: &str, separator: &str, limit: usize, meter: &mut Meter) -> Result<Vec<Value>> {
    if !separator.is_empty() {
        return strings(text.splitn(limit, separator), meter);
    }
    let characters = text.char_indices().take(limit).enumerate();
    let part = |(index, (start, c)): (usize, (usize, char))| {
        if index + 1 == limit { &text[start..] } else { &text[start..start + c.len_utf8()] }
    };
    strings(characters.map(part), meter)
}

fn strings<'a>(parts: impl Iterator<Item = &'a str>, meter: &mut Meter) -> Result<Vec<Value>> {
    parts.map(Value::from).map(|part| meter.allocate(part.own_bytes()).map(|()| part)).collect()
}

fn join(items: &[Value], separator: &str, meter: &mut Meter) -> Result<String> {
    let mut parts = Vec::new();
    for item in items {
        let Value::String(part) = item else { return Err(Error::Invalid("`join` takes a list of strings")) };
        parts.push(&**part);
    }
    meter.require_room(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator))
}

fn find_all(text: &str, pattern: &Value, limit: usize, meter: &mut Meter) -> Result<Vec<Value>> {
    let found = Regex::of(pattern, meter)?.find_all(text, limit, meter)?;
    strings(found.into_iter().map(|range| &text[range]), meter)
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(index) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[index])]),
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
