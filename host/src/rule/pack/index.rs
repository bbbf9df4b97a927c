//! Splits a plugin into parts, and reassembles it.

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, inflate};
use crate::rule::{ErrorCode, RuleError, RuleFiles};
use crate::util::{digest, text, text_file};

/// The API server's limit on the total size of a ConfigMap's values.
pub(super) const MAX_CONFIGMAP_BYTES: usize = 1 << 20;
pub(super) const INDEX_SUFFIX: &str = ".plugins";
const PART_SUFFIX: &str = ".part";
const FORMAT: u32 = 1;
/// One more than a plugin fills, since data that does not compress grows a little.
const MAX_PARTS: usize = MAX_PLUGIN_BYTES / MAX_CONFIGMAP_BYTES + 1;
/// Up to this size the best compression takes a second or two, and may save a split.
const MAX_BEST_COMPRESSION_BYTES: usize = 4 << 20;

pub fn is_part(key: &str) -> bool {
    key.ends_with(PART_SUFFIX)
}

/// The plugins of one rule file, by their paths as the file writes them.
#[derive(Serialize, Deserialize)]
pub struct Index {
    format: u32,
    #[serde(default)]
    pub plugins: BTreeMap<String, Packed>,
}

/// One plugin in a pack.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Packed {
    /// The digest of the plugin file.
    sha256: String,
    /// The names of the files that, concatenated, are one zstd stream.
    parts: Vec<String>,
}

impl Index {
    pub(super) fn new(plugins: BTreeMap<String, Packed>) -> Self {
        Self { format: FORMAT, plugins }
    }

    /// Reads the index of `rule_file`. Returns an empty index if the file was not packed.
    pub fn read(tree: &mut dyn RuleFiles, rule_file: &Path) -> Result<Self, RuleError> {
        let mut path = rule_file.to_owned();
        path.as_mut_os_string().push(INDEX_SUFFIX);
        let read = match tree.read(&path, MAX_CONFIGMAP_BYTES) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
                return Ok(Self::new(BTreeMap::new()));
            }
            read => read.and_then(|bytes| Ok(serde_json::from_str::<Self>(&text_file::read(&bytes[..])?)?)),
        };
        match read {
            Ok(index) if index.format == FORMAT => Ok(index),
            Ok(_) => {
                Err(pack_error(format!("{} was packed by a newer kreflex", path.display()))
                    .with_hint("upgrade this one"))
            }
            Err(error) => {
                Err(pack_error(format!("cannot read {}: {error}", path.display())).with_hint("pack the rules again"))
            }
        }
    }
}

impl Packed {
    /// Compresses and splits `file`. Returns its index entry, and each part's name and contents.
    pub fn split(pack: &str, file: &PluginFile) -> io::Result<(Self, Vec<(String, Bytes)>)> {
        let stream = compress(&file.bytes)?;
        let name = |part| format!("{pack}_{}{PART_SUFFIX}", &digest::sha256(part)[..20]);
        let parts: Vec<_> =
            stream.chunks(MAX_CONFIGMAP_BYTES).map(|part| (name(part), stream.slice_ref(part))).collect();
        Ok((Self { sha256: file.sha256.clone(), parts: parts.iter().map(|(name, _)| name.clone()).collect() }, parts))
    }

    /// Reassembles the plugin from its parts in `directory`, and verifies its digest.
    pub fn unpack(&self, tree: &mut dyn RuleFiles, directory: &Path) -> Result<PluginFile, RuleError> {
        let count = self.parts.len();
        if count > MAX_PARTS {
            return Err(pack_error(format!("it has {count} parts, and the limit is {MAX_PARTS}")));
        }
        let mut stream = Vec::new();
        for (name, number) in self.parts.iter().zip(1..) {
            if name.contains('/') || !is_part(name) {
                let message = format!("`{}` is not the name of a part", text::clip(name, 100));
                return Err(pack_error(message).with_hint("pack the rules again"));
            }
            let part = tree.read(&directory.join(name), MAX_CONFIGMAP_BYTES).map_err(|error| match error.kind() {
                ErrorKind::NotFound => pack_error(format!("part {number} of {count} ({name}) is missing")).with_hint(
                    "apply every ConfigMap that `kreflex pack` printed, and if they are mounted, mount them all",
                ),
                _ => pack_error(format!("cannot read part {number} of {count} ({name}): {error}")),
            })?;
            stream.extend_from_slice(&part);
        }
        let decoder = zstd::Decoder::new(&stream[..]).map_err(pack_error)?;
        let file = PluginFile::new(inflate(decoder).map_err(pack_error)?.into());
        if file.sha256 != self.sha256 {
            return Err(pack_error("its parts do not match its digest").with_hint("pack and apply the rules again"));
        }
        Ok(file)
    }
}

pub(super) fn compress(bytes: &[u8]) -> io::Result<Bytes> {
    let level = if bytes.len() <= MAX_BEST_COMPRESSION_BYTES { 19 } else { 12 };
    Ok(zstd::bulk::compress(bytes, level)?.into())
}

fn pack_error(message: impl std::fmt::Display) -> RuleError {
    RuleError::new(ErrorCode::Plugin, message)
}
