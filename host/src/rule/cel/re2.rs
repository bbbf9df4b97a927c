//! Rewrites a pattern from RE2's syntax, which CEL has, into that of the `regex` crates.
//!
//! In RE2 `\d`, `\s`, `\w` and `\b` are ASCII, `\Q…\E` quotes, a `{` that starts no repetition is literal, and
//! classes neither nest nor have operators.

use std::fmt::Write;

/// RE2's `\s` has no vertical tab.
const SPACE: &str = r"\t\n\f\r ";

enum Piece {
    Character(char),
    /// Already in the new syntax.
    Other(String),
}

/// Returns `None` if an escape or a class is not valid.
pub fn translate(pattern: &str) -> Option<String> {
    let mut out = String::new();
    let mut rest = pattern;
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (text, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            text.chars().for_each(|c| push(&mut out, Piece::Character(c)));
            rest = after;
        } else if let Some(length) = repetition_length(rest) {
            out += &rest[..length];
            rest = &rest[length..];
        } else {
            match take(&mut rest)? {
                '\\' => push(&mut out, escape(&mut rest)?),
                '[' => class(&mut rest, &mut out)?,
                c @ ('{' | '}' | ']') => push(&mut out, Piece::Character(c)),
                c => out.push(c),
            }
        }
    }
    Some(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let c = rest.chars().next()?;
    *rest = &rest[c.len_utf8()..];
    Some(c)
}

fn skip(rest: &mut &str, prefix: char) -> bool {
    rest.starts_with(prefix) && take(rest).is_some()
}

fn push(out: &mut String, piece: Piece) {
    // Writing to a string cannot fail.
    let _ = match piece {
        Piece::Character(c) => write!(out, r"\x{{{:x}}}", u32::from(c)),
        Piece::Other(text) => out.write_str(&text),
    };
}

/// Returns the length of a `{n}`, `{n,}` or `{n,m}` at the start.
fn repetition_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('{').filter(|inside| inside.starts_with(|c: char| c.is_ascii_digit()))?;
    let digits = |c: char| c.is_ascii_digit();
    let after = inside.trim_start_matches(digits);
    let after = after.strip_prefix(',').map_or(after, |after| after.trim_start_matches(digits));
    Some(text.len() - after.strip_prefix('}')?.len())
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str) -> Option<Piece> {
    let other = |text: &str| Some(Piece::Other(text.to_owned()));
    let character = match take(rest)? {
        'd' => return other("[0-9]"),
        'D' => return other("[^0-9]"),
        'w' => return other("[0-9A-Za-z_]"),
        'W' => return other("[^0-9A-Za-z_]"),
        's' => return other(&format!("[{SPACE}]")),
        'S' => return other(&format!("[^{SPACE}]")),
        'b' => return other(r"(?-u:\b)"),
        'B' => return other(r"(?-u:\B)"),
        'A' => return other(r"\A"),
        'z' => return other(r"\z"),
        letter @ ('p' | 'P') => {
            let name = braced_or_next(rest, 1)?;
            let is_negated = (letter == 'P') != name.starts_with('^');
            return other(&format!(r"\{}{{{}}}", if is_negated { 'P' } else { 'p' }, name.trim_start_matches('^')));
        }
        'x' => char::from_u32(u32::from_str_radix(braced_or_next(rest, 2)?, 16).ok()?)?,
        first @ '0'..='7' => {
            let length = rest.chars().take(2).take_while(|c| c.is_digit(8)).count();
            // One digit alone would be a back reference.
            if first != '0' && length == 0 {
                return None;
            }
            let code = u32::from_str_radix(&format!("{first}{}", &rest[..length]), 8).ok()?;
            *rest = &rest[length..];
            char::from_u32(code)?
        }
        'a' => '\x07',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        c if c.is_ascii() && !c.is_ascii_alphanumeric() => c,
        _ => return None,
    };
    Some(Piece::Character(character))
}

fn braced_or_next<'a>(rest: &mut &'a str, length: usize) -> Option<&'a str> {
    let (text, after) = match rest.strip_prefix('{') {
        Some(inside) => inside.split_once('}')?,
        None => rest.split_at_checked(length)?,
    };
    *rest = after;
    Some(text)
}

/// Reads what follows a `[`.
fn class(rest: &mut &str, out: &mut String) -> Option<()> {
    *out += if skip(rest, '^') { "[^" } else { "[" };
    let mut is_first = true;
    while std::mem::take(&mut is_first) || !skip(rest, ']') {
        let item = class_item(rest)?;
        let starts_range = matches!(item, Piece::Character(_)) && !rest.starts_with("-]") && skip(rest, '-');
        push(out, item);
        if starts_range {
            out.push('-');
            push(out, class_item(rest).filter(|end| matches!(end, Piece::Character(_)))?);
        }
    }
    out.push(']');
    Some(())
}

fn class_item(rest: &mut &str) -> Option<Piece> {
    if let Some(inside) = rest.strip_prefix("[:")
        && let after = inside.trim_start_matches(|c: char| c == '^' || c.is_ascii_lowercase())
        && let Some(after) = after.strip_prefix(":]")
    {
        let named = rest[..rest.len() - after.len()].to_owned();
        *rest = after;
        return Some(Piece::Other(named));
    }
    match take(rest)? {
        '\\' => escape(rest),
        c => Some(Piece::Character(c)),
    }
}
