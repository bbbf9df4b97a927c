//! Cuts a stream into JSON objects, whether they stand one to a line or are pretty-printed.

use std::io::{BufReader, Bytes, Read};
use std::iter::Peekable;

use super::{RecordingError, split_list};
use crate::util::text_file;

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_LIST_BYTES: usize = 512 << 20;

/// Yields the line on which each object begins, and the object without its white space. Unlike serde's
/// stream parser, it recovers from a broken object, at the next line that starts with `{`. A List yields its items.
pub struct Splitter {
    bytes: Peekable<Bytes<BufReader<Box<dyn Read + Send>>>>,
    line: usize,
    at_line_start: bool,
    is_recovering: bool,
    /// The rest of a List, and its line.
    items: (std::vec::IntoIter<String>, usize),
}

impl Splitter {
    pub fn new(file: impl Read + Send + 'static) -> Self {
        let text: Box<dyn Read + Send> = Box::new(text_file::reader(file));
        Self {
            bytes: BufReader::new(text).bytes().peekable(),
            line: 1,
            at_line_start: true,
            is_recovering: false,
            items: Default::default(),
        }
    }

    /// Whether the next byte is a `{` in the first column. This waits for that byte.
    fn at_new_object(&mut self) -> bool {
        self.at_line_start && matches!(self.bytes.peek(), Some(Ok(b'{')))
    }

    fn byte(&mut self) -> Result<Option<u8>, String> {
        let byte = self.bytes.next().transpose().map_err(|error| format!("cannot read on: {error}"))?;
        self.at_line_start = byte == Some(b'\n');
        self.line += usize::from(self.at_line_start);
        Ok(byte)
    }

    /// Moves past the next opening brace. Returns `false` at the end of the input.
    fn find_start(&mut self) -> Result<bool, String> {
        loop {
            self.is_recovering &= !self.at_new_object();
            match self.byte()? {
                None => return Ok(false),
                Some(_) if self.is_recovering => {}
                Some(b'{') => return Ok(true),
                // The punctuation of an array of events, white space, and invisible characters where files were joined.
                Some(0x80.. | b'[' | b',' | b']' | b' ' | b'\t' | b'\r' | b'\n') => {}

                Some(_) => {
                    return Err(
                        "this is not a JSON event; record with `kubectl get --watch --output-watch-events -o json`"
                            .into(),
                    );
                }
            }
        }
    }

    fn rest_of_object(&mut self) -> Result<String, String> {
        const CUT_SHORT: &str = "the event is cut short; complete it or remove it";
        let mut text = vec![b'{'];
        let mut depth = 1usize;
        let mut in_string = false;
        let mut escaped = false;
        let mut limit = MAX_EVENT_BYTES;
        while depth > 0 {
            if self.at_new_object() && !matches!(text.last(), Some(b'[' | b':')) {
                return Err(CUT_SHORT.into());
            }
            match (self.byte()?.ok_or(CUT_SHORT)?, in_string) {
                (b'\n', true) => return Err(CUT_SHORT.into()),
                (b' ' | b'\t' | b'\r' | b'\n', false) => continue,
                (byte, _) => text.push(byte),
            }
            match (text.last(), in_string) {
                (Some(b'"'), _) if !escaped => in_string = !in_string,
                (Some(b'{' | b'['), false) => depth += 1,
                (Some(b'}' | b']'), false) => depth -= 1,
                _ => {}
            }
            escaped = !escaped && text.last() == Some(&b'\\');
            if depth <= 3 && text.ends_with(br#""items":["#) {
                limit = MAX_LIST_BYTES;
            }
            if text.len() > limit {
                return Err(format!("the event is larger than the limit of {} MiB", limit >> 20));
            }
        }
        String::from_utf8(text).map_err(|_| "the event is not UTF-8; save the file as UTF-8".into())
    }

    fn next_object(&mut self) -> Option<Result<(usize, String), RecordingError>> {
        let was_recovering = self.is_recovering;
        let (line, object) = match self.find_start() {
            Ok(false) => return None,
            // During recovery, only reading itself can fail, and it would go on failing.
            Err(_) if was_recovering && self.is_recovering => return None,
            Ok(true) => (self.line, self.rest_of_object()),
            Err(cause) => (self.line, Err(cause)),
        };
        self.is_recovering = object.is_err();
        Some(object.map(|text| (line, text)).map_err(|cause| RecordingError { line, cause }))
    }
}

impl Iterator for Splitter {
    type Item = Result<(usize, String), RecordingError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(item) = self.items.0.next() {
                return Some(Ok((self.items.1, item)));
            }
            match self.next_object()? {
                Ok((line, json)) => self.items = (split_list(json).into_iter(), line),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &'static str) -> Vec<Result<(usize, String), usize>> {
        Splitter::new(text.as_bytes()).map(|item| item.map_err(|error| error.line)).collect()
    }

    #[test]
    fn reads_lines_pretty_objects_and_arrays() {
        let expected = [Ok((1, r#"{"a":"} \\"}"#.to_owned())), Ok((4, r#"{"b":[1.50,{}]}"#.to_owned()))];
        assert_eq!(split("\u{feff}{\r\n  \"a\": \"} \\\\\"\r\n}\r\n{\"b\": [1.50, {}]}"), expected);
        assert_eq!(split("[{\"a\": \"} \\\\\"},\n\n\n  {\"b\": [1.50, {}]}]\n"), expected);
    }

    #[test]
    fn a_broken_line_does_not_spoil_the_next() {
        let good = |line| Ok((line, "{}".to_owned()));
        assert_eq!(
            split("{\"a\": 1\n{}\nnoise {\n{}\n{\"b\n{}\n{\"c\":"),
            [Err(1), good(2), Err(3), good(4), Err(5), good(6), Err(7)]
        );
    }
}
