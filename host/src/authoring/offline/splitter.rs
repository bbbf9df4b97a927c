//! Cuts a stream into JSON objects, whether they stand one to a line or are pretty-printed.

use std::io::BufRead;

/// An event that cannot be read, and the line on which it starts.
#[derive(Debug, PartialEq)]
pub struct EventError {
    pub line: usize,
    pub cause: String,
}

impl EventError {
    pub fn new(line: usize, cause: String) -> Self {
        Self { line, cause }
    }

    pub fn in_file(&self, file: impl std::fmt::Display) -> String {
        format!("{file}:{}: {}", self.line, self.cause)
    }
}

const LARGEST_EVENT: usize = 16 << 20;

/// Gives each object without its white space, and the line on which it began. After a broken one
/// it goes on from the next line that starts with `{`.
pub struct Splitter<R: BufRead> {
    bytes: std::iter::Peekable<std::io::Bytes<R>>,
    line: usize,
    at_line_start: bool,
    lost: bool,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(reader: R) -> Self {
        Self { bytes: reader.bytes().peekable(), line: 1, at_line_start: true, lost: false }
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

    /// Moves past the next opening brace. `false` at the end of the input.
    fn find_start(&mut self) -> Result<bool, String> {
        loop {
            self.lost &= !self.at_new_object();
            match self.byte()? {
                None => return Ok(false),
                Some(_) if self.lost => {}
                Some(b'{') => return Ok(true),
                // A byte order mark, and the punctuation of an array of events.
                Some(0xef | 0xbb | 0xbf | b'[' | b',' | b']' | b' ' | b'\t' | b'\r' | b'\n') => {}
                Some(0xff | 0xfe) => return Err("the file is UTF-16; save it as UTF-8".into()),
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
        let (mut text, mut depth, mut in_string, mut escaped) = (vec![b'{'], 1usize, false, false);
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
            if text.len() > LARGEST_EVENT {
                return Err(format!("the event is larger than the limit of {} MiB", LARGEST_EVENT >> 20));
            }
        }
        String::from_utf8(text).map_err(|_| "the event is not UTF-8; save the file as UTF-8".into())
    }
}

impl<R: BufRead> Iterator for Splitter<R> {
    type Item = Result<(usize, String), EventError>;

    fn next(&mut self) -> Option<Self::Item> {
        let was_lost = self.lost;
        let (line, object) = match self.find_start() {
            Ok(false) => return None,
            // While lost, only reading itself can fail, and it would go on failing.
            Err(_) if was_lost && self.lost => return None,
            Ok(true) => (self.line, self.rest_of_object()),
            Err(cause) => (self.line, Err(cause)),
        };
        self.lost = object.is_err();
        Some(object.map(|text| (line, text)).map_err(|cause| EventError::new(line, cause)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<Result<(usize, String), usize>> {
        Splitter::new(text.as_bytes()).map(|item| item.map_err(|problem| problem.line)).collect()
    }

    #[test]
    fn reads_lines_pretty_objects_and_arrays() {
        let expected = [Ok((1, r#"{"a":"} \\"}"#.to_owned())), Ok((4, r#"{"b":[1.50,{}]}"#.to_owned()))];
        assert_eq!(split("\u{feff}{\r\n  \"a\": \"} \\\\\"\r\n}\r\n{\"b\": [1.50, {}]}"), expected);
        assert_eq!(split("[{\"a\": \"} \\\\\"},\n\n\n  {\"b\": [1.50, {}]}]\n"), expected);
    }

    #[test]
    fn a_broken_line_costs_only_itself() {
        let good = |line| Ok((line, "{}".to_owned()));
        assert_eq!(
            split("{\"a\": 1\n{}\nnoise {\n{}\n{\"b\n{}\n{\"c\":"),
            [Err(1), good(2), Err(3), good(4), Err(5), good(6), Err(7)]
        );
    }
}
