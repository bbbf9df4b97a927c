//! Where the programs under test are, and where tests may write.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::process::Watchdog;

/// The root of the checkout.
pub fn repository() -> PathBuf {
    let start = env::var_os("CARGO_MANIFEST_DIR").map_or_else(|| env::current_dir().unwrap(), PathBuf::from);
    start
        .ancestors()
        .find(|dir| dir.join("sdk/wit").is_dir())
        .expect("the tests must run inside the checkout")
        .to_owned()
}

pub(crate) fn kreflex_binary() -> PathBuf {
    existing(from_variable("KREFLEX_BIN"))
}

pub(crate) fn kubernetes_tool(name: &str) -> PathBuf {
    existing(from_variable("KUBEBUILDER_ASSETS").join(name))
}

pub(crate) fn registry_binary() -> PathBuf {
    existing(from_variable("KREFLEX_E2E_REGISTRY"))
}

pub(crate) fn nats_binary() -> PathBuf {
    existing(from_variable("KREFLEX_NATS_SERVER"))
}

fn from_variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("{name} is not set: run make test")).into()
}

fn existing(path: PathBuf) -> PathBuf {
    assert!(path.is_file(), "no file {}: run make test", path.display());
    std::path::absolute(path).unwrap()
}

/// A directory that is removed once the test process has ended, however it ends.
pub(crate) fn scratch_root() -> &'static Path {
    static ROOT: LazyLock<(PathBuf, Watchdog)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("kfx").unwrap().keep();
        // The directory will contain the clusters' tokens.
        fs::set_permissions(&root, fs::Permissions::from_mode(0o700)).unwrap();
        // The pause lets the other watchdogs kill whatever still writes here.
        let watchdog = Watchdog::new(r#"sleep 1; rm -rf "$1""#, root.as_os_str());
        (root, watchdog)
    });
    &ROOT.0
}

/// A new, empty directory.
pub fn scratch_dir() -> TempDir {
    TempDir::with_prefix_in("", scratch_root()).unwrap()
}
