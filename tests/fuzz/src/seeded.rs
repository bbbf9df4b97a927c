//! A short, repeatable run on generated documents, which needs no fuzzer.

use fastrand::Rng;
use serde::de::IgnoredAny;

use crate::check;

const DOCUMENTS: u64 = 10_000;

/// Pieces of strings: escapes, brackets, and the bytes that differ from those by one bit or by one.
const STRING_PIECES: &[&str] = &[
    r#"\""#,
    r"\\",
    r"\n",
    r"\/",
    r"\u0022",
    r"\ud83e\udd80",
    r"\ud800",
    "{",
    "}",
    "[",
    "]",
    "|",
    "z",
    "~",
    "Z",
    "^",
    ";",
    "=",
    ",",
    ":",
    " ",
    "#",
    "a",
    "abcdefgh",
    "\u{7f}",
    "å",
    "¢",
    "\u{6c0}",
    "\u{700}",
    "\u{740}",
    "🦀",
];
const SCALARS: &[&str] = &["null", "true", "false", "0", "-1", "12.5", "1e+9", "-2.5E-3", "18446744073709551616"];
const SPACES: &[&str] = &["", "", "", "", " ", "\n", "\r\n", "\t", "       "];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn string(rng: &mut Rng) -> String {
    let content: String = (0..rng.usize(..10)).map(|_| pick(rng, STRING_PIECES)).collect();
    format!("\"{content}\"")
}

fn value(rng: &mut Rng, max_depth: u32) -> String {
    let kinds = if max_depth == 0 { 2 } else { 6 };
    let length = rng.usize(..5);
    let json = match rng.u8(..kinds) {
        0 => pick(rng, SCALARS).to_owned(),
        1 => string(rng),
        2 | 3 => {
            let items: Vec<_> = (0..length).map(|_| value(rng, max_depth - 1)).collect();
            format!("[{}{}]", items.join(","), pick(rng, SPACES))
        }
        _ => {
            let entries: Vec<_> = (0..length)
                .map(|_| format!("{}{}:{}", string(rng), pick(rng, SPACES), value(rng, max_depth - 1)))
                .collect();
            format!("{{{}{}}}", pick(rng, SPACES), entries.join(","))
        }
    };
    format!("{}{json}{}", pick(rng, SPACES), pick(rng, SPACES))
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let position = rng.usize(..bytes.len());
    let punctuation = b"\"\\{}[],:";
    match rng.u8(..4) {
        0 => bytes.truncate(position),
        1 => bytes[position] = rng.u8(..),
        2 => bytes.insert(position, punctuation[rng.usize(..punctuation.len())]),
        _ => {
            bytes.remove(position);
        }
    }
}

#[test]
fn the_skimmer_agrees_with_serde_json() {
    for seed in 0..DOCUMENTS {
        let mut rng = Rng::with_seed(seed);
        let json = value(&mut rng, 4);
        // `check` compares only valid JSON, so a faulty generator would test nothing.
        serde_json::from_str::<IgnoredAny>(&json).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        check(json.as_bytes());
        check(format!("{json}{}", value(&mut rng, 1)).as_bytes());
        let mut mutated = json.into_bytes();
        mutate(&mut rng, &mut mutated);
        check(&mutated);
    }
}
