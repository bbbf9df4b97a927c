//! A real OCI registry on loopback.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::free_port;
use crate::objects::Json;
use crate::paths::{registry_binary, scratch_dir};
use crate::process::Process;
use crate::wait::wait_until;

/// The bcrypt hash of [`Registry::PASSWORD`].
const HTPASSWD: &str = "tester:$2b$04$mT4Kva7T8y1FFMkcBtEfQOlK5RjZs32/s/SgLTxa74iZbplWzrBcC\n";

pub struct Registry {
    process: Option<Process>,
    port: u16,
    dir: TempDir,
}

impl Registry {
    /// The password of the user `tester`.
    pub const PASSWORD: &str = "open sesame";

    /// A registry that asks for no login.
    pub fn public() -> Self {
        Self::with(json!({}))
    }

    /// A registry that asks for [`Registry::PASSWORD`].
    pub fn private() -> Self {
        Self::with(json!({"auth": {"htpasswd": {"realm": "tests", "path": "htpasswd"}}}))
    }

    /// A registry with more sections of configuration, such as `auth`.
    pub fn with(sections: Value) -> Self {
        let mut registry = Self { process: None, port: free_port(), dir: scratch_dir() };
        let storage = json!({"filesystem": {"rootdirectory": registry.dir.path().join("data")}});
        let config = json!({"version": "0.1", "storage": storage, "http": {"addr": registry.host()}});
        fs::write(registry.dir.path().join("config.yaml"), config.with(sections).to_string()).unwrap();
        fs::write(registry.dir.path().join("htpasswd"), HTPASSWD).unwrap();
        registry.start();
        registry
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Returns the `oci://` reference for `NAME:TAG` or `NAME@DIGEST`.
    pub fn reference(&self, name: &str) -> String {
        format!("oci://{}/{name}", self.host())
    }

    /// The `config.json` that `docker login` would write.
    pub fn docker_config(&self, password: &str) -> String {
        json!({"auths": {self.host(): {"auth": BASE64_STANDARD.encode(format!("tester:{password}"))}}}).to_string()
    }

    /// The file in which the registry keeps a manifest, a config or a layer.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.dir.path().join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    pub fn start(&mut self) {
        let mut command = Command::new(registry_binary());
        command.args(["serve", "config.yaml"]).current_dir(&self.dir).env_clear().env("OTEL_TRACES_EXPORTER", "none");
        let process = self.process.insert(Process::spawn(&mut command));
        wait_until("the registry to listen", || {
            assert_eq!(process.exit_status(), None, "{}", process.stderr_tail());
            process.stderr().iter().any(|line| line.contains("listening on"))
        });
    }

    pub fn stop(&mut self) {
        self.process = None;
    }
}
