//! A pack's list of its rule files. Kubernetes can keep a key that a later version of the pack no longer has.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::index::MAX_CONFIGMAP_BYTES;
use crate::model::names::is_dns_label;
use crate::rule::{ErrorCode, RuleError, RuleFiles};
use crate::util::text_file;

/// The list is named after the pack, and has one file name on each line.
pub(super) const CONTENTS_SUFFIX: &str = ".pack";

/// The lists that one scan has read, by path. `None` where there is no such pack.
#[derive(Default)]
pub struct PackContents(HashMap<PathBuf, Result<Option<BTreeSet<String>>, RuleError>>);

impl PackContents {
    /// Whether `file` is named like a file of a pack that does not list it.
    pub fn is_left_over(&mut self, tree: &mut dyn RuleFiles, file: &Path) -> Result<bool, RuleError> {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let Some((pack, _)) = name.split_once('_').filter(|(pack, _)| is_dns_label(pack)) else { return Ok(false) };
        let list = self.0.entry(file.with_file_name(format!("{pack}{CONTENTS_SUFFIX}")));
        let listed = list.or_insert_with_key(|path| read(tree, path)).as_ref().map_err(RuleError::clone)?;
        Ok(listed.as_ref().is_some_and(|listed| !listed.contains(&*name)))
    }
}

fn read(tree: &mut dyn RuleFiles, path: &Path) -> Result<Option<BTreeSet<String>>, RuleError> {
    match tree.read(path, MAX_CONFIGMAP_BYTES).and_then(|bytes| text_file::read(&bytes[..])) {
        Ok(text) => Ok(Some(text.split_whitespace().map(str::to_owned).collect())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => {
            Err(RuleError::new(ErrorCode::UnreadableFile, format!("cannot read {}: {error}", path.display()))
                .with_hint("pack the rules again"))
        }
    }
}
