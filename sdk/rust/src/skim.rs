//! Finds where JSON values end, several times faster than a parser can pass over them.
//!
//! Most of an object is never read, by the host or by a plugin. Inside a value that is passed over,
//! only quotes and brackets count, so this is no check that the text is valid.

use std::borrow::Cow;

/// A 1 in each byte of a word.
const ONES: u64 = u64::MAX / 0xff;

/// The text is cut short, or is not the JSON that was asked for.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub struct Skimmer<'a> {
    rest: &'a str,
    /// Whether the last thing read was an opening bracket, so that no comma is due.
    has_just_entered: bool,
}

impl<'a> Skimmer<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { rest: json, has_just_entered: false }
    }

    /// The first byte of what comes next.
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

    /// Whether another item follows. If not, it steps out over `bracket`.
    pub fn has_more_before(&mut self, bracket: u8) -> Result<bool, Malformed> {
        let is_first = std::mem::take(&mut self.has_just_entered);
        if self.require(bracket).is_ok() {
            return Ok(false);
        }
        if is_first { Ok(true) } else { self.require(b',').map(|()| true) }
    }

    /// The next key of the object that it is in, whose value must be read next. At the end it steps out.
    pub fn key(&mut self) -> Result<Option<Cow<'a, str>>, Malformed> {
        if !self.has_more_before(b'}')? {
            return Ok(None);
        }
        let key = unquote(self.value()?)?;
        self.require(b':').map(|()| Some(key))
    }

    /// Passes over the next value, and gives its text.
    pub fn value(&mut self) -> Result<&'a str, Malformed> {
        let first = self.peek().ok_or(Malformed)?;
        let after = &self.rest.as_bytes()[1..];
        let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let length = match first {
            b'"' => rest_of_string(after),
            b'{' | b'[' => rest_of_brackets(after),
            _ => is_bare(&first).then(|| after.iter().take_while(|byte| is_bare(byte)).count()),
        };
        let (value, rest) = length.and_then(|length| self.rest.split_at_checked(1 + length)).ok_or(Malformed)?;
        self.rest = rest;
        Ok(value)
    }

    /// Fails unless only white space is left.
    pub fn end(mut self) -> Result<(), Malformed> {
        self.peek().map_or(Ok(()), |_| Err(Malformed))
    }

    fn require(&mut self, punctuation: u8) -> Result<(), Malformed> {
        self.peek().filter(|next| *next == punctuation).ok_or(Malformed)?;
        self.rest = self.rest.get(1..).ok_or(Malformed)?;
        Ok(())
    }
}

/// The content of a value that is a string.
pub fn unquote(json: &str) -> Result<Cow<'_, str>, Malformed> {
    let inside = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).ok_or(Malformed)?;
    if inside.contains('\\') {
        serde_json::from_str(json).map(Cow::Owned).or(Err(Malformed))
    } else {
        Ok(inside.into())
    }
}

/// A 1 in each byte of `word` that is `byte`.
fn matches_of(word: u64, byte: u8) -> u64 {
    let (difference, low_bits) = (word ^ (ONES * u64::from(byte)), ONES * 0x7f);
    (!(((difference & low_bits) + low_bits) | difference) >> 7) & ONES
}

/// In each byte, how many of the `matches` come up to and including it.
fn running_count(matches: u64) -> u64 {
    matches.wrapping_mul(ONES)
}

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

fn rest_of_brackets(bytes: &[u8]) -> Option<usize> {
    let mut nesting = Nesting { depth: 1, in_string: false, is_escaped: false };
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().enumerate() {
        if !nesting.leap(u64::from_le_bytes(*word))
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
    /// Takes eight bytes at once, unless they may hold an escape or the end.
    ///
    /// A parser's time goes to branches that the processor guesses wrong, and this has next to none.
    #[inline(always)]
    fn leap(&mut self, word: u64) -> bool {
        let quoted = running_count(matches_of(word, b'"')) ^ (ONES * u64::from(self.in_string));
        // With this bit set, `[`, `\` and `]` become `{`, `|` and `}`, which are neighbours.
        let folded = (word | (ONES * 0x20)) & (ONES * 0x7f);
        let at_least = |byte: u8| folded + ONES * u64::from(0x80 - byte);
        let just = |byte: u8| (((at_least(byte) ^ at_least(byte + 1)) & !word) >> 7) & ONES;
        let count = |bracket| running_count(just(bracket) & !quoted) >> 56;
        let (opened, closed) = (count(b'{'), count(b'}'));
        let is_plain = !self.is_escaped && just(b'|') == 0 && closed < self.depth;
        if is_plain {
            (self.depth, self.in_string) = (self.depth + opened - closed, (quoted >> 56) & 1 == 1);
        }
        is_plain
    }

    /// Gives the length up to the end, if that is among `bytes`.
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
