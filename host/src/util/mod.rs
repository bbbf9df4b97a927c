//! General helpers that know nothing of Kubernetes, rules or plugins.

pub mod bounded;
pub mod cache_dir;
pub mod clock;
pub mod digest;
pub mod fingerprint;
pub mod go_duration;
pub mod json;
pub mod keyed_semaphore;
pub mod memory;
pub mod offload;
pub mod open_files;
pub mod output;
pub mod panics;
pub mod text;
pub mod text_file;
pub mod tls;
pub mod units;
pub mod url_path;
pub mod weak_map;

/// How the host names itself in HTTP requests.
pub const USER_AGENT: &str = concat!("kreflex/", env!("CARGO_PKG_VERSION"));

/// For serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
