//! A plugin as it is stored: binary or text, compressed or not.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;

use super::is_script;
use crate::util::{digest, text_file};

/// The size limit on a plugin, both before and after decompression.
pub const MAX_PLUGIN_BYTES: usize = 64 << 20;

const WASM_MAGIC: &[u8] = b"\0asm";
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub fn has_plugin_extension(path: &Path) -> bool {
    let name = path.to_string_lossy();
    [".wasm", ".wat", ".wasm.zst", ".wasm.gz"].iter().any(|extension| name.ends_with(extension)) || is_script(path)
}

#[derive(Clone)]
pub struct PluginFile {
    pub bytes: Bytes,
    /// The digest of the file before decompression, so that it matches `sha256sum`.
    pub sha256: String,
}

impl PluginFile {
    pub fn new(bytes: Bytes) -> Self {
        Self { sha256: digest::sha256(&bytes), bytes }
    }

    /// Returns the file as binary wasm. The format is detected from the content, not from the file's name.
    pub fn wasm(&self) -> Result<Cow<'_, [u8]>, String> {
        let bytes = &self.bytes[..];
        let plain: Cow<[u8]> = if bytes.starts_with(ZSTD_MAGIC) {
            inflate(zstd::Decoder::new(bytes).map_err(|error| error.to_string())?)?.into()
        } else if bytes.starts_with(GZIP_MAGIC) {
            inflate(flate2::read::MultiGzDecoder::new(bytes))?.into()
        } else {
            bytes.into()
        };
        if plain.is_empty() {
            return Err("the file is empty; build the plugin again".into());
        }
        if plain.starts_with(WASM_MAGIC) || WASM_MAGIC.starts_with(&plain) {
            return Ok(plain);
        }
        let text = text_file::read(&plain[..]).unwrap_or_default();
        if !text.trim_start().starts_with(['(', ';']) {
            return Err(
                "the file is not WebAssembly; point `plugin` at a .js script, or at the compiler's .wasm output".into(),
            );
        }
        wat::parse_str(text).map(Cow::Owned).map_err(|error| describe_syntax_error(&error))
    }
}

/// Shortens `wat`'s report, which quotes the source over several lines, to its cause and position.
///
/// `wat::Error` is opaque, so its text is the only source of either. Only the wording depends on this parsing.
fn describe_syntax_error(error: &wat::Error) -> String {
    let report = error.to_string();
    let mut lines = report.lines();
    let cause = lines.next().unwrap_or_default();
    let position = lines.next().and_then(|line| line.split_once("<anon>:")).map_or("", |(_, position)| position);
    format!("the text is not valid WebAssembly ({cause} at {position}); correct it or write it again")
}

/// Reads a decompressor to its end. Fails if the result is larger than [`MAX_PLUGIN_BYTES`].
pub fn inflate(reader: impl Read) -> Result<Vec<u8>, String> {
    let mut plain = Vec::new();
    reader
        .take(MAX_PLUGIN_BYTES as u64 + 1)
        .read_to_end(&mut plain)
        .map_err(|error| format!("the compressed file is truncated or damaged ({error}); copy it again"))?;
    if plain.len() > MAX_PLUGIN_BYTES {
        return Err(format!("it unpacks to more than {} MiB, the limit for a plugin", MAX_PLUGIN_BYTES >> 20));
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wasm(bytes: Vec<u8>) -> Result<Vec<u8>, String> {
        PluginFile::new(bytes.into()).wasm().map(Cow::into_owned)
    }

    #[test]
    fn text_and_compressed_files_give_the_same_binary() {
        let binary = wat::parse_str("(module)").unwrap();
        assert_eq!(wasm("\u{feff};; a\r\n(module)".into()), Ok(binary.clone()));
        assert_eq!(wasm(zstd::encode_all(&binary[..], 1).unwrap()), Ok(binary));
    }

    /// Fails if `wat` changes the layout that `describe_syntax_error` parses.
    #[test]
    fn a_syntax_error_is_one_line_with_its_position() {
        let error = wasm("(module\n  (oops))".into()).unwrap_err();
        assert!(error.contains(" at 2:4)") && !error.contains('\n'), "{error}");
    }

    #[test]
    fn a_compression_bomb_is_refused() {
        let bomb = zstd::encode_all(std::io::repeat(0).take(MAX_PLUGIN_BYTES as u64 + 1), 1).unwrap();
        assert_eq!(wasm(bomb).unwrap_err(), "it unpacks to more than 64 MiB, the limit for a plugin");
    }
}
