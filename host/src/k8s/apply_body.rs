//! Writes the body of a server-side apply, which the server reads as YAML 1.1.

use std::fmt::{self, Write};

use serde_json::Value;

/// YAML takes a key of up to 1,024 characters without a `?` before it, and an escape makes six of one.
const MAX_PLAIN_KEY_BYTES: usize = 1024 / 6 - 2;

/// Prints JSON, except where YAML would refuse that or read something else.
pub struct ApplyBody<'a>(pub &'a Value);

impl fmt::Display for ApplyBody<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index > 0 { "," } else { "" };
        match self.0 {
            Value::String(text) => write_text(text, f),
            Value::Array(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{}", comma(index), ApplyBody(item))?;
                }
                f.write_char(']')
            }
            Value::Object(fields) => {
                f.write_char('{')?;
                for (index, (key, value)) in fields.iter().enumerate() {
                    write!(f, "{}{}", comma(index), if key.len() > MAX_PLAIN_KEY_BYTES { "? " } else { "" })?;
                    write_text(key, f)?;
                    write!(f, ":{}", ApplyBody(value))?;
                }
                f.write_char('}')
            }
            scalar => write!(f, "{scalar}"),
        }
    }
}

fn write_text(text: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let is_special =
        |c| matches!(c, '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = Value::from(text).to_string();
    let mut rest = json.as_str();
    while let Some((at, special)) = rest.char_indices().find(|(_, c)| is_special(*c)) {
        write!(f, "{}\\u{:04x}", &rest[..at], u32::from(special))?;
        rest = &rest[at + special.len_utf8()..];
    }
    f.write_str(rest)
}
