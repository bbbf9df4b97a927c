//! Splits a plugin into parts, and puts it together again.

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::plugin::{MAX_PLUGIN_BYTES, PluginFile, inflate};
use crate::rule::RuleFiles;
use crate::util::{digest, text};

/// The most that the API server lets a ConfigMap's values add up to.
pub(super) const ROOM: usize = 1 << 20;
pub(super) const INDEX_SUFFIX: &str = ".plugins";
const PART_SUFFIX: &str = ".part";
const FORMAT: u32 = 1;
/// What does not compress grows a little.
const MOST_PARTS: usize = MAX_PLUGIN_BYTES / ROOM + 1;
/// Up to this size the best compression takes a second or two, and may save a split.
const WORTH_SQUEEZING: usize = 4 << 20;

pub fn is_part(key: &str) -> bool {
    key.ends_with(PART_SUFFIX)
}

/// The plugins of one rule file, by their paths as it writes them.
#[derive(Serialize, Deserialize)]
pub struct Index {
    format: u32,
    #[serde(default)]
    pub plugins: BTreeMap<String, Packed>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Packed {
    /// Of the file that was packed.
    sha256: String,
    /// Joined, these files are one zstd stream.
    parts: Vec<String>,
}

impl Index {
    pub(super) fn new(plugins: BTreeMap<String, Packed>) -> Self {
        Self { format: FORMAT, plugins }
    }

    /// It is empty for a rule file that was not packed.
    pub fn read(tree: &mut dyn RuleFiles, rule_file: &Path) -> Result<Self, String> {
        let mut path = rule_file.to_owned();
        path.as_mut_os_string().push(INDEX_SUFFIX);
        let read = match tree.read(&path, ROOM) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
                return Ok(Self::new(BTreeMap::new()));
            }
            read => read.and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?)),
        };
        match read {
            Ok(index) if index.format == FORMAT => Ok(index),
            Ok(_) => Err(format!("{} was packed by a newer kreflex; upgrade this one", path.display())),
            Err(error) => Err(format!("cannot read {}: {error}; pack the rules again", path.display())),
        }
    }
}

impl Packed {
    /// Also gives the parts, by name.
    pub fn split(pack: &str, file: &PluginFile) -> io::Result<(Self, Vec<(String, Bytes)>)> {
        let level = if file.bytes.len() <= WORTH_SQUEEZING { 19 } else { 12 };
        let stream = Bytes::from(zstd::bulk::compress(&file.bytes, level)?);
        let name = |part| format!("{pack}_{}{PART_SUFFIX}", &digest::sha256(part)[..20]);
        let parts: Vec<_> = stream.chunks(ROOM).map(|part| (name(part), stream.slice_ref(part))).collect();
        Ok((Self { sha256: file.sha256.clone(), parts: parts.iter().map(|(name, _)| name.clone()).collect() }, parts))
    }

    /// Gives the very file that was packed, or nothing.
    pub fn unpack(&self, tree: &mut dyn RuleFiles, folder: &Path) -> Result<PluginFile, String> {
        let count = self.parts.len();
        if count > MOST_PARTS {
            return Err(format!("it has {count} parts, and the limit is {MOST_PARTS}"));
        }
        let mut stream = Vec::new();
        for (name, number) in self.parts.iter().zip(1..) {
            if name.contains('/') || !is_part(name) {
                return Err(format!("`{}` is not the name of a part; pack the rules again", text::clip(name, 100)));
            }
            stream.extend_from_slice(&tree.read(&folder.join(name), ROOM).map_err(|error| match error.kind() {
                ErrorKind::NotFound => format!(
                    "part {number} of {count} ({name}) is missing; apply every ConfigMap that `kreflex pack` printed, and if they are mounted, mount them all"
                ),
                _ => format!("cannot read part {number} of {count} ({name}): {error}"),
            })?);
        }
        let file =
            PluginFile::new(inflate(zstd::Decoder::new(&stream[..]).map_err(|error| error.to_string())?)?.into());
        if file.sha256 != self.sha256 {
            return Err("its parts do not match its digest; pack and apply the rules again".into());
        }
        Ok(file)
    }
}
