//! The address of NATS, and the flags for credentials and TLS.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::util::tls::{self, Identity, Pem, Trust};
use crate::util::{clock, text_file};

/// One or more servers of one NATS cluster. `Display` leaves out their credentials.
#[derive(Clone)]
pub struct Address(Vec<ServerAddr>);

impl Address {
    pub(super) fn servers(&self) -> &[ServerAddr] {
        &self.0
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let server = |url: &str| {
            let server = url.trim().parse::<ServerAddr>().ok()?;
            (matches!(server.scheme(), "nats" | "tls") && !server.host().is_empty()).then_some(server)
        };
        // The text may contain a password, so the error does not quote it.
        text.split(',').map(server).collect::<Option<_>>().map(Self).context(
            "--state is neither a directory nor a NATS address; write one such as nats://nats:4222, or tls://a:4222,tls://b:4222",
        )
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |server: &ServerAddr| format!("{}://{}:{}", server.scheme(), server.host(), server.port());
        f.write_str(&self.0.iter().map(shown).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Default, clap::Args)]
#[group(id = "nats")]
pub struct Options {
    /// The user to sign in as
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_USER", value_name = "NAME")]
    nats_user: Option<String>,
    /// Its password; the variable keeps it out of the list of processes
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_PASSWORD", hide_env_values = true)]
    #[arg(value_name = "TEXT")]
    nats_password: Option<String>,
    /// A token to sign in with
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_TOKEN", hide_env_values = true)]
    #[arg(value_name = "TEXT")]
    nats_token: Option<String>,
    /// A .creds file, with a user's JWT and seed
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// A file with an NKey seed
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_NKEY", value_name = "FILE")]
    nats_nkey: Option<PathBuf>,
    /// Require TLS, and trust these authorities instead of the system's
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A client certificate, for mutual TLS
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_CERT", value_name = "FILE")]
    nats_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_KEY", value_name = "FILE")]
    nats_key: Option<PathBuf>,
    /// How many servers keep each new stream [default: 3 in a cluster, else 1]
    #[arg(long, global = true, help_heading = "NATS", env = "KREFLEX_NATS_REPLICAS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    pub(super) nats_replicas: Option<u8>,
}

impl Options {
    pub(super) fn connect_options(&self, address: &Address) -> anyhow::Result<ConnectOptions> {
        let options = ConnectOptions::new()
            .name(crate::util::USER_AGENT)
            // The client reconnects after three pings without a response.
            .ping_interval(Duration::from_secs(3))
            .request_timeout(Some(super::REQUEST_TIMEOUT))
            .reconnect_delay_callback(|attempts| match attempts.saturating_sub(1) {
                0 => Duration::ZERO,
                failures => clock::backoff(failures as u32, Duration::from_millis(20), Duration::from_secs(1)),
            });
        self.with_tls(self.with_credentials(options, address)?)
    }

    fn with_credentials(&self, mut options: ConnectOptions, address: &Address) -> anyhow::Result<ConnectOptions> {
        let in_url = |part: fn(&ServerAddr) -> Option<&str>| {
            address.0.iter().find_map(part).map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
        };
        // A Secret made with `echo` ends in a line break.
        let given = |text: &Option<String>| {
            text.as_deref().map(|text| text.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
        };
        let user = given(&self.nats_user).or_else(|| in_url(ServerAddr::username));
        match (user, given(&self.nats_password).or_else(|| in_url(ServerAddr::password))) {
            (Some(user), Some(password)) => options = options.user_and_password(user, password),
            (Some(token), None) if given(&self.nats_user).is_none() => options = options.token(token),
            (None, None) => {}
            _ => anyhow::bail!("--nats-user and --nats-password go together; give both"),
        }
        if let Some(token) = given(&self.nats_token) {
            options = options.token(token);
        }
        if let Some(file) = &self.nats_nkey {
            options = options.nkey(read(file, "--nats-nkey")?.trim().to_owned());
        }
        match &self.nats_creds {
            None => Ok(options),
            Some(file) => options.credentials(&read(file, "--nats-creds")?).with_context(|| {
                format!("{} is not a .creds file; give --nats-creds one with a JWT and a seed", file.display())
            }),
        }
    }

    fn with_tls(&self, options: ConnectOptions) -> anyhow::Result<ConnectOptions> {
        let pem = |file: &PathBuf, flag| read(file, flag).map(|_| Pem::File(file.clone()));
        let identity = match (&self.nats_cert, &self.nats_key) {
            (None, None) => None,
            (Some(certificate), Some(key)) => {
                Some(Identity { certificate: pem(certificate, "--nats-cert")?, key: pem(key, "--nats-key")? })
            }
            _ => anyhow::bail!("--nats-cert and --nats-key go together; give both"),
        };
        let trust = match &self.nats_ca {
            Some(file) => Trust::Only(pem(file, "--nats-ca")?),
            None if identity.is_some() => Trust::System,
            None => return Ok(options),
        };
        let config = tls::client_config(&trust, identity.as_ref())
            .map_err(|cause| anyhow::anyhow!("{cause}; correct --nats-ca, --nats-cert or --nats-key"))?;
        Ok(options.tls_client_config(config).require_tls(true))
    }
}

fn read(file: &Path, flag: &str) -> anyhow::Result<String> {
    File::open(file)
        .and_then(text_file::read)
        .map_err(|error| anyhow::anyhow!("cannot read {}: {error}; correct {flag}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_never_shows_its_credentials() {
        let address: Address = "nats://me:hunter2@a, tls://b:1".parse().unwrap();
        assert_eq!(address.to_string(), "nats://a:4222,tls://b:1");
        for wrong in ["redis://me:hunter2@a", "nats://me:hunter2@a:port", "nats://", "nats://a,"] {
            let error = wrong.parse::<Address>().err().unwrap().to_string();
            assert!(error.contains("nats://nats:4222") && !error.contains("hunter2"), "{wrong}");
        }
    }
}
