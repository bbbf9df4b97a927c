//! The files of a rules folder.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;

use crate::util::units::Size;

const DEEPEST: usize = 16;
const MOST_ENTRIES: usize = 50_000;
const BUILD_OUTPUT: [&str; 7] = ["target", "node_modules", "dist", "build", "venv", "__pycache__", "lost+found"];
/// The link through which the kubelet swaps all the files of a volume at once.
const KUBELET_DATA: &str = "..data";

/// Somewhere that rules and their plugins can be read from.
pub trait RuleFiles {
    fn rule_files(&self) -> Vec<PathBuf>;

    /// `path` is one of the rule files, or a plugin's path joined to its rule file's folder.
    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes>;
}

pub fn is_rule_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = [".yaml", ".yml", ".json"].iter().find_map(|extension| name.strip_suffix(extension));
    stem.is_some_and(|stem| !stem.ends_with(".test") && !name.starts_with('.'))
}

fn is_test_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    [".test.yaml", ".test.yml"].iter().any(|ending| name.ends_with(ending))
}

/// One walk of a folder on disk.
#[derive(Default)]
pub struct RuleDirectory {
    rule_files: Vec<PathBuf>,
    pub test_files: Vec<PathBuf>,
    /// Where the entries of kubelet volumes really were when the walk passed them.
    pinned: BTreeMap<PathBuf, PathBuf>,
    /// The real path of every folder walked.
    pub folders: BTreeSet<PathBuf>,
    /// Every file that was asked for, found or not.
    pub consulted: BTreeSet<PathBuf>,
    entries: usize,
}

impl RuleDirectory {
    /// `root` may also be a single rule file.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut folder = Self::default();
        let walked = if root.is_file() {
            folder.rule_files.push(root.to_owned());
            Ok(())
        } else {
            folder.walk(root, 0)
        };
        walked.map_err(|error| {
            anyhow::anyhow!(
                "cannot read the rules folder {}: {error}; give a folder that holds rule files",
                root.display()
            )
        })?;
        Ok(folder)
    }

    fn walk(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        let real = fs::canonicalize(self.resolve(folder))?;
        if !self.folders.insert(real.clone()) {
            return Ok(());
        }
        if depth > DEEPEST {
            return Err(io::Error::other(format!("it is nested more than {DEEPEST} folders deep")));
        }
        let mut names = names_in(&real)?;
        if let Ok(data) = fs::canonicalize(real.join(KUBELET_DATA)) {
            // The visible links lag behind a swap, so the target is read instead.
            names.retain(|name| !real.join(name).is_symlink());
            for name in names_in(&data).map_err(io::Error::other)? {
                self.pinned.insert(folder.join(&name), data.join(&name));
                names.insert(name);
            }
        }
        self.entries += names.len();
        if self.entries > MOST_ENTRIES {
            return Err(io::Error::other(format!("it holds more than {MOST_ENTRIES} files")));
        }
        for name in names {
            let path = folder.join(&name);
            if !self.resolve(&path).is_dir() {
                self.test_files.extend(is_test_file(&path).then(|| path.clone()));
                self.rule_files.extend(is_rule_file(&path).then_some(path));
            } else if !BUILD_OUTPUT.iter().any(|skipped| name == *skipped) {
                match self.walk(&path, depth + 1) {
                    // One that has just gone, or is not ours to read, holds no rules for us.
                    Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
                    }
                    walked => walked?,
                }
            }
        }
        Ok(())
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        let pinned = path.ancestors().find_map(|ancestor| {
            let rest = path.strip_prefix(ancestor).ok()?;
            Some(self.pinned.get(ancestor)?.iter().chain(rest).collect())
        });
        pinned.unwrap_or_else(|| path.to_owned())
    }
}

fn names_in(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    names.filter(|name| !name.as_ref().is_ok_and(|name| name.as_encoded_bytes().starts_with(b"."))).collect()
}

impl RuleFiles for RuleDirectory {
    fn rule_files(&self) -> Vec<PathBuf> {
        self.rule_files.clone()
    }

    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes> {
        self.consulted.insert(path.to_owned());
        let path = self.resolve(path);
        // Opening a pipe would wait for ever.
        let metadata = fs::metadata(&path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        if metadata.len() > limit as u64 {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("it is larger than the limit of {}", Size(limit as u64)),
            ));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        fs::File::open(&path)?.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}
