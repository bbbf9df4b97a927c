//! Finds the cluster and the credentials for it.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::util::text;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "KREFLEX_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, env = "KREFLEX_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no kubeconfig ({cause}); pass --kubeconfig or set KUBECONFIG, or try rules without a cluster with `kreflex run --events`"
)]
pub struct NoKubeconfig {
    cause: String,
}

impl Connection {
    /// Loads the client's configuration, and pins the context so that a later `kubectl config use-context` does not
    /// affect this process.
    pub(super) async fn load(&mut self) -> anyhow::Result<kube::Config> {
        let found = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let mut config = match found {
            Ok(kubeconfig) => self.select_context(kubeconfig).await?,
            Err(KubeconfigError::Parse(error)) => {
                // The parser's own message quotes the file, credentials and all.
                let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
                return Err(anyhow!(
                    "the kubeconfig is not valid{line}; correct it, or pass another with --kubeconfig"
                ));
            }
            Err(error) => {
                let in_pod = if self.kubeconfig.is_none() { kube::Config::incluster().ok() } else { None };
                in_pod.ok_or_else(|| NoKubeconfig { cause: text::causes(&error) })?
            }
        };
        // kube's retries would repeat writes without the journal knowing, and `Cluster` has its own timeout.
        config.default_retry = false;
        config.write_timeout = None;
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(crate::util::USER_AGENT)));
        Ok(config)
    }

    async fn select_context(&mut self, kubeconfig: Kubeconfig) -> anyhow::Result<kube::Config> {
        let known: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let context = self.context.as_ref().or(kubeconfig.current_context.as_ref()).filter(|name| !name.is_empty());
        let context = context
            .context("the kubeconfig has no current context; pass --context, or another file with --kubeconfig")?
            .clone();
        anyhow::ensure!(
            known.contains(&context.as_str()),
            "in the kubeconfig: {}",
            text::unknown("context", &context, &known)
        );
        self.context = Some(context.clone());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| {
            anyhow!("cannot use the kubeconfig's context `{context}`: {}; check it with kubectl", text::causes(&error))
        })
    }
}

pub(super) async fn client(config: kube::Config) -> anyhow::Result<kube::Client> {
    // Building a client may run a credential plugin, which can take seconds.
    tokio::task::spawn_blocking(|| kube::Client::try_from(config).map_err(|error| text::causes(&error))).await?.map_err(
        |cause| {
            anyhow!("cannot use the kubeconfig's credentials: {}; check them with kubectl", text::clip(&cause, 500))
        },
    )
}
