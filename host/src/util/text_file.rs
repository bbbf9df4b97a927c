//! Turns a file's bytes into text. No other module handles encodings.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Returns `file` as UTF-8 with no byte order mark. A file with a UTF-16 mark is converted,
/// with U+FFFD for any part of it that is malformed.
pub fn reader(file: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// Returns all the text of `file`. Fails with `InvalidData` if it is neither UTF-8 nor marked as UTF-16.
pub fn read(file: impl Read) -> io::Result<String> {
    io::read_to_string(reader(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_windows_saves_them_give_the_same_text() {
        let units = || "\u{feff}é: 1\r\n".encode_utf16();
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = units().flat_map(u16::to_be_bytes).collect();
        for bytes in ["é: 1\r\n".as_bytes(), "\u{feff}é: 1\r\n".as_bytes(), &little, &big] {
            assert_eq!(read(bytes).unwrap(), "é: 1\r\n");
        }
    }

    #[test]
    fn another_encoding_is_refused() {
        assert_eq!(read(&b"caf\xe9"[..]).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
