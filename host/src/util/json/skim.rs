//! Finds where JSON values end, several times faster than a parser can pass over them.
//!
//! The host never reads most of an object. Inside a skipped value, only quotes and brackets count,
//! so the skimmer does not validate JSON. `tests/fuzz` compares it with `serde_json`.

use std::borrow::Cow;

/// A 1 in each byte of a word.
const ONES: u64 = u64::MAX / 0xff;

/// The text is truncated, or is not the JSON that was asked for.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub struct Skimmer<'a> {
    rest: &'a str,
    /// Whether the last thing read was an opening bracket, so that no comma is expected.
    has_just_entered: bool,
}

impl<'a> Skimmer<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { rest: json, has_just_entered: false }
    }

    /// Returns the next byte that is not white space.
    pub fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    /// Steps into the next value, which must begin with `bracket`.
    pub fn enter(&mut self, bracket: u8) -> Result<(), Malformed> {
        self.require(bracket)?;
        self.has_just_entered = true;
        Ok(())
    }

    /// Returns whether another item follows. If none does, consumes the closing `bracket`.
    pub fn has_more_before(&mut self, bracket: u8) -> Result<bool, Malformed> {
        let is_first = std::mem::take(&mut self.has_just_entered);
        if self.require(bracket).is_ok() {
            return Ok(false);
        }
        if is_first { Ok(true) } else { self.require(b',').map(|()| true) }
    }

    /// Returns the current object's next key, whose value must be read next. At the object's end,
    /// consumes the closing brace and returns `None`.
    pub fn key(&mut self) -> Result<Option<Cow<'a, str>>, Malformed> {
        if !self.has_more_before(b'}')? {
            return Ok(None);
        }
        let key = unquote(self.value()?)?;
        self.require(b':').map(|()| Some(key))
    }

    /// Skips the next value, and returns its text.
    pub fn value(&mut self) -> Result<&'a str, Malformed> {
        let first = self.peek().ok_or(Malformed)?;
        let after = &self.rest.as_bytes()[1..];
        let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let length = match first {
            b'"' => rest_of_string(after),
            b'{' | b'[' => rest_of_brackets(after),
            _ if is_bare(&first) => Some(after.iter().take_while(|byte| is_bare(byte)).count()),
            _ => None,
        };
        let (value, rest) = length.and_then(|length| self.rest.split_at_checked(1 + length)).ok_or(Malformed)?;
        self.rest = rest;
        Ok(value)
    }

    /// Fails unless only white space is left.
    pub fn end(mut self) -> Result<(), Malformed> {
        if self.peek().is_some() { Err(Malformed) } else { Ok(()) }
    }

    fn require(&mut self, punctuation: u8) -> Result<(), Malformed> {
        if self.peek() != Some(punctuation) {
            return Err(Malformed);
        }
        self.rest = self.rest.get(1..).ok_or(Malformed)?;
        Ok(())
    }
}

/// Returns the content of a JSON string.
pub fn unquote(json: &str) -> Result<Cow<'_, str>, Malformed> {
    let inside = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).ok_or(Malformed)?;
    if inside.contains('\\') {
        serde_json::from_str(json).map(Cow::Owned).or(Err(Malformed))
    } else {
        Ok(inside.into())
    }
}

/// Returns a 1 in each byte where `word` has `byte`, and a 0 in the others.
fn matches_of(word: u64, byte: u8) -> u64 {
    let (difference, low_bits) = (word ^ (ONES * u64::from(byte)), ONES * 0x7f);
    (!(((difference & low_bits) + low_bits) | difference) >> 7) & ONES
}

/// Returns, in each byte, the number of `matches` up to and including that byte.
fn running_count(matches: u64) -> u64 {
    matches.wrapping_mul(ONES)
}

/// Returns the length from after an opening quote to the end of the string.
fn rest_of_string(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        while let Some(word) = bytes.get(at..)?.first_chunk().map(|word| u64::from_le_bytes(*word)) {
            let stops = matches_of(word, b'"') | matches_of(word, b'\\');
            at += stops.trailing_zeros() as usize / 8;
            if stops != 0 {
                break;
            }
        }
        match bytes.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// Returns the length from after an opening bracket to the end of the object or array.
fn rest_of_brackets(bytes: &[u8]) -> Option<usize> {
    let mut nesting = Nesting { depth: 1, in_string: false, is_escaped: false };
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().enumerate() {
        if !nesting.skip_word(u64::from_le_bytes(*word))
            && let Some(length) = nesting.step_through(word)
        {
            return Some(index * 8 + length);
        }
    }
    Some(words.len() * 8 + nesting.step_through(tail)?)
}

struct Nesting {
    depth: u64,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Skips eight bytes at once. Returns false, and skips nothing, if they may contain an escape or
    /// the closing bracket.
    ///
    /// A parser spends most of its time on mispredicted branches, which this arithmetic avoids.
    #[inline(always)]
    fn skip_word(&mut self, word: u64) -> bool {
        let quoted = running_count(matches_of(word, b'"')) ^ (ONES * u64::from(self.in_string));
        // With this bit set, `[`, `\` and `]` become `{`, `|` and `}`, which are neighbours.
        let folded = (word | (ONES * 0x20)) & (ONES * 0x7f);
        let at_least = |byte: u8| folded + ONES * u64::from(0x80 - byte);
        let just = |byte: u8| (((at_least(byte) ^ at_least(byte + 1)) & !word) >> 7) & ONES;
        let count = |bracket| running_count(just(bracket) & !quoted) >> 56;
        let (opened, closed) = (count(b'{'), count(b'}'));
        let is_plain = !self.is_escaped && just(b'|') == 0 && closed < self.depth;
        if is_plain {
            self.depth = self.depth + opened - closed;
            self.in_string = (quoted >> 56) & 1 == 1;
        }
        is_plain
    }

    /// Returns the length up to and including the closing bracket, if that is among `bytes`.
    #[inline(always)]
    fn step_through(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Some(index + 1),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}
