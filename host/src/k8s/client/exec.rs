//! Runs a kubeconfig's credential plugin, once for as long as its credential is valid.
//!
//! kube would run it three times for each new client, and for every request in a credential's last minute.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::Instant;

use crate::util::{clock, text};

/// Long enough for a person to sign in with a browser.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The wait between runs that fail, or whose credentials the server refuses.
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Credential {
    pub fn expires(&self) -> Option<Timestamp> {
        self.expiration_timestamp.as_ref()?.parse().ok()
    }
}

#[derive(Default)]
pub struct ExecPlugin {
    last: Option<Run>,
}

struct Run {
    config: Value,
    result: Result<Credential, String>,
    ended: Instant,
    /// How many runs in a row have followed soon after another.
    repeats: u32,
}

impl ExecPlugin {
    /// `is_refused` says that the server has answered the last credential with a 401.
    pub async fn credential(&mut self, config: &ExecConfig, is_refused: bool) -> Result<Credential, String> {
        let mut repeats = 0;
        if let Some(last) = self.last.as_ref().filter(|last| last.config == json!(config)) {
            let is_current = |credential: &Credential| credential.expires().is_none_or(|time| time > Timestamp::now());
            let delay =
                if last.repeats == 0 { Duration::ZERO } else { clock::backoff(last.repeats, FIRST_DELAY, MAX_DELAY) };
            if (!is_refused && last.result.as_ref().is_ok_and(is_current)) || last.ended.elapsed() < delay {
                return last.result.clone();
            }
            if last.ended.elapsed() < MAX_DELAY * 2 {
                repeats = last.repeats + 1;
            }
        }
        let command = config.command.as_deref().unwrap_or_default();
        let result = run(command, config).await.map_err(|error| format!("the credential plugin `{command}` {error:#}"));
        self.last = Some(Run { config: json!(config), result: result.clone(), ended: Instant::now(), repeats });
        result
    }
}

/// No error quotes the plugin's output, which may have a credential.
async fn run(program: &str, config: &ExecConfig) -> anyhow::Result<Credential> {
    #[derive(Deserialize)]
    struct Output {
        status: Credential,
    }

    let interactive = config.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut spec = json!({"interactive": interactive});
    if let Some(cluster) = &config.cluster {
        spec["cluster"] = json!(cluster);
    }
    let input = json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = config.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let child = Command::new(program)
        .args(config.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", input.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        // A plugin prints there how to sign in, and why it has failed.
        .stderr(Stdio::inherit())
        .kill_on_drop(true)
        .spawn();
    let child = child.map_err(|error| {
        let hint = config.install_hint.as_deref().map(|hint| format!(". {}", text::one_line(hint.trim())));
        anyhow!("does not start: {error}{}", hint.unwrap_or_default())
    })?;
    let output = tokio::time::timeout(TIMEOUT, child.wait_with_output()).await.ok().context("does not end")??;
    ensure!(output.status.success(), "has failed ({})", output.status);
    let printed = serde_saphyr::from_slice::<Output>(&output.stdout).ok().map(|output| output.status);
    printed
        .filter(|credential| credential.token.is_some() || credential.client_key_data.is_some())
        .context("prints no ExecCredential with a token or a certificate")
}
