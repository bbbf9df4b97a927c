//! Where a host keeps its files when it is not told.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::util::digest;

/// A socket's path must fit a small fixed buffer.
const LONGEST_SOCKET_PATH: usize = 100;

fn user_folder(variable: &str, below_home: &str) -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute(variable).or_else(|| Some(absolute("HOME")?.join(below_home)))?.join("kreflex"))
}

pub fn default_cache() -> Option<PathBuf> {
    Some(user_folder("XDG_CACHE_HOME", ".cache")?.join("compiled"))
}

pub(super) fn state_root() -> anyhow::Result<PathBuf> {
    user_folder("XDG_STATE_HOME", ".local/state").context("there is no home folder to keep state in; pass --state DIR")
}

/// Each pair of rules folder and server has its own, so that several hosts can share a machine.
pub fn default_state(rules: &Path, server: &str) -> anyhow::Result<PathBuf> {
    // Links are not followed: a deployment may swap one from release to release.
    let rules: PathBuf = std::path::absolute(rules)?.components().collect();
    let name: String = rules
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(16)
        .collect();
    Ok(state_root()?.join(format!("{name}-{}", &digest::id(&[&rules.to_string_lossy(), server])[..12])))
}

pub(super) fn socket_for(state: &Path) -> anyhow::Result<PathBuf> {
    let state = state.canonicalize().with_context(|| {
        format!("there is no state folder {}; give the --state that the host was started with", state.display())
    })?;
    let socket = state.join("control.sock");
    if socket.as_os_str().len() <= LONGEST_SOCKET_PATH {
        return Ok(socket);
    }
    let user = rustix::process::geteuid().as_raw();
    let folder = PathBuf::from(format!("/tmp/kreflex-{user}"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let metadata = folder.symlink_metadata()?;
    anyhow::ensure!(
        metadata.uid() == user && metadata.mode() & 0o077 == 0,
        "{} is not private; use a shorter --state path",
        folder.display()
    );
    Ok(folder.join(digest::id(&[&state.to_string_lossy()])))
}
