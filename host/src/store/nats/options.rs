//! Where NATS is, and how to be let in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::util::clock;

/// One or more servers of one cluster. It shows without its credentials.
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
        // The text may hold a password, so it is not quoted.
        text.split(',').map(server).collect::<Option<_>>().map(Self).context(
            "--state is neither a folder nor a NATS address; write one such as nats://nats:4222, or tls://a:4222,tls://b:4222",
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
    pub(super) fn settings(&self, address: &Address) -> anyhow::Result<ConnectOptions> {
        let settings = ConnectOptions::new()
            .name(crate::util::USER_AGENT)
            // A silent server is given up after three of these.
            .ping_interval(Duration::from_secs(3))
            .request_timeout(Some(super::PATIENCE))
            .reconnect_delay_callback(|tries| match tries.saturating_sub(1) {
                0 => Duration::ZERO,
                failures => clock::backoff(failures as u32, Duration::from_millis(20), Duration::from_secs(1)),
            });
        self.with_tls(self.with_credentials(settings, address)?)
    }

    fn with_credentials(&self, mut settings: ConnectOptions, address: &Address) -> anyhow::Result<ConnectOptions> {
        let in_url = |part: fn(&ServerAddr) -> Option<&str>| {
            address.0.iter().find_map(part).map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
        };
        // A Secret made with `echo` ends in a line break.
        let given = |text: &Option<String>| {
            text.as_deref().map(|text| text.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
        };
        let user = given(&self.nats_user).or_else(|| in_url(ServerAddr::username));
        match (user, given(&self.nats_password).or_else(|| in_url(ServerAddr::password))) {
            (Some(user), Some(password)) => settings = settings.user_and_password(user, password),
            (Some(token), None) if given(&self.nats_user).is_none() => settings = settings.token(token),
            (None, None) => {}
            _ => anyhow::bail!("--nats-user and --nats-password go together; give both"),
        }
        if let Some(token) = given(&self.nats_token) {
            settings = settings.token(token);
        }
        if let Some(file) = &self.nats_nkey {
            settings = settings.nkey(read(file, "--nats-nkey")?.trim().to_owned());
        }
        match &self.nats_creds {
            None => Ok(settings),
            Some(file) => settings.credentials(&read(file, "--nats-creds")?).with_context(|| {
                format!("{} is not a .creds file; give --nats-creds one with a JWT and a seed", file.display())
            }),
        }
    }

    /// The files are read again for each connection, so renewed certificates are picked up.
    fn with_tls(&self, mut settings: ConnectOptions) -> anyhow::Result<ConnectOptions> {
        if let Some(file) = &self.nats_ca {
            read(file, "--nats-ca")?;
            settings = settings.add_root_certificates(file.clone()).require_tls(true);
        }
        match (&self.nats_cert, &self.nats_key) {
            (None, None) => Ok(settings),
            (Some(certificate), Some(key)) => {
                read(certificate, "--nats-cert")?;
                read(key, "--nats-key")?;
                Ok(settings.add_client_certificate(certificate.clone(), key.clone()).require_tls(true))
            }
            _ => anyhow::bail!("--nats-cert and --nats-key go together; give both"),
        }
    }
}

fn read(file: &Path, flag: &str) -> anyhow::Result<String> {
    std::fs::read_to_string(file)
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
