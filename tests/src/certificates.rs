//! Throwaway TLS certificates, made by `openssl`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::paths::scratch_dir;
use crate::process::Process;

const CONFIG: &str = "[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = keyCertSign
[server]
extendedKeyUsage = serverAuth
subjectAltName = IP:127.0.0.1
[client]
extendedKeyUsage = clientAuth
";

/// A certificate authority, with the certificates that it has signed for a loopback server and for a client.
pub struct Certificates(TempDir);

impl Default for Certificates {
    fn default() -> Self {
        let dir = scratch_dir();
        fs::write(dir.path().join("config"), CONFIG).unwrap();
        let openssl = |line: &str| {
            Process::run(Command::new("openssl").args(line.split_whitespace()).current_dir(&dir), "").succeeds();
        };
        let request = |name: &str, rest: &str| {
            openssl(&format!("req -config config -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key {rest}"));
        };
        request("ca", "-x509 -sha256 -extensions ca -out ca.crt");
        for name in ["server", "client"] {
            request(name, "-out request");
            openssl(&format!(
                "x509 -req -sha256 -in request -CA ca.crt -CAkey ca.key -CAcreateserial \
                 -extfile config -extensions {name} -out {name}.crt"
            ));
        }
        Self(dir)
    }
}

impl Certificates {
    /// Returns the path of a file: `ca`, `server` or `client`, with `.crt` or `.key`.
    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }
}
