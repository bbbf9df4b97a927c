//! The default paths of the state directory and the cache, and the path of the control socket.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::util::digest;

/// A Unix socket's path must fit in `sun_path`, which is little more than this.
const MAX_SOCKET_PATH_BYTES: usize = 100;

/// Returns kreflex's directory in the XDG base directory that `variable` names, or else under the home directory.
fn user_directory(variable: &str, below_home: &str) -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute(variable).or_else(|| Some(absolute("HOME")?.join(below_home)))?.join("kreflex"))
}

pub fn default_cache() -> Option<PathBuf> {
    Some(user_directory("XDG_CACHE_HOME", ".cache")?.join("compiled"))
}

pub(super) fn state_root() -> anyhow::Result<PathBuf> {
    user_directory("XDG_STATE_HOME", ".local/state")
        .context("there is no home directory to keep state in; pass --state DIR")
}

/// Returns a state directory for this pair of rules and scope, so that several hosts can share a machine.
/// `scope` identifies the API server and which rules the host selects.
pub fn default_state(rules: &Path, scope: &str) -> anyhow::Result<PathBuf> {
    // Symbolic links are not resolved, because a deployment may repoint a link with each release.
    let rules: PathBuf = std::path::absolute(rules)?.components().collect();
    let name: String = rules
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(16)
        .collect();
    Ok(state_root()?.join(format!("{name}-{}", &digest::id(&[&rules.to_string_lossy(), scope])[..12])))
}

/// Returns a path in the state directory or, if that is too long, in a private directory under `/tmp`.
pub(super) fn socket_path(state: &Path) -> anyhow::Result<PathBuf> {
    let state = state.canonicalize().with_context(|| {
        format!("there is no state directory {}; give the --state that the host was started with", state.display())
    })?;
    let socket = state.join("control.sock");
    if socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
        return Ok(socket);
    }
    let user = rustix::process::geteuid().as_raw();
    let directory = PathBuf::from(format!("/tmp/kreflex-{user}"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let metadata = directory.symlink_metadata()?;
    anyhow::ensure!(
        metadata.uid() == user && metadata.mode() & 0o077 == 0,
        "{} is not private; use a shorter --state path",
        directory.display()
    );
    Ok(directory.join(digest::id(&[&state.to_string_lossy()])))
}
