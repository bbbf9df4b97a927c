//! Lists and reads the files of a rules directory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;

use super::{ConfigMapFiles, RuleError};
use crate::model::names::RuleAccount;
use crate::util::units::Size;

const MAX_DEPTH: usize = 16;
const MAX_ENTRIES: usize = 50_000;
const BUILD_OUTPUT: [&str; 7] = ["target", "node_modules", "dist", "build", "venv", "__pycache__", "lost+found"];
/// The link through which the kubelet swaps all the files of a volume at once.
const KUBELET_DATA: &str = "..data";

/// A tree of rule files and plugins: a directory, or a set of ConfigMaps.
pub trait RuleFiles {
    fn rule_files(&self) -> Vec<PathBuf>;

    /// The directories whose rule files are unknown.
    fn unreadable_directories(&self) -> &[Unreadable] {
        &[]
    }

    /// Whether `path`, which need not exist, is inside the tree once its links are followed.
    fn contains(&self, path: &Path) -> bool;

    /// Why a script cannot import a file that is not inside the tree.
    fn why_outside(&self) -> &'static str {
        "it is outside the rules directory; move it in"
    }

    /// `path` is one of the rule files, or a plugin's path joined to its rule file's directory. Fails if the
    /// file has more than `limit` bytes.
    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes>;

    /// Returns a ConfigMap in the cluster as a rule with this `account` reads it, or `None` if there is no cluster to ask.
    fn config_map(&mut self, _account: Option<&RuleAccount>, _name: &str) -> Option<Result<ConfigMapFiles, RuleError>> {
        None
    }
}

#[derive(Clone, PartialEq)]
pub struct Unreadable {
    pub path: PathBuf,
    pub cause: String,
    pub is_forbidden: bool,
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

/// One walk of a directory on disk.
#[derive(Default)]
pub struct RuleDirectory {
    /// The directory that scripts may import from.
    pub root: PathBuf,
    rule_files: Vec<PathBuf>,
    pub test_files: Vec<PathBuf>,
    /// The real path of each entry of a kubelet volume during the walk, so that all reads see one version.
    pinned: BTreeMap<PathBuf, PathBuf>,
    /// The real path of every directory walked.
    pub directories: BTreeSet<PathBuf>,
    /// Every file that a read was attempted on, whether or not it exists.
    pub requested_files: BTreeSet<PathBuf>,
    /// The real paths of the files that are still being written. Reading one fails.
    pub unfinished_files: BTreeSet<PathBuf>,
    /// The directory is a kubelet volume, or contains one.
    has_volume: bool,
    pub unreadable: Vec<Unreadable>,
    entry_count: usize,
}

impl RuleDirectory {
    /// `root` may also be a single rule file.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut directory = Self { root: root.to_owned(), ..Self::default() };
        let walked = if root.is_file() {
            directory.root.pop();
            directory.rule_files.push(root.to_owned());
            Ok(())
        } else {
            directory.walk(root, 0)
        };
        walked.map_err(|error| {
            anyhow::anyhow!(
                "cannot read the rules directory {}: {error}; give a directory that holds rule files",
                root.display()
            )
        })?;
        Ok(directory)
    }

    /// Stands for a directory that cannot be walked at all.
    pub fn unreadable(root: &Path, cause: String) -> Self {
        Self { unreadable: vec![Unreadable { path: root.to_owned(), cause, is_forbidden: false }], ..Self::default() }
    }

    fn walk(&mut self, directory: &Path, depth: usize) -> io::Result<()> {
        let real = fs::canonicalize(self.resolve(directory))?;
        if !self.directories.insert(real.clone()) {
            return Ok(());
        }
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("it is nested more than {MAX_DEPTH} directories deep")));
        }
        let mut names = visible_names(&real)?;
        if let Ok(data) = fs::canonicalize(real.join(KUBELET_DATA)) {
            self.has_volume = true;
            // The visible links lag behind a swap, so the target is read instead.
            names.retain(|name| !real.join(name).is_symlink());
            for name in visible_names(&data).map_err(io::Error::other)? {
                self.pinned.insert(directory.join(&name), data.join(&name));
                names.insert(name);
            }
        }
        self.entry_count += names.len();
        if self.entry_count > MAX_ENTRIES {
            return Err(io::Error::other(format!("it holds more than {MAX_ENTRIES} files")));
        }
        for name in names {
            let path = directory.join(&name);
            if !self.resolve(&path).is_dir() {
                if is_test_file(&path) {
                    self.test_files.push(path);
                } else if is_rule_file(&path) {
                    self.rule_files.push(path);
                }
            } else if !BUILD_OUTPUT.iter().any(|skipped| name == *skipped)
                && let Err(error) = self.walk(&path, depth + 1)
            {
                let (cause, is_forbidden) = match error.kind() {
                    _ if self.entry_count > MAX_ENTRIES => return Err(error),
                    // The directory was removed just now.
                    io::ErrorKind::NotFound => continue,
                    io::ErrorKind::PermissionDenied => {
                        ("the host may not read this directory; correct its mode or owner".to_owned(), true)
                    }
                    _ => (format!("cannot read this directory: {error}; move it out of the rules directory"), false),
                };
                self.unreadable.push(Unreadable { path, cause, is_forbidden });
            }
        }
        Ok(())
    }

    /// Returns the names of the files that the kubelet has put here, or `None` if there is no volume.
    pub fn volume_files(&self) -> Option<BTreeSet<String>> {
        let names = self.pinned.keys().chain(&self.rule_files).filter_map(|path| path.file_name()?.to_str());
        self.has_volume.then(|| names.map(str::to_owned).collect())
    }

    /// Returns where to read `path`, which differs from it inside a kubelet volume.
    fn resolve(&self, path: &Path) -> PathBuf {
        let pinned = path.ancestors().find_map(|ancestor| {
            let rest = path.strip_prefix(ancestor).ok()?;
            Some(self.pinned.get(ancestor)?.iter().chain(rest).collect())
        });
        pinned.unwrap_or_else(|| path.to_owned())
    }
}

/// Returns the names in `directory` that do not start with a dot.
fn visible_names(directory: &Path) -> io::Result<BTreeSet<OsString>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    names.filter(|name| !name.as_ref().is_ok_and(|name| name.as_encoded_bytes().starts_with(b"."))).collect()
}

impl RuleFiles for RuleDirectory {
    fn rule_files(&self) -> Vec<PathBuf> {
        self.rule_files.clone()
    }

    fn unreadable_directories(&self) -> &[Unreadable] {
        &self.unreadable
    }

    fn contains(&self, path: &Path) -> bool {
        // Joining makes an empty path mean the working directory.
        let real = |path: &Path| Path::new(".").join(self.resolve(path)).canonicalize().ok();
        path.ancestors().find_map(real).zip(real(&self.root)).is_some_and(|(path, root)| path.starts_with(root))
    }

    fn read(&mut self, path: &Path, limit: usize) -> io::Result<Bytes> {
        self.requested_files.insert(path.to_owned());
        let path = self.resolve(path);
        // The type is checked first, because opening a pipe would block.
        let metadata = fs::metadata(&path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        if !self.unfinished_files.is_empty() && self.unfinished_files.contains(&path.canonicalize()?) {
            return Err(io::Error::other("it is still open for writing, and loads once it is closed"));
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
